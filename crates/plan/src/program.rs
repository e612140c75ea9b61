//! Recording operations.

use crate::{
    Attend, Attention, BufferId, Columns, Combine, Embed, Epilogue, Function, Heads, KvCache, Linear, Map, Matrix,
    Multiply, Norm, NormFirst, Normalize, Op, Spans,
};

/// What a program's runs look like. A back end has other kernels for each form.
///
/// The form is not picked by a run's number of rows, since kernels round differently. This way a token gets the same
/// numbers whether it is prefilled alone, after a cached prompt, or with all the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// It runs over any number of rows, as a prefill and a vision tower do.
    Rows,
    /// It runs over one row, as a decode step does.
    Step,
    /// It runs over a [batch](crate::Spans::batch) of up to so many rows, each the step of another sequence. One row
    /// alone is as quick as in a program of steps.
    Batch(u32),
}

impl Form {
    /// The most rows in a batch.
    pub const MOST_BATCH_ROWS: u32 = 8;

    /// That of the decode steps of up to so many sequences.
    pub fn of_steps(sequences: u32) -> Self {
        if sequences > 1 { Self::Batch(sequences.min(Self::MOST_BATCH_ROWS)) } else { Self::Step }
    }

    /// The most rows in a run, if each is a decode step.
    pub fn step_rows(self) -> Option<u32> {
        match self {
            Self::Rows => None,
            Self::Step => Some(1),
            Self::Batch(rows) => Some(rows),
        }
    }

    /// A list with all the rows that it takes, if that is a step or a batch. The last is in `slot` of state 0, and
    /// each other row is a little before the next. It is for tests of kernels.
    pub fn full_batch(self, slot: u32) -> Option<Spans> {
        let rows = (0..self.step_rows()?).rev();
        Some(Spans::batch(rows.map(|state| Spans::causal(slot.saturating_sub(3 * state), 1).in_state(state))))
    }
}

/// Which of a run's lists of spans an operation works on, by its place among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct List(pub usize);

/// An operation in a program.
#[derive(Clone, Debug)]
pub struct Recorded {
    /// What it does.
    pub op: Op,
    /// The rows that it does it to.
    pub list: List,
}

/// Operations on the buffers of a [`Plan`](crate::Plan), in order.
#[derive(Clone, Debug)]
pub struct Program {
    /// What its runs look like.
    pub form: Form,
    /// Its operations.
    pub ops: Vec<Recorded>,
    /// The list that further operations are recorded for. It starts as the first.
    pub list: List,
}

impl Program {
    /// Starts an empty program.
    pub fn new(form: Form) -> Self {
        Self { form, ops: Vec::new(), list: List::default() }
    }

    /// Appends any operation.
    pub fn record(&mut self, op: Op) {
        self.ops.push(Recorded { op, list: self.list });
    }

    /// `output[row] = table[ids[row]]`. A row whose id is outside the table is left as it is.
    pub fn embed(&mut self, table: &Matrix, ids: BufferId, output: BufferId) {
        self.record(Op::Embed(Embed::plain(table, ids, output)));
    }

    /// `output[row] += table[ids[row]]`, times a `gain` for each column if there is one.
    pub fn add_embedding(&mut self, table: &Matrix, ids: BufferId, gain: Option<BufferId>, output: BufferId) {
        self.record(Op::Embed(Embed { gain, accumulate: true, ..Embed::plain(table, ids, output) }));
    }

    /// `output[row] += table[ids[row]] * shares[row]`. A few of these interpolate between a table's rows.
    pub fn add_shares(&mut self, table: &Matrix, ids: BufferId, shares: BufferId, output: BufferId) {
        self.record(Op::Embed(Embed { shares: Some(shares), accumulate: true, ..Embed::plain(table, ids, output) }));
    }

    /// `output += input`, for rows of `width` values.
    pub fn add(&mut self, width: u32, input: BufferId, output: BufferId) {
        self.map(width, Columns::of(input, width), Function::COPY, Combine::Add, Columns::of(output, width));
    }

    /// Combines a function of `input` with `width` columns of `output`.
    pub fn map(&mut self, width: u32, input: Columns, function: Function, combine: Combine, output: Columns) {
        self.record(Op::Map(Map { width, input, function, combine, output }));
    }

    /// Replaces each value in rows of `width` by a function of it.
    pub fn map_in_place(&mut self, width: u32, rows: BufferId, function: Function) {
        self.map(width, Columns::of(rows, width), function, Combine::Replace, Columns::of(rows, width));
    }

    /// Normalizes rows of `width` values.
    pub fn norm(&mut self, norm: &Norm, width: u32, input: BufferId, output: BufferId) {
        self.record(Op::Normalize(Normalize::rows(*norm, width, input, output)));
    }

    /// Normalizes each head of rows of queries.
    pub fn norm_queries(&mut self, norm: &Norm, heads: Heads, input: BufferId, output: BufferId) {
        self.norm_parts(norm, [heads.query, heads.size], input, output);
    }

    /// Normalizes each of a row's `parts`, which have `width` values.
    pub fn norm_parts(&mut self, norm: &Norm, [parts, width]: [u32; 2], input: BufferId, output: BufferId) {
        self.record(Op::Normalize(Normalize { parts, ..Normalize::rows(*norm, width, input, output) }));
    }

    /// Normalizes each head of rows of keys, and writes them to their slots of the cache.
    pub fn norm_keys(&mut self, norm: &Norm, heads: Heads, input: BufferId, cache: KvCache) {
        let Heads { kv: parts, size: width, .. } = heads;
        let capacity = Some(cache.capacity);
        self.record(Op::Normalize(Normalize { parts, capacity, ..Normalize::rows(*norm, width, input, cache.keys) }));
    }

    /// `epilogue(input * linear)`.
    pub fn linear(&mut self, input: BufferId, linear: &Linear, epilogue: Epilogue) {
        self.record(Op::Multiply(Multiply { input, norm: None, linear: linear.clone(), epilogue }));
    }

    /// `epilogue(norm(input) * linear)`.
    pub fn norm_linear(&mut self, input: BufferId, norm: NormFirst, linear: &Linear, epilogue: Epilogue) {
        self.record(Op::Multiply(Multiply { input, norm: Some(norm), linear: linear.clone(), epilogue }));
    }

    /// Each row attends to the keys that its span gives it.
    pub fn attend(&mut self, attention: Attention, output: BufferId) {
        self.record(Op::Attend(Attend { attention, window: None, output }));
    }
}
