//! Plans and programs made real on a device.

use std::ops::Index;

use crate::pipeline::Kernel;
use crate::program::{Count, Work};
use crate::{Buffer, BufferId, Commands, Error, Gpu, Plan, Program, Result, Role, Span};

/// The buffers of a [`Plan`]. Dropping it frees them.
pub struct Memory(Vec<Buffer>);

/// A [`Program`] with its pipelines and bind groups.
pub struct Runnable {
    steps: Vec<Step>,
    submission_work: u64,
}

struct Step {
    kernel: Kernel,
    grid: [Count; 2],
    work: Work,
}

impl Memory {
    /// Allocates exactly the plan's buffers.
    pub async fn allocate(gpu: &Gpu, plan: &Plan) -> Result<Self> {
        let scope = gpu.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffers = plan.buffers().iter().map(|buffer| match buffer.role {
            Role::Readback => gpu.readback_buffer(&buffer.label, buffer.bytes),
            _ => gpu.buffer(&buffer.label, buffer.bytes),
        });
        let buffers = buffers.collect::<Result<_>>();
        match scope.pop().await {
            Some(_) => Err(Error::OutOfMemory),
            None => buffers.map(Self),
        }
    }

    /// Compiles the program's kernels and binds them to these buffers.
    pub fn bind(&self, gpu: &Gpu, program: &Program) -> Runnable {
        debug_assert!(program.narrowed.is_empty() || self[BufferId::OPERANDS].bytes() > 16, "see Plan::provide_for");
        let steps = program.dispatches.iter().map(|dispatch| {
            let buffers = dispatch
                .bindings
                .iter()
                .map(|&(name, id)| (name, wgpu::BufferBinding { buffer: &self[id].0, offset: id.offset, size: None }));
            let kernel = gpu.kernel(&dispatch.variant, &buffers.collect::<Vec<_>>());
            Step { kernel, grid: dispatch.grid, work: dispatch.work }
        });
        Runnable { steps: steps.collect(), submission_work: program.tuning.submission_work }
    }
}

impl Index<BufferId> for Memory {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.0[id.index]
    }
}

impl Runnable {
    /// Adds the whole program to `commands`. The program's span buffer must hold `span` by then.
    pub fn record(&self, commands: &mut Commands<'_>, span: Span) {
        record(&self.steps, commands, span);
    }

    /// The program as a series of short submissions, so that a caller can stop between them and
    /// no watchdog resets the GPU. The program's span buffer must hold `span` when they run.
    pub fn in_parts<'a>(&'a self, gpu: &'a Gpu, span: Span) -> impl Iterator<Item = Commands<'a>> {
        let mut work = 0;
        let parts = self.steps.split_inclusive(move |step| {
            work += step.work.of(span)[0];
            let full = work >= self.submission_work;
            if full {
                work = 0;
            }
            full
        });
        parts.map(move |steps| {
            let mut commands = Commands::new(gpu);
            record(steps, &mut commands, span);
            commands
        })
    }
}

fn record(steps: &[Step], commands: &mut Commands<'_>, span: Span) {
    for [multiply_adds, bytes] in steps.iter().map(|step| step.work.of(span)) {
        commands.gpu.count(|counters| {
            counters.multiply_adds += multiply_adds;
            counters.bytes_streamed += bytes;
        });
    }
    commands.dispatch(steps.iter().map(|step| (&step.kernel, step.grid.map(|count| count.of(span)))));
}
