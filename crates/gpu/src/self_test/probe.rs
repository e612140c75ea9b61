//! The buffers and the run of one test.

use std::ops::Range;

use fastrand::Rng;
use half::f16;

use super::weights::Weights;
use super::{Finding, RandomQuad};
use crate::ops::Op;
use crate::ops::program::Count;
use crate::{BufferId, Commands, Gpu, Matrix, Memory, Plan, Program, Result, Role, Runnable, Span};

/// Results are about 1. Rounding to f16 moves them by a tenth of this, and a fault by far more.
const TOLERANCE: f32 = 0.01;
/// Multiply-adds, or bytes, that even a phone is done with long before its watchdog fires. A test's first run may
/// include a compilation, so its time must not go into the measured pace.
const SUBMISSION_WORK: u64 = 1 << 32;

/// A test that is being set up.
pub(super) struct Probe<'a> {
    pub gpu: &'a Gpu,
    pub random: Rng,
    pub plan: Plan,
    pub program: Program,
    writes: Vec<Write>,
    weights: Vec<Weights>,
}

struct Write {
    buffer: BufferId,
    offset: u64,
    bytes: Vec<u8>,
}

/// A test whose buffers are filled.
pub(super) struct Ready<'a> {
    pub gpu: &'a Gpu,
    pub memory: Memory,
    runnable: Runnable,
    span: BufferId,
}

impl<'a> Probe<'a> {
    /// Starts a test of an operation that was in a program like `like`.
    pub fn new(gpu: &'a Gpu, like: &Program) -> Self {
        let mut plan = Plan::new(gpu.adapter().binding_limit);
        let mut program = like.emptied(like.tuning);
        program.span = plan.span();
        Self { gpu, random: Rng::with_seed(1), plan, program, writes: Vec::new(), weights: Vec::new() }
    }

    /// Rows that fill a workgroup of each of the operation's kernels and start another, but at most `most`.
    pub fn rows_for(&self, op: Op, most: u32) -> u32 {
        let mut program = self.program.clone();
        program.record(op);
        let group_rows = program.dispatches.iter().map(|dispatch| match dispatch.grid[1] {
            Count::Rows(each) | Count::Tiles { each, .. } => each,
            _ => 1,
        });
        if program.single_row { 1 } else { most.min(group_rows.max().unwrap_or(1) + 3) }
    }

    /// Values from -1 to 1.
    pub fn values(&mut self, count: u32) -> Vec<f32> {
        (0..count).map(|_| 2.0 * self.random.f32() - 1.0).collect()
    }

    /// A buffer of so many zeros.
    pub fn zeros(&mut self, words: u32) -> BufferId {
        self.plan.rows("the self-test", 1, words)
    }

    /// A buffer that holds `data`.
    pub fn buffer<T: bytemuck::Pod>(&mut self, data: &[T]) -> BufferId {
        let buffer = self.plan.buffer("the self-test", Role::Scratch, size_of_val(data) as u64);
        self.write(buffer, 0, data);
        buffer
    }

    /// Puts `data` at a byte offset of a buffer, before the first run.
    pub fn write<T: bytemuck::Pod>(&mut self, buffer: BufferId, offset: u64, data: &[T]) {
        self.writes.push(Write { buffer, offset, bytes: bytemuck::cast_slice(data).to_vec() });
    }

    /// A matrix with the segments of `like`, and for each the values of the few rows that it repeats.
    /// Weights reach about `size`.
    pub fn matrix(&mut self, like: &Matrix, size: f32) -> (Matrix, Vec<Vec<Vec<f32>>>) {
        let mut matrix = like.clone();
        let mut values = Vec::new();
        for segment in &mut matrix.segments {
            segment.buffer = self.plan.buffer("the self-test's weights", Role::Weights, segment.bytes());
            let scale = |random: &mut Rng| size * (2.0 * random.f32() - 1.0);
            let quads = [(); Weights::QUADS]
                .map(|()| RandomQuad::new(&mut self.random, segment.format, 4, segment.width, scale));
            values.push(quads.iter().flat_map(|quad| quad.values.clone()).collect());
            self.weights.push(Weights { segment: *segment, quads });
        }
        (matrix, values)
    }

    /// Records the operation, and allocates and fills its buffers.
    pub async fn prepare(mut self, op: Op) -> Result<Ready<'a>> {
        let gpu = self.gpu;
        self.program.record(op);
        self.plan.provide_for(&self.program);
        let memory = Memory::allocate(gpu, &self.plan).await?;
        for Write { buffer, offset, bytes } in &self.writes {
            gpu.write(&memory[*buffer], *offset, bytes);
        }
        for weights in &self.weights {
            weights.fill(gpu, &memory)?;
        }
        Ok(Ready { gpu, runnable: memory.bind(gpu, &self.program), memory, span: self.program.span })
    }
}

impl Ready<'_> {
    pub fn run(&self, span: Span) {
        self.gpu.write(&self.memory[self.span], 0, &[span]);
        self.runnable.in_parts(self.gpu, span).of_at_most(SUBMISSION_WORK).for_each(Commands::send);
    }

    pub async fn read<T: bytemuck::Pod>(&self, buffer: BufferId) -> Result<Vec<T>> {
        self.gpu.download(&self.memory[buffer]).await
    }

    /// Reads some slots of a cache of keys or values, as rows with every head.
    pub async fn read_cache(&self, buffer: BufferId, shape: CacheShape, slots: Range<u32>) -> Result<Vec<f32>> {
        let CacheShape { heads, size, capacity } = shape;
        let head_bytes = 2 * u64::from(size) * slots.len() as u64;
        let bytes = u64::from(heads) * head_bytes;
        let readback = self.gpu.readback_buffer("the self-test", bytes)?;
        let mut commands = Commands::new(self.gpu);
        for head in 0..u64::from(heads) {
            let start = 2 * u64::from(size) * (head * u64::from(capacity) + u64::from(slots.start));
            commands.copy(&self.memory[buffer], start, &readback, head * head_bytes, head_bytes);
        }
        let halves: Vec<u16> = commands.submit_and_read(&readback, bytes).take(self.gpu).await?;
        let by_head: Vec<&[u16]> = halves.chunks(size as usize).collect();
        let by_slot = (0..slots.len()).flat_map(|slot| by_head[slot..].iter().step_by(slots.len()));
        Ok(by_slot.flat_map(|head| head.iter().map(|&bits| f16::from_bits(bits).to_f32())).collect())
    }
}

/// The dimensions of one side of a KV cache.
#[derive(Clone, Copy)]
pub(super) struct CacheShape {
    pub heads: u32,
    pub size: u32,
    pub capacity: u32,
}

impl CacheShape {
    pub fn words(self) -> u32 {
        self.heads * self.size / 2 * self.capacity
    }
}

/// Compares the start of `actual` with `expected`.
pub(super) fn compare(what: &str, actual: &[f32], expected: impl IntoIterator<Item = f32>) -> Finding {
    let is_close = |actual: f32, expected: f32| (actual - expected).abs() <= TOLERANCE * (1.0 + expected.abs());
    match actual.iter().zip(expected).enumerate().find(|&(_, (&actual, expected))| !is_close(actual, expected)) {
        Some((index, (actual, expected))) => Err(format!("value {index} of {what} is {actual}, not {expected}")),
        None => Ok(()),
    }
}

pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
