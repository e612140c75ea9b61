//! Heads that need a norm between their linear layer and its epilogue.

use core::ops::Range;

use super::{COLUMNS, Output};
use crate::region::Scratch;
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
    /// The heads of queries, and those of keys.
    pub heads: [usize; 2],
    /// What becomes of the rows.
    pub output: Output,
}

impl PrepareHeads {
    pub(crate) fn scratch_words(&self) -> usize {
        Scratch::words([self.input.width.next_multiple_of(COLUMNS)])
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, rows: Range<usize>, mut scratch: Scratch<'_>) {
        let tiles: &mut [[f32; COLUMNS]] = scratch.take(self.input.width.next_multiple_of(COLUMNS));
        let size = self.norms[0].gain.len();
        for row in rows {
            let heads = self.input.row(row).chunks_exact(size).zip(tiles.as_flattened_mut().chunks_exact_mut(size));
            for (head, (input, output)) in heads.enumerate() {
                let norm = match head.checked_sub(self.heads[0]) {
                    None => &self.norms[0],
                    Some(key) if key < self.heads[1] => &self.norms[1],
                    Some(_) => &Norm::NONE,
                };
                norm.apply(simd, input, output);
            }
            for (tile, values) in tiles.chunks_mut(1).enumerate() {
                self.output.finish(simd, tile, row, values);
            }
        }
    }
}
