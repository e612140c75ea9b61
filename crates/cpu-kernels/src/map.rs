//! Functions of single values.

use core::ops::Range;

use crate::simd::Simd;
use crate::{Activation, Columns, Region};

/// The values that are worked on together. It is a multiple of what an [`Activation`] takes.
const PIECE: usize = 512;

/// As the plan's type of this name. A tile is a piece of a row.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Map {
    /// The number of rows.
    pub rows: usize,
    /// The values that a row of the output gets.
    pub width: usize,
    /// What is read.
    pub input: Columns,
    /// What is done to it.
    pub function: Function,
    /// How the result meets what the output holds.
    pub combine: Combine,
    /// What is written. It may be the input.
    pub output: Columns,
}

/// As the plan's type of this name.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "the plan's variants say it")]
pub enum Function {
    Activate(Activation),
    Times(f32),
    Gain(Region<f32>),
    Clamp([Region<f32>; 2]),
    Cap(f32),
    Mean(usize),
}

/// As the plan's type of this name.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
#[allow(missing_docs, reason = "the plan's variants say it")]
pub enum Combine {
    Replace,
    Add,
    Multiply,
}

#[inline(always)]
fn update(values: &mut [f32], others: &[f32], rule: impl Fn(f32, f32) -> f32) {
    values.iter_mut().zip(others).for_each(|(value, &other)| *value = rule(*value, other));
}

impl Map {
    pub(crate) const TILE_VALUES: usize = PIECE;

    pub(crate) fn tiles(&self) -> usize {
        self.rows * self.width.div_ceil(PIECE)
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, tiles: Range<usize>) {
        let pieces = self.width.div_ceil(PIECE);
        let mut piece = [0.0; PIECE];
        simd.enabled(
            #[inline(always)]
            || {
                for tile in tiles {
                    let (row, column) = (tile / pieces, tile % pieces * PIECE);
                    let count = PIECE.min(self.width - column);
                    piece[..count].copy_from_slice(self.input.read(row, column, count));
                    self.apply(simd, row, column, count, &mut piece);
                    // SAFETY: They are the tile's.
                    let output = unsafe { self.output.write(row, column, count) };
                    match self.combine {
                        Combine::Replace => output.copy_from_slice(&piece[..count]),
                        Combine::Add => update(output, &piece, |before, value| before + value),
                        Combine::Multiply => update(output, &piece, |before, value| before * value),
                    }
                }
            },
        );
    }

    #[inline(always)]
    fn apply<S: Simd>(&self, simd: S, row: usize, column: usize, count: usize, piece: &mut [f32; PIECE]) {
        let values = &mut piece[..count.next_multiple_of(32)];
        match self.function {
            Function::Activate(activation) => activation.apply(simd, values),
            Function::Times(factor) => values.iter_mut().for_each(|value| *value *= factor),
            Function::Gain(gain) => update(values, gain.read(column, count), |value, gain| value * gain),
            Function::Clamp([least, most]) => {
                let [least, most] = [simd.splat(least.all()[0]), simd.splat(most.all()[0])];
                for values in values.chunks_exact_mut(S::LANES) {
                    simd.store(values, simd.at_most(simd.at_least(simd.load(values), least), most));
                }
            }
            Function::Cap(cap) => {
                // 1 + tanh(y) is 2 sigmoid(2 y).
                values.iter_mut().for_each(|value| *value *= 2.0 / cap);
                Activation::Sigmoid.apply(simd, values);
                values.iter_mut().for_each(|value| *value = cap * (2.0 * *value - 1.0));
            }
            Function::Mean(terms) => {
                for term in 1..terms {
                    update(values, self.input.read(row, term * self.width + column, count), |sum, term| sum + term);
                }
                values.iter_mut().for_each(|sum| *sum /= terms as f32);
            }
        }
    }
}
