//! The fused operations that a [`Program`](crate::Program) records. Activations are rows of `f32`.

mod attention;
mod embed;
mod linear;
mod multiply;
mod norm;
mod sample;

pub use attention::{Attention, Heads, KvCache, Mask};
pub use linear::{Activation, Linear, Store};
pub use norm::Norm;
pub use sample::{History, Sampler, Sampling};
