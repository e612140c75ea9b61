//! Linear layers, with what comes before and after them fused in.

use ocellus_shaders::Variant;

use crate::program::{Binding, Work};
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
pub enum Store<'a> {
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
        attention: &'a Attention,
        /// For each cache slot, the `f32` cosine and sine that turn each pair of adjacent dimensions of
        /// queries and keys. Every kind of rotary embedding is a matter of this table.
        rotations: Option<BufferId>,
    },
    /// They are keys, and go to the cache.
    Keys(Heads, KvCache),
    /// They are values, and go to the cache.
    Values(Heads, KvCache),
}

impl Store<'_> {
    fn apply(self, variant: Variant, bindings: &mut Vec<Binding>) -> Variant {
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

impl Program {
    /// `store(input * linear)`.
    pub fn linear(&mut self, input: BufferId, linear: &Linear, store: Store<'_>) {
        self.multiply(input, None, linear, store);
    }

    /// `store(norm(input) * linear)`.
    ///
    /// For one row, an RMS norm is part of the mat-vec. For many, every column of workgroups would
    /// repeat it, so it runs once, into `scratch`.
    pub fn norm_linear(&mut self, input: BufferId, norm: &Norm, scratch: BufferId, linear: &Linear, store: Store<'_>) {
        if self.single_row && norm.bias.is_none() {
            self.multiply(input, Some(norm), linear, store);
        } else {
            self.norm(norm, linear.matrix.width, input, scratch);
            self.multiply(scratch, None, linear, store);
        }
    }

    fn multiply(&mut self, input: BufferId, norm: Option<&Norm>, linear: &Linear, store: Store<'_>) {
        let operands = self.operands(&linear.matrix);
        let (input, row_words) = self.narrow(input, linear.matrix.width, operands);
        for segment in &linear.matrix.segments {
            let mut bindings = vec![segment.binding()];
            bindings.extend(linear.bias.map(|bias| ("bias", bias)));
            bindings.extend(norm.map(|norm| ("gain", norm.gain)));
            let (variant, grid) =
                if self.single_row { self.matvec(segment, norm) } else { self.matmul(segment, operands) };
            let variant = variant
                .word("INPUT", operands.input())
                .number("ROW_WORDS", row_words)
                .flag("BIAS", linear.bias.is_some())
                .number("OUTPUTS", linear.matrix.rows);
            let dispatch = self.dispatch(store.apply(variant, &mut bindings), grid).bind("input", input);
            dispatch.bindings.extend(bindings);
            let (rows, (packets, side)) = (u64::from(segment.rows), segment.format.row_bytes(segment.width));
            dispatch.work = Work::Matrix { weights: rows * u64::from(segment.width), bytes: rows * (packets + side) };
        }
    }
}
