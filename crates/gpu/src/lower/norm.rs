//! RMS norm and layer norm.

use ocellus_shaders::KernelKey;

use super::Op;
use super::program::Count;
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

#[derive(Clone, Copy, Debug)]
pub(crate) struct Normalize {
    pub norm: Norm,
    /// A row of the span is this many parts, each normalized by itself.
    pub parts: u32,
    /// Values in a part.
    pub width: u32,
    pub input: BufferId,
    pub output: BufferId,
    /// Present if the output is the keys of a cache with so many slots.
    pub capacity: Option<u32>,
}

impl Program {
    /// Normalizes rows of `width` values, a multiple of 4.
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
}

impl Normalize {
    pub(super) fn lower(&self, program: &mut Program) {
        let Self { norm, parts, width, input, output, capacity } = *self;
        let (lanes, group_rows) = program.tuning.row_shares(width);
        let variant = KernelKey::of("norm")
            .flag("CENTRED", norm.bias.is_some())
            .flag("TO_CACHE", capacity.is_some())
            .number("CAPACITY", capacity.unwrap_or(0))
            .number("PARTS", parts)
            .number("WIDTH", width)
            .number("LANES", lanes)
            .number("GROUP_ROWS", group_rows)
            .real("EPSILON", norm.epsilon);
        let dispatch = program.dispatch(variant, [Count::Fixed(parts), Count::Rows(group_rows)]);
        dispatch.bind("input", input).bind("gain", norm.gain).bind("output", output);
        dispatch.bindings.extend(norm.bias.map(|bias| ("bias", bias)));
    }
}
