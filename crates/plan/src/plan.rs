//! Every buffer and program of a model.

use std::ops::{Index, IndexMut, Range};

use ocellus_formats::Dtype;

use crate::{BufferId, Heads, KvCache, Matrix, PlannedBuffer, Program, Role, Sampler, Sampling, Segment};

/// The sizes that a plan must keep to on its [`Target`](crate::Target).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacities {
    /// The most bytes in one buffer.
    pub buffer_bytes: u64,
    /// The most bytes in each part of what can be cut up: a matrix's segment, or a large picture's piece.
    pub part_bytes: u64,
    /// The most rows of a prompt in one run.
    pub prefill_rows: u32,
    /// The most tiles in one run of a vision tower, up to [`Spans::MOST`](crate::Spans::MOST).
    pub tile_batch: u32,
    /// The decode steps to keep queued, so that the device never waits for the host.
    pub steps_in_flight: u32,
}

impl Capacities {
    /// The same, with buffers and their parts of at most so many bytes.
    #[must_use]
    pub fn with_buffer_bytes(self, bytes: u64) -> Self {
        Self { buffer_bytes: bytes, part_bytes: bytes, ..self }
    }
}

/// A program of a [`Plan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProgramId(usize);

impl ProgramId {
    /// Its place among the plan's programs.
    pub fn index(self) -> usize {
        self.0
    }
}

/// All that a back end will allocate and run, known before a device is touched.
#[derive(Clone, Debug)]
pub struct Plan {
    /// What it keeps to.
    pub capacities: Capacities,
    /// The sequences that each buffer of [`Role::Cache`] has room for. It is set before any is declared.
    pub states: u32,
    /// The most bytes that a decode step reads back.
    pub step_result_bytes: u64,
    /// Whether [`Backend::pictures`](crate::Backend::pictures) will be used.
    pub takes_pictures: bool,
    buffers: Vec<PlannedBuffer>,
    programs: Vec<Program>,
}

/// It keeps a GPU's dispatch within 65,535 workgroups, even if each took only one quad. Chunks start again at each
/// segment, so this is part of cache version 1.
const MAX_SEGMENT_ROWS: u64 = 4 * 65_535;

impl Plan {
    /// Starts an empty plan.
    pub fn new(capacities: Capacities) -> Self {
        let (buffers, programs) = Default::default();
        Self { capacities, states: 1, step_result_bytes: 0, takes_pictures: false, buffers, programs }
    }

    /// Declares a buffer, which starts as zeros. A cache gets so many bytes for each state.
    pub fn buffer(&mut self, label: &str, role: Role, bytes: u64) -> BufferId {
        let bytes = if role == Role::Cache { bytes.saturating_mul(self.states.into()) } else { bytes };
        self.buffers.push(PlannedBuffer::new(label, role, bytes));
        BufferId(self.buffers.len() - 1)
    }

    /// Declares scratch space for `rows` rows of `width` 32-bit values.
    pub fn rows(&mut self, label: &str, rows: u32, width: u32) -> BufferId {
        self.buffer(label, Role::Scratch, 4 * u64::from(rows) * u64::from(width))
    }

    /// Declares a cache with `capacity` slots.
    pub fn kv_cache(&mut self, role: Role, heads: Heads, capacity: u32) -> KvCache {
        let bytes = 2 * u64::from(capacity) * u64::from(heads.kv_width());
        KvCache { keys: self.buffer("keys", role, bytes), values: self.buffer("values", role, bytes), capacity }
    }

    /// Declares the buffers that picking a token needs.
    pub fn sampler(&mut self, vocabulary: u32) -> Sampler {
        Sampler {
            settings: self.buffer("sampling settings", Role::Scratch, size_of::<Sampling>() as u64),
            history: self.rows("token history", vocabulary, 2),
            allowed: self.rows("allowed tokens", 1, vocabulary.div_ceil(32)),
        }
    }

    /// Declares a matrix, in as many segments as its size requires.
    pub fn matrix(&mut self, label: &str, dtype: Dtype, rows: u32, width: u32) -> Matrix {
        Matrix { rows, width, segments: self.segments(label, dtype, 0..rows, width) }
    }

    /// Declares some rows of a matrix whose types differ. They start at a multiple of 4.
    pub fn segments(&mut self, label: &str, dtype: Dtype, rows: Range<u32>, width: u32) -> Vec<Segment> {
        let row_bytes = dtype.layout().row_bytes(width);
        let fitting = self.capacities.part_bytes / 16 * 16 / row_bytes;
        let step = fitting.clamp(4, MAX_SEGMENT_ROWS) as u32 / 4 * 4;
        let segments = rows.clone().step_by(step as usize).map(|first_row| {
            let rows = step.min(rows.end - first_row);
            let bytes = u64::from(rows.next_multiple_of(4)) * row_bytes;
            Segment { dtype, first_row, rows, width, buffer: self.buffer(label, Role::Weights, bytes) }
        });
        segments.collect()
    }

    /// Adds a program. More can be recorded into it later, through its id.
    pub fn program(&mut self, program: Program) -> ProgramId {
        self.programs.push(program);
        ProgramId(self.programs.len() - 1)
    }

    /// The buffers, in the order of their declaration.
    pub fn buffers(&self) -> &[PlannedBuffer] {
        &self.buffers
    }

    /// The programs, in the order of their declaration.
    pub fn programs(&self) -> &[Program] {
        &self.programs
    }

    /// How many rows of `row_bytes` bytes fit one buffer. It is at least 1, so that a plan can be made and refused.
    pub fn rows_in_a_buffer(&self, row_bytes: u64) -> u32 {
        (self.capacities.buffer_bytes / row_bytes).clamp(1, u32::MAX.into()) as u32
    }
}

impl Index<ProgramId> for Plan {
    type Output = Program;

    fn index(&self, id: ProgramId) -> &Program {
        &self.programs[id.0]
    }
}

impl IndexMut<ProgramId> for Plan {
    fn index_mut(&mut self, id: ProgramId) -> &mut Program {
        &mut self.programs[id.0]
    }
}
