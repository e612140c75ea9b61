//! What a platform supplies to compute with, and the steps from there to a [`Backend`].

use std::rc::Rc;

use async_trait::async_trait;

use crate::backend::no_benchmarks;
use crate::{Backend, Capacities, GoesOn, Plan, PlannedBuffer, Result, Wanted};

/// One kind of back end.
#[async_trait(?Send)]
pub trait Driver {
    /// Opens the best device of this kind. It keeps what it finds out in `notes`, if there are any.
    async fn open(&self, wanted: Wanted<'_>, notes: Option<Rc<dyn Notes>>) -> Result<Box<dyn Device>>;

    /// What to plan for without a device: the least that any device of this kind offers.
    fn least(&self, wanted: Wanted<'_>) -> Result<Box<dyn Target>>;
}

/// What a plan is made for.
pub trait Target {
    /// The sizes that a plan must keep to.
    fn capacities(&self) -> Capacities;

    /// All the memory that there is, if that is known.
    fn memory(&self) -> Option<MemoryLimit> {
        None
    }

    /// The buffers that the back end needs besides the plan's own.
    fn own_buffers(&self, plan: &Plan) -> Vec<PlannedBuffer>;

    /// Its kernels' parameters, as the `tuning` option takes them.
    fn tuning(&self) -> String;
}

/// The memory that no plan can exceed, whatever its budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLimit {
    /// How much it is.
    pub bytes: u64,
    /// What has it, such as "this machine".
    pub owner: &'static str,
}

/// An open device, with its choice of kernels. The defaults suit one that has no such choice.
#[async_trait(?Send)]
pub trait Device {
    /// What its plans are made for.
    fn target(&self) -> &dyn Target;

    /// What it is.
    fn hardware(&self) -> Hardware;

    /// What a user should know about it, such as why it is slow.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Makes sure that the plan's kernels compute rightly here. If some do not, it changes to others and gives a
    /// warning. The plan must then be made and verified again.
    async fn verify(&mut self, _plan: &Plan, _goes_on: GoesOn<'_>) -> Result<Option<String>> {
        Ok(None)
    }

    /// Tests each of the plan's kernels, even if it has passed before, and changes none.
    async fn self_test(&self, _plan: &Plan, _goes_on: GoesOn<'_>) -> Result<Vec<Check>> {
        Ok(Vec::new())
    }

    /// Allocates exactly the plan's buffers and [its own](Target::own_buffers).
    async fn allocate(&self, plan: &Plan) -> Result<Box<dyn Backend>>;

    /// The memory that trials of other kernels would take, if any trials are left.
    fn trial_bytes(&self) -> Option<u64> {
        None
    }

    /// Runs those trials, and notes the faster kernels for later loads. `now` gives milliseconds.
    async fn run_trials(&mut self, _now: &dyn Fn() -> f64, _goes_on: GoesOn<'_>) -> Result<()> {
        Ok(())
    }

    /// Measures what it does at best, in billions a second. `now` gives milliseconds.
    async fn ceiling(&self, _ceiling: Ceiling, _now: &dyn Fn() -> f64) -> Result<f64> {
        Err(no_benchmarks())
    }
}

/// What is remembered about devices between loads. All of it can be found out again, so failures are not reported.
#[async_trait(?Send)]
pub trait Notes {
    /// The note with this name.
    async fn read(&self, name: &str) -> Option<Vec<u8>>;

    /// Replaces the note with this name.
    async fn write(&self, name: &str, note: &[u8]);
}

/// The description of a device.
#[derive(Clone, Debug, Default)]
pub struct Hardware {
    /// Its name, as far as the platform tells.
    pub name: String,
    /// The interface that it is used through, such as `vulkan`.
    pub interface: &'static str,
    /// Whether it is a GPU that the CPU emulates.
    pub software: bool,
    /// How many threads work, if it is the CPU.
    pub threads: Option<u32>,
    /// Its driver's name and version.
    pub driver: String,
    /// What compiles its kernels, where there is a choice.
    pub compiler: Option<&'static str>,
    /// The optional features that its kernels can use.
    pub variants: Vec<&'static str>,
    /// Whether it can time kernels.
    pub timestamps: bool,
}

/// The test of one operation's kernels.
#[derive(Clone, Debug)]
pub struct Check {
    /// Their names, with their weight formats and sizes.
    pub kernel: String,
    /// What is wrong, if anything.
    pub fault: Option<String>,
}

/// A limit of a device's speed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ceiling {
    /// Bytes read plus bytes written. The CPU only reads, as its decode steps do.
    Copy,
    /// `f32` operations, two to a multiply-add. Matrix units and integer products can do more.
    Arithmetic,
}
