//! What a platform supplies to run kernels with: memory and threads.

use std::rc::Rc;

use async_trait::async_trait;
use ocellus_cpu_kernels::{InstructionSet, Region, Task};
use ocellus_plan::{MemoryLimit, Result};

/// The most tasks that a machine is given at once.
pub const MOST_TASKS: usize = 512;

/// A platform's processor.
#[derive(Clone, Debug)]
pub struct Processor {
    /// Its name, as far as the platform tells.
    pub name: String,
    /// The instruction sets that it has, the best first. There is at least one.
    pub sets: Vec<InstructionSet>,
    /// The threads that it runs at once.
    pub cores: u32,
    /// Whether more than one thread can be started.
    pub has_threads: bool,
    /// The memory that a machine can have, if that is known.
    pub memory: Option<MemoryLimit>,
}

/// What a machine is made with.
#[derive(Clone, Copy, Debug)]
pub struct MachineSize {
    /// The size of its memory.
    pub bytes: u64,
    /// So many of them, at its start, are weights. Those will all be written; much of the rest may never be.
    pub weight_bytes: u64,
    /// The most threads that it should run, with the caller's.
    pub threads: u32,
    /// The instructions that it uses, which are among [`Processor::sets`].
    pub set: InstructionSet,
}

/// A platform, as the CPU back end sees it.
#[async_trait(?Send)]
pub trait Host {
    /// Looks at the processor.
    fn processor(&self) -> Result<Processor>;

    /// Makes a machine, whose memory is zeros.
    async fn start(&self, size: MachineSize) -> Result<Box<dyn Machine>>;
}

/// One block of memory, and threads that run tasks in it. Offsets count from its start. Dropping it frees both.
#[async_trait(?Send)]
pub trait Machine {
    /// The address that the kernels know its start by, a multiple of 128.
    fn address(&self) -> usize;

    /// Copies bytes in.
    fn write(&self, offset: usize, bytes: &[u8]);

    /// Copies bytes out.
    fn read(&self, offset: usize, bytes: &mut [u8]);

    /// Runs tasks from their tile `first_tile` on, until they are done or [`Machine::now`] passes `deadline`. It
    /// returns how many tiles are done by then.
    ///
    /// # Safety
    /// Every region lies in this machine's memory, and what a task writes overlaps none of its other regions.
    unsafe fn run(&self, tasks: &[Task], scratch: Region<u32>, first_tile: usize, deadline: f64) -> Result<usize>;

    /// Milliseconds since some moment.
    fn now(&self) -> f64;

    /// Lets the thread's other work have a turn, such as a message that cancels.
    async fn pause(&self);
}

/// The processor, with the instruction set and the threads that a load has chosen.
#[derive(Clone)]
pub(crate) struct CpuDevice {
    pub host: Rc<dyn Host>,
    pub processor: Processor,
    pub set: InstructionSet,
    pub threads: u32,
}
