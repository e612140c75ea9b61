//! The operations that carry a state from row to row, and from run to run. A state starts as zeros.
//!
//! Their buffers hold one for each [sequence](crate::Span::state), one after the other.

use crate::{Activation, BufferId, Columns};

/// A convolution of each column over the last few rows.
#[derive(Clone, Copy, Debug)]
pub struct Convolve {
    /// The number of columns, a multiple of 4.
    pub width: u32,
    /// The rows that an output is made of, its own included. There are 2 to [`Convolve::MAX_TAPS`].
    pub taps: u32,
    /// Its input.
    pub input: Columns,
    /// Where two sets of factors start in the input's rows. The first multiplies the input, and the second the output.
    pub gates: Option<[u32; 2]>,
    /// A row of `f32` for each tap, the oldest first.
    pub weights: BufferId,
    /// It is applied to each sum.
    pub activation: Activation,
    /// The state: the `taps - 1` rows before the run, after their gate.
    pub history: BufferId,
    /// Rows of `width` values.
    pub output: BufferId,
}

impl Convolve {
    /// The most taps that every back end takes.
    pub const MAX_TAPS: u32 = 8;

    /// The values in one sequence's history.
    pub fn history_values(&self) -> u32 {
        (self.taps - 1) * self.width
    }
}

/// The shape of a [`DeltaRule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaHeads {
    /// The number of heads of queries, and of keys.
    pub keys: u32,
    /// The number of heads of values, a multiple of that.
    pub values: u32,
    /// The dimensions of a query or a key: a multiple of [`DeltaHeads::BLOCK`], up to [`DeltaHeads::MAX_SIZE`].
    pub key_size: u32,
    /// Those of a value, likewise.
    pub value_size: u32,
    /// Whether the heads of values take the heads of keys in turns. Otherwise adjacent ones share one.
    pub take_turns: bool,
}

impl DeltaHeads {
    /// So many dimensions of the values lie side by side in the state.
    pub const BLOCK: u32 = 16;
    /// The largest head that every back end takes.
    pub const MAX_SIZE: u32 = 256;

    /// The values in a row of keys.
    pub fn key_width(self) -> u32 {
        self.keys * self.key_size
    }

    /// The values in a row of values, or of the output.
    pub fn value_width(self) -> u32 {
        self.values * self.value_size
    }

    /// The values in a row of queries, keys and values.
    pub fn qkv_width(self) -> u32 {
        2 * self.key_width() + self.value_width()
    }

    /// The values in one sequence's matrices.
    pub fn state_values(self) -> u32 {
        self.key_size * self.value_width()
    }

    /// The values in a row of gates.
    pub fn gate_width(self) -> u32 {
        (2 * self.values).next_multiple_of(4)
    }

    /// The head of keys that goes with a head of values.
    pub fn key_head(self, value_head: u32) -> u32 {
        if self.take_turns { value_head % self.keys } else { value_head / (self.values / self.keys) }
    }
}

/// The gated delta rule. Each head has a matrix that maps keys to values. A row lets that fade, corrects what it gives
/// for the row's key, and reads it with the row's query.
#[derive(Clone, Copy, Debug)]
pub struct DeltaRule {
    /// Its shape.
    pub heads: DeltaHeads,
    /// Rows of queries, keys and values. Queries and keys count by their direction alone.
    pub input: BufferId,
    /// Rows with a number for each head that says how much it corrects, and then one that says how much it fades.
    pub gates: BufferId,
    /// An `f32` for each head, which is added to the second of those.
    pub fade_bias: BufferId,
    /// An `f32` for each head. The matrix is multiplied by `exp(-|rate| * softplus(gate + bias))`, so it stays finite
    /// on synthetic weights too.
    pub fade_rates: BufferId,
    /// The matrices as `f32`, laid out `[head][block of the value][dimension of the key][place in the block]`.
    pub state: BufferId,
    /// Rows with a value for each head.
    pub output: BufferId,
}
