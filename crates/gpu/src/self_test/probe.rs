//! The buffers and the run of one test.

use std::rc::Rc;

use fastrand::Rng;
use half::f16;
use ocellus_formats::random_rows;
use ocellus_formats::unpack_row;
use ocellus_plan::reference::widen;
use ocellus_plan::{
    Backend, BufferId, Command, Device, Form, Interpreter, Matrix, Op, Place, Plan, Program, ProgramId, Result, Role,
    Spans,
};

use super::Finding;
use super::weights::Weights;
use crate::lower::{Count, dispatches_of};
use crate::{Gpu, GpuBackend, Lowered, Tuning};

/// Results are about 1. Rounding to f16 moves them by a tenth of this, and a fault by far more.
const TOLERANCE: f64 = 0.01;
/// Multiply-adds, or bytes, that even a phone is done with long before its watchdog fires. A test's first run may
/// include a compilation, so its time must not go into the measured pace.
const SUBMISSION_WORK: u64 = 1 << 32;

/// A test that is being set up.
pub(super) struct Probe<'a> {
    gpu: &'a Rc<Gpu>,
    pub tuning: Tuning,
    pub form: Form,
    pub random: Rng,
    pub plan: Plan,
    writes: Vec<(Place, Vec<u8>)>,
    weights: Vec<Weights>,
}

/// A test whose buffers are filled.
pub(super) struct Ready<'a> {
    gpu: &'a Gpu,
    backend: GpuBackend,
    program: ProgramId,
}

impl<'a> Probe<'a> {
    pub fn new(gpu: &'a Rc<Gpu>, tuning: Tuning, form: Form) -> Self {
        let plan = Plan::new(tuning.capacities(gpu.adapter().binding_limit));
        Self { gpu, tuning, form, random: Rng::with_seed(1), plan, writes: Vec::new(), weights: Vec::new() }
    }

    /// Rows that fill a workgroup of each of the operation's kernels and start another, but at most `most`.
    pub fn rows_for(&self, op: Op, most: u32) -> u32 {
        let group_rows =
            dispatches_of(&op, self.tuning, self.form).into_iter().map(|dispatch| match dispatch.grid[1] {
                Count::Rows(each) | Count::SpanRows(each) => each,
                _ => 1,
            });
        self.form.step_rows().unwrap_or_else(|| most.min(group_rows.max().unwrap_or(1) + 3))
    }

    /// The sequences that a run has.
    pub fn states(&self) -> u32 {
        self.form.step_rows().unwrap_or(1)
    }

    /// A list of [those rows](Probe::rows_for), in a cache of so many slots.
    pub fn spans(&self, rows: u32, capacity: u32) -> Spans {
        let batch = self.form.full_batch((capacity - 1).min(30));
        batch.unwrap_or_else(|| Spans::causal((capacity - rows).min(5), rows))
    }

    /// An empty cache of keys or values, with all those states.
    pub fn cache(&mut self, shape: CacheShape) -> BufferId {
        self.plan.rows("the self-test", self.states(), shape.heads * shape.size / 2 * shape.capacity)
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
        self.write(buffer.at(0), data);
        buffer
    }

    /// A buffer of so many [values](Probe::values).
    pub fn random_buffer(&mut self, count: u32) -> BufferId {
        let values = self.values(count);
        self.buffer(&values)
    }

    /// Puts `data` in a place, before the first run.
    pub fn write<T: bytemuck::Pod>(&mut self, place: Place, data: &[T]) {
        self.writes.push((place, bytemuck::cast_slice(data).to_vec()));
    }

    /// A matrix with the segments of `like`, and for each the values of the few rows that it repeats.
    /// Weights reach about `size`.
    pub fn matrix(&mut self, like: &Matrix, size: f32) -> (Matrix, Vec<Vec<Vec<f32>>>) {
        let mut matrix = like.clone();
        let mut values = Vec::new();
        for segment in &mut matrix.segments {
            segment.buffer = self.plan.buffer("the self-test's weights", Role::Weights, segment.bytes());
            let block_size = |random: &mut Rng| size * (2.0 * random.f32() - 1.0);
            let packed = random_rows(&mut self.random, segment.dtype, Weights::ROWS, segment.width, &block_size);
            let row = |row| unpack_row(segment.dtype, segment.width, &packed, row as usize);
            values.push((0..Weights::ROWS).map(row).collect());
            self.weights.push(Weights { segment: *segment, packed });
        }
        (matrix, values)
    }

    /// Runs an operation that has no weights and little work on so many rows, and holds its named `outputs` to the
    /// interpreter's.
    pub async fn check_whole(self, op: Op, rows: u32, outputs: &[(&str, BufferId)]) -> Result<Finding> {
        let spans = self.spans(rows, u32::MAX);
        let mut plan = self.plan.clone();
        let program = plan.program(Program::new(self.form));
        plan[program].record(op.clone());
        let interpreter = Interpreter.allocate(&plan).await?;
        self.writes.iter().for_each(|(place, bytes)| interpreter.write_bytes(*place, bytes));
        interpreter.submit(&[Command::Run(program, vec![spans.clone()])], &|| true).await?.await?;

        let ready = self.prepare(op).await?;
        ready.run(&spans).await?;
        for &(what, buffer) in outputs {
            let actual = ready.read(buffer).await?;
            let expected: Vec<f32> = interpreter.read(buffer.at(0), actual.len()).await?;
            if let Err(fault) = compare(what, &actual, &widen(&expected)) {
                return Ok(Err(fault));
            }
        }
        Ok(Ok(()))
    }

    /// Records the operation, and allocates and fills its buffers.
    pub async fn prepare(mut self, op: Op) -> Result<Ready<'a>> {
        let program = self.plan.program(Program::new(self.form));
        self.plan[program].record(op);
        let mut backend = GpuBackend::allocate(self.gpu, &self.plan, Lowered::new(&self.plan, self.tuning)).await?;
        backend.submission_work = Some(SUBMISSION_WORK);
        for (place, bytes) in &self.writes {
            backend.write_bytes(*place, bytes);
        }
        for weights in &self.weights {
            weights.fill(self.gpu, &backend.memory.get(weights.segment.buffer))?;
        }
        Ok(Ready { gpu: self.gpu, backend, program })
    }
}

impl Ready<'_> {
    pub async fn run(&self, spans: &Spans) -> Result<()> {
        self.backend.submit(&[Command::Run(self.program, vec![spans.clone()])], &|| true).await.map(drop)
    }

    /// Reads a whole buffer.
    pub async fn read(&self, buffer: BufferId) -> Result<Vec<f32>> {
        let buffer = self.backend.memory.get(buffer);
        Ok(bytemuck::pod_collect_to_vec(&self.gpu.download(&buffer, buffer.bytes()).await?))
    }

    /// Reads what a run has stored in a cache of keys or values, as rows with every head.
    pub async fn read_cache(&self, buffer: BufferId, shape: CacheShape, spans: &Spans) -> Result<Vec<f32>> {
        let CacheShape { heads, size, capacity } = shape;
        let mut rows = Vec::new();
        for span in spans.all() {
            let read_head = |head: u32| {
                let first_slot = u64::from(span.state * heads + head) * u64::from(capacity) + u64::from(span.position);
                Command::Read(buffer.at(2 * u64::from(size) * first_slot), 2 * u64::from(size) * span.rows.len() as u64)
            };
            let reads: Vec<Command> = (0..heads).map(read_head).collect();
            let halves: Vec<u16> = bytemuck::pod_collect_to_vec(&self.backend.submit(&reads, &|| true).await?.await?);
            let by_head: Vec<&[u16]> = halves.chunks(size as usize).collect();
            let by_slot = (0..span.rows.len()).flat_map(|slot| by_head[slot..].iter().step_by(span.rows.len()));
            rows.extend(by_slot.flat_map(|head| head.iter().map(|&bits| f16::from_bits(bits).to_f32())));
        }
        Ok(rows)
    }
}

/// The dimensions of one side of a KV cache.
#[derive(Clone, Copy)]
pub(super) struct CacheShape {
    pub heads: u32,
    pub size: u32,
    pub capacity: u32,
}

/// Compares the start of `actual` with `expected`.
pub(super) fn compare(what: &str, actual: &[f32], expected: &[f64]) -> Finding {
    let is_close =
        |actual: f32, expected: f64| (f64::from(actual) - expected).abs() <= TOLERANCE * (1.0 + expected.abs());
    match actual.iter().zip(expected).enumerate().find(|&(_, (&actual, &expected))| !is_close(actual, expected)) {
        Some((index, (actual, expected))) => {
            Err(format!("value {index} of {what} is {actual}, not {}", *expected as f32))
        }
        None => Ok(()),
    }
}
