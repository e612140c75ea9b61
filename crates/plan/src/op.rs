//! The operations. Each works on the rows of a list of [`Spans`](crate::Spans), and activations are rows of `f32`.
//!
//! The comments say what each one is for. `interpreter/ops.rs` says exactly what it computes.

use crate::{Activation, BufferId, Convolve, DeltaRule, Draw, Map, Matrix, Sampler};

/// One fused operation.
#[derive(Clone, Debug)]
pub enum Op {
    /// Looks up rows of a table.
    Embed(Embed),
    /// Applies a function to each value.
    Map(Map),
    /// Normalizes rows or heads.
    Normalize(Normalize),
    /// Applies a linear layer.
    Multiply(Multiply),
    /// Normalizes, rotates and stores the heads of an attention.
    PrepareHeads(PrepareHeads),
    /// Attends to a cache.
    Attend(Attend),
    /// Convolves each column with its last few rows.
    Convolve(Convolve),
    /// Applies the gated delta rule.
    DeltaRule(DeltaRule),
    /// Picks a token.
    Sample(Sample),
}

/// `output[row] = table[ids[row]] * factor * gain * shares[row]`. A row whose id is outside the table is left as it is.
#[derive(Clone, Debug)]
pub struct Embed {
    /// It has a row for each id.
    pub table: Matrix,
    /// A `u32` for each row.
    pub ids: BufferId,
    /// A factor for all values.
    pub factor: f32,
    /// An `f32` factor for each column.
    pub gain: Option<BufferId>,
    /// An `f32` factor for each row.
    pub shares: Option<BufferId>,
    /// Whether the result is added to the output, in place of replacing it.
    pub accumulate: bool,
    /// Rows of the table's width.
    pub output: BufferId,
}

impl Embed {
    /// One that only copies the table's rows.
    pub fn plain(table: &Matrix, ids: BufferId, output: BufferId) -> Self {
        Self { table: table.clone(), ids, factor: 1.0, gain: None, shares: None, accumulate: false, output }
    }
}

/// The parameters of a norm.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// An `f32` factor for each column.
    pub gain: BufferId,
    /// An `f32` term for each column makes it a layer norm. Without one, it is an RMS norm.
    pub bias: Option<BufferId>,
    /// It is added to the variance.
    pub epsilon: f32,
}

/// `output = norm(input)`.
#[derive(Clone, Copy, Debug)]
pub struct Normalize {
    /// Its parameters.
    pub norm: Norm,
    /// A row has this many parts, and each is normalized by itself.
    pub parts: u32,
    /// The values in a part, a multiple of 4.
    pub width: u32,
    /// The rows to normalize.
    pub input: BufferId,
    /// Another buffer than the input.
    pub output: BufferId,
    /// Whether the result is added to the output, which is then no cache.
    pub accumulate: bool,
    /// It is present if the output is the keys of a [`KvCache`] with so many slots. The parts are then its heads.
    pub capacity: Option<u32>,
}

impl Normalize {
    /// One that writes whole rows of `width` values.
    pub fn rows(norm: Norm, width: u32, input: BufferId, output: BufferId) -> Self {
        Self { norm, parts: 1, width, input, output, accumulate: false, capacity: None }
    }
}

/// A weight matrix and its bias.
#[derive(Clone, Debug)]
pub struct Linear {
    /// The weights.
    pub matrix: Matrix,
    /// An `f32` term for each output.
    pub bias: Option<BufferId>,
}

/// `epilogue(norm(input) * matrix + bias)`.
#[derive(Clone, Debug)]
pub struct Multiply {
    /// Rows of the matrix's width.
    pub input: BufferId,
    /// The norm that the input passes first.
    pub norm: Option<NormFirst>,
    /// The layer.
    pub linear: Linear,
    /// What becomes of its outputs.
    pub epilogue: Epilogue,
}

/// A norm before a linear layer, which a back end may fuse with it.
#[derive(Clone, Copy, Debug)]
pub struct NormFirst {
    /// Its parameters.
    pub norm: Norm,
    /// Room for the normalized rows. Afterwards it may hold anything.
    pub scratch: BufferId,
}

/// What becomes of a linear layer's outputs. The rows of a buffer are padded to a multiple of 4 outputs.
#[derive(Clone, Copy, Debug)]
pub enum Epilogue {
    /// They are activated and written.
    Write(Activation, BufferId),
    /// They are added to the residual stream.
    Add {
        /// That stream.
        stream: BufferId,
        /// An `f32` factor for each output.
        gain: Option<BufferId>,
    },
    /// They alternate between gate and up, and `activation(gate) * up` is written.
    Gated(Activation, BufferId),
    /// They are the queries, keys and values of an attention. The last two go to the rows' slots of its cache.
    Qkv {
        /// Where they go.
        attention: Attention,
        /// For each row, the `f32` cosine and sine that turn each pair of adjacent dimensions of a query or a key.
        /// Every kind of rotary embedding is a matter of this table.
        rotations: Option<BufferId>,
    },
    /// They are keys, and go to the rows' slots.
    Keys(Heads, KvCache),
    /// They are values, and go to the rows' slots.
    Values(Heads, KvCache),
}

impl Epilogue {
    /// They are written as they are.
    pub fn write(output: BufferId) -> Self {
        Self::Write(Activation::Identity, output)
    }

    /// They are added as they are.
    pub fn add(stream: BufferId) -> Self {
        Self::Add { stream, gain: None }
    }
}

/// The shape of an attention layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heads {
    /// The number of query heads, a multiple of `kv`.
    pub query: u32,
    /// The number of key and value heads.
    pub kv: u32,
    /// The dimensions of a head: a multiple of 8, up to [`Heads::MAX_SIZE`].
    pub size: u32,
}

impl Heads {
    /// The largest head that every back end takes.
    pub const MAX_SIZE: u32 = 512;

    /// The values in a row of queries, or of attention's output.
    pub fn query_width(self) -> u32 {
        self.query * self.size
    }

    /// The values in a row of keys.
    pub fn kv_width(self) -> u32 {
        self.kv * self.size
    }

    /// The values in a row of queries, keys and values.
    pub fn qkv_width(self) -> u32 {
        self.query_width() + 2 * self.kv_width()
    }
}

/// Keys and values as `f16`, each laid out `[state][kv head][slot][dimension]`.
///
/// Slots count round, so that the cache of an attention with a window can be a ring.
#[derive(Clone, Copy, Debug)]
pub struct KvCache {
    /// The keys.
    pub keys: BufferId,
    /// The values.
    pub values: BufferId,
    /// The number of slots in each state.
    pub capacity: u32,
}

impl KvCache {
    /// The capacity of a cache whose slots do count round is a multiple of this.
    pub const RING_UNIT: u32 = 128;
}

/// The inputs of one attention layer.
#[derive(Clone, Copy, Debug)]
pub struct Attention {
    /// Its shape.
    pub heads: Heads,
    /// The queries, laid out `[row][head][dimension]`.
    pub queries: BufferId,
    /// Its keys and values.
    pub cache: KvCache,
}

/// What [`Epilogue::Qkv`] does, after an RMS norm of each head of the queries and of the keys. An epilogue cannot do
/// that, since it sees only a part of a head.
#[derive(Clone, Copy, Debug)]
pub struct PrepareHeads {
    /// Rows of queries, keys and values. It is another buffer than the attention's queries.
    pub input: BufferId,
    /// The values in such a row, a multiple of 4. Others may follow the heads.
    pub input_width: u32,
    /// An `f32` factor for each dimension of a query.
    pub query_gain: BufferId,
    /// The same for a key. Without it, the rows have queries alone, and the cache stays as it is.
    pub key_gain: Option<BufferId>,
    /// A further factor for the queries.
    pub query_factor: f32,
    /// Whether each value gets such a norm too, which has no gain.
    pub normalizes_values: bool,
    /// It is added to the mean square.
    pub epsilon: f32,
    /// Where the heads go.
    pub attention: Attention,
    /// As in that epilogue.
    pub rotations: Option<BufferId>,
}

impl PrepareHeads {
    /// The heads in a row.
    pub fn row_heads(&self) -> u32 {
        let heads = self.attention.heads;
        heads.query + if self.key_gain.is_some() { 2 * heads.kv } else { 0 }
    }
}

/// `output = softmax(queries * keys / sqrt(head size)) * values`, over the keys that each row's span gives it.
#[derive(Clone, Copy, Debug)]
pub struct Attend {
    /// Its inputs.
    pub attention: Attention,
    /// If it is present, a row sees no slot that lies so many before its own, or more.
    pub window: Option<u32>,
    /// It is laid out as the queries are.
    pub output: BufferId,
}

/// Picks the token that follows one row, and counts it in the sampler's history.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// How it is picked.
    pub sampler: Sampler,
    /// It must be [that of the sampler's settings](crate::Sampling::draw).
    pub draw: Draw,
    /// An `f32` for each token.
    pub logits: BufferId,
    /// The number of tokens.
    pub vocabulary: u32,
    /// Its first word gets the token. If a logit is not finite, it gets `vocabulary`.
    pub ids: BufferId,
}
