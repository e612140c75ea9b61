//! A convolution of each column over the last few rows.

use core::ops::Range;

use crate::region::Scratch;
use crate::simd::Simd;
use crate::{Activation, Columns, Rows};

/// The columns in a tile. It is a multiple of what an [`Activation`] takes.
const TILE_COLUMNS: usize = 256;

/// As the plan's type of this name.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Convolve {
    /// The number of rows.
    pub rows: usize,
    /// The rows that an output is made of.
    pub taps: usize,
    /// Its input.
    pub input: Columns,
    /// The factors of the input and those of the output, or none.
    pub gates: [Columns; 2],
    /// A row for each tap.
    pub weights: Rows,
    /// It is applied to each sum.
    pub activation: Activation,
    /// The rows before the run.
    pub history: Rows,
    /// Its output.
    pub output: Rows,
}

/// Multiplies the values by a gate's, if there is that gate.
#[inline(always)]
fn pass(values: &mut [f32], gate: &Columns, row: usize, column: usize) {
    if gate.rows.width > 0 {
        let factors = gate.read(row, column, values.len());
        values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
    }
}

impl Convolve {
    pub(crate) fn tiles(&self) -> usize {
        self.output.width.div_ceil(TILE_COLUMNS)
    }

    pub(crate) fn tile_values(&self) -> usize {
        self.rows * TILE_COLUMNS
    }

    pub(crate) fn scratch_words(&self) -> usize {
        self.taps * TILE_COLUMNS
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, tiles: Range<usize>, mut scratch: Scratch<'_>) {
        // The latest rows, each in the place that its number gives. They are counted from the history's first.
        let recent: &mut [[f32; TILE_COLUMNS]] = scratch.take(self.scratch_words());
        simd.enabled(
            #[inline(always)]
            || {
                for tile in tiles {
                    self.run_tile(simd, tile * TILE_COLUMNS, recent);
                }
            },
        );
    }

    #[inline(always)]
    fn run_tile<S: Simd>(&self, simd: S, column: usize, recent: &mut [[f32; TILE_COLUMNS]]) {
        let count = TILE_COLUMNS.min(self.output.width - column);
        let (taps, past) = (self.taps, self.taps - 1);
        let history = Columns { rows: self.history, first: 0 };
        for row in 0..past {
            recent[row][..count].copy_from_slice(history.read(row, column, count));
        }
        for row in 0..self.rows {
            let own = &mut recent[(row + past) % taps][..count];
            own.copy_from_slice(self.input.read(row, column, count));
            pass(own, &self.gates[0], row, column);

            let mut sums = [0.0; TILE_COLUMNS];
            for tap in 0..taps {
                let terms = recent[(row + tap) % taps].iter().zip(&self.weights.row(tap)[column..]);
                sums.iter_mut().zip(terms).for_each(|(sum, (value, weight))| *sum += value * weight);
            }
            self.activation.apply(simd, &mut sums);
            pass(&mut sums[..count], &self.gates[1], row, column);
            // SAFETY: The columns are the tile's.
            unsafe { self.output.write(row, column, count) }.copy_from_slice(&sums[..count]);
        }
        for row in 0..past {
            // SAFETY: The columns are the tile's.
            unsafe { history.write(row, column, count) }.copy_from_slice(&recent[(self.rows + row) % taps][..count]);
        }
    }
}
