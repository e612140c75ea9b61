//! Reading one block of a panel into vectors. Each method takes the panel's row that the first lane gets.

use super::{BLOCK, Format, PANEL, each_quad, pieces};
use crate::simd::{Portable, Simd};

/// Each slice may go on past its part.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    pub format: &'a Format,
    pub header: &'a [u32],
    pub scales: &'a [u32],
    pub levels: &'a [u32],
}

/// What turns a block's signed levels into weights.
pub(crate) struct Factors<S: Simd> {
    /// The scale of each half of the block. They differ only at 6 bits.
    pub scales: [S::Floats; 2],
    /// The weight of level 0, if [`Format::has_offset`].
    pub offset: S::Floats,
}

#[inline(always)]
fn f16_field<S: Simd>(simd: S, words: &[u32], field: usize, row: usize) -> S::Floats {
    simd.load_f16(&bytemuck::cast_slice(words)[field * PANEL + row..])
}

#[inline(always)]
fn byte_field<S: Simd>(simd: S, words: &[u32], field: usize, row: usize) -> S::Floats {
    simd.load_i8(&bytemuck::cast_slice(words)[field * PANEL + row..])
}

impl Block<'_> {
    /// One of its 8 quads. With a constant `index`, this is a few instructions.
    #[inline(always)]
    pub fn quad<S: Simd, const BITS: usize>(&self, simd: S, index: usize, row: usize) -> S::Words {
        let levels = &self.levels[..BITS * PANEL];
        if index < BITS {
            let word = simd.load_words(&levels[index * PANEL + row..]);
            return match BITS {
                _ if S::SET.takes_signed_levels(BITS) => simd.xor(word, simd.splat_word(0x8080_8080)),
                8 => word,
                _ => simd.and(word, simd.splat_word(u32::from_le_bytes([u8::MAX >> (8 - BITS); 4]))),
            };
        }
        let mut quad = simd.splat_word(0);
        for piece in const { pieces(BITS) } {
            if piece.quad == index {
                let word = simd.load_words(&levels[piece.word * PANEL + row..]);
                quad = simd.or(quad, simd.and(simd.shift_right(word, piece.shift), simd.splat_word(piece.word_mask())));
            }
        }
        quad
    }

    #[inline(always)]
    pub fn factors<S: Simd, const BITS: usize>(&self, simd: S, row: usize) -> Factors<S> {
        let zero = simd.splat(0.0);
        let is_nested = BITS < 8 && self.format.header_words > 0;
        let has_offset = BITS < 6 && self.format.has_offset;
        let (scale, least) = if is_nested {
            let factor = f16_field(simd, self.header, 0, row);
            let scale = simd.mul(factor, byte_field(simd, self.scales, 0, row));
            let second = byte_field(simd, self.scales, 1, row);
            if BITS == 6 {
                return Factors { scales: [scale, simd.mul(factor, second)], offset: zero };
            }
            (scale, simd.sub(zero, simd.mul(f16_field(simd, self.header, 1, row), second)))
        } else {
            (f16_field(simd, self.scales, 0, row), if has_offset { f16_field(simd, self.scales, 1, row) } else { zero })
        };
        let offset = if has_offset { simd.mul_add(scale, simd.splat((1 << (BITS - 1)) as f32), least) } else { zero };
        Factors { scales: [scale; 2], offset }
    }

    /// The sum of its signed levels of 8 bits, on an instruction set that multiplies those by bytes.
    #[inline(always)]
    pub fn sum_of_levels<S: Simd>(&self, simd: S, row: usize) -> S::Floats {
        let mut sum = simd.splat_word((BLOCK as i32 * -S::SET.zero_level(8)).cast_unsigned());
        each_quad!(index => sum = simd.dot_quads(sum, self.quad::<S, 8>(simd, index, row), &[0x0101_0101; 4], 0));
        simd.convert(sum)
    }

    /// The weights for one input, in a type of floats.
    #[inline(always)]
    pub fn floats<S: Simd, const BITS: usize>(&self, simd: S, input: usize, row: usize) -> S::Floats {
        let levels = &self.levels[..BITS * PANEL];
        let at = input * PANEL + row;
        match (BITS, self.format.is_bf16) {
            (32, _) => simd.with_bits(simd.load_words(&levels[at..])),
            (_, true) => simd.with_bits(simd.shift_left(simd.load_u16(&bytemuck::cast_slice(levels)[at..]), 16)),
            (_, false) => simd.load_f16(&bytemuck::cast_slice(levels)[at..]),
        }
    }

    /// The weights of one row.
    pub fn row(&self, row: usize) -> [f32; BLOCK] {
        let first = row / 4 * 4;
        match self.format.bits {
            4 => self.row_of_levels::<4>(row),
            5 => self.row_of_levels::<5>(row),
            6 => self.row_of_levels::<6>(row),
            8 => self.row_of_levels::<8>(row),
            16 => core::array::from_fn(|input| self.floats::<_, 16>(Portable, input, first)[row % 4]),
            _ => core::array::from_fn(|input| self.floats::<_, 32>(Portable, input, first)[row % 4]),
        }
    }

    fn row_of_levels<const BITS: usize>(&self, row: usize) -> [f32; BLOCK] {
        let (first, lane) = (row / 4 * 4, row % 4);
        let mut quads = [[0; 4]; 8];
        each_quad!(index => quads[index] = self.quad::<_, BITS>(Portable, index, first));
        let Factors { scales, offset } = self.factors::<_, BITS>(Portable, first);
        core::array::from_fn(|input| {
            let level = i32::from(quads[input / 4][lane].to_le_bytes()[input % 4]) - (1 << (BITS - 1));
            level as f32 * scales[input / 16][lane] + offset[lane]
        })
    }
}
