//! Blocks of 32 quantized weights, as files store them.

use std::array::from_fn;

use half::f16;

use crate::Dtype::{self, *};

pub(crate) const BLOCK: usize = 32;

/// 32 weights of any quantized type.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Block {
    /// Signed. A type with a least weight stores them counted from its lowest level.
    pub levels: [i8; BLOCK],
    /// The scale, and the least weight if there is one. In the K types, these are the factors of `small`.
    pub halves: [f16; 2],
    /// In Q4_K and Q5_K, the scale and minus the least weight. In Q6_K, the scales of the two halves.
    pub small: [i8; 2],
}

impl Block {
    pub(crate) fn values(&self, dtype: Dtype) -> [f32; BLOCK] {
        let ([first, second], small) = (self.halves.map(f16::to_f32), self.small.map(f32::from));
        let from_lowest = |at: usize| f32::from(self.levels[at]) + (1 << (dtype.bits() - 1)) as f32;
        from_fn(|at| match dtype {
            Q4_1 | Q5_1 => first * from_lowest(at) + second,
            Q4_K | Q5_K => first * small[0] * from_lowest(at) - second * small[1],
            Q6_K => first * small[at / 16] * f32::from(self.levels[at]),
            _ => first * f32::from(self.levels[at]),
        })
    }

    /// Appends it as one of the types that weights are quantized to: Q4_0, Q5_0, Q6_0 or Q8_0.
    pub(crate) fn store(&self, dtype: Dtype, bytes: &mut Vec<u8>) {
        bytes.extend(self.halves[0].to_le_bytes());
        if dtype == Q8_0 {
            return bytes.extend(self.levels.map(i8::cast_unsigned));
        }
        let counted = self.levels.map(|level| (level + (1 << (dtype.bits() - 1))) as u8);
        for bit in 4..dtype.bits() {
            bytes.extend(
                counted.iter().rev().fold(0, |word, level| word << 1 | u32::from(level >> bit & 1)).to_le_bytes(),
            );
        }
        bytes.extend((0..16).map(|at| counted[at] & 15 | counted[at + 16] << 4));
    }
}

impl Dtype {
    /// The blocks in whole units of a quantized type.
    pub(crate) fn blocks(self, bytes: &[u8]) -> impl Iterator<Item = Block> {
        let (count, size) = self.unit();
        bytes
            .chunks_exact(size as usize)
            .flat_map(move |unit| (0..count as usize / BLOCK).map(move |index| self.block(unit, index)))
    }

    fn block(self, unit: &[u8], index: usize) -> Block {
        let half = |at: usize| f16::from_le_bytes([unit[at], unit[at + 1]]);
        let (mut halves, mut small) = ([half(0), f16::ZERO], [0; 2]);
        let counted: [u8; BLOCK] = match self {
            Q8_0 => from_fn(|at| unit[2 + at] ^ 0x80),
            // The two factors, twelve bytes of 6-bit numbers, in Q5_K a byte of fifth bits for each place, and nibbles.
            Q4_K | Q5_K => {
                let (numbers, nibbles) = (&unit[4..16], &unit[unit.len() - 128 + index / 2 * BLOCK..]);
                halves[1] = half(2);
                small = from_fn(|part| match index {
                    0..4 => numbers[4 * part + index] & 63,
                    _ => numbers[index + 4] >> (4 * part) & 15 | numbers[4 * part + index - 4] >> 6 << 4,
                } as i8);
                let fifth = |at: usize| if self == Q5_K { unit[16 + at] >> index & 1 } else { 0 };
                from_fn(|at| nibbles[at] >> (index % 2 * 4) & 15 | fifth(at) << 4)
            }
            // Nibbles, pairs of high bits, sixteen scales, and the factor. Each half of the first two has four blocks.
            Q6_K => {
                let (nibbles, pairs) = (&unit[index / 4 * 64 + index % 2 * BLOCK..], &unit[128 + index / 4 * BLOCK..]);
                (halves[0], small) = (half(208), from_fn(|part| unit[192 + 2 * index + part].cast_signed()));
                from_fn(|at| nibbles[at] >> (index % 4 / 2 * 4) & 15 | (pairs[at] >> (index % 4 * 2) & 3) << 4)
            }
            // The scale, maybe the least weight, a word for each bit past the fourth, and sixteen bytes of nibbles.
            _ => {
                let (start, nibbles) = (if matches!(self, Q4_1 | Q5_1) { 4 } else { 2 }, unit.len() - 16);
                halves[1] = if start == 4 { half(2) } else { f16::ZERO };
                let mut counted: [u8; BLOCK] = from_fn(|at| unit[nibbles + at % 16] >> (at / 16 * 4) & 15);
                for (bit, word) in (4..).zip(unit[start..nibbles].as_chunks().0) {
                    let word = u32::from_le_bytes(*word);
                    counted
                        .iter_mut()
                        .enumerate()
                        .for_each(|(at, level)| *level |= (word >> at & 1) as u8 * (1 << bit));
                }
                counted
            }
        };
        Block { levels: counted.map(|level| level.wrapping_sub(1 << (self.bits() - 1)).cast_signed()), halves, small }
    }
}
