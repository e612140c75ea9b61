//! Encoding a linear layer's input for the weights that it meets.
//!
//! A row is cut into groups of inputs that share a scale. A group's record is the words of its inputs, and then the
//! four of [`Tail`].

use core::ops::Range;

use super::product::{Bytes, Pairs, Product, Singles};
use super::tokens;
use crate::math::ROUNDER;
use crate::region::Scratch;
use crate::simd::Simd;
use crate::weights::{BLOCK, Block, Factors, Format};
use crate::{InstructionSet, Norm, Region, Rows, Weights};

/// The inputs in a group. Levels of 6 bits get half a block: Q6_K has a scale for each half, and where sums are made
/// in 16 bits, a whole block's would not fit.
pub(super) const fn group_size(bits: usize) -> usize {
    if bits == 6 { BLOCK / 2 } else { BLOCK }
}

/// Whether a group's integers are counted from the middle of its values, and not from 0. A group with one large value
/// then gets steps of half the size. That matters only where the weights are as fine as the inputs.
const fn is_centered<P: Product>(bits: usize) -> bool {
    bits == 8 && P::PER_WORD == Bytes::PER_WORD
}

/// Whether each block's product needs a further term: its offset times [`Tail::offset_factor`].
#[inline(always)]
pub(super) fn has_offsets<P: Product>(bits: usize, format: &Format) -> bool {
    is_centered::<P>(bits) || (bits < 6 && format.has_offset)
}

/// A block's factors. For a group that [`is_centered`], its offset is the sum of its weights.
#[inline(always)]
pub(super) fn factors<S: Simd, P: Product, const BITS: usize>(simd: S, block: Block<'_>, row: usize) -> Factors<S> {
    let mut factors = block.factors::<S, BITS>(simd, row);
    if is_centered::<P>(BITS) {
        factors.offset = simd.mul(factors.scales[0], block.sum_of_levels(simd, row));
    }
    factors
}

/// The end of a group's record.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct Tail {
    /// What its sum starts from. It makes up for levels that are counted from the lowest.
    pub start: u32,
    /// The same in a matmul, which differs by [`Product::ADDS_OWN_PRODUCTS`].
    pub matmul_start: u32,
    /// What its inputs are multiplied by.
    pub scale: f32,
    /// What a block's offset is multiplied by. That is the sum of its values, or if it [`is_centered`], their middle.
    pub offset_factor: f32,
}

impl Tail {
    pub const WORDS: usize = 4;

    #[inline(always)]
    pub fn of(record: &[u32]) -> Self {
        bytemuck::cast::<[u32; 4], _>(*record.last_chunk().expect("a record has a tail"))
    }
}

/// The form that some weights need their input in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Encoding {
    /// The bits of those weights' levels, or 32 for floats.
    bits: usize,
    per_word: usize,
    groups: usize,
}

impl Encoding {
    /// That of these weights.
    pub fn of(weights: &Weights, set: InstructionSet) -> Self {
        let (bits, per_word) = match weights.format.bits {
            _ if weights.format.is_float() => (32, Singles::PER_WORD),
            bits if set.multiplies_bytes(bits) => (bits, Bytes::PER_WORD),
            bits => (bits, Pairs::PER_WORD),
        };
        Self { bits, per_word, groups: weights.blocks() * BLOCK / group_size(bits) }
    }

    pub(super) fn record_words(self) -> usize {
        group_size(self.bits) / self.per_word + Tail::WORDS
    }

    pub(super) fn row_words(self) -> usize {
        self.groups * self.record_words()
    }

    /// The rows that a matmul takes at once.
    pub(super) fn tokens(self) -> usize {
        tokens(self.per_word)
    }

    /// The room that [`Encode`] needs for so many rows.
    pub fn words(self, rows: usize) -> usize {
        rows.next_multiple_of(self.tokens()) * self.row_words()
    }

    /// The values in a row, filled up to whole blocks.
    pub(super) fn padded_width(self) -> usize {
        self.groups * group_size(self.bits)
    }

    /// Writes the records of a row, each so many words after the last.
    fn encode<S: Simd>(self, simd: S, row: &[f32], records: &mut [u32], stride: usize) {
        match (self.per_word, group_size(self.bits)) {
            (1, _) => {
                for (values, record) in row.chunks_exact(BLOCK).zip(records.chunks_mut(stride)) {
                    record[..BLOCK].copy_from_slice(bytemuck::cast_slice(values));
                    record[BLOCK..][..Tail::WORDS].copy_from_slice(&[0, 0, 1f32.to_bits(), 0]);
                }
            }
            (2, BLOCK) => self.quantize::<S, Pairs, BLOCK>(simd, row, records, stride),
            (2, _) => self.quantize::<S, Pairs, { BLOCK / 2 }>(simd, row, records, stride),
            (_, BLOCK) => self.quantize::<S, Bytes, BLOCK>(simd, row, records, stride),
            (_, _) => self.quantize::<S, Bytes, { BLOCK / 2 }>(simd, row, records, stride),
        }
    }

    fn quantize<S: Simd, P: Product, const GROUP: usize>(
        self,
        simd: S,
        row: &[f32],
        records: &mut [u32],
        stride: usize,
    ) {
        simd.enabled(
            #[inline(always)]
            || {
                for (values, record) in row.as_chunks::<GROUP>().0.iter().zip(records.chunks_mut(stride)) {
                    let record = &mut record[..GROUP / P::PER_WORD + Tail::WORDS];
                    quantize_group::<S, P, GROUP>(simd, values, self.bits, record);
                }
            },
        );
    }
}

/// The sum of the products of each two words of 16-bit inputs.
#[inline(always)]
fn own_products(inputs: &[u32]) -> u32 {
    let quads = bytemuck::cast_slice::<_, i16>(inputs).as_chunks::<4>().0;
    let product = |a: i16, b: i16| i32::from(a) * i32::from(b);
    quads.iter().fold(0_u32, |sum, &[a, c, b, d]| sum.wrapping_add_signed(product(a, b) + product(c, d)))
}

/// Writes the record of a group, for levels of so many bits.
#[inline(always)]
fn quantize_group<S: Simd, P: Product, const GROUP: usize>(
    simd: S,
    values: &[f32; GROUP],
    bits: usize,
    record: &mut [u32],
) {
    // How far the values reach above 0, and below.
    let [mut above, mut below] = [simd.splat(0.0); 2];
    // It is 0, unless a value is not finite.
    let mut poison = simd.splat(0.0);
    for values in values.chunks_exact(S::LANES) {
        let values = simd.load(values);
        above = simd.at_least(above, values);
        below = simd.at_least(below, simd.sub(simd.splat(0.0), values));
        poison = simd.mul_add(values, simd.splat(0.0), poison);
    }
    let (center, reach) = if is_centered::<P>(bits) {
        let [above, below] = [0.5 * simd.greatest_lane(above), 0.5 * simd.greatest_lane(below)];
        (above - below, above + below)
    } else {
        (0.0, simd.greatest_lane(simd.at_least(above, below)))
    };
    // A level that is added to an input of 16 bits must not make it overflow.
    let limit = if P::PER_WORD == 4 { 127.0 } else { 32_767.0 - 255.0 };
    let inverse = limit / reach.max(1e-30);
    // With the center on a step, 0 stays exact. That can put a value half a step past the limit.
    let center_steps = (center * inverse + ROUNDER) - ROUNDER;

    let (inputs, tail) = record.split_at_mut(GROUP / P::PER_WORD);
    let mut sums = simd.splat(0.0);
    for (values, inputs) in values.chunks_exact(S::LANES).zip(inputs.chunks_exact_mut(S::LANES / P::PER_WORD)) {
        let mut rounded = simd.mul_add(simd.load(values), simd.splat(inverse), simd.splat(ROUNDER - center_steps));
        if is_centered::<P>(bits) {
            rounded = simd.at_least(simd.at_most(rounded, simd.splat(ROUNDER + limit)), simd.splat(ROUNDER - limit));
        }
        sums = simd.add(sums, simd.sub(rounded, simd.splat(ROUNDER)));
        if P::PER_WORD == 4 {
            simd.store_bytes(inputs, simd.bits(rounded))
        } else {
            simd.store_pairs(inputs, simd.bits(rounded))
        }
    }

    // These sums of integers are exact.
    let [a, b, c, d] = simd.four_sums(simd.add(sums, poison));
    let total = (a + b) + (c + d);
    let start_for = |sum: f32| (sum as i32 * -S::SET.zero_level(bits)).cast_unsigned();
    let start = if P::PER_WORD == 4 && S::SET.sums_in_halves() {
        // Those sums may wrap around on their way, but each ends within 16 bits.
        start_for(a + b) & 0xffff | start_for(c + d) << 16
    } else {
        start_for(total)
    };
    let mut matmul_start = start;
    if P::ADDS_OWN_PRODUCTS {
        matmul_start = start.wrapping_sub(own_products(inputs));
    }
    let scale = reach * (1.0 / limit) + 0.0 * total;
    let offset_factor = scale * if is_centered::<P>(bits) { center_steps } else { total };
    tail.copy_from_slice(bytemuck::cast_slice(&[Tail { start, matmul_start, scale, offset_factor }]));
}

/// The input of a linear layer.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Input {
    /// Its rows.
    pub rows: Rows,
    /// The norm that they pass first, or [`Norm::NONE`].
    pub norm: Norm,
    /// The form that they get.
    pub encoding: Encoding,
}

impl Input {
    /// Encodes a row. `room` has the [padded width](Encoding::padded_width).
    pub(super) fn encode<S: Simd>(&self, simd: S, row: usize, room: &mut [f32], records: &mut [u32], stride: usize) {
        let values = self.rows.row(row);
        if self.norm.is_none() && values.len() == room.len() {
            return self.encoding.encode(simd, values, records, stride);
        }
        let (start, padding) = room.split_at_mut(values.len());
        self.norm.apply(simd, values, start);
        padding.fill(0.0);
        self.encoding.encode(simd, room, records, stride);
    }
}

/// Encodes the input of a [`Matmul`](super::Matmul). A tile is the rows that it takes at once. Their records
/// alternate, so that it reads them in order.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Encode {
    /// What is encoded.
    pub input: Input,
    /// How many rows that has.
    pub rows: usize,
    /// It gets [`Encoding::words`].
    pub encoded: Region<u32>,
}

impl Encode {
    pub(crate) fn tiles(&self) -> usize {
        self.rows.div_ceil(self.input.encoding.tokens())
    }

    pub(crate) fn scratch_words(&self) -> usize {
        Scratch::words([self.input.encoding.padded_width()])
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, tiles: Range<usize>, mut scratch: Scratch<'_>) {
        let encoding = self.input.encoding;
        let room = scratch.take(encoding.padded_width());
        let tokens = encoding.tokens();
        let tile_words = encoding.words(tokens);
        let record_words = encoding.record_words();
        for tile in tiles {
            // SAFETY: These are the tile's own records.
            let records = unsafe { self.encoded.write(tile * tile_words, tile_words) };
            let rows = tokens.min(self.rows - tile * tokens);
            if rows < tokens {
                records.fill(0);
            }
            for row in 0..rows {
                let records = &mut records[row * record_words..];
                self.input.encode(simd, tile * tokens + row, room, records, tokens * record_words);
            }
        }
    }
}
