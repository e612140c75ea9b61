//! The kernels that carry a state from row to row. A tile takes a part of the state through all rows.

mod convolve;
mod delta;

pub use convolve::Convolve;
pub use delta::DeltaRule;
