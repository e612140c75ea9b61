//! The kernel that multiplies the rows of a decode step by a matrix.

use ocellus_plan::{Norm, Segment};
use ocellus_shaders::KernelKey;

use super::{Count, Lowering, weights};

/// The most rows that a workgroup takes. The sums of more would not fit a thread's registers.
const MOST_GROUP_ROWS: u32 = 4;
/// What a lane stages of each row.
const LANE_BYTES: u32 = 9 * 16;

impl Lowering<'_> {
    pub(super) fn matvec(&self, segment: &Segment, norm: Option<Norm>) -> (KernelKey, [Count; 2]) {
        let rows = self.form.step_rows().unwrap_or(1).min(MOST_GROUP_ROWS);
        let fitting_lanes = (self.tuning.workgroup_bytes() - 16 * self.tuning.matvec_threads) / (rows * LANE_BYTES);
        // The largest power of two that leaves no lane without a block.
        let lanes = 1 << segment.width.div_ceil(32).min(self.tuning.lanes).min(fitting_lanes).ilog2();
        let quads = (self.tuning.matvec_threads / lanes).max(1);
        let variant = weights::reading("linear/matvec", segment)
            .word("BLOCK", if segment.dtype.is_float() { "floats" } else { "integers" })
            .flag("STAGED", self.tuning.staged)
            .number("ROWS", rows)
            .number("LANES", lanes)
            .number("GROUP_QUADS", quads)
            .flag("NORM", norm.is_some())
            .real("EPSILON", norm.map_or(0.0, |norm| norm.epsilon));
        let outputs = Count::Fixed(segment.quads().div_ceil(quads));
        (variant, if self.is_batch() { [Count::RowsIfSeveral(rows), outputs] } else { [outputs, Count::IfAlone] })
    }
}
