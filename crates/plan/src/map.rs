//! The operation that works on each value by itself.

use crate::BufferId;

/// Combines `function(input)` with the output. The two are the same columns, or lie in different buffers.
#[derive(Clone, Copy, Debug)]
pub struct Map {
    /// The values that a row of the output gets, a multiple of 4.
    pub width: u32,
    /// What is read.
    pub input: Columns,
    /// What is done to it.
    pub function: Function,
    /// How the result meets what the output holds.
    pub combine: Combine,
    /// What is written.
    pub output: Columns,
}

/// The same part of each row of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Columns {
    /// The buffer.
    pub buffer: BufferId,
    /// The values in a whole row, a multiple of 4.
    pub row_width: u32,
    /// The values before the part, a multiple of 4.
    pub first: u32,
}

impl Columns {
    /// Those from the start of each row on.
    pub fn of(buffer: BufferId, row_width: u32) -> Self {
        Self { buffer, row_width, first: 0 }
    }

    /// Those that start so many values later.
    #[must_use]
    pub fn skip(self, values: u32) -> Self {
        Self { first: self.first + values, ..self }
    }
}

/// What a [`Map`] does to a value.
#[derive(Clone, Copy, Debug)]
pub enum Function {
    /// It is activated.
    Activate(Activation),
    /// It is multiplied by this.
    Times(f32),
    /// It is multiplied by its column's `f32` in this buffer.
    Gain(BufferId),
    /// It is kept between the first `f32` of one buffer and that of the other.
    Clamp([BufferId; 2]),
    /// It becomes `cap * tanh(x / cap)`.
    Cap(f32),
    /// The input is so many times as wide as the output, and those parts are averaged.
    Mean(u32),
}

impl Function {
    /// It stays as it is.
    pub const COPY: Self = Self::Activate(Activation::Identity);

    /// How many values of the input make one of the output.
    pub fn terms(self) -> u32 {
        if let Self::Mean(terms) = self { terms } else { 1 }
    }
}

/// How a [`Map`]'s result meets what its output holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// It takes its place.
    Replace,
    /// They are added.
    Add,
    /// They are multiplied.
    Multiply,
}

/// An element-wise function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    /// `x`
    Identity,
    /// `x * sigmoid(x)`
    Silu,
    /// GELU by the error function.
    Gelu,
    /// GELU by the tanh approximation.
    GeluTanh,
    /// `x * sigmoid(1.702 x)`
    QuickGelu,
    /// `1 / (1 + exp(-x))`
    Sigmoid,
}
