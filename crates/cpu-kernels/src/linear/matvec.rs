//! One row times a matrix. It is bound by how fast the weights come from memory.

use core::ops::Range;

use super::encode::{Tail, group_size};
use super::product::{Product, for_weights};
use super::{COLUMNS, Input, Output};
use crate::Weights;
use crate::region::Scratch;
use crate::simd::Simd;
use crate::weights::{BLOCK, Block, PANEL};

/// How many words ahead of their use weights are asked for.
const PREFETCH_WORDS: usize = 512;

/// A linear layer on one row. A tile is 32 outputs. Each thread encodes the input for itself, which is quicker than
/// waiting for one that does.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Matvec {
    /// The row.
    pub input: Input,
    /// The matrix.
    pub weights: Weights,
    /// What becomes of the products.
    pub output: Output,
}

impl Matvec {
    pub(crate) fn tiles(&self) -> usize {
        self.weights.rows.div_ceil(COLUMNS)
    }

    pub(crate) fn scratch_words(&self) -> usize {
        Scratch::words([self.input.encoding.row_words(), self.input.encoding.padded_width()])
    }

    /// `is_first` says that the thread has run no other tile of this task.
    pub(crate) fn run<S: Simd>(&self, simd: S, tiles: Range<usize>, is_first: bool, mut scratch: Scratch<'_>) {
        let encoding = self.input.encoding;
        let records = scratch.take(encoding.row_words());
        if is_first {
            self.input.encode(simd, 0, scratch.take(encoding.padded_width()), records, encoding.record_words());
        }
        for tile in tiles {
            let mut sums = [[0.0; COLUMNS]];
            for (panel, sums) in (2 * tile..).zip(sums[0].as_chunks_mut().0) {
                for_weights!(S, self.multiply_panel(simd, self.weights.panel(panel), records, sums));
            }
            self.output.finish(simd, tile, 0, &mut sums);
        }
    }

    fn multiply_panel<S: Simd, P: Product, const BITS: usize>(
        &self,
        simd: S,
        panel: &[u32],
        records: &[u32],
        outputs: &mut [f32; PANEL],
    ) {
        simd.enabled(
            #[inline(always)]
            || {
                let weights = self.weights;
                let block_words = BLOCK / P::PER_WORD + BLOCK / group_size(BITS) * Tail::WORDS;
                let mut sums = [simd.splat(0.0); 4];
                for (index, records) in records.chunks_exact(block_words).enumerate() {
                    let block = weights.block(panel, index);
                    for line in 0..=BITS {
                        simd.prefetch(block.levels.as_ptr().wrapping_add(PREFETCH_WORDS + 16 * line));
                    }
                    for vector in 0..PANEL / S::LANES {
                        sums[vector] = add_block::<S, P, BITS>(simd, sums[vector], block, vector * S::LANES, records);
                    }
                }
                for vector in 0..PANEL / S::LANES {
                    simd.store(&mut outputs[vector * S::LANES..], sums[vector]);
                }
            },
        );
    }
}

/// Adds one block's products for the panel's rows from `row` on.
#[inline(always)]
fn add_block<S: Simd, P: Product, const BITS: usize>(
    simd: S,
    mut sums: S::Floats,
    block: Block<'_>,
    row: usize,
    records: &[u32],
) -> S::Floats {
    if BITS > 8 {
        // Two chains of additions run side by side.
        let mut parts = [simd.splat(0.0); 2];
        for input in 0..BLOCK {
            let value = simd.splat(f32::from_bits(records[input]));
            parts[input % 2] = simd.mul_add(block.floats::<S, BITS>(simd, input, row), value, parts[input % 2]);
        }
        return simd.add(sums, simd.add(parts[0], parts[1]));
    }
    let words = group_size(BITS) / P::PER_WORD;
    let quads = block.quads::<S, BITS>(simd, row);
    let factors = block.factors::<S, BITS>(simd, row);
    for group in 0..BLOCK / group_size(BITS) {
        let record = &records[group * (words + Tail::WORDS)..][..words + Tail::WORDS];
        let tail = Tail::of(record);
        let mut products = simd.splat_word(tail.start);
        for word in 0..words {
            let weights = P::weights(simd, &quads, group * words + word);
            products = P::step(simd, products, weights, &record.as_chunks().0[word / 4], word % 4);
        }
        sums = simd.mul_add(P::finish(simd, products), simd.mul(factors.scales[group], simd.splat(tail.scale)), sums);
        if BITS < 6 && block.format.has_offset {
            sums = simd.mul_add(factors.offset, simd.splat(tail.total), sums);
        }
    }
    sums
}
