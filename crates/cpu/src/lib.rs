//! The CPU back end. It lowers a plan's operations to the tasks of `ocellus_cpu_kernels`, and has a [`Machine`] run them.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.

mod arena;
mod arrange;
mod backend;
mod ceiling;
mod driver;
mod lower;
mod machine;
#[cfg(not(target_arch = "wasm32"))]
mod native;
mod profile;
mod sample;
mod self_test;

pub use driver::CpuDriver;
pub use machine::{Host, MOST_TASKS, Machine, MachineSize, Processor};
#[cfg(not(target_arch = "wasm32"))]
pub use native::NativeHost;
pub use ocellus_cpu_kernels::{InstructionSet, Job, Region, Task};
