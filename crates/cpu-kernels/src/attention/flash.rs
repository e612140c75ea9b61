//! Flash attention. Each query has a lane of the vectors, so that a softmax needs no sum across lanes.
//!
//! A strip is the queries of a few vectors. A block of keys and values is widened to `f32` once, for all the strips of
//! a tile. Blocks start at fixed slots and a hidden key adds exactly 0, so a row gets the same numbers whichever rows
//! are beside it.

use core::ops::Range;

use super::{Attention, NO_SCORE, share_of};
use crate::math::exp2;
use crate::region::Scratch;
use crate::simd::Simd;

/// The queries in a tile, which is whole strips for every instruction set.
const TILE_QUERIES: usize = 96;
/// The keys in a block.
const BLOCK_KEYS: usize = 64;
/// The greatest [`Simd::SUM_VECTORS`].
const MOST_VECTORS: usize = 4;

/// Attention for the rows of one span. A tile is 96 queries that share a head of keys.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AttendRows {
    /// Its operands.
    pub attention: Attention,
    /// The number of rows.
    pub rows: usize,
    /// The slot of row 0.
    pub position: usize,
    /// Whether a row sees no slot after its own.
    pub causal: bool,
    /// The slots in a row's window, or 0 if there is none.
    pub window: usize,
}

/// The state of a strip's queries. Each array has a value for each query, or is laid out `[dimension][query]`.
struct Strip<'a> {
    queries: &'a mut [f32],
    /// The weighted sums of the values so far.
    sums: &'a mut [f32],
    /// The best scores so far, which the weights are relative to.
    tops: &'a mut [f32],
    /// The sums of the weights so far.
    totals: &'a mut [f32],
    /// What the sums are multiplied by, where the latest block has a better score.
    shrinks: &'a mut [f32],
    /// The first slot that each sees.
    starts: &'a mut [f32],
    /// The slot after the last that each sees.
    ends: &'a mut [f32],
}

impl<'a> Strip<'a> {
    const fn width<S: Simd>() -> usize {
        S::SUM_VECTORS * S::LANES
    }

    const fn words_per_query(size: usize) -> usize {
        2 * size + 5
    }

    #[inline(always)]
    fn of<S: Simd>(state: &'a mut [f32], size: usize) -> Self {
        let width = Self::width::<S>();
        let (queries, rest) = state.split_at_mut(size * width);
        let (sums, rest) = rest.split_at_mut(size * width);
        let (tops, rest) = rest.split_at_mut(width);
        let (totals, rest) = rest.split_at_mut(width);
        let (shrinks, rest) = rest.split_at_mut(width);
        let (starts, ends) = rest.split_at_mut(width);
        Self { queries, sums, tops, totals, shrinks, starts, ends: &mut ends[..width] }
    }
}

impl AttendRows {
    fn tiles_per_head(&self) -> usize {
        (self.rows * self.attention.group()).div_ceil(TILE_QUERIES)
    }

    pub(crate) fn tiles(&self) -> usize {
        self.attention.keys.heads * self.tiles_per_head()
    }

    pub(crate) fn tile_work(&self) -> usize {
        (2 * TILE_QUERIES * self.attention.size()).saturating_mul(self.attention.end_key - self.attention.first_key)
    }

    fn arrays(&self) -> [usize; 4] {
        let size = self.attention.size();
        [TILE_QUERIES * Strip::words_per_query(size), BLOCK_KEYS * size, BLOCK_KEYS * size, BLOCK_KEYS * TILE_QUERIES]
    }

    pub(crate) fn scratch_words(&self) -> usize {
        Scratch::words(self.arrays())
    }

    /// The first slot that a query sees. Queries are counted through the heads of a group, and then the rows.
    fn start_of(&self, query: usize) -> usize {
        let after = self.position + query / self.attention.group() + 1;
        self.attention.first_key.max(if self.window > 0 { after.saturating_sub(self.window) } else { 0 })
    }

    /// The slot after the last that it sees.
    fn end_of(&self, query: usize) -> usize {
        let end = self.attention.end_key;
        if self.causal { end.min(self.position + query / self.attention.group() + 1) } else { end }
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, tiles: Range<usize>, mut scratch: Scratch<'_>) {
        let [state, keys, values, scores] = self.arrays().map(|words| scratch.take::<f32>(words));
        let attention = &self.attention;
        let size = attention.size();
        let width = Strip::width::<S>();
        let strip_words = width * Strip::words_per_query(size);
        for tile in tiles {
            let head = tile / self.tiles_per_head();
            // The last rows see the most keys. They come first, so that the threads end together.
            let first = (self.tiles_per_head() - 1 - tile % self.tiles_per_head()) * TILE_QUERIES;
            let end = (self.rows * attention.group()).min(first + TILE_QUERIES);
            let strips = (first..end).step_by(width).map(|start| start..end.min(start + width));

            for (queries, state) in strips.clone().zip(state.chunks_mut(strip_words)) {
                self.start::<S>(head, queries, Strip::of::<S>(state, size));
            }
            let unseen = self.start_of(first) - attention.first_key;
            let first_block = attention.first_key + unseen / BLOCK_KEYS * BLOCK_KEYS;
            for first_key in (first_block..self.end_of(end - 1)).step_by(BLOCK_KEYS) {
                let count = BLOCK_KEYS.min(self.end_of(end - 1) - first_key);
                widen(simd.short(), attention.keys.slots(head, first_key, count), keys);
                widen(simd.short(), attention.values.slots(head, first_key, count), values);
                // A slot before every window may hold anything.
                let stale = self.start_of(first).saturating_sub(first_key).min(count);
                keys[..stale * size].fill(0.0);
                values[..stale * size].fill(0.0);
                keys[count * size..count.next_multiple_of(4) * size].fill(0.0);
                for (queries, state) in strips.clone().zip(state.chunks_mut(strip_words)) {
                    let count = count.min(self.end_of(queries.end - 1).saturating_sub(first_key));
                    if count == 0 {
                        continue;
                    }
                    let mut strip = Strip::of::<S>(state, size);
                    let padded = count.next_multiple_of(4);
                    let scores = &mut scores[..padded * width];
                    score(simd, strip.queries, &keys[..padded * size], scores);
                    if first_key + padded > self.end_of(queries.start) {
                        hide(simd, strip.ends, 1.0, first_key, scores);
                    }
                    if first_key < self.start_of(queries.end - 1) {
                        hide(simd, strip.starts, -1.0, first_key, scores);
                    }
                    soften(simd, &mut strip, scores);
                    weigh(simd, &mut strip, &scores[..count * width], values);
                }
            }
            for (queries, state) in strips.zip(state.chunks_mut(strip_words)) {
                self.finish::<S>(head, queries, Strip::of::<S>(state, size));
            }
        }
    }

    /// The row of a query, and its first column there.
    fn place_of(&self, head: usize, query: usize) -> (usize, usize) {
        let group = self.attention.group();
        (query / group, (head * group + query % group) * self.attention.size())
    }

    fn start<S: Simd>(&self, head: usize, queries: Range<usize>, strip: Strip<'_>) {
        strip.queries.fill(0.0);
        strip.sums.fill(0.0);
        strip.tops.fill(NO_SCORE);
        strip.totals.fill(0.0);
        strip.starts.fill(0.0);
        strip.ends.fill(0.0);
        let scale = self.attention.scale();
        for (lane, query) in queries.enumerate() {
            let (row, column) = self.place_of(head, query);
            let dimensions = strip.queries.chunks_exact_mut(Strip::width::<S>());
            dimensions
                .zip(&self.attention.queries.row(row)[column..])
                .for_each(|(all, value)| all[lane] = value * scale);
            strip.starts[lane] = self.start_of(query) as f32;
            strip.ends[lane] = self.end_of(query) as f32;
        }
    }

    fn finish<S: Simd>(&self, head: usize, queries: Range<usize>, strip: Strip<'_>) {
        for (lane, query) in queries.enumerate() {
            let (row, column) = self.place_of(head, query);
            let share = share_of(strip.totals[lane]);
            // SAFETY: The query is the tile's.
            let output = unsafe { self.attention.output.write(row, column, self.attention.size()) };
            let dimensions = strip.sums.chunks_exact(Strip::width::<S>());
            output.iter_mut().zip(dimensions).for_each(|(value, all)| *value = all[lane] * share);
        }
    }
}

fn widen<S: Simd>(simd: S, halves: &[u16], values: &mut [f32]) {
    simd.enabled(
        #[inline(always)]
        || {
            for (halves, values) in halves.chunks_exact(S::LANES).zip(values.chunks_exact_mut(S::LANES)) {
                simd.store(values, simd.load_f16(halves));
            }
        },
    );
}

/// Four rows of a strip's width, in registers.
type Sums<S> = [[<S as Simd>::Floats; MOST_VECTORS]; 4];

/// Adds a row of a strip's width to each of `sums`, times that one's factor.
#[inline(always)]
fn add_outer_product<S: Simd>(simd: S, sums: &mut Sums<S>, factors: [&f32; 4], row: &[f32]) {
    let mut lanes = [simd.splat(0.0); MOST_VECTORS];
    for vector in 0..S::SUM_VECTORS {
        lanes[vector] = simd.load(&row[vector * S::LANES..]);
    }
    for at in 0..4 {
        let factor = simd.splat(*factors[at]);
        for vector in 0..S::SUM_VECTORS {
            simd.accumulate(&mut sums[at][vector], lanes[vector], factor);
        }
    }
}

#[inline(always)]
fn store<S: Simd>(simd: S, rows: &mut [f32], sums: &Sums<S>) {
    for at in 0..4 {
        for vector in 0..S::SUM_VECTORS {
            simd.store(&mut rows[(at * S::SUM_VECTORS + vector) * S::LANES..], sums[at][vector]);
        }
    }
}

/// Writes `scores`, laid out `[key][query]`, for a multiple of four keys.
fn score<S: Simd>(simd: S, queries: &[f32], keys: &[f32], scores: &mut [f32]) {
    simd.enabled(
        #[inline(always)]
        || {
            let width = Strip::width::<S>();
            let size = queries.len() / width;
            for (keys, scores) in keys.chunks_exact(4 * size).zip(scores.chunks_exact_mut(4 * width)) {
                let [a, b, c, d] = [&keys[..size], &keys[size..], &keys[2 * size..], &keys[3 * size..]];
                let mut sums = [[simd.splat(0.0); MOST_VECTORS]; 4];
                for (row, (((a, b), c), d)) in queries.chunks_exact(width).zip(a.iter().zip(b).zip(c).zip(d)) {
                    add_outer_product(simd, &mut sums, [a, b, c, d], row);
                }
                store(simd, scores, &sums);
            }
        },
    );
}

/// Puts the scores of keys that a query does not see far below [`NO_SCORE`]. With a `side` of 1, those are the
/// keys from its bound on, and with -1 those before it.
fn hide<S: Simd>(simd: S, bounds: &[f32], side: f32, first_key: usize, scores: &mut [f32]) {
    simd.enabled(
        #[inline(always)]
        || {
            for (key, scores) in (first_key..).zip(scores.chunks_exact_mut(Strip::width::<S>())) {
                for (scores, bounds) in scores.chunks_exact_mut(S::LANES).zip(bounds.chunks_exact(S::LANES)) {
                    // The distance has the sign of `side` for a key that is seen.
                    let distance = simd.sub(simd.load(bounds), simd.splat(key as f32 + 0.5));
                    simd.store(scores, simd.at_most(simd.load(scores), simd.mul(distance, simd.splat(side * 1e30))));
                }
            }
        },
    );
}

/// Turns the scores of a multiple of four keys into weights.
fn soften<S: Simd>(simd: S, strip: &mut Strip<'_>, scores: &mut [f32]) {
    simd.enabled(
        #[inline(always)]
        || {
            let width = Strip::width::<S>();
            for lane in (0..S::SUM_VECTORS).map(|vector| vector * S::LANES) {
                let old_top = simd.load(&strip.tops[lane..]);
                let mut tops = [old_top; 4];
                for scores in scores.chunks_exact(4 * width) {
                    for at in 0..4 {
                        tops[at] = simd.at_least(tops[at], simd.load(&scores[at * width + lane..]));
                    }
                }
                let top = simd.at_least(simd.at_least(tops[0], tops[1]), simd.at_least(tops[2], tops[3]));
                let [shrink] = exp2(simd, [simd.sub(old_top, top)]);
                let mut total = simd.mul(simd.load(&strip.totals[lane..]), shrink);
                for scores in scores.chunks_exact_mut(4 * width) {
                    let mut powers = [top; 4];
                    for at in 0..4 {
                        powers[at] = simd.sub(simd.load(&scores[at * width + lane..]), top);
                    }
                    let weights = exp2(simd, powers);
                    for at in 0..4 {
                        simd.store(&mut scores[at * width + lane..], weights[at]);
                    }
                    total =
                        simd.add(total, simd.add(simd.add(weights[0], weights[1]), simd.add(weights[2], weights[3])));
                }
                simd.store(&mut strip.tops[lane..], top);
                simd.store(&mut strip.totals[lane..], total);
                simd.store(&mut strip.shrinks[lane..], shrink);
            }
        },
    );
}

/// Adds a block's values with their weights.
fn weigh<S: Simd>(simd: S, strip: &mut Strip<'_>, weights: &[f32], values: &[f32]) {
    simd.enabled(
        #[inline(always)]
        || {
            let width = Strip::width::<S>();
            let size = strip.sums.len() / width;
            let shrinks = &strip.shrinks[..width];
            for (four, rows) in strip.sums.chunks_exact_mut(4 * width).enumerate() {
                let mut sums = [[simd.splat(0.0); MOST_VECTORS]; 4];
                for at in 0..4 {
                    for vector in 0..S::SUM_VECTORS {
                        let lane = vector * S::LANES;
                        sums[at][vector] = simd.mul(simd.load(&rows[at * width + lane..]), simd.load(&shrinks[lane..]));
                    }
                }
                for (weights, value) in weights.chunks_exact(width).zip(values.chunks_exact(size)) {
                    let [a, b, c, d] = &value.as_chunks().0[four];
                    add_outer_product(simd, &mut sums, [a, b, c, d], weights);
                }
                store(simd, rows, &sums);
            }
        },
    );
}
