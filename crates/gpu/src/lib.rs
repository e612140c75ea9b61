//! The GPU back end of Ocellus. It knows kernels and buffers, and no model.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.
//!
//! A platform gives the engine a [`GpuDriver`]. That opens a [`Gpu`] and chooses its [`Tuning`]. A plan's operations are
//! [`Lowered`] to dispatches of kernels, which a [`GpuBackend`] binds to buffers and submits.

mod adapter;
mod backend;
mod ceiling;
mod device;
mod driver;
mod lower;
mod picture;
mod self_test;
mod trial;
mod tuning;

pub use adapter::{Adapter, Architecture, HlslCompiler, Units, Variants, Vendor};
pub use backend::GpuBackend;
pub use device::Gpu;
pub use driver::{GpuDevice, GpuDriver, GpuTarget};
pub use lower::Lowered;
pub use self_test::{Subject, Verdict};
pub use trial::{CANDIDATES, Candidate, Outcome, TRIAL_BYTES};
pub use tuning::Tuning;
