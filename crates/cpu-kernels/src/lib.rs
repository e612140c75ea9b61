//! The kernels of the CPU back end, and how threads share their work.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.
//!
//! A [`Task`] is plain data, and is made of tiles that any thread can run. Threads take them from a [`Board`]. Each
//! kernel is written once, over the trait in `simd`. Nothing here allocates, so that in a browser this crate can be a
//! WebAssembly module of its own, whose memory its threads share. Tasks reach that module as bytes, hence `repr(C)`.
#![no_std]
// Indices say more than iterators in loops over registers, which the compiler unrolls.
#![allow(clippy::needless_range_loop)]

mod attention;
mod board;
mod ceiling;
mod instructions;
mod linear;
mod map;
mod math;
mod recurrent;
mod region;
mod rows;
mod simd;
mod task;
mod weights;

pub use attention::{AttendRows, AttendStep, Attention, Cache, Merge, Seen, Slot, Slots};
pub use board::{Board, Job, Parking};
pub use ceiling::{Arithmetic, Reading};
pub use instructions::InstructionSet;
pub use linear::{Encode, Encoding, Epilogue, Input, Matmul, Matvec, Output, PrepareHeads};
pub use map::{Combine, Function, Map};
pub use math::Activation;
pub use recurrent::{Convolve, DeltaRule};
pub use region::{Columns, Region, Rows};
pub use rows::{Embed, Norm, Normalize};
pub use task::Task;
pub use weights::{Format, Interleave, Weights};
