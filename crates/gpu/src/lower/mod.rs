//! The fused operations that a [`Program`] records. Activations are rows of `f32`.

mod attention;
mod embed;
mod flash;
mod linear;
mod matmul;
mod matvec;
mod norm;
pub(crate) mod program;
mod sample;

pub(crate) use attention::Attend;
pub use attention::{Attention, Heads, KvCache, Mask};
pub(crate) use embed::{Add, LookUp};
pub(crate) use linear::Multiply;
pub use linear::{Activation, Epilogue, Linear};
pub(crate) use matmul::Operands;
pub use norm::Norm;
pub(crate) use norm::Normalize;
pub use program::Program;
pub(crate) use sample::Sample;
pub use sample::{Draw, History, Sampler, Sampling};

/// An operation as it was recorded. The self-test records it again, on buffers of its own.
#[derive(Clone, Debug)]
pub(crate) enum Op {
    LookUp(LookUp),
    Add(Add),
    Normalize(Normalize),
    Multiply(Multiply),
    Attend(Attend),
    Sample(Sample),
}

impl Program {
    /// Adds the operation's dispatches.
    pub(crate) fn record(&mut self, op: Op) {
        match &op {
            Op::LookUp(op) => op.lower(self),
            Op::Add(op) => op.lower(self),
            Op::Normalize(op) => op.lower(self),
            Op::Multiply(op) => op.lower(self),
            Op::Attend(op) => op.lower(self),
            Op::Sample(op) => op.lower(self),
        }
        self.ops.push(op);
    }
}
