//! What a model computes, as plain data that knows no device.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.
//!
//! Model code declares buffers in a [`Plan`], and records [`Op`]s into its [`Program`]s. A [`Driver`] opens a
//! [`Device`], which makes a [`Backend`] of the plan. That runs [`Command`]s. The [`Interpreter`] is the simplest such
//! back end, and what it computes is what every operation means.

mod backend;
mod buffer;
mod choice;
mod device;
mod error;
mod interpreter;
mod map;
mod matrix;
mod op;
mod picture;
mod plan;
mod program;
mod recurrent;
mod sampling;
mod span;
mod wanted;

pub use backend::{Backend, Command, Counters, GoesOn, KernelTime, Ticket};
pub use buffer::{BufferId, Buffers, Lease, Place, PlannedBuffer, Role};
pub use choice::GpuOrCpu;
pub use device::{Ceiling, Check, Device, Driver, Hardware, MemoryLimit, Notes, Target};
pub use error::{Error, Result};
pub use interpreter::{Interpreter, reference};
pub use map::{Activation, Columns, Combine, Function, Map};
pub use matrix::{Matrix, Segment};
pub use op::{
    Attend, Attention, Embed, Epilogue, Heads, KvCache, Linear, Multiply, Norm, NormFirst, Normalize, Op, PrepareHeads,
    Sample,
};
pub use picture::{Filter, FilterWeights, Pass, PassOrder, Patches, Pictures, Resize, Rgb, Size, Window};
pub use plan::{Capacities, Plan, ProgramId};
pub use program::{Form, List, Program, Recorded};
pub use recurrent::{Convolve, DeltaHeads, DeltaRule};
pub use sampling::{Draw, History, Sampler, Sampling};
pub use span::{Span, Spans};
pub use wanted::{DeviceKind, Wanted};
