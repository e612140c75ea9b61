//! The GPU layer of Ocellus. It knows kernels and buffers, and no model.
//!
//! Model code declares buffers in a [`Plan`] and records fused operations into a [`Program`]. Both
//! are plain data and need no device. [`Memory::allocate`] and [`Memory::bind`] turn them into
//! buffers, pipelines and bind groups once; after that a run creates nothing.

mod adapter;
mod ceiling;
mod commands;
mod device;
mod error;
mod format;
mod matrix;
mod memory;
mod noise;
mod ops;
mod pace;
mod picture;
mod pipeline;
mod plan;
mod profile;
mod program;
mod runnable;
mod self_test;
mod trial;
mod tuning;

pub use adapter::{Adapter, Architecture, HlslCompiler, Units, Vendor};
pub use ceiling::Ceiling;
pub use commands::{Commands, Reading, Submission};
pub use device::{Buffer, Counters, Gpu};
pub use error::{Error, Result};
pub use format::Format;
pub use matrix::{Matrix, Segment};
pub use memory::Memory;
pub use ops::{Activation, Attention, Draw, Heads, History, KvCache, Linear, Mask, Norm, Sampler, Sampling, Store};
pub use pace::SUBMISSIONS_IN_FLIGHT;
pub use picture::{Filter, Patches, Picture, Size, Window};
pub use pipeline::kernels_hash;
pub use plan::{BufferId, Plan, PlannedBuffer, Role};
pub use profile::KernelTime;
pub use program::{Program, Span};
pub use runnable::{Parts, Runnable};
pub use self_test::{RandomQuad, Subject, Verdict};
pub use trial::{CANDIDATES, Candidate, Outcome, TRIAL_BYTES};
pub use tuning::{Tuning, Variants};
