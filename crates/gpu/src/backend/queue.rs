//! A program that is bound to its buffers, and cutting it into short submissions.

use std::collections::VecDeque;

use crate::device::pace::Pace;
use crate::device::pipeline::Kernel;
use crate::ops::program::{Count, Work};
use crate::{Commands, Gpu, Memory, Program, Span};

/// A [`Program`] with its pipelines and bind groups.
pub struct Runnable {
    dispatches: Vec<BoundDispatch>,
    span_buffer: wgpu::Buffer,
    single_row: bool,
}

struct BoundDispatch {
    kernel: Kernel,
    grid: [Count; 2],
    work: Work,
}

impl BoundDispatch {
    fn grid(&self, span: Span) -> [u32; 2] {
        self.grid.map(|count| count.of(span))
    }

    fn count(&self, gpu: &Gpu, span: Span) {
        let [multiply_adds, bytes] = self.work.of(span);
        gpu.count(|counters| {
            counters.multiply_adds += multiply_adds;
            counters.bytes_streamed += bytes;
        });
    }
}

impl Memory {
    /// Compiles the program's kernels and binds them to these buffers.
    pub fn bind(&self, gpu: &Gpu, program: &Program) -> Runnable {
        debug_assert!(program.narrowed.is_empty() || self.has_operands(), "see Plan::provide_for");
        let dispatches = program.dispatches.iter().map(|dispatch| {
            let buffers = dispatch
                .bindings
                .iter()
                .map(|&(name, id)| (name, wgpu::BufferBinding { buffer: &self[id].0, offset: id.offset, size: None }));
            let kernel = gpu.kernel(&dispatch.variant, &buffers.collect::<Vec<_>>());
            BoundDispatch { kernel, grid: dispatch.grid, work: dispatch.work }
        });
        let span_buffer = self[program.span].0.clone();
        Runnable { dispatches: dispatches.collect(), span_buffer, single_row: program.single_row }
    }
}

impl Runnable {
    /// Adds the whole program to `commands`. The program's span buffer must hold `span` by then.
    pub fn record(&self, commands: &mut Commands<'_>, span: Span) {
        self.dispatches.iter().for_each(|dispatch| dispatch.count(commands.gpu, span));
        commands.dispatch(self.kernels(span));
    }

    pub(crate) fn kernels(&self, span: Span) -> impl Iterator<Item = (&Kernel, [u32; 2])> {
        self.dispatches.iter().map(move |dispatch| (&dispatch.kernel, dispatch.grid(span)))
    }

    /// The program as a series of short submissions, so that a caller can stop between them and no watchdog resets
    /// the GPU. The program's span buffer must hold `span` when they run. In a program for many rows, submit each part
    /// before taking the next.
    pub fn in_parts<'a>(&'a self, gpu: &'a Gpu, span: Span) -> Parts<'a> {
        let pace = if self.single_row { &gpu.memory_pace } else { &gpu.arithmetic_pace };
        let waiting = self.dispatches.iter().collect();
        Parts { gpu, runnable: self, span, limit: Limit::Measured(pace), waiting, first_group: [0, 0] }
    }
}

/// The submissions of a run. See [`Runnable::in_parts`].
pub struct Parts<'a> {
    gpu: &'a Gpu,
    runnable: &'a Runnable,
    span: Span,
    limit: Limit<'a>,
    waiting: VecDeque<&'a BoundDispatch>,
    /// Where the first waiting dispatch goes on, if pieces of it have been submitted.
    first_group: [u32; 2],
}

enum Limit<'a> {
    Measured(&'a Pace),
    Fixed(u64),
}

impl<'a> Parts<'a> {
    /// Appends another program with the same span, which then needs no submission of its own.
    pub fn then(mut self, next: &'a Runnable) -> Self {
        self.waiting.extend(&next.dispatches);
        self
    }

    /// Cuts after so much work, whatever time it takes: multiply-adds, or for one row the bytes that it reads.
    pub fn of_at_most(self, work: u64) -> Self {
        Self { limit: Limit::Fixed(work), ..self }
    }

    fn work(&self, dispatch: &BoundDispatch) -> u64 {
        /// A matmul of fewer rows takes as long, since it reads as many weights.
        const LEAST_ROWS: u32 = 16;
        match self.runnable.single_row {
            true => dispatch.work.of(self.span)[1],
            false => dispatch.work.of(Span { rows: self.span.rows.max(LEAST_ROWS), ..self.span })[0],
        }
    }

    /// Takes the next piece of the first waiting dispatch, of at most `most` workgroups. It is whole rows of the
    /// `grid` if one fits, and else a part of one.
    fn take_piece(&mut self, grid: [u32; 2], most: u32) -> [u32; 2] {
        let even_share = |left: u32, most: u32| left.div_ceil(left.div_ceil(most));
        let [x, y] = self.first_group;
        let piece = match x == 0 && most >= grid[0] {
            true => [grid[0], even_share(grid[1] - y, most / grid[0])],
            false => [even_share(grid[0] - x, most), 1],
        };
        self.first_group = if x + piece[0] < grid[0] { [x + piece[0], y] } else { [0, y + piece[1]] };
        if self.first_group[1] == grid[1] {
            self.first_group = [0, 0];
            self.waiting.pop_front();
        }
        piece
    }
}

impl<'a> Iterator for Parts<'a> {
    type Item = Commands<'a>;

    fn next(&mut self) -> Option<Commands<'a>> {
        if self.waiting.is_empty() {
            return None;
        }
        let limit = match self.limit {
            Limit::Measured(pace) => pace.limit(),
            Limit::Fixed(limit) => limit,
        };
        // The kernels for one row cannot run in pieces, and need not: none reads more than a binding holds.
        let has_pieces = !self.runnable.single_row;
        if has_pieces {
            self.gpu.count(|counters| counters.paced_submits += 1);
            self.gpu.queue.write_buffer(
                &self.runnable.span_buffer,
                Span::FIRST_GROUP_OFFSET,
                bytemuck::cast_slice(&self.first_group),
            );
        }

        let mut kernels = Vec::new();
        let mut total = 0;
        while let Some(&dispatch) = self.waiting.front() {
            let (work, grid) = (self.work(dispatch), dispatch.grid(self.span));
            if total > 0 && total + work > limit {
                break;
            }
            let is_begun = self.first_group != [0, 0];
            if !is_begun {
                dispatch.count(self.gpu, self.span);
            }
            let groups = u64::from(grid[0]) * u64::from(grid[1]);
            if is_begun || (has_pieces && work > limit && groups > 1) {
                let group_work = work.div_ceil(groups);
                let piece = self.take_piece(grid, (limit / group_work).clamp(1, u32::MAX.into()) as u32);
                kernels.push((&dispatch.kernel, piece));
                total = group_work * u64::from(piece[0]) * u64::from(piece[1]);
                // The span buffer names one first group for the whole submission.
                break;
            }
            kernels.push((&dispatch.kernel, grid));
            total += work;
            self.waiting.pop_front();
        }

        let mut commands = Commands::new(self.gpu);
        commands.dispatch(kernels);
        if let Limit::Measured(pace) = self.limit {
            commands.measured = Some((pace.clone(), total));
        }
        Some(commands)
    }
}
