//! Looking up rows of a matrix, and adding rows.

use ocellus_shaders::Variant;

use crate::program::{Count, Dispatch};
use crate::{BufferId, Matrix, Program};

impl Program {
    /// `output[row] = table[ids[row]]`. A row whose id is outside the table is left as it is.
    pub fn embed(&mut self, table: &Matrix, ids: BufferId, output: BufferId) {
        self.look_up(table, ids, None, false, output);
    }

    /// `output[row] += table[ids[row]]`, times an `f32` `gain` for each column if there is one.
    pub fn add_embedding(&mut self, table: &Matrix, ids: BufferId, gain: Option<BufferId>, output: BufferId) {
        self.look_up(table, ids, gain, true, output);
    }

    /// `output += input`, for rows of `width` values, a multiple of 4.
    pub fn add(&mut self, width: u32, input: BufferId, output: BufferId) {
        self.for_each_four(Variant::of("add").number("WIDTH", width), width)
            .bind("input", input)
            .bind("output", output);
    }

    fn look_up(&mut self, table: &Matrix, ids: BufferId, gain: Option<BufferId>, accumulate: bool, output: BufferId) {
        for segment in &table.segments {
            let variant = segment.variant("embed").flag("ACCUMULATE", accumulate).flag("GAIN", gain.is_some());
            let dispatch = self.for_each_four(variant, table.width).bind("ids", ids).bind("output", output);
            dispatch.bindings.extend([segment.binding()].into_iter().chain(gain.map(|gain| ("gain", gain))));
        }
    }

    fn for_each_four(&mut self, variant: Variant, width: u32) -> &mut Dispatch {
        let threads = self.tuning.threads;
        self.dispatch(variant.number("THREADS", threads), [Count::Fixed((width / 4).div_ceil(threads)), Count::Rows(1)])
    }
}
