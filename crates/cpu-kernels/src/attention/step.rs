//! Attention for the rows of a decode step. A row's keys are cut into splits that threads take, and the splits' results are merged.
//!
//! A split's result for a head is the weighted sum of its values, its best score, and the sum of its weights.

use core::ops::Range;

use super::{Attention, NO_SCORE, Slots, share_of};
use crate::Region;
use crate::math::exp2;
use crate::simd::{Portable, Simd};

/// The keys in a split. It does not depend on the threads, so neither does an answer. Splits start at its multiples,
/// so none lies across the end of a ring.
const SPLIT_KEYS: usize = 128;

/// The keys that one row of a step sees.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Seen {
    /// Its sequence.
    pub state: u32,
    /// The first slot there.
    pub first_key: u32,
    /// The slot after the last.
    pub end_key: u32,
}

/// Attends to each split by itself. A tile is one split of one head of keys, for one row.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AttendStep {
    /// Its operands. Their range of keys is not used.
    pub attention: Attention,
    /// How many rows there are.
    pub rows: usize,
    /// What each of them sees.
    pub seen: [Seen; Slots::LISTED],
    /// The splits' results. Each row has an equal share, laid out `[split][query head]`.
    pub results: Region<f32>,
}

/// Merges the results of an [`AttendStep`] into its output. A tile is a query head of a row.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Merge(pub AttendStep);

impl AttendStep {
    /// The room for a row's results, for a cache of so many slots.
    pub fn result_words(query_heads: usize, size: usize, slots: usize) -> usize {
        (slots.div_ceil(SPLIT_KEYS) + 1) * query_heads * (size + 2)
    }

    fn row(&self, row: usize) -> RowStep {
        let (Attention { queries, keys, values, output, .. }, seen) = (self.attention, self.seen[row]);
        let attention = Attention {
            queries: queries.skip(row),
            keys: keys.skip(seen.state as usize),
            values: values.skip(seen.state as usize),
            first_key: seen.first_key as usize,
            end_key: seen.end_key as usize,
            output: output.skip(row),
        };
        let share = self.results.len() / self.rows;
        RowStep { attention, results: self.results.skip(row * share).take(share) }
    }

    pub(crate) fn tiles(&self) -> usize {
        (0..self.rows).map(|row| self.row(row).tiles()).sum()
    }

    pub(crate) fn tile_work(&self) -> usize {
        2 * SPLIT_KEYS * self.attention.group() * self.attention.size()
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, mut tiles: Range<usize>) {
        for step in (0..self.rows).map(|row| self.row(row)) {
            let count = step.tiles();
            step.run(simd, tiles.start..tiles.end.min(count));
            tiles = tiles.start.saturating_sub(count)..tiles.end.saturating_sub(count);
        }
    }
}

/// One row of an [`AttendStep`].
struct RowStep {
    attention: Attention,
    results: Region<f32>,
}

impl RowStep {
    fn splits(&self) -> usize {
        let Attention { first_key, end_key, .. } = self.attention;
        if first_key < end_key { end_key.div_ceil(SPLIT_KEYS) - first_key / SPLIT_KEYS } else { 0 }
    }

    fn query_heads(&self) -> usize {
        self.attention.queries.width / self.attention.size()
    }

    fn tiles(&self) -> usize {
        self.attention.keys.heads * self.splits()
    }

    fn run<S: Simd>(&self, simd: S, tiles: Range<usize>) {
        let group = self.attention.group();
        for tile in tiles {
            let (head, split) = (tile / self.splits(), tile % self.splits());
            // Each key is widened once for up to three query heads.
            for first in (0..group).step_by(3) {
                let first_query = head * group + first;
                match group - first {
                    1 => self.attend::<S, 1>(simd, head, first_query, split),
                    2 => self.attend::<S, 2>(simd, head, first_query, split),
                    _ => self.attend::<S, 3>(simd, head, first_query, split),
                }
            }
        }
    }

    fn attend<S: Simd, const HEADS: usize>(&self, simd: S, head: usize, first_query: usize, split: usize) {
        let attention = &self.attention;
        let size = attention.size();
        let first_slot = (attention.first_key / SPLIT_KEYS + split) * SPLIT_KEYS;
        let first_key = attention.first_key.max(first_slot);
        let count = attention.end_key.min(first_slot + SPLIT_KEYS) - first_key;
        let keys = attention.keys.slots(head, first_key, count);
        let values = attention.values.slots(head, first_key, count);
        let queries = &attention.queries.row(0)[first_query * size..][..HEADS * size];
        let start = (split * self.query_heads() + first_query) * (size + 2);
        // SAFETY: The split and these heads are the tile's.
        let results = unsafe { self.results.write(start, HEADS * (size + 2)) };
        simd.enabled(
            #[inline(always)]
            || {
                let mut scores = [[NO_SCORE; SPLIT_KEYS]; HEADS];
                score(simd, queries, keys, values, &mut scores);
                for (scores, result) in scores.iter_mut().zip(results.chunks_exact_mut(size + 2)) {
                    scores[count..].fill(NO_SCORE);
                    let scores = &mut scores[..count.next_multiple_of(4 * S::LANES)];
                    result[size..].copy_from_slice(&soften(simd, scores, attention.scale()));
                }
                let wide = size / (4 * S::LANES) * 4 * S::LANES;
                for dimension in (0..wide).step_by(4 * S::LANES) {
                    weigh::<S, HEADS, 4>(simd, &scores, values, dimension, results);
                }
                for dimension in (wide..size).step_by(S::LANES) {
                    weigh::<S, HEADS, 1>(simd, &scores, values, dimension, results);
                }
            },
        );
    }
}

/// Scores four keys at a time, and meanwhile asks for their values. Past the last key, it scores that one again.
#[inline(always)]
fn score<S: Simd, const HEADS: usize>(
    simd: S,
    queries: &[f32],
    keys: &[u16],
    values: &[u16],
    scores: &mut [[f32; SPLIT_KEYS]; HEADS],
) {
    let size = queries.len() / HEADS;
    let count = keys.len() / size;
    for first in (0..count).step_by(4) {
        for line in (first * size..(first + 4) * size).step_by(32) {
            simd.prefetch(keys.as_ptr().wrapping_add(line + 1024));
            simd.prefetch(values.as_ptr().wrapping_add(line));
        }
        let key = |at: usize| keys[(first + at).min(count - 1) * size..][..size].chunks_exact(S::LANES);
        let mut sums = [[simd.splat(0.0); 4]; HEADS];
        for (vector, (((a, b), c), d)) in key(0).zip(key(1)).zip(key(2)).zip(key(3)).enumerate() {
            let mut query = [simd.splat(0.0); HEADS];
            for head in 0..HEADS {
                query[head] = simd.load(&queries[head * size + vector * S::LANES..]);
            }
            for (at, key) in [a, b, c, d].into_iter().enumerate() {
                let key = simd.load_f16(key);
                for head in 0..HEADS {
                    simd.accumulate(&mut sums[head][at], query[head], key);
                }
            }
        }
        for head in 0..HEADS {
            scores[head][first..first + 4].copy_from_slice(&simd.totals(sums[head]));
        }
    }
}

/// Turns scores into weights, and gives the best score and the sum of the weights.
#[inline(always)]
fn soften<S: Simd>(simd: S, scores: &mut [f32], scale: f32) -> [f32; 2] {
    let mut tops = simd.splat(NO_SCORE);
    for scores in scores.chunks_exact(S::LANES) {
        tops = simd.at_least(tops, simd.load(scores));
    }
    let top = simd.greatest_lane(tops);
    let mut total = simd.splat(0.0);
    for scores in scores.chunks_exact_mut(4 * S::LANES) {
        let mut powers = [total; 4];
        for at in 0..4 {
            powers[at] = simd.mul(simd.sub(simd.load(&scores[at * S::LANES..]), simd.splat(top)), simd.splat(scale));
        }
        let weights = exp2(simd, powers);
        for at in 0..4 {
            simd.store(&mut scores[at * S::LANES..], weights[at]);
            total = simd.add(total, weights[at]);
        }
    }
    [top * scale, simd.four_sums(total).iter().sum()]
}

/// Writes the weighted sums for so many vectors of dimensions.
#[inline(always)]
fn weigh<S: Simd, const HEADS: usize, const VECTORS: usize>(
    simd: S,
    weights: &[[f32; SPLIT_KEYS]; HEADS],
    values: &[u16],
    dimension: usize,
    results: &mut [f32],
) {
    let size = results.len() / HEADS - 2;
    let mut sums = [[simd.splat(0.0); VECTORS]; HEADS];
    for (key, value) in (0..SPLIT_KEYS).zip(values.chunks_exact(size)) {
        let value = &value[dimension..][..VECTORS * S::LANES];
        let mut weight = [simd.splat(0.0); HEADS];
        for head in 0..HEADS {
            weight[head] = simd.splat(weights[head][key]);
        }
        for vector in 0..VECTORS {
            let value = simd.load_f16(&value[vector * S::LANES..]);
            for head in 0..HEADS {
                simd.accumulate(&mut sums[head][vector], value, weight[head]);
            }
        }
    }
    for head in 0..HEADS {
        for vector in 0..VECTORS {
            simd.store(&mut results[head * (size + 2) + dimension + vector * S::LANES..], sums[head][vector]);
        }
    }
}

impl Merge {
    pub(crate) fn tiles(&self) -> usize {
        self.0.rows * self.0.row(0).query_heads()
    }

    pub(crate) fn run(&self, tiles: Range<usize>) {
        let (size, heads) = (self.0.attention.size(), self.0.row(0).query_heads());
        for tile in tiles {
            let (step, head) = (self.0.row(tile / heads), tile % heads);
            let result = |split: usize| step.results.read((split * step.query_heads() + head) * (size + 2), size + 2);
            let results = (0..step.splits()).map(result);
            let top = results.clone().map(|result| result[size]).fold(NO_SCORE, f32::max);
            // SAFETY: The tile is this head.
            let output = unsafe { step.attention.output.write(0, head * size, size) };
            output.fill(0.0);
            let mut total = 0.0;
            for result in results {
                let weight = exp2(Portable, [[result[size] - top; 4]])[0][0];
                output.iter_mut().zip(result).for_each(|(sum, value)| *sum += weight * value);
                total += weight * result[size + 1];
            }
            output.iter_mut().for_each(|sum| *sum *= share_of(total));
        }
    }
}
