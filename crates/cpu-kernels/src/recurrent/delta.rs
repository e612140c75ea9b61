//! The gated delta rule. A block of a head's matrix stays in the nearest cache while a chunk of rows passes it.

use core::ops::Range;

use crate::region::Scratch;
use crate::simd::Simd;
use crate::{Region, Rows};

/// The dimensions of a value that lie side by side in the state.
const BLOCK: usize = 16;
/// The rows in a chunk.
const CHUNK_ROWS: usize = 16;
/// So many sums are under way at once, which hides the time that each takes.
const VECTORS: usize = 8;

/// As the plan's type of this name. A tile is a head of values.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DeltaRule {
    /// The number of rows.
    pub rows: usize,
    /// The number of heads of keys.
    pub key_heads: usize,
    /// The dimensions of a key.
    pub key_size: usize,
    /// Whether the heads of values take the heads of keys in turns.
    pub take_turns: bool,
    /// Rows of queries, keys and values.
    pub input: Rows,
    /// How much each head corrects, and how much each fades.
    pub gates: Rows,
    /// One for each head of values.
    pub fade_bias: Region<f32>,
    /// One for each head of values.
    pub fade_rates: Region<f32>,
    /// The matrices.
    pub state: Region<f32>,
    /// Its output.
    pub output: Rows,
}

/// What a row does to one head.
struct Step<'a> {
    query: &'a [f32],
    key: &'a [f32],
    strength: f32,
    fade: f32,
}

impl DeltaRule {
    pub(crate) fn tiles(&self) -> usize {
        self.fade_rates.len()
    }

    fn value_size(&self) -> usize {
        self.output.width / self.tiles()
    }

    pub(crate) fn tile_work(&self) -> usize {
        4 * self.rows * self.key_size * self.value_size()
    }

    pub(crate) fn scratch_words(&self) -> usize {
        CHUNK_ROWS * 2 * self.key_size
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, heads: Range<usize>, mut scratch: Scratch<'_>) {
        let directions: &mut [f32] = scratch.take(self.scratch_words());
        for head in heads {
            for first_row in (0..self.rows).step_by(CHUNK_ROWS) {
                self.run_chunk(simd, head, first_row..self.rows.min(first_row + CHUNK_ROWS), directions);
            }
        }
    }

    fn run_chunk<S: Simd>(&self, simd: S, head: usize, rows: Range<usize>, directions: &mut [f32]) {
        let (key_size, value_size) = (self.key_size, self.value_size());
        let key_width = self.key_heads * key_size;
        let key_head = if self.take_turns { head % self.key_heads } else { head / (self.tiles() / self.key_heads) };

        let mut gates = [(0.0, 0.0); CHUNK_ROWS];
        for ((row, gates), directions) in rows.clone().zip(&mut gates).zip(directions.chunks_mut(2 * key_size)) {
            let (query, key) = directions.split_at_mut(key_size);
            let input = &self.input.row(row)[key_head * key_size..];
            direct(simd, &input[..key_size], 1.0 / libm::sqrtf(key_size as f32), query);
            direct(simd, &input[key_width..][..key_size], 1.0, key);
            *gates = self.gates_of(row, head);
        }

        for column in (head * value_size..(head + 1) * value_size).step_by(BLOCK) {
            // SAFETY: The head is the tile's.
            let block = unsafe { self.state.write(column * key_size, BLOCK * key_size) };
            for ((row, (strength, fade)), directions) in rows.clone().zip(gates).zip(directions.chunks(2 * key_size)) {
                let (query, key) = directions.split_at(key_size);
                let value = &self.input.row(row)[2 * key_width + column..][..BLOCK];
                // SAFETY: The head is the tile's.
                let output = unsafe { self.output.write(row, column, BLOCK) };
                Step { query, key, strength, fade }.take(simd, block, value, output);
            }
        }
    }

    /// How much a row corrects a head's matrix, and what it multiplies that by.
    fn gates_of(&self, row: usize, head: usize) -> (f32, f32) {
        let gates = self.gates.row(row);
        let raised = gates[self.tiles() + head] + self.fade_bias.all()[head];
        let softplus = raised.max(0.0) + libm::log1pf(libm::expf(-raised.abs()));
        let exponent = -self.fade_rates.all()[head].abs() * softplus;
        // A smaller factor would make subnormal numbers, which are slow.
        (1.0 / (1.0 + libm::expf(-gates[head])), if exponent < -40.0 { 0.0 } else { libm::expf(exponent) })
    }
}

/// Writes the values with this `length`.
fn direct<S: Simd>(simd: S, values: &[f32], length: f32, output: &mut [f32]) {
    simd.enabled(
        #[inline(always)]
        || {
            let mut squares = simd.splat(0.0);
            for values in values.chunks_exact(S::LANES) {
                squares = simd.mul_add(simd.load(values), simd.load(values), squares);
            }
            let factor = length / libm::sqrtf(simd.four_sums(squares).iter().sum::<f32>() + 1e-6);
            output.iter_mut().zip(values).for_each(|(output, value)| *output = value * factor);
        },
    );
}

/// Adds up the sums that belong to the same columns. The results are the first of them.
#[inline(always)]
fn fold<S: Simd>(simd: S, sums: &mut [S::Floats; VECTORS]) {
    for half in [4, 2, 1] {
        for at in 0..if half * S::LANES >= BLOCK { half } else { 0 } {
            sums[at] = simd.add(sums[at], sums[at + half]);
        }
    }
}

impl Step<'_> {
    fn take<S: Simd>(&self, simd: S, block: &mut [f32], value: &[f32], output: &mut [f32]) {
        simd.enabled(
            #[inline(always)]
            || {
                // A round takes so many dimensions of the key, and each of those has so many vectors.
                let (dimensions, across) = (VECTORS * S::LANES / BLOCK, BLOCK / S::LANES);
                let mut sums = [simd.splat(0.0); VECTORS];
                for (entries, key) in block.chunks_exact(VECTORS * S::LANES).zip(self.key.chunks_exact(dimensions)) {
                    for at in 0..VECTORS {
                        sums[at] =
                            simd.mul_add(simd.load(&entries[at * S::LANES..]), simd.splat(key[at / across]), sums[at]);
                    }
                }
                fold(simd, &mut sums);

                let fade = simd.splat(self.fade);
                let mut corrections = sums;
                for at in 0..across {
                    let error = simd.sub(simd.load(&value[at * S::LANES..]), simd.mul(sums[at], fade));
                    corrections[at] = simd.mul(error, simd.splat(self.strength));
                }

                let mut sums = [simd.splat(0.0); VECTORS];
                let factors = self.key.chunks_exact(dimensions).zip(self.query.chunks_exact(dimensions));
                for (entries, (key, query)) in block.chunks_exact_mut(VECTORS * S::LANES).zip(factors) {
                    for at in 0..VECTORS {
                        let faded = simd.mul(simd.load(&entries[at * S::LANES..]), fade);
                        let entry = simd.mul_add(corrections[at % across], simd.splat(key[at / across]), faded);
                        simd.store(&mut entries[at * S::LANES..], entry);
                        sums[at] = simd.mul_add(entry, simd.splat(query[at / across]), sums[at]);
                    }
                }
                fold(simd, &mut sums);
                for at in 0..across {
                    simd.store(&mut output[at * S::LANES..], sums[at]);
                }
            },
        );
    }
}
