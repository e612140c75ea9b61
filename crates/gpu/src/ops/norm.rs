//! RMS norm and layer norm.

use ocellus_shaders::Variant;

use crate::program::Count;
use crate::{BufferId, Heads, KvCache, Program};

/// The parameters of a norm.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// An `f32` factor for each column.
    pub gain: BufferId,
    /// An `f32` term for each column makes it a layer norm; without, it is an RMS norm.
    pub bias: Option<BufferId>,
    /// Added to the variance.
    pub epsilon: f32,
}

impl Program {
    /// Normalizes rows of `width` values, a multiple of 4.
    pub fn norm(&mut self, norm: &Norm, width: u32, input: BufferId, output: BufferId) {
        self.norm_parts(norm, [1, width], input, output, None);
    }

    /// Normalizes each head of rows of queries.
    pub fn norm_queries(&mut self, norm: &Norm, heads: Heads, input: BufferId, output: BufferId) {
        self.norm_parts(norm, [heads.query, heads.size], input, output, None);
    }

    /// Normalizes each head of rows of keys, and writes them to their slots of the cache.
    pub fn norm_keys(&mut self, norm: &Norm, heads: Heads, input: BufferId, cache: KvCache) {
        self.norm_parts(norm, [heads.kv, heads.size], input, cache.keys, Some(cache.capacity));
    }

    fn norm_parts(
        &mut self,
        norm: &Norm,
        [parts, width]: [u32; 2],
        input: BufferId,
        output: BufferId,
        slots: Option<u32>,
    ) {
        let group_rows = self.tuning.rows_in_group();
        let variant = Variant::of("norm")
            .flag("CENTRED", norm.bias.is_some())
            .flag("TO_CACHE", slots.is_some())
            .number("CAPACITY", slots.unwrap_or(0))
            .number("PARTS", parts)
            .number("WIDTH", width)
            .number("LANES", self.tuning.lanes)
            .number("GROUP_ROWS", group_rows)
            .real("EPSILON", norm.epsilon);
        let dispatch = self.dispatch(variant, [Count::Fixed(parts), Count::Rows(group_rows)]);
        dispatch.bind("input", input).bind("gain", norm.gain).bind("output", output);
        dispatch.bindings.extend(norm.bias.map(|bias| ("bias", bias)));
    }
}
