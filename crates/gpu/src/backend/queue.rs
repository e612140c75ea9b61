//! Cutting commands into short submissions, so that a caller can stop between them and no watchdog resets the GPU.

use std::rc::Rc;

use ocellus_plan::{Command, Error, Form, GoesOn, List, ProgramId, Result, Spans, Ticket};

use super::GpuBackend;
use crate::device::pace::{Pace, SUBMISSIONS_IN_FLIGHT};
use crate::device::pipeline::Kernel;
use crate::device::{Commands, Sent};
use crate::lower::SpansUniform;

/// A matmul of fewer rows takes as long as one of this many, since it reads as many weights.
const LEAST_ROWS: u64 = 16;

/// One call of [`Backend::submit`](ocellus_plan::Backend::submit), with the submission that it is filling.
pub(super) struct Queueing<'a, 'b> {
    backend: &'a GpuBackend,
    goes_on: GoesOn<'b>,
    commands: Commands<'a>,
    /// The dispatches since the last copy. They share one compute pass.
    pass: Vec<(&'a Kernel, [u32; 2])>,
    /// The lists of spans that the submission's dispatches read.
    lists_in_use: Vec<List>,
    /// Whether the latest run is a decode step.
    is_step: Option<bool>,
    /// The submission's work, in the unit of that kind of run.
    work: u64,
}

impl<'a, 'b> Queueing<'a, 'b> {
    pub fn new(backend: &'a GpuBackend, goes_on: GoesOn<'b>) -> Self {
        let commands = Commands::new(&backend.gpu);
        Self { backend, goes_on, commands, pass: Vec::new(), lists_in_use: Vec::new(), is_step: None, work: 0 }
    }

    pub async fn submit(mut self, commands: &[Command]) -> Result<Ticket> {
        let GpuBackend { gpu, memory, .. } = self.backend;
        let read_by = |command: &Command| if let Command::Read(_, bytes) = command { *bytes } else { 0 };
        let result_bytes = commands.iter().map(read_by).sum();
        let readback = if result_bytes > 0 { Some(memory.readback(gpu, result_bytes)?) } else { None };

        let mut bytes_read = 0;
        for command in commands {
            match *command {
                Command::Run(program, ref lists) => self.run(program, lists).await?,
                Command::Clear(place, bytes) => self.after_pass().clear(&memory.get(place.buffer), place.offset, bytes),
                Command::Copy { from, to, bytes } => {
                    self.after_pass().copy(
                        &memory.get(from.buffer),
                        from.offset,
                        &memory.get(to.buffer),
                        to.offset,
                        bytes,
                    );
                }
                Command::Read(from, bytes) => {
                    if let Some(readback) = &readback {
                        self.after_pass().copy(&memory.get(from.buffer), from.offset, readback, bytes_read, bytes);
                        bytes_read += bytes;
                    }
                }
            }
        }

        let sent = self.send().await?;
        let gpu = Rc::clone(gpu);
        Ok(match readback {
            Some(readback) => {
                let reading = sent.read(&gpu, readback, result_bytes);
                Box::pin(async move { reading.take(&gpu).await })
            }
            None => {
                let submission = sent.watch(&gpu);
                Box::pin(async move { submission.wait(&gpu).await.map(|()| Vec::new()) })
            }
        })
    }

    async fn run(&mut self, program: ProgramId, lists: &[Spans]) -> Result<()> {
        let is_step = self.backend.lowered.programs[program.index()].form != Form::Rows;
        if self.is_step != Some(is_step) && !self.lists_in_use.is_empty() {
            self.send().await?;
        }
        self.is_step = Some(is_step);

        let uniforms: Vec<SpansUniform> = lists.iter().map(SpansUniform::of).collect();
        for (dispatch, kernel) in self.backend.dispatches(program) {
            let spans = &lists[dispatch.list.0];
            let groups = dispatch.groups(spans);
            if area(groups) == 0 {
                continue;
            }
            let cost = dispatch.work.cost(spans, 0);
            self.backend.gpu.count(|counters| {
                counters.multiply_adds += cost.multiply_adds;
                counters.bytes_streamed += cost.bytes;
            });
            let work = if is_step { cost.bytes } else { dispatch.work.cost(spans, LEAST_ROWS).multiply_adds };
            if self.work > 0 && self.work.saturating_add(work) > self.limit() {
                self.send().await?;
            }

            let mut uniform = uniforms[dispatch.list.0];
            // The kernels of a step cannot run in pieces, and need not: none reads more than a binding holds.
            if is_step || work <= self.limit() || area(groups) <= 1 {
                self.dispatch(kernel, groups, work, dispatch.list, &uniform).await?;
                continue;
            }
            let group_work = work.div_ceil(area(groups));
            while uniform.first_group[1] < groups[1] {
                let most = (self.limit() / group_work).clamp(1, u32::MAX.into()) as u32;
                let (piece, next_group) = next_piece(groups, uniform.first_group, most);
                self.dispatch(kernel, piece, group_work * area(piece), dispatch.list, &uniform).await?;
                uniform.first_group = next_group;
            }
        }
        Ok(())
    }

    /// Adds a dispatch during which `list` holds `spans`.
    async fn dispatch(
        &mut self,
        kernel: &'a Kernel,
        groups: [u32; 2],
        work: u64,
        list: List,
        spans: &SpansUniform,
    ) -> Result<()> {
        if !self.backend.list_holds(list, spans) {
            // A write comes before the whole submission, so the dispatches that need the old spans go first.
            if self.lists_in_use.contains(&list) {
                self.send().await?;
            }
            self.backend.write_list(list, *spans);
        }
        if !self.lists_in_use.contains(&list) {
            self.lists_in_use.push(list);
        }
        self.pass.push((kernel, groups));
        self.work += work;
        Ok(())
    }

    fn pace(&self) -> &'a Pace {
        let gpu = &self.backend.gpu;
        if self.is_step == Some(true) { &gpu.memory_pace } else { &gpu.arithmetic_pace }
    }

    /// The most work that the submission should have.
    fn limit(&self) -> u64 {
        self.backend.submission_work.unwrap_or_else(|| self.pace().limit())
    }

    /// The commands, with the dispatches so far in them.
    fn after_pass(&mut self) -> &mut Commands<'a> {
        if !self.pass.is_empty() {
            self.commands.dispatch(&std::mem::take(&mut self.pass));
        }
        &mut self.commands
    }

    /// Sends the submission, and starts another. For a run of many rows it waits while enough are queued: the GPU stays
    /// busy, and stopping is quick. The caller decides how many steps are in flight.
    async fn send(&mut self) -> Result<Sent> {
        let GpuBackend { gpu, in_flight, submission_work, .. } = self.backend;
        if !(self.goes_on)() {
            return Err(Error::Stopped);
        }
        self.after_pass();
        let sent = std::mem::replace(&mut self.commands, Commands::new(gpu)).send();
        if submission_work.is_none() {
            self.pace().clone().watch(&gpu.queue, self.work);
        }
        self.lists_in_use.clear();
        self.work = 0;

        if self.is_step == Some(false) {
            gpu.count(|counters| counters.paced_submits += 1);
            in_flight.borrow_mut().push_back(sent.watch(gpu));
            let is_full = in_flight.borrow().len() >= SUBMISSIONS_IN_FLIGHT;
            let oldest = in_flight.borrow_mut().pop_front_if(|_| is_full);
            if let Some(oldest) = oldest {
                oldest.wait(gpu).await?;
                // Natively that has blocked the thread, and the steps of other sequences are due.
                futures_lite::future::yield_now().await;
            }
        }
        Ok(sent)
    }
}

fn area([across, down]: [u32; 2]) -> u64 {
    u64::from(across) * u64::from(down)
}

/// The size of the piece of a dispatch's `groups` that starts at `[x, y]`, and where the piece after it starts. It has
/// at most `most` workgroups: whole rows of them if one fits, and else a part of one row.
fn next_piece(groups: [u32; 2], [x, y]: [u32; 2], most: u32) -> ([u32; 2], [u32; 2]) {
    let even_share = |left: u32, most: u32| left.div_ceil(left.div_ceil(most));
    let piece = match x == 0 && most >= groups[0] {
        true => [groups[0], even_share(groups[1] - y, most / groups[0])],
        false => [even_share(groups[0] - x, most), 1],
    };
    (piece, if x + piece[0] < groups[0] { [x + piece[0], y] } else { [0, y + piece[1]] })
}
