//! The kernels that treat each row by itself: embedding and norms. In each, a tile is a row.

use core::ops::Range;

use crate::region::Scratch;
use crate::simd::{MOST_LANES, Simd};
use crate::weights::{BLOCK, PANEL};
use crate::{Cache, Region, Rows, Slots, Weights};

/// Looks up rows in one segment of a table. A row whose id is not in the segment is left as it is.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Embed {
    /// The segment.
    pub table: Weights,
    /// The id of its first row.
    pub first_id: u32,
    /// One for each row.
    pub ids: Region<u32>,
    /// A factor for all values.
    pub factor: f32,
    /// A factor for each column, or none.
    pub gain: Region<f32>,
    /// A factor for each row, or none.
    pub shares: Region<f32>,
    /// Whether the result is added to the output, in place of replacing it.
    pub accumulate: bool,
    /// Rows of the table's width.
    pub output: Rows,
}

impl Embed {
    pub(crate) fn run(&self, rows: Range<usize>) {
        for row in rows {
            let id = self.ids.all()[row].checked_sub(self.first_id).map(|id| id as usize);
            let Some(id) = id.filter(|&id| id < self.table.rows) else { continue };
            let panel = self.table.panel(id / PANEL);
            let share = self.factor * self.shares.all().get(row).copied().unwrap_or(1.0);
            // SAFETY: The tile is this row.
            let output = unsafe { self.output.write(row, 0, self.output.width) };
            for (block, output) in output.chunks_mut(BLOCK).enumerate() {
                let weights = self.table.block(panel, block).row(id % PANEL);
                for (at, (value, weight)) in output.iter_mut().zip(weights).enumerate() {
                    let weight = share * self.gain.all().get(block * BLOCK + at).map_or(weight, |gain| weight * gain);
                    *value = if self.accumulate { *value + weight } else { weight };
                }
            }
        }
    }
}

/// The parameters of a norm.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Norm {
    /// A factor for each column.
    pub gain: Region<f32>,
    /// A term for each column makes it a layer norm. Without any, it is an RMS norm.
    pub bias: Region<f32>,
    /// It is added to the variance.
    pub epsilon: f32,
}

/// The mean of `term(value)`. Its sum is kept in lanes, so that it vectorizes.
#[inline(always)]
pub(crate) fn mean(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let (vectors, rest) = values.as_chunks::<MOST_LANES>();
    let mut sums = [0.0; MOST_LANES];
    for vector in vectors {
        sums.iter_mut().zip(vector).for_each(|(sum, &value)| *sum += term(value));
    }
    (sums.iter().sum::<f32>() + rest.iter().map(|&value| term(value)).sum::<f32>()) / values.len() as f32
}

impl Norm {
    /// It leaves values as they are.
    pub const NONE: Self = Self { gain: Region::EMPTY, bias: Region::EMPTY, epsilon: 0.0 };

    pub(crate) fn is_none(&self) -> bool {
        self.gain.is_empty()
    }

    pub(crate) fn apply<S: Simd>(&self, simd: S, input: &[f32], output: &mut [f32]) {
        if self.is_none() {
            return output.copy_from_slice(input);
        }
        simd.enabled(
            #[inline(always)]
            || {
                let mut middle = 0.0;
                if !self.bias.is_empty() {
                    // The second pass finds what the first has lost to rounding, if the values lie far from 0.
                    let rough = mean(input, |value| value);
                    middle = rough + mean(input, |value| value - rough);
                }
                let variance = mean(input, |value| (value - middle) * (value - middle));
                let inverse = 1.0 / libm::sqrtf(variance + self.epsilon);
                for ((output, value), gain) in output.iter_mut().zip(input).zip(self.gain.all()) {
                    *output = (value - middle) * inverse * gain;
                }
                output.iter_mut().zip(self.bias.all()).for_each(|(output, term)| *output += term);
            },
        );
    }
}

/// Normalizes each part of each row by itself. A part is as wide as the norm.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Normalize {
    /// The norm.
    pub norm: Norm,
    /// The number of rows.
    pub rows: usize,
    /// The rows.
    pub input: Rows,
    /// Where they go, unless this is empty.
    pub output: Rows,
    /// Whether they are added to that, in place of replacing it.
    pub accumulate: bool,
    /// Otherwise their parts are heads, and go here.
    pub keys: Cache,
    /// Where in that.
    pub slots: Slots,
}

impl Normalize {
    pub(crate) fn scratch_words(&self) -> usize {
        Scratch::words([self.norm.gain.len()])
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, rows: Range<usize>, mut scratch: Scratch<'_>) {
        let width = self.norm.gain.len();
        let normalized: &mut [f32] = scratch.take(width);
        for row in rows {
            for (part, input) in self.input.row(row).chunks(width).enumerate() {
                if self.accumulate {
                    self.norm.apply(simd, input, normalized);
                    // SAFETY: The tile is this row.
                    let sums = unsafe { self.output.write(row, part * width, width) };
                    sums.iter_mut().zip(&*normalized).for_each(|(sum, term)| *sum += term);
                } else if self.output.width > 0 {
                    // SAFETY: The tile is this row.
                    self.norm.apply(simd, input, unsafe { self.output.write(row, part * width, width) });
                } else {
                    self.norm.apply(simd, input, normalized);
                    simd.enabled(
                        #[inline(always)]
                        // SAFETY: Each row has a slot of its own.
                        || unsafe { self.keys.store(simd, part, self.slots.of(row), 0, normalized) },
                    );
                }
            }
        }
    }
}
