//! Attention over a half-precision cache.

use ocellus_shaders::KernelKey;

use super::Op;
use super::program::{Count, Work};
use crate::plan::Binding;
use crate::{BufferId, Plan, Program, Role, Tuning};

/// The shape of an attention layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// The number of query heads, a multiple of `kv`.
    pub query: u32,
    /// The number of key and value heads.
    pub kv: u32,
    /// Dimensions of a head: a multiple of 8, up to [`Heads::MAX_SIZE`].
    pub size: u32,
}

impl Heads {
    /// The largest head whose tiles fit in workgroup memory.
    pub const MAX_SIZE: u32 = 128;

    /// Values in a row of queries, or of attention's output.
    pub fn query_width(self) -> u32 {
        self.query * self.size
    }

    /// Values in a row of keys.
    pub fn kv_width(self) -> u32 {
        self.kv * self.size
    }
}

/// Keys and values, as `shaders/attention/cache.wgsl` lays them out.
#[derive(Clone, Copy, Debug)]
pub struct KvCache {
    /// The keys.
    pub keys: BufferId,
    /// The values.
    pub values: BufferId,
    /// The number of slots.
    pub capacity: u32,
}

/// Which keys a row sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mask {
    /// Those up to its own slot.
    Causal,
    /// Those up to the end of the span.
    Bidirectional,
    /// The first [`keys`](crate::Span::keys), which come from other rows than the queries.
    Cross,
    /// The rows from [`keys`](crate::Span::keys) on are padding and see only the rows before. Those see all.
    Padded,
    /// Each run of this many rows is a tile, which sees its own first [`keys`](crate::Span::keys) rows.
    Tiles(u32),
    /// Each run of [`keys`](crate::Span::keys) rows sees itself.
    Runs,
    /// Each run of this many rows sees its own run of [`keys`](crate::Span::keys) keys, which come from other rows.
    CrossRuns(u32),
}

impl Mask {
    /// Its function in `shaders/attention/masks.wgsl`.
    pub(super) fn function(self) -> &'static str {
        match self {
            Self::Causal => "causal",
            Self::Bidirectional => "bidirectional",
            Self::Cross | Self::Tiles(_) | Self::Runs | Self::CrossRuns(_) => "cross_attention",
            Self::Padded => "padded",
        }
    }

    /// In a batch, how far apart the tiles' rows are, and their keys. 0 stands for the span's `keys`.
    pub(super) fn strides(self) -> Option<[u32; 2]> {
        match self {
            Self::Tiles(stride) => Some([stride; 2]),
            Self::Runs => Some([0; 2]),
            Self::CrossRuns(rows) => Some([rows, 0]),
            _ => None,
        }
    }
}

/// The inputs of one attention layer.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// Its shape.
    pub heads: Heads,
    /// Which keys a row sees.
    pub mask: Mask,
    /// A row of queries for each row of the span.
    pub queries: BufferId,
    /// Its keys and values.
    pub cache: KvCache,
}

impl Attention {
    pub(crate) fn shape(&self, variant: KernelKey) -> KernelKey {
        variant
            .number("HEADS", self.heads.query)
            .number("KV_HEADS", self.heads.kv)
            .number("HEAD_SIZE", self.heads.size)
            .number("CAPACITY", self.cache.capacity)
    }

    pub(crate) fn bindings(&self) -> [Binding; 3] {
        [("queries", self.queries), ("keys", self.cache.keys), ("values", self.cache.values)]
    }
}

impl Plan {
    /// Declares a cache with `capacity` slots.
    pub fn kv_cache(&mut self, role: Role, heads: Heads, capacity: u32) -> KvCache {
        let bytes = 2 * u64::from(capacity) * u64::from(heads.kv_width());
        KvCache { keys: self.buffer("keys", role, bytes), values: self.buffer("values", role, bytes), capacity }
    }

    /// Declares the scratch space that [`Program::attend`] needs in a program for one row.
    pub fn attention_partials(&mut self, tuning: Tuning, heads: Heads) -> BufferId {
        self.rows("attention partials", heads.query * tuning.max_splits, heads.size + 4)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attend {
    pub attention: Attention,
    pub partials: BufferId,
    pub output: BufferId,
}

/// More stripes of a small head would only make their merge longer.
const MOST_STRIPES: u32 = 32;

fn largest_divisor(number: u32, at_most: u32) -> u32 {
    (1..=number.min(at_most)).rev().find(|divisor| number.is_multiple_of(*divisor)).unwrap_or(1)
}

impl Program {
    /// `output = softmax(queries * keys / sqrt(head size)) * values`. Only a program for one row
    /// uses `partials`, which then comes from [`Plan::attention_partials`].
    pub fn attend(&mut self, attention: &Attention, partials: BufferId, output: BufferId) {
        self.record(Op::Attend(Attend { attention: *attention, partials, output }));
    }
}

impl Attend {
    pub(super) fn lower(&self, program: &mut Program) {
        if program.single_row { self.split(program) } else { program.flash(&self.attention, self.output) }
    }

    fn split(&self, program: &mut Program) {
        let Self { attention, partials, output } = *self;
        let Tuning { split_keys: keys, max_splits: most, decode_threads, decode_heads, decode_tile, .. } =
            program.tuning;
        let Attention { heads, mask, .. } = attention;
        let splitting = |kernel| {
            attention
                .shape(KernelKey::of(kernel))
                .word("MASK", mask.function())
                .number("SPLIT_KEYS", keys)
                .number("MAX_SPLITS", most)
        };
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
        let dispatch = program.dispatch(variant, [Count::Fixed(groups), Count::Splits { keys, most, mask }]);
        dispatch.bind("partials", partials).bind("output", output).bindings.extend(attention.bindings());
        dispatch.work = Work::Attention(heads, mask);

        let grid = [Count::Fixed(heads.query), Count::IfSplit { keys, mask }];
        program.dispatch(splitting("attention/merge"), grid).bind("partials", partials).bind("output", output);
    }
}
