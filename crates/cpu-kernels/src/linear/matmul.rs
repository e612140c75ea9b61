//! Many rows times a matrix. It is bound by arithmetic.
//!
//! A strip is the outputs of two vectors. Its weights are unpacked a slab at a time, into the first cache, in the form
//! that the instructions take. Then all of a tile's rows pass them, a few at a time. So the inner loop knows no type of
//! weights, and a row gets the same numbers whichever rows are beside it.

use core::ops::Range;

use super::encode::{Tail, factors, group_size, has_offsets};
use super::product::{Product, for_weights};
use super::{COLUMNS, Encoding, MOST_TOKENS, Output, tokens};
use crate::region::Scratch;
use crate::simd::Simd;
use crate::weights::{BLOCK, PANEL, each_quad};
use crate::{Region, Weights};

/// The rows in a tile. They share the work of unpacking. It is a multiple of each number of [`tokens`].
const TILE_ROWS: usize = 132;
/// The room for unpacked weights.
const SLAB_WORDS: usize = 5 << 10;
/// The vectors in a strip.
const VECTORS: usize = 2;

/// A linear layer on encoded rows. A tile is 32 outputs of 132 rows.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Matmul {
    /// The rows, as [`Encode`](super::Encode) has left them.
    pub encoded: Region<u32>,
    /// How many there are.
    pub rows: usize,
    /// The matrix.
    pub weights: Weights,
    /// What becomes of the products.
    pub output: Output,
}

/// The words that a group takes in a slab: a strip's weights for each word of inputs, their scales, their offsets, and what
/// their sums start from.
const fn unpacked_words<S: Simd, P: Product>(group_size: usize) -> usize {
    (group_size / P::PER_WORD + 3) * VECTORS * S::LANES
}

impl Matmul {
    pub(crate) fn tiles(&self) -> usize {
        self.rows.div_ceil(TILE_ROWS) * self.weights.rows.div_ceil(COLUMNS)
    }

    pub(crate) fn tile_work(&self) -> usize {
        self.rows.min(TILE_ROWS) * COLUMNS * self.weights.width
    }

    pub(crate) fn scratch_words(&self) -> usize {
        Scratch::words([TILE_ROWS * COLUMNS, SLAB_WORDS])
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, tiles: Range<usize>, mut scratch: Scratch<'_>) {
        let sums: &mut [[f32; COLUMNS]] = scratch.take(TILE_ROWS * COLUMNS);
        let slab = scratch.take(SLAB_WORDS);
        let encoding = Encoding::of(&self.weights, S::SET);
        let across = self.weights.rows.div_ceil(COLUMNS);
        // Adjacent tiles have the same rows, which then stay in the second cache.
        for tile in tiles {
            let first_row = tile / across * TILE_ROWS;
            let rows = TILE_ROWS.min(self.rows - first_row);
            let records = self.encoded.read(encoding.words(first_row), encoding.words(rows));
            let sums = &mut sums[..rows.next_multiple_of(encoding.tokens())];
            sums.as_flattened_mut().fill(0.0);
            for_weights!(S, self.multiply_tile(simd, tile % across * COLUMNS, records, slab, sums));
            self.output.finish(simd, tile % across, first_row, &mut sums[..rows]);
        }
    }

    fn multiply_tile<S: Simd, P: Product, const BITS: usize>(
        &self,
        simd: S,
        first_column: usize,
        records: &[u32],
        slab: &mut [u32],
        sums: &mut [[f32; COLUMNS]],
    ) {
        let groups = BLOCK / group_size(BITS);
        let unpacked_block = groups * unpacked_words::<S, P>(group_size(BITS));
        let encoded_block = tokens(P::PER_WORD) * (BLOCK / P::PER_WORD + groups * Tail::WORDS);
        let all_blocks = self.weights.blocks();
        let slab_blocks = all_blocks.div_ceil(all_blocks.div_ceil(SLAB_WORDS / unpacked_block));
        for first_block in (0..all_blocks).step_by(slab_blocks) {
            let blocks = slab_blocks.min(all_blocks - first_block);
            let slab = &mut slab[..blocks * unpacked_block];
            for strip in (0..COLUMNS).step_by(VECTORS * S::LANES) {
                self.unpack::<S, P, BITS>(simd, first_column + strip, first_block, slab);
                let records = records.chunks_exact(all_blocks * encoded_block);
                for (records, sums) in records.zip(sums.chunks_exact_mut(tokens(P::PER_WORD))) {
                    let records = &records[first_block * encoded_block..][..blocks * encoded_block];
                    if const { group_size(BITS) == BLOCK } {
                        multiply::<S, P, BLOCK>(simd, slab, records, sums, strip);
                    } else {
                        multiply::<S, P, { BLOCK / 2 }>(simd, slab, records, sums, strip);
                    }
                    if has_offsets::<P>(BITS, &self.weights.format) {
                        add_offsets::<S, P>(simd, slab, records, sums, strip);
                    }
                }
            }
        }
    }

    /// Fills a slab with the weights of the strip that starts at the matrix's row `first_row`.
    fn unpack<S: Simd, P: Product, const BITS: usize>(
        &self,
        simd: S,
        first_row: usize,
        first_block: usize,
        slab: &mut [u32],
    ) {
        simd.enabled(
            #[inline(always)]
            || {
                let weights = self.weights;
                let groups = BLOCK / group_size(BITS);
                let words = group_size(BITS) / P::PER_WORD;
                let group_words = unpacked_words::<S, P>(group_size(BITS));
                for vector in 0..VECTORS {
                    let row = first_row + vector * S::LANES;
                    let panel = weights.panel(row / PANEL);
                    let row = row % PANEL;
                    for (index, slab) in (first_block..).zip(slab.chunks_exact_mut(groups * group_words)) {
                        let block = weights.block(panel, index);
                        let place =
                            |group: usize, word: usize| group * group_words + (word * VECTORS + vector) * S::LANES;
                        if BITS > 8 {
                            for word in 0..BLOCK {
                                let floats = block.floats::<S, BITS>(simd, word, row);
                                simd.store_words(&mut slab[place(0, word)..], simd.bits(floats));
                            }
                            simd.store_words(&mut slab[place(0, BLOCK)..], simd.bits(simd.splat(1.0)));
                            continue;
                        }
                        let mut own_products = [simd.splat_word(0); 2];
                        each_quad!(index => {
                            let quad = block.quad::<S, BITS>(simd, index, row);
                            let first_word = index * 4 / P::PER_WORD;
                            let group = first_word / words;
                            for word in 0..4 / P::PER_WORD {
                                simd.store_words(&mut slab[place(group, first_word % words + word)..], P::weights(simd, quad, word));
                            }
                            let own = simd.dot_pairs(P::weights(simd, quad, 0), P::weights(simd, quad, 1));
                            own_products[group] = simd.add_words(own_products[group], own);
                        });
                        let factors = factors::<S, P, BITS>(simd, block, row);
                        for group in 0..groups {
                            if P::ADDS_OWN_PRODUCTS {
                                let start =
                                    simd.add_words(simd.xor(own_products[group], simd.splat_word(!0)), simd.splat_word(1));
                                simd.store_words(&mut slab[place(group, words + 2)..], start);
                            }
                            simd.store_words(&mut slab[place(group, words)..], simd.bits(factors.scales[group]));
                            simd.store_words(&mut slab[place(group, words + 1)..], simd.bits(factors.offset));
                        }
                    }
                }
            },
        );
    }
}

/// The inner loop: adds the products of a slab and a few rows to the columns of `sums` from `strip` on.
fn multiply<S: Simd, P: Product, const GROUP: usize>(
    simd: S,
    slab: &[u32],
    records: &[u32],
    sums: &mut [[f32; COLUMNS]],
    strip: usize,
) {
    simd.enabled(
        #[inline(always)]
        || {
            let words = GROUP / P::PER_WORD;
            let record_words = words + Tail::WORDS;
            let tokens = tokens(P::PER_WORD);
            let sums = &mut sums[..tokens];
            let strip = strip.min(COLUMNS - VECTORS * S::LANES);
            let groups = slab.chunks_exact(unpacked_words::<S, P>(GROUP));
            for (unpacked, records) in groups.zip(records.chunks_exact(tokens * record_words)) {
                let record = |token: usize| &records[token * record_words..][..record_words];
                let place = |word: usize, vector: usize| &unpacked[(word * VECTORS + vector) * S::LANES..];
                let mut products = [[simd.splat_word(0); VECTORS]; MOST_TOKENS];
                for token in 0..tokens {
                    products[token] = [simd.splat_word(Tail::of(record(token)).matmul_start); VECTORS];
                }
                if P::ADDS_OWN_PRODUCTS {
                    for token in 0..tokens {
                        for vector in 0..VECTORS {
                            let start = simd.load_words(place(words + 2, vector));
                            products[token][vector] = simd.add_words(products[token][vector], start);
                        }
                    }
                }
                if tokens == MOST_TOKENS {
                    let fours = |token: usize| record(token)[..words].as_chunks::<4>().0;
                    let inputs = fours(0).iter().zip(fours(1)).zip(fours(2)).zip(fours(3));
                    for (weights, (((a, b), c), d)) in unpacked.chunks_exact(4 * VECTORS * S::LANES).zip(inputs) {
                        add_products::<S, P>(simd, &mut products, weights, &[a, b, c, d], 0);
                        add_products::<S, P>(simd, &mut products, weights, &[a, b, c, d], 2);
                    }
                } else {
                    for (weights, step) in unpacked.chunks_exact(2 * VECTORS * S::LANES).zip(0..words / 2) {
                        let from_step = |token: usize| &record(token)[2 * step..].as_chunks().0[0];
                        add_products::<S, P>(simd, &mut products, weights, &[0, 1, 2].map(from_step), 0);
                    }
                }
                // Kept in variables from group to group, the sums would take the registers that a browser needs above.
                let sums = if cfg!(target_arch = "wasm32") { core::hint::black_box(&mut *sums) } else { &mut *sums };
                let sums = &mut sums[..tokens];
                for token in 0..tokens {
                    let input_scale = simd.splat(Tail::of(record(token)).scale);
                    for vector in 0..VECTORS {
                        let scale = simd.mul(simd.with_bits(simd.load_words(place(words, vector))), input_scale);
                        let sums = &mut sums[token][strip + vector * S::LANES..];
                        simd.store(
                            sums,
                            simd.mul_add(P::finish(simd, products[token][vector]), scale, simd.load(sums)),
                        );
                    }
                }
            }
        },
    );
}

/// Adds the products for the word `index` of each row's `inputs`, and for the next.
#[inline(always)]
fn add_products<S: Simd, P: Product>(
    simd: S,
    products: &mut [[S::Words; VECTORS]; MOST_TOKENS],
    weights: &[u32],
    inputs: &[&[u32; 4]],
    index: usize,
) {
    let mut pairs = [[simd.splat_word(0); 2]; VECTORS];
    for vector in 0..VECTORS {
        for word in 0..2 {
            pairs[vector][word] = simd.load_words(&weights[((index + word) * VECTORS + vector) * S::LANES..]);
        }
    }
    for token in 0..inputs.len() {
        for vector in 0..VECTORS {
            let sum = P::double_step(simd, products[token][vector], pairs[vector], inputs[token], index);
            products[token][vector] = simd.settle(sum);
        }
    }
}

/// Adds what the blocks' offsets give.
fn add_offsets<S: Simd, P: Product>(simd: S, slab: &[u32], records: &[u32], sums: &mut [[f32; COLUMNS]], strip: usize) {
    simd.enabled(
        #[inline(always)]
        || {
            let words = BLOCK / P::PER_WORD;
            let record_words = words + Tail::WORDS;
            let tokens = tokens(P::PER_WORD);
            let sums = &mut sums[..tokens];
            let mut terms = [[simd.splat(0.0); VECTORS]; MOST_TOKENS];
            let groups = slab.chunks_exact(unpacked_words::<S, P>(BLOCK));
            for (unpacked, records) in groups.zip(records.chunks_exact(tokens * record_words)) {
                for token in 0..tokens {
                    let factor = simd.splat(Tail::of(&records[token * record_words..][..record_words]).offset_factor);
                    for vector in 0..VECTORS {
                        let offsets = simd.load_words(&unpacked[((words + 1) * VECTORS + vector) * S::LANES..]);
                        terms[token][vector] = simd.mul_add(simd.with_bits(offsets), factor, terms[token][vector]);
                    }
                }
            }
            for token in 0..tokens {
                for vector in 0..VECTORS {
                    let sums = &mut sums[token][strip + vector * S::LANES..];
                    simd.store(sums, simd.add(simd.load(sums), terms[token][vector]));
                }
            }
        },
    );
}
