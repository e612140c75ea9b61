//! Looking up rows of a matrix.

use crate::program::Count;
use crate::{BufferId, Matrix, Program};

impl Program {
    /// `output[row] = table[ids[row]]`. A row whose id is outside the table is left as it is.
    pub fn embed(&mut self, table: &Matrix, ids: BufferId, output: BufferId) {
        let threads = self.tuning.threads;
        for segment in &table.segments {
            let variant = segment.variant("embed").number("THREADS", threads);
            let grid = [Count::Fixed((table.width / 4).div_ceil(threads)), Count::Rows(1)];
            self.dispatch(variant, grid).bind("ids", ids).bind("output", output).bindings.push(segment.binding());
        }
    }
}
