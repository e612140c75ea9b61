//! Linear layers, with what comes before and after them fused in.

use ocellus_shaders::KernelKey;

use super::program::Work;
use super::{Op, Operands};
use crate::plan::Binding;
use crate::{Attention, BufferId, Heads, KvCache, Matrix, Norm, Program};

/// A weight matrix and its bias.
#[derive(Clone, Debug)]
pub struct Linear {
    /// The weights.
    pub matrix: Matrix,
    /// An `f32` term for each output.
    pub bias: Option<BufferId>,
}

/// An element-wise function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x`
    Identity,
    /// `x * sigmoid(x)`
    Silu,
    /// GELU by the error function.
    Gelu,
    /// GELU by the tanh approximation.
    GeluTanh,
    /// `x * sigmoid(1.702 x)`
    QuickGelu,
}

impl Activation {
    fn function(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Silu => "silu",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu_tanh",
            Self::QuickGelu => "quick_gelu",
        }
    }
}

/// What becomes of a linear layer's outputs. Rows of a buffer are padded to a multiple of 4.
#[derive(Clone, Copy, Debug)]
pub enum Epilogue {
    /// They are activated and written.
    Write(Activation, BufferId),
    /// They are added to the residual stream.
    Add(BufferId),
    /// They are multiplied by the second buffer's `f32` for each column, and added to the first.
    AddScaled(BufferId, BufferId),
    /// They alternate gate and up; `activation(gate) * up` is written.
    Gated(Activation, BufferId),
    /// They are the queries, keys and values of an attention, and the last two go to its cache.
    Qkv {
        /// Where they go.
        attention: Attention,
        /// For each cache slot, the `f32` cosine and sine that turn each pair of adjacent dimensions of
        /// queries and keys. Every kind of rotary embedding is a matter of this table.
        rotations: Option<BufferId>,
    },
    /// They are keys, and go to the cache.
    Keys(Heads, KvCache),
    /// They are values, and go to the cache.
    Values(Heads, KvCache),
}

impl Epilogue {
    fn apply(self, variant: KernelKey, bindings: &mut Vec<Binding>) -> KernelKey {
        let (file, activation, output) = match self {
            Self::Write(activation, output) => ("store", activation, output),
            Self::Add(output) => ("store", Activation::Identity, output),
            Self::AddScaled(output, gain) => {
                bindings.push(("output_gain", gain));
                ("store", Activation::Identity, output)
            }
            Self::Keys(heads, cache) | Self::Values(heads, cache) => {
                bindings.push(("output", if matches!(self, Self::Keys(..)) { cache.keys } else { cache.values }));
                return variant
                    .word("STORE", "store_cache")
                    .number("HEAD_SIZE", heads.size)
                    .number("CAPACITY", cache.capacity);
            }
            Self::Gated(activation, output) => ("store_gated", activation, output),
            Self::Qkv { attention, rotations } => {
                bindings.extend(attention.bindings());
                bindings.extend(rotations.map(|table| ("rotations", table)));
                return attention.shape(variant).word("STORE", "store_qkv").flag("ROTARY", rotations.is_some());
            }
        };
        bindings.push(("output", output));
        let variant = variant.flag("SCALED_OUTPUT", matches!(self, Self::AddScaled(..)));
        let accumulate = matches!(self, Self::Add(_) | Self::AddScaled(..));
        variant.word("STORE", file).word("ACTIVATION", activation.function()).flag("ACCUMULATE", accumulate)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Multiply {
    pub input: BufferId,
    /// An RMS norm of the input. Only a program for one row has it here.
    pub norm: Option<Norm>,
    pub linear: Linear,
    pub store: Epilogue,
}

impl Program {
    /// `store(input * linear)`.
    pub fn linear(&mut self, input: BufferId, linear: &Linear, store: Epilogue) {
        self.record(Op::Multiply(Multiply { input, norm: None, linear: linear.clone(), store }));
    }

    /// `store(norm(input) * linear)`.
    ///
    /// For one row, an RMS norm is part of the mat-vec. For many, every column of workgroups would
    /// repeat it, so it runs once, into `scratch`.
    pub fn norm_linear(&mut self, input: BufferId, norm: &Norm, scratch: BufferId, linear: &Linear, store: Epilogue) {
        if self.single_row && norm.bias.is_none() {
            self.record(Op::Multiply(Multiply { input, norm: Some(*norm), linear: linear.clone(), store }));
        } else {
            self.norm(norm, linear.matrix.width, input, scratch);
            self.linear(scratch, linear, store);
        }
    }
}

impl Multiply {
    pub(super) fn lower(&self, program: &mut Program) {
        let Linear { matrix, bias } = &self.linear;
        // What the buffer of narrowed operands holds of this input.
        let mut narrowed = Operands::F32;
        for segment in &matrix.segments {
            let operands = program.operands(segment.format);
            if operands != Operands::F32 && operands != narrowed {
                program.narrow(self.input, matrix.width, operands);
                narrowed = operands;
            }
            let input = if operands == Operands::F32 { self.input } else { BufferId::OPERANDS };
            let mut bindings = vec![("input", input), segment.binding()];
            bindings.extend(bias.map(|bias| ("bias", bias)));
            bindings.extend(self.norm.map(|norm| ("gain", norm.gain)));
            let (variant, grid) = match program.single_row {
                true => program.matvec(segment, self.norm),
                false => program.matmul(segment, operands),
            };
            let variant = variant
                .word("INPUT", operands.input())
                .number("ROW_WORDS", operands.row_words(matrix.width))
                .flag("BIAS", bias.is_some())
                .number("OUTPUTS", matrix.rows);
            let dispatch = program.dispatch(self.store.apply(variant, &mut bindings), grid);
            dispatch.bindings.extend(bindings);
            let (rows, (packets, side)) = (u64::from(segment.rows), segment.format.row_bytes(segment.width));
            dispatch.work = Work::Matrix { weights: rows * u64::from(segment.width), bytes: rows * (packets + side) };
        }
    }
}
