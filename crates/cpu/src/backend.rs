//! A plan in a machine's memory.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use async_trait::async_trait;
use ocellus_cpu_kernels::{InstructionSet, Interleave, Task};
use ocellus_formats::random_rows;
use ocellus_plan::{
    Backend, BufferId, Buffers, Command, Counters, Error, GoesOn, History, KernelTime, Lease, Op, Place, Plan, Program,
    Result, Sample, Sampling, Segment, Spans, Ticket,
};

use crate::arena::{Arena, Extent, resident_bytes};
use crate::arrange::arrange;
use crate::lower::Lowering;
use crate::machine::CpuDevice;
use crate::profile::{Profile, count};
use crate::{MOST_TASKS, Machine, MachineSize, sample};

/// Work pauses after so many milliseconds, to hear whether it should go on.
const TURN_MS: f64 = 30.0;

enum Buffer {
    Planned(Extent),
    /// No kernel uses a lease, so it stays outside the machine, whose memory then never grows.
    Leased(RefCell<Vec<u8>>, Rc<RefCell<Counters>>),
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Self::Leased(bytes, counters) = self {
            counters.borrow_mut().bytes_held -= bytes.get_mut().len() as u64;
        }
    }
}

pub(crate) struct CpuBackend {
    machine: Box<dyn Machine>,
    set: InstructionSet,
    arena: Arena,
    buffers: Buffers<Buffer>,
    programs: Vec<Program>,
    counters: Rc<RefCell<Counters>>,
    profile: RefCell<Option<Profile>>,
    /// When the work must pause next.
    turn_end: Cell<f64>,
    /// Why the machine can run nothing more.
    failure: RefCell<Option<Error>>,
}

impl CpuBackend {
    pub async fn allocate(device: &CpuDevice, plan: &Plan) -> Result<Self> {
        let CpuDevice { set, threads, .. } = *device;
        let arena = arrange(plan, set, threads);
        let machine = device
            .host
            .start(MachineSize { bytes: arena.bytes, weight_bytes: arena.weight_bytes, threads, set })
            .await?;
        let buffers = arena.buffers.len() as u64;
        let counters =
            Counters { buffers, bytes_held: arena.bytes, peak_bytes_held: arena.bytes, ..Counters::default() };
        Ok(Self {
            machine,
            set,
            buffers: Buffers::new(arena.buffers.iter().map(|&extent| Buffer::Planned(extent))),
            arena,
            programs: plan.programs().to_vec(),
            counters: Rc::new(counters.into()),
            profile: RefCell::default(),
            turn_end: Cell::new(0.0),
            failure: RefCell::default(),
        })
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering { arena: &self.arena, address: self.machine.address(), set: self.set }
    }

    fn read<T: bytemuck::Pod>(&self, from: Place, count: usize) -> Vec<T> {
        let mut values = bytemuck::zeroed_vec(count);
        let bytes = bytemuck::cast_slice_mut(&mut values);
        match &*self.buffers.get(from.buffer) {
            Buffer::Planned(extent) => self.machine.read(extent.offset_of(from.offset, bytes.len()), bytes),
            Buffer::Leased(all, _) => bytes.copy_from_slice(&all.borrow()[from.offset as usize..][..bytes.len()]),
        }
        values
    }

    /// Runs tasks from a tile on, and gives how many tiles are done by the deadline.
    fn run_until(&self, tasks: &[Task], first_tile: usize, deadline: f64) -> Result<usize> {
        self.check()?;
        let scratch = self.lowering().region(self.arena.scratch);
        // SAFETY: The tasks are from `Lowering`, whose regions are the arena's buffers, and no operation writes to a
        // buffer that it reads.
        let outcome = unsafe { self.machine.run(tasks, scratch, first_tile, deadline) };
        outcome.inspect_err(|error| *self.failure.borrow_mut() = Some(error.clone()))
    }

    fn check(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// Runs tasks to their end, with a pause after each turn.
    async fn run_in_turns(&self, tasks: &[Task], goes_on: GoesOn<'_>) -> Result<()> {
        let tiles = tasks.iter().map(Task::tiles).sum();
        let mut done = 0;
        while done < tiles {
            if self.machine.now() >= self.turn_end.get() {
                self.machine.pause().await;
                self.turn_end.set(self.machine.now() + TURN_MS);
            }
            if !goes_on() {
                return Err(Error::Stopped);
            }
            done = self.run_until(tasks, done, self.turn_end.get())?;
        }
        Ok(())
    }

    /// Runs the tasks that have gathered.
    async fn finish(&self, tasks: &mut Vec<Task>, goes_on: GoesOn<'_>) -> Result<()> {
        tasks.iter().for_each(|task| count(&mut self.counters.borrow_mut(), task));
        if self.profile.borrow().is_none() {
            for tasks in tasks.chunks(MOST_TASKS) {
                self.run_in_turns(tasks, goes_on).await?;
            }
        } else {
            for task in &*tasks {
                let start = self.machine.now();
                self.run_in_turns(&[*task], goes_on).await?;
                if let Some(profile) = &mut *self.profile.borrow_mut() {
                    profile.add(task, self.machine.now() - start);
                }
            }
        }
        tasks.clear();
        Ok(())
    }

    async fn run(&self, program: &Program, lists: &[Spans], tasks: &mut Vec<Task>, goes_on: GoesOn<'_>) -> Result<()> {
        for recorded in &program.ops {
            let spans = &lists[recorded.list.0];
            self.lowering().lower(&recorded.op, program.form, spans, tasks);
            if let Op::Sample(op) = &recorded.op {
                self.finish(tasks, goes_on).await?;
                self.sample(op, spans.position() + 1);
            }
        }
        Ok(())
    }

    fn sample(&self, op: &Sample, position: u32) {
        let vocabulary = op.vocabulary as usize;
        let mut logits: Vec<f32> = self.read(op.logits.at(0), vocabulary);
        if !sample::are_finite(&logits) {
            return self.write_bytes(op.ids.at(0), &op.vocabulary.to_le_bytes());
        }
        let sampling: Sampling = self.read(op.sampler.settings.at(0), 1)[0];
        let if_used = |flag: u32, count: usize| if sampling.flags & flag == 0 { 0 } else { count };
        let history = self.read(op.sampler.history.at(0), if_used(Sampling::USES_HISTORY, vocabulary));
        let allowed = self.read(op.sampler.allowed.at(0), if_used(Sampling::USES_ALLOWED, vocabulary.div_ceil(32)));
        sample::score(&sampling, &mut logits, &history, &allowed);

        let token = sample::pick(&sampling, &logits, position);
        self.write_bytes(op.ids.at(0), &token.to_le_bytes());
        let place = op.sampler.history.at(u64::from(token) * size_of::<History>() as u64);
        let before: History = self.read(place, 1)[0];
        self.write_bytes(place, bytemuck::bytes_of(&History { seen: before.seen + 2, ..before }));
    }
}

impl Extent {
    /// Where some of its bytes lie in the machine.
    fn offset_of(&self, start: u64, bytes: usize) -> usize {
        assert!(start + bytes as u64 <= self.bytes, "a command stays within its buffer");
        (self.offset + start) as usize
    }
}

#[async_trait(?Send)]
impl Backend for CpuBackend {
    fn write_bytes(&self, to: Place, bytes: &[u8]) {
        match &*self.buffers.get(to.buffer) {
            Buffer::Planned(extent) => self.machine.write(extent.offset_of(to.offset, bytes.len()), bytes),
            Buffer::Leased(all, _) => all.borrow_mut()[to.offset as usize..][..bytes.len()].copy_from_slice(bytes),
        }
    }

    fn write_weights(&self, segment: &Segment, row: u32, packed: &[u8]) {
        // The arena has room for the panels of every matrix that a program uses.
        if self.arena.buffers[segment.buffer.index()].bytes < resident_bytes(segment) {
            return;
        }
        let [(_, packets), (_, side)] = segment.places(row, packed);
        let row_bytes = segment.dtype.layout().row_bytes(segment.width);
        let all_rows = packed.len() / row_bytes as usize;
        let staging = self.arena.staging;
        let step = (staging.bytes / row_bytes) as usize / 4 * 4;
        for first in (0..all_rows).step_by(step) {
            let rows = step.min(all_rows - first);
            let mut offset = staging.offset;
            let [packets, side] = [packets, side].map(|all| {
                let per_row = all.len() / all_rows;
                let staged = Extent { offset, bytes: (rows * per_row) as u64 };
                self.machine.write(offset as usize, &all[first * per_row..][..rows * per_row]);
                offset += staged.bytes;
                self.lowering().region(staged)
            });
            let weights = self.lowering().weights(segment);
            let task = Task::Interleave(Interleave { weights, first_row: row as usize + first, rows, packets, side });
            // The next submission reports a failure.
            _ = self.run_until(&[task], 0, f64::INFINITY);
        }
    }

    async fn submit(&self, commands: &[Command], goes_on: GoesOn<'_>) -> Result<Ticket> {
        self.check()?;
        let mut result = Vec::new();
        let mut tasks = Vec::new();
        for command in commands {
            if !matches!(command, Command::Run(..)) {
                self.finish(&mut tasks, goes_on).await?;
            }
            match *command {
                Command::Copy { from, to, bytes } => self.write_bytes(to, &self.read(from, bytes as usize)),
                Command::Clear(place, bytes) => self.write_bytes(place, &vec![0; bytes as usize]),
                Command::Read(place, bytes) => result.append(&mut self.read(place, bytes as usize)),
                Command::Run(program, ref lists) => {
                    self.run(&self.programs[program.index()], lists, &mut tasks, goes_on).await?
                }
            }
        }
        self.finish(&mut tasks, goes_on).await?;
        let mut counters = self.counters.borrow_mut();
        counters.submits += 1;
        counters.bytes_read += result.len() as u64;
        Ok(Box::pin(std::future::ready(Ok(result))))
    }

    fn lease(&self, _: &str, bytes: u64) -> Result<Lease> {
        let zeros = usize::try_from(bytes).ok().and_then(|bytes| bytemuck::try_zeroed_vec(bytes).ok());
        let buffer = Buffer::Leased(zeros.ok_or(Error::OutOfMemory)?.into(), Rc::clone(&self.counters));
        let mut counters = self.counters.borrow_mut();
        counters.buffers += 1;
        counters.bytes_held += bytes;
        counters.peak_bytes_held = counters.peak_bytes_held.max(counters.bytes_held);
        Ok(self.buffers.lease(buffer, bytes))
    }

    fn is_lost(&self) -> bool {
        self.check().is_err()
    }

    fn counters(&self) -> Counters {
        *self.counters.borrow()
    }

    fn randomize_weights(&self, segment: &Segment) -> Result<()> {
        /// Making every row would take far longer than a benchmark, so these few are repeated.
        const ROWS: u32 = 124;
        let mut random = fastrand::Rng::with_seed(segment.buffer.index() as u64);
        let size = |random: &mut fastrand::Rng| if random.bool() { 1.7 } else { -1.7 } / (segment.width as f32).sqrt();
        let mut rows = |count| random_rows(&mut random, segment.dtype, count, segment.width, &size);
        let repeated = rows(ROWS);
        let whole = segment.rows / ROWS * ROWS;
        (0..whole).step_by(ROWS as usize).for_each(|row| self.write_weights(segment, row, &repeated));
        self.write_weights(segment, whole, &rows(segment.rows - whole));
        self.check()
    }

    fn randomize_values(&self, buffer: BufferId) -> Result<()> {
        let mut random = fastrand::Rng::with_seed(buffer.index() as u64);
        let value = |_| (0.5 + random.f32() / 2.0) * if random.bool() { 1.0 } else { -1.0 };
        let values: Vec<f32> = (0..self.arena.buffers[buffer.index()].bytes / 4).map(value).collect();
        self.write_bytes(buffer.at(0), bytemuck::cast_slice(&values));
        Ok(())
    }

    fn start_profile(&self) {
        self.profile.replace(Some(Profile::default()));
    }

    async fn finish_profile(&self) -> Result<Vec<KernelTime>> {
        Ok(self.profile.take().unwrap_or_default().into_times())
    }
}
