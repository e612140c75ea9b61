//! Recording operations.

use crate::{
    Add, Attend, Attention, BufferId, Embed, Epilogue, Heads, KvCache, Linear, Matrix, Multiply, Norm, NormFirst,
    Normalize, Op,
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
        self.record(Op::Embed(Embed { table: table.clone(), ids, gain: None, shares: None, accumulate: false, output }));
    }

    /// `output[row] += table[ids[row]]`, times a `gain` for each column if there is one.
    pub fn add_embedding(&mut self, table: &Matrix, ids: BufferId, gain: Option<BufferId>, output: BufferId) {
        self.record(Op::Embed(Embed { table: table.clone(), ids, gain, shares: None, accumulate: true, output }));
    }

    /// `output[row] += table[ids[row]] * shares[row]`. A few of these interpolate between a table's rows.
    pub fn add_shares(&mut self, table: &Matrix, ids: BufferId, shares: BufferId, output: BufferId) {
        let shares = Some(shares);
        self.record(Op::Embed(Embed { table: table.clone(), ids, gain: None, shares, accumulate: true, output }));
    }

    /// `output += input`, for rows of `width` values.
    pub fn add(&mut self, width: u32, input: BufferId, output: BufferId) {
        self.record(Op::Add(Add { width, input, output }));
    }

    /// Normalizes rows of `width` values.
    pub fn norm(&mut self, norm: &Norm, width: u32, input: BufferId, output: BufferId) {
        self.record(Op::Normalize(Normalize { norm: *norm, parts: 1, width, input, output, capacity: None }));
    }

    /// Normalizes each head of rows of queries.
    pub fn norm_queries(&mut self, norm: &Norm, heads: Heads, input: BufferId, output: BufferId) {
        let Heads { query: parts, size: width, .. } = heads;
        self.record(Op::Normalize(Normalize { norm: *norm, parts, width, input, output, capacity: None }));
    }

    /// Normalizes each head of rows of keys, and writes them to their slots of the cache.
    pub fn norm_keys(&mut self, norm: &Norm, heads: Heads, input: BufferId, cache: KvCache) {
        let Heads { kv: parts, size: width, .. } = heads;
        let capacity = Some(cache.capacity);
        self.record(Op::Normalize(Normalize { norm: *norm, parts, width, input, output: cache.keys, capacity }));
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
        self.record(Op::Attend(Attend { attention, output }));
    }
}
