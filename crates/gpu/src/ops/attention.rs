//! Attention over a half-precision cache.

use ocellus_shaders::Variant;

use crate::program::{Binding, Count, Work};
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
    fn function(self) -> &'static str {
        match self {
            Self::Causal => "causal",
            Self::Bidirectional => "bidirectional",
            Self::Cross | Self::Tiles(_) | Self::Runs | Self::CrossRuns(_) => "cross_attention",
            Self::Padded => "padded",
        }
    }

    /// In a batch, how far apart the tiles' rows are, and their keys. 0 stands for the span's `keys`.
    fn strides(self) -> Option<[u32; 2]> {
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
    pub(crate) fn shape(&self, variant: Variant) -> Variant {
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

/// WebGPU's default limit on a workgroup's memory.
const WORKGROUP_BYTES: u32 = 16 << 10;
/// The most query heads whose sums a thread of decode attention keeps in registers.
const MAX_GROUP_HEADS: u32 = 8;

fn largest_divisor(number: u32, at_most: u32) -> u32 {
    (1..=number.min(at_most)).rev().find(|divisor| number.is_multiple_of(*divisor)).unwrap_or(1)
}

impl Program {
    /// `output = softmax(queries * keys / sqrt(head size)) * values`. Only a program for one row
    /// uses `scratch`, which then comes from [`Plan::attention_partials`].
    pub fn attend(&mut self, attention: &Attention, scratch: BufferId, output: BufferId) {
        if self.single_row { self.split_attention(attention, scratch, output) } else { self.flash(attention, output) }
    }

    fn flash(&mut self, attention: &Attention, output: BufferId) {
        let Tuning { flash_thread_rows: thread_rows, staged, .. } = self.tuning;
        let heads = attention.heads;
        let lane_octets = largest_divisor(heads.size / 8, self.tuning.flash_lane_octets);
        let lanes = heads.size / 8 / lane_octets;
        // Two tiles of 8 rows of f32, and 8 scores for each row of each thread, must fit.
        let fitting = (WORKGROUP_BYTES - 64 * heads.size) / (32 * thread_rows * lanes);
        let row_threads = self.tuning.flash_row_threads.min(1 << fitting.min(256 / lanes).max(1).ilog2());
        let variant = attention
            .shape(Variant::of("attention/flash"))
            .flag("STAGED", staged)
            .word("MASK", attention.mask.function())
            .number("LANES", lanes)
            .number("LANE_OCTETS", lane_octets)
            .number("ROW_THREADS", row_threads)
            .number("THREAD_ROWS", thread_rows);
        let each = row_threads * thread_rows;
        let (variant, down) = match attention.mask.strides() {
            Some([stride, key_stride]) => (
                variant.flag("BATCHED", true).number("STRIDE", stride).number("KEY_STRIDE", key_stride),
                Count::Tiles { stride, each },
            ),
            None => (variant.flag("BATCHED", false), Count::Rows(each)),
        };
        let dispatch = self.dispatch(variant, [Count::Fixed(heads.query), down]);
        dispatch.bind("output", output).bindings.extend(attention.bindings());
        dispatch.work = Work::Attention(heads, attention.mask);
    }

    fn split_attention(&mut self, attention: &Attention, partials: BufferId, output: BufferId) {
        let Tuning { split_keys: keys, max_splits: most, .. } = self.tuning;
        let Attention { heads, mask, .. } = *attention;
        let splitting = |kernel| {
            attention
                .shape(Variant::of(kernel))
                .word("MASK", attention.mask.function())
                .number("SPLIT_KEYS", keys)
                .number("MAX_SPLITS", most)
        };
        let group_heads = largest_divisor(heads.query / heads.kv, MAX_GROUP_HEADS);
        let variant = splitting("attention/decode")
            .number("GROUP_HEADS", group_heads)
            .number("STRIPES", (self.tuning.decode_threads / (heads.size / 8)).max(1))
            .number("TILE", self.tuning.decode_tile);
        let dispatch =
            self.dispatch(variant, [Count::Fixed(heads.query / group_heads), Count::Splits { keys, most, mask }]);
        dispatch.bind("partials", partials).bind("output", output).bindings.extend(attention.bindings());
        dispatch.work = Work::Attention(heads, mask);

        let grid = [Count::Fixed(heads.query), Count::IfSplit { keys, mask }];
        self.dispatch(splitting("attention/merge"), grid).bind("partials", partials).bind("output", output);
    }
}
