//! The GPU layer of Ocellus. It knows kernels and buffers, and no model.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.
//!
//! Model code declares buffers in a [`Plan`] and records fused operations into a [`Program`]. Both
//! are plain data and need no device. [`Memory::allocate`] and [`Memory::bind`] turn them into
//! buffers, pipelines and bind groups once; after that a run creates nothing.

mod adapter;
mod ceiling;
mod device;
mod error;
mod format;
mod memory;
mod noise;
mod ops;
mod picture;
mod plan;
mod runnable;
mod self_test;
mod trial;
mod tuning;

pub use adapter::{Adapter, Architecture, HlslCompiler, Units, Variants, Vendor};
pub use ceiling::Ceiling;
pub use device::pace::SUBMISSIONS_IN_FLIGHT;
pub use device::pipeline::kernels_hash;
pub use device::{Buffer, Commands, Counters, Gpu, KernelTime, Reading, Submission};
pub use error::{Error, Result};
pub use format::Format;
pub use memory::Memory;
pub use ops::{
    Activation, Attention, Draw, Epilogue, Heads, History, KvCache, Linear, Mask, Norm, Program, Sampler, Sampling,
};
pub use picture::{Filter, Patches, Picture, Size, Window};
pub use plan::{BufferId, Matrix, Plan, PlannedBuffer, Role, Segment, Span};
pub use runnable::{Parts, Runnable};
pub use self_test::{RandomQuad, Subject, Verdict};
pub use trial::{CANDIDATES, Candidate, Outcome, TRIAL_BYTES};
pub use tuning::Tuning;
