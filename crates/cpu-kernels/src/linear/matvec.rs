//! A few rows times a matrix. It is bound by how fast the weights come from memory, so all rows share one read of them.
//!
//! A row gets the same numbers whichever rows are beside it.

use core::ops::Range;

use super::encode::{Tail, factors, group_size, has_offsets};
use super::product::{Product, for_weights};
use super::{COLUMNS, Input, Output};
use crate::region::Scratch;
use crate::simd::{PREFETCH_WORDS, Simd};
use crate::weights::{BLOCK, Block, PANEL, each_quad};
use crate::{Slots, Weights};

/// The rows that share the work of unpacking a block. The sums of more would not fit the registers.
const TOGETHER: usize = 4;

/// A linear layer on the rows of a decode step. A tile is 32 outputs. Each thread encodes the input for itself, which
/// is quicker than waiting for one that does.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Matvec {
    /// The rows.
    pub input: Input,
    /// How many there are.
    pub rows: usize,
    /// The matrix.
    pub weights: Weights,
    /// What becomes of the products.
    pub output: Output,
}

impl Matvec {
    /// The most rows that it takes.
    pub const MOST_ROWS: usize = Slots::LISTED;

    pub(crate) fn tiles(&self) -> usize {
        self.weights.rows.div_ceil(COLUMNS)
    }

    /// Its rows, with those that only fill up a group.
    fn padded_rows(&self) -> usize {
        if self.rows == 1 { 1 } else { self.rows.next_multiple_of(TOGETHER) }
    }

    pub(crate) fn scratch_words(&self) -> usize {
        let encoding = self.input.encoding;
        Scratch::words([self.padded_rows() * encoding.row_words(), encoding.padded_width()])
    }

    /// `is_first` says that the thread has run no other tile of this task.
    pub(crate) fn run<S: Simd>(&self, simd: S, tiles: Range<usize>, is_first: bool, mut scratch: Scratch<'_>) {
        let records = scratch.take(self.padded_rows() * self.input.encoding.row_words());
        if is_first {
            self.encode(simd, records, scratch);
        }
        let mut sums = [[0.0; COLUMNS]; Self::MOST_ROWS];
        for tile in tiles {
            for half in 0..COLUMNS / PANEL {
                let panel = self.weights.panel(2 * tile + half);
                for_weights!(S, self.multiply_rows(simd, panel, records, &mut sums, half * PANEL));
            }
            self.output.finish(simd, tile, 0, &mut sums[..self.rows]);
        }
    }

    /// Within a group of rows, their records alternate.
    fn encode<S: Simd>(&self, simd: S, records: &mut [u32], mut scratch: Scratch<'_>) {
        let encoding = self.input.encoding;
        let room = scratch.take(encoding.padded_width());
        let together = self.padded_rows().min(TOGETHER);
        if self.rows < self.padded_rows() {
            records.fill(0);
        }
        for row in 0..self.rows {
            let start = (row - row % together) * encoding.row_words() + row % together * encoding.record_words();
            self.input.encode(simd, row, room, &mut records[start..], together * encoding.record_words());
        }
    }

    /// Writes each row's products with a panel to its `sums`, from `column` on.
    fn multiply_rows<S: Simd, P: Product, const BITS: usize>(
        &self,
        simd: S,
        panel: &[u32],
        records: &[u32],
        sums: &mut [[f32; COLUMNS]],
        column: usize,
    ) {
        if self.rows == 1 {
            return self.multiply_panel::<S, P, BITS, 1>(simd, panel, records, sums, column);
        }
        let groups = records.chunks_exact(TOGETHER * self.input.encoding.row_words());
        for (records, sums) in groups.zip(sums.chunks_mut(TOGETHER)) {
            self.multiply_panel::<S, P, BITS, TOGETHER>(simd, panel, records, sums, column);
        }
    }

    fn multiply_panel<S: Simd, P: Product, const BITS: usize, const ROWS: usize>(
        &self,
        simd: S,
        panel: &[u32],
        records: &[u32],
        outputs: &mut [[f32; COLUMNS]],
        column: usize,
    ) {
        simd.enabled(
            #[inline(always)]
            || {
                let weights = self.weights;
                let block_words = BLOCK / P::PER_WORD + BLOCK / group_size(BITS) * Tail::WORDS;
                let mut sums = [[[simd.splat(0.0); 2]; ROWS]; 2];
                for (index, records) in records.chunks_exact(ROWS * block_words).enumerate() {
                    let block = weights.block(panel, index);
                    for line in 0..=BITS {
                        simd.prefetch(block.levels.as_ptr().wrapping_add(PREFETCH_WORDS + 16 * line));
                    }
                    add_block::<S, P, BITS, ROWS>(simd, &mut sums[0], block, 0, records);
                    if 2 * S::LANES < PANEL {
                        add_block::<S, P, BITS, ROWS>(simd, &mut sums[1], block, 2 * S::LANES, records);
                    }
                }
                for row in 0..ROWS {
                    for vector in 0..PANEL / S::LANES {
                        simd.store(&mut outputs[row][column + vector * S::LANES..], sums[vector / 2][row][vector % 2]);
                    }
                }
            },
        );
    }
}

/// Adds one block's products for the panel's outputs from `first` on, which fill two vectors or all of one.
#[inline(always)]
fn add_block<S: Simd, P: Product, const BITS: usize, const ROWS: usize>(
    simd: S,
    sums: &mut [[S::Floats; 2]; ROWS],
    block: Block<'_>,
    first: usize,
    records: &[u32],
) {
    let vectors = 2.min(PANEL / S::LANES);
    let words = group_size(BITS) / P::PER_WORD;
    let record =
        |row: usize, group: usize| &records[(group * ROWS + row) * (words + Tail::WORDS)..][..words + Tail::WORDS];
    if BITS > 8 {
        for vector in 0..vectors {
            let products = float_products::<S, BITS, ROWS>(simd, block, first + vector * S::LANES, records);
            for row in 0..ROWS {
                sums[row][vector] = simd.add(sums[row][vector], products[row]);
            }
        }
        return;
    }
    let groups = BLOCK / group_size(BITS);
    let mut products = [[[simd.splat_word(0); 2]; 2]; ROWS];
    for row in 0..ROWS {
        for group in 0..groups {
            products[row][group] = [simd.splat_word(Tail::of(record(row, group)).start); 2];
        }
    }
    // In this order, the two quads that share a word at 4 bits follow each other.
    each_quad!(index in [0, 4, 1, 5, 2, 6, 3, 7] => {
        let first_word = index * 4 / P::PER_WORD;
        let group = first_word / words;
        for vector in 0..vectors {
            let quad = block.quad::<S, BITS>(simd, index, first + vector * S::LANES);
            for row in 0..ROWS {
                let inputs = &record(row, group).as_chunks().0[first_word % words / 4];
                let mut sum = products[row][group][vector];
                for word in 0..4 / P::PER_WORD {
                    sum = P::step(simd, sum, P::weights(simd, quad, word), inputs, first_word % 4 + word);
                }
                products[row][group][vector] = simd.settle(sum);
            }
        }
    });
    for vector in 0..vectors {
        let factors = factors::<S, P, BITS>(simd, block, first + vector * S::LANES);
        for row in 0..ROWS {
            let sum = &mut sums[row][vector];
            for group in 0..groups {
                let tail = Tail::of(record(row, group));
                let scale = simd.mul(factors.scales[group], simd.splat(tail.scale));
                *sum = simd.mul_add(P::finish(simd, products[row][group][vector]), scale, *sum);
                if has_offsets::<P>(BITS, block.format) {
                    *sum = simd.mul_add(factors.offset, simd.splat(tail.offset_factor), *sum);
                }
            }
        }
    }
}

/// Each row's products with a block of floats, for one vector of outputs.
#[inline(always)]
fn float_products<S: Simd, const BITS: usize, const ROWS: usize>(
    simd: S,
    block: Block<'_>,
    first: usize,
    records: &[u32],
) -> [S::Floats; ROWS] {
    // Two chains of additions run side by side.
    let mut parts = [[simd.splat(0.0); ROWS]; 2];
    for pair in 0..BLOCK / 2 {
        for at in 0..2 {
            let weights = block.floats::<S, BITS>(simd, 2 * pair + at, first);
            for row in 0..ROWS {
                let input = f32::from_bits(records[row * (BLOCK + Tail::WORDS) + 2 * pair + at]);
                parts[at][row] = simd.mul_add(weights, simd.splat(input), parts[at][row]);
            }
        }
    }
    for row in 0..ROWS {
        parts[0][row] = simd.add(parts[0][row], parts[1][row]);
    }
    parts[0]
}
