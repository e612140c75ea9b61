//! Looking up rows of a matrix, and adding rows.

use ocellus_shaders::KernelKey;

use super::Op;
use super::program::{Count, Dispatch};
use crate::{BufferId, Matrix, Program};

#[derive(Clone, Debug)]
pub(crate) struct LookUp {
    pub table: Matrix,
    pub ids: BufferId,
    pub gain: Option<BufferId>,
    pub accumulate: bool,
    pub output: BufferId,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Add {
    pub width: u32,
    pub input: BufferId,
    pub output: BufferId,
}

impl Program {
    /// `output[row] = table[ids[row]]`. A row whose id is outside the table is left as it is.
    pub fn embed(&mut self, table: &Matrix, ids: BufferId, output: BufferId) {
        self.record(Op::LookUp(LookUp { table: table.clone(), ids, gain: None, accumulate: false, output }));
    }

    /// `output[row] += table[ids[row]]`, times an `f32` `gain` for each column if there is one.
    pub fn add_embedding(&mut self, table: &Matrix, ids: BufferId, gain: Option<BufferId>, output: BufferId) {
        self.record(Op::LookUp(LookUp { table: table.clone(), ids, gain, accumulate: true, output }));
    }

    /// `output += input`, for rows of `width` values, a multiple of 4.
    pub fn add(&mut self, width: u32, input: BufferId, output: BufferId) {
        self.record(Op::Add(Add { width, input, output }));
    }

    fn for_each_four(&mut self, variant: KernelKey, width: u32) -> &mut Dispatch {
        let threads = self.tuning.threads;
        self.dispatch(variant.number("THREADS", threads), [Count::Fixed((width / 4).div_ceil(threads)), Count::Rows(1)])
    }
}

impl LookUp {
    pub(super) fn lower(&self, program: &mut Program) {
        for segment in &self.table.segments {
            let variant =
                segment.variant("embed").flag("ACCUMULATE", self.accumulate).flag("GAIN", self.gain.is_some());
            let dispatch = program.for_each_four(variant, self.table.width);
            dispatch.bind("ids", self.ids).bind("output", self.output).bindings.push(segment.binding());
            dispatch.bindings.extend(self.gain.map(|gain| ("gain", gain)));
        }
    }
}

impl Add {
    pub(super) fn lower(&self, program: &mut Program) {
        let variant = KernelKey::of("add").number("WIDTH", self.width);
        program.for_each_four(variant, self.width).bind("input", self.input).bind("output", self.output);
    }
}
