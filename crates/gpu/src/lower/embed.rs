//! Looking up rows of a matrix, and adding rows.

use ocellus_plan::{Add, Embed};
use ocellus_shaders::KernelKey;

use super::{Count, Dispatch, Lowering, weights};

impl Lowering<'_> {
    pub(super) fn embed(&mut self, op: &Embed) {
        for segment in &op.table.segments {
            let variant =
                weights::reading("embed", segment).flag("ACCUMULATE", op.accumulate).flag("GAIN", op.gain.is_some()).flag("SHARES", op.shares.is_some());
            self.for_each_four(variant, op.table.width)
                .bind("packets", segment.buffer)
                .bind("ids", op.ids)
                .bind_if_present("gain", op.gain)
                .bind_if_present("shares", op.shares)
                .bind("output", op.output);
        }
    }

    pub(super) fn add(&mut self, op: &Add) {
        let variant = KernelKey::of("add").number("WIDTH", op.width);
        self.for_each_four(variant, op.width).bind("input", op.input).bind("output", op.output);
    }

    fn for_each_four(&mut self, variant: KernelKey, width: u32) -> &mut Dispatch {
        let threads = self.tuning.threads;
        self.dispatch(variant.number("THREADS", threads), [Count::Fixed((width / 4).div_ceil(threads)), Count::Rows(1)])
    }
}
