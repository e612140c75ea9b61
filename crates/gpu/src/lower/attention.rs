//! Attention for the rows of a step, whose keys are split among workgroups, and what all kernels of attention share.

use ocellus_plan::{Attend, Attention};
use ocellus_shaders::KernelKey;

use super::{Count, Dispatch, Lowering, Own, Work};
use crate::Tuning;

/// More stripes of a small head would only make their merge longer.
const MOST_STRIPES: u32 = 32;

/// Adds the constants of `shaders/attention/cache.wgsl`.
pub(super) fn with_shape(variant: KernelKey, attention: &Attention) -> KernelKey {
    variant
        .number("HEADS", attention.heads.query)
        .number("KV_HEADS", attention.heads.kv)
        .number("HEAD_SIZE", attention.heads.size)
        .number("CAPACITY", attention.cache.capacity)
}

/// Adds those, and the constants of `shaders/attention/window.wgsl`.
pub(super) fn attending(variant: KernelKey, op: &Attend) -> KernelKey {
    with_shape(variant, &op.attention).flag("WINDOWED", op.window.is_some()).number("WINDOW", op.window.unwrap_or(0))
}

impl Dispatch {
    pub(super) fn bind_attention(&mut self, attention: &Attention) -> &mut Self {
        self.bind("queries", attention.queries)
            .bind("keys", attention.cache.keys)
            .bind("values", attention.cache.values)
    }
}

fn largest_divisor(number: u32, at_most: u32) -> u32 {
    (1..=number.min(at_most)).rev().find(|divisor| number.is_multiple_of(*divisor)).unwrap_or(1)
}

impl Lowering<'_> {
    pub(super) fn attend_in_splits(&mut self, op: &Attend) {
        let Attend { attention, window, output } = *op;
        let Tuning { split_keys: keys, max_splits: most, decode_threads, decode_heads, decode_tile, .. } = self.tuning;
        let heads = attention.heads;
        let rows = self.form.step_rows().unwrap_or(1);
        let partials = self.reserve(Own::Partials, u64::from(rows * heads.query * most) * u64::from(heads.size + 4));
        let splitting =
            |kernel| attending(KernelKey::of(kernel), op).number("SPLIT_KEYS", keys).number("MAX_SPLITS", most);
        let sharing = heads.query / heads.kv;
        let group_heads = sharing.div_ceil(sharing.div_ceil(decode_heads));
        let groups = heads.kv * sharing.div_ceil(group_heads);
        let octets = heads.size / 8;
        let variant = splitting("attention/decode")
            .number("GROUP_HEADS", group_heads)
            .number("OCTETS", octets)
            .number("OCTET_STEP", largest_divisor(octets, (8 / group_heads).min(4)))
            .number("STRIPES", (decode_threads / octets).clamp(1, MOST_STRIPES))
            .number("TILE", decode_tile);
        let dispatch = self.dispatch(variant, [Count::PerRow(groups), Count::Splits { keys, most, window }]);
        dispatch.bind("partials", partials).bind("output", output).bind_attention(&attention);
        dispatch.work = Work::Attention(heads, window);

        let grid = [Count::PerRow(heads.query), Count::IfSplit { keys, window }];
        self.dispatch(splitting("attention/merge"), grid).bind("partials", partials).bind("output", output);
    }
}
