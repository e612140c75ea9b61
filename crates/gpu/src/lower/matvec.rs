//! The kernel that multiplies one row by a matrix.

use ocellus_plan::{Norm, Segment};
use ocellus_shaders::KernelKey;

use super::{Count, Lowering, weights};

impl Lowering<'_> {
    pub(super) fn matvec(&self, segment: &Segment, norm: Option<Norm>) -> (KernelKey, [Count; 2]) {
        // The largest power of two that leaves no lane without a block.
        let lanes = 1 << segment.width.div_ceil(32).min(self.tuning.lanes).ilog2();
        let quads = (self.tuning.matvec_threads / lanes).max(1);
        let variant = weights::reading("linear/matvec", segment)
            .word("BLOCK", if segment.dtype.is_float() { "floats" } else { "integers" })
            .flag("STAGED", self.tuning.staged)
            .number("LANES", lanes)
            .number("GROUP_QUADS", quads)
            .flag("NORM", norm.is_some())
            .real("EPSILON", norm.map_or(0.0, |norm| norm.epsilon));
        (variant, [Count::Fixed(segment.quads().div_ceil(quads)), Count::Fixed(1)])
    }
}
