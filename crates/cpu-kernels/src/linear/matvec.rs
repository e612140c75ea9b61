//! One row times a matrix. It is bound by how fast the weights come from memory.

use core::ops::Range;

use super::encode::{Tail, factors, group_size, has_offsets};
use super::product::{Product, for_weights};
use super::{COLUMNS, Input, Output};
use crate::Weights;
use crate::region::Scratch;
use crate::simd::{PREFETCH_WORDS, Simd};
use crate::weights::{BLOCK, Block, PANEL, each_quad};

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
                let mut sums = [[simd.splat(0.0); 2]; 2];
                for (index, records) in records.chunks_exact(block_words).enumerate() {
                    let block = weights.block(panel, index);
                    for line in 0..=BITS {
                        simd.prefetch(block.levels.as_ptr().wrapping_add(PREFETCH_WORDS + 16 * line));
                    }
                    add_block::<S, P, BITS>(simd, &mut sums[0], block, 0, records);
                    if 2 * S::LANES < PANEL {
                        add_block::<S, P, BITS>(simd, &mut sums[1], block, 2 * S::LANES, records);
                    }
                }
                for vector in 0..PANEL / S::LANES {
                    simd.store(&mut outputs[vector * S::LANES..], sums[vector / 2][vector % 2]);
                }
            },
        );
    }
}

/// Adds one block's products for the panel's rows from `row` on, which fill two vectors or all of one.
#[inline(always)]
fn add_block<S: Simd, P: Product, const BITS: usize>(
    simd: S,
    sums: &mut [S::Floats; 2],
    block: Block<'_>,
    row: usize,
    records: &[u32],
) {
    let vectors = 2.min(PANEL / S::LANES);
    if BITS > 8 {
        return add_floats::<S, BITS>(simd, &mut sums[..vectors], block, row, records);
    }
    let words = group_size(BITS) / P::PER_WORD;
    let record = |group: usize| &records[group * (words + Tail::WORDS)..][..words + Tail::WORDS];
    let groups = BLOCK / group_size(BITS);
    let mut products = [[simd.splat_word(0); 2]; 2];
    for group in 0..groups {
        products[group] = [simd.splat_word(Tail::of(record(group)).start); 2];
    }
    // In this order, the two quads that share a word at 4 bits follow each other.
    each_quad!(index in [0, 4, 1, 5, 2, 6, 3, 7] => {
        let first_word = index * 4 / P::PER_WORD;
        let group = first_word / words;
        let inputs = &record(group).as_chunks().0[first_word % words / 4];
        for vector in 0..vectors {
            let quad = block.quad::<S, BITS>(simd, index, row + vector * S::LANES);
            let mut sum = products[group][vector];
            for word in 0..4 / P::PER_WORD {
                sum = P::step(simd, sum, P::weights(simd, quad, word), inputs, first_word % 4 + word);
            }
            products[group][vector] = simd.settle(sum);
        }
    });
    for vector in 0..vectors {
        let factors = factors::<S, P, BITS>(simd, block, row + vector * S::LANES);
        for group in 0..groups {
            let tail = Tail::of(record(group));
            let scale = simd.mul(factors.scales[group], simd.splat(tail.scale));
            sums[vector] = simd.mul_add(P::finish(simd, products[group][vector]), scale, sums[vector]);
            if has_offsets::<P>(BITS, block.format) {
                sums[vector] = simd.mul_add(factors.offset, simd.splat(tail.offset_factor), sums[vector]);
            }
        }
    }
}

#[inline(always)]
fn add_floats<S: Simd, const BITS: usize>(
    simd: S,
    sums: &mut [S::Floats],
    block: Block<'_>,
    row: usize,
    records: &[u32],
) {
    for (vector, sum) in sums.iter_mut().enumerate() {
        // Two chains of additions run side by side.
        let mut parts = [simd.splat(0.0); 2];
        for pair in 0..BLOCK / 2 {
            for at in 0..2 {
                let weights = block.floats::<S, BITS>(simd, 2 * pair + at, row + vector * S::LANES);
                parts[at] = simd.mul_add(weights, simd.splat(f32::from_bits(records[2 * pair + at])), parts[at]);
            }
        }
        *sum = simd.add(*sum, simd.add(parts[0], parts[1]));
    }
}
