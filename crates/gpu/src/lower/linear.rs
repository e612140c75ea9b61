//! Linear layers, with what comes before and after them fused in.

use ocellus_plan::{Activation, Epilogue, Form, Linear, Multiply};
use ocellus_shaders::KernelKey;

use super::attention::with_shape;
use super::{Dispatch, Lowering, Operands, Own, Source, Work};

impl Lowering<'_> {
    /// One row alone gets the kernel of a step, which is quicker for it. A run dispatches one of the two.
    pub(super) fn multiply_batch(&mut self, op: &Multiply) {
        let batch = std::mem::replace(&mut self.form, Form::Step);
        self.multiply(op);
        self.form = batch;
        self.multiply(op);
    }

    /// Only a mat-vec still has its norm here.
    pub(super) fn multiply(&mut self, op: &Multiply) {
        let Linear { matrix, bias } = &op.linear;
        let norm = op.norm.map(|first| first.norm);
        // What the buffer of narrowed operands holds of this input.
        let mut narrowed = Operands::F32;
        for segment in &matrix.segments {
            let operands = Operands::choose(&self.tuning, self.form, segment.dtype);
            if operands != Operands::F32 && operands != narrowed {
                self.narrow(op.input, matrix.width, operands);
                narrowed = operands;
            }
            let input: Source = if operands == Operands::F32 { op.input.into() } else { Own::Operands.into() };
            let (variant, grid) = match self.form {
                Form::Step | Form::Batch(_) => self.matvec(segment, norm),
                Form::Rows => self.matmul(segment, operands),
            };
            let variant = variant
                .word("INPUT", operands.input())
                .number("ROW_WORDS", operands.row_words(matrix.width))
                .flag("BIAS", bias.is_some())
                .number("OUTPUTS", matrix.rows);
            let dispatch = self.dispatch(with_epilogue(variant, op.epilogue), grid);
            dispatch
                .bind("input", input)
                .bind("packets", segment.buffer)
                .bind_if_present("bias", *bias)
                .bind_if_present("gain", norm.map(|norm| norm.gain))
                .bind_epilogue(op.epilogue);
            let rows = u64::from(segment.rows);
            let bytes = rows * segment.dtype.layout().row_bytes(segment.width);
            dispatch.work = Work::Matrix { weights: rows * u64::from(segment.width), bytes };
        }
    }
}

/// Chooses one of the `shaders/linear/store` files, and adds its parameters.
fn with_epilogue(variant: KernelKey, epilogue: Epilogue) -> KernelKey {
    match epilogue {
        Epilogue::Write(activation, _) => variant
            .word("STORE", "store")
            .word("ACTIVATION", function_of(activation))
            .flag("SCALED_OUTPUT", false)
            .flag("ACCUMULATE", false),
        Epilogue::Add { gain, .. } => variant
            .word("STORE", "store")
            .word("ACTIVATION", function_of(Activation::Identity))
            .flag("SCALED_OUTPUT", gain.is_some())
            .flag("ACCUMULATE", true),
        Epilogue::Gated(activation, _) => {
            variant.word("STORE", "store_gated").word("ACTIVATION", function_of(activation))
        }
        Epilogue::Keys(heads, cache) | Epilogue::Values(heads, cache) => {
            variant.word("STORE", "store_cache").number("HEAD_SIZE", heads.size).number("CAPACITY", cache.capacity)
        }
        Epilogue::Qkv { attention, rotations } => {
            with_shape(variant, &attention).word("STORE", "store_qkv").flag("ROTARY", rotations.is_some())
        }
    }
}

/// Its function in `shaders/common/activations.wgsl`.
pub(super) fn function_of(activation: Activation) -> &'static str {
    match activation {
        Activation::Identity => "identity",
        Activation::Sigmoid => "sigmoid",
        Activation::Silu => "silu",
        Activation::Gelu => "gelu",
        Activation::GeluTanh => "gelu_tanh",
        Activation::QuickGelu => "quick_gelu",
    }
}

impl Dispatch {
    fn bind_epilogue(&mut self, epilogue: Epilogue) -> &mut Self {
        match epilogue {
            Epilogue::Write(_, output) | Epilogue::Gated(_, output) => self.bind("output", output),
            Epilogue::Add { stream, gain } => self.bind("output", stream).bind_if_present("output_gain", gain),
            Epilogue::Keys(_, cache) => self.bind("output", cache.keys),
            Epilogue::Values(_, cache) => self.bind("output", cache.values),
            Epilogue::Qkv { attention, rotations } => {
                self.bind_attention(&attention).bind_if_present("rotations", rotations)
            }
        }
    }
}
