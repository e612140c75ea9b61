//! Heads that need a norm between their linear layer and its epilogue.

use core::ops::Range;

use super::{COLUMNS, Output};
use crate::region::Scratch;
use crate::rows::mean;
use crate::simd::Simd;
use crate::{Norm, Rows};

/// Normalizes each head of the queries and of the keys, and hands the row to an epilogue. A tile is a row.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PrepareHeads {
    /// The number of rows.
    pub rows: usize,
    /// Rows of queries, keys and values.
    pub input: Rows,
    /// That of a query, and that of a key. Each is as wide as a head.
    pub norms: [Norm; 2],
    /// A further factor for the queries.
    pub query_factor: f32,
    /// Whether each value gets a norm too, which has no gain.
    pub normalizes_values: bool,
    /// The heads of queries, and those of keys.
    pub heads: [usize; 2],
    /// What becomes of the rows.
    pub output: Output,
}

impl PrepareHeads {
    pub(crate) fn scratch_words(&self) -> usize {
        Scratch::words([self.output.columns.next_multiple_of(COLUMNS)])
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, rows: Range<usize>, mut scratch: Scratch<'_>) {
        let tiles: &mut [[f32; COLUMNS]] = scratch.take(self.output.columns.next_multiple_of(COLUMNS));
        let size = self.norms[0].gain.len();
        for row in rows {
            let heads = self.input.row(row)[..self.output.columns]
                .chunks_exact(size)
                .zip(tiles.as_flattened_mut().chunks_exact_mut(size));
            for (head, (input, output)) in heads.enumerate() {
                let (norm, factor) = match head.checked_sub(self.heads[0]) {
                    None => (&self.norms[0], self.query_factor),
                    Some(key) if key < self.heads[1] => (&self.norms[1], 1.0),
                    Some(_) if self.normalizes_values => {
                        (&Norm::NONE, 1.0 / libm::sqrtf(mean(input, |value| value * value) + self.norms[0].epsilon))
                    }
                    Some(_) => (&Norm::NONE, 1.0),
                };
                norm.apply(simd, input, output);
                if factor != 1.0 {
                    output.iter_mut().for_each(|value| *value *= factor);
                }
            }
            for (tile, values) in tiles.chunks_mut(1).enumerate() {
                self.output.finish(simd, tile, row, values);
            }
        }
    }
}
