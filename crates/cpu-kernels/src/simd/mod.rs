//! The vector operations that the kernels are written in, and their instructions on each kind of processor.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "wasm32")]
mod wasm;

use crate::InstructionSet;
#[cfg(target_arch = "aarch64")]
pub(crate) use neon::Neon;
pub(crate) use portable::Portable;
#[cfg(target_arch = "wasm32")]
pub(crate) use wasm::Wasm;
#[cfg(target_arch = "x86_64")]
pub(crate) use {avx2::Avx2, avx512::Avx512};

/// The lanes of the widest vector.
pub(crate) const MOST_LANES: usize = 16;
/// How many words ahead of their use weights are asked for.
pub(crate) const PREFETCH_WORDS: usize = 1536;

/// Vectors of 32-bit lanes. A value of such a type proves that the processor has its instructions.
///
/// Loads and stores take the first [`Simd::LANES`] values of a slice, and panic if it has fewer. Code that uses these
/// methods is `#[inline(always)]` all the way up to a call of [`Simd::enabled`], or else each becomes a call.
pub(crate) trait Simd: Copy {
    const SET: InstructionSet;
    /// 4, 8 or 16.
    const LANES: usize;
    /// Four times as many vectors of sums fit the registers, beside their operands.
    const SUM_VECTORS: usize = 3;

    type Floats: Copy;
    type Words: Copy;
    /// Vectors of at most 8 lanes, which divide every head.
    type Short: Simd;

    fn short(self) -> Self::Short;

    /// Runs `work` in a function of its own, which is compiled with these instructions.
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R;

    fn splat(self, value: f32) -> Self::Floats;
    fn load(self, values: &[f32]) -> Self::Floats;
    fn store(self, values: &mut [f32], vector: Self::Floats);
    fn add(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn sub(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn mul(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    fn div(self, a: Self::Floats, b: Self::Floats) -> Self::Floats;
    /// `a * b + c`.
    fn mul_add(self, a: Self::Floats, b: Self::Floats, c: Self::Floats) -> Self::Floats;
    /// The greater of the two. A `value` that is NaN stays so.
    fn at_least(self, value: Self::Floats, bound: Self::Floats) -> Self::Floats;
    /// The lesser of the two. A `value` that is NaN stays so.
    fn at_most(self, value: Self::Floats, bound: Self::Floats) -> Self::Floats;

    fn bits(self, vector: Self::Floats) -> Self::Words;
    fn with_bits(self, vector: Self::Words) -> Self::Floats;
    /// The values of signed integers.
    fn convert(self, vector: Self::Words) -> Self::Floats;

    fn splat_word(self, word: u32) -> Self::Words;
    fn add_words(self, a: Self::Words, b: Self::Words) -> Self::Words;
    /// Adds the two 16-bit halves of each lane by themselves.
    fn add_halves(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn and(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn or(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn xor(self, a: Self::Words, b: Self::Words) -> Self::Words;
    fn shift_left(self, vector: Self::Words, bits: u32) -> Self::Words;
    fn shift_right(self, vector: Self::Words, bits: u32) -> Self::Words;

    /// Each value goes to the low half of its lane.
    fn load_u16(self, values: &[u16]) -> Self::Words;
    fn load_i8(self, values: &[i8]) -> Self::Floats;

    /// The sum of the two products of the signed 16-bit halves of each lane.
    fn dot_pairs(self, a: Self::Words, b: Self::Words) -> Self::Words;

    /// Adds to each lane the four products of its 8-bit `levels` and those of `inputs[index]`. It exists where
    /// [`InstructionSet::multiplies_bytes`] says so.
    fn dot_quads(self, _sums: Self::Words, _levels: Self::Words, _inputs: &[u32; 4], _index: usize) -> Self::Words {
        unreachable!()
    }

    /// Makes whole words of the sums from [`Simd::dot_quads`], where [`InstructionSet::sums_in_halves`].
    #[inline(always)]
    fn finish_quads(self, sums: Self::Words) -> Self::Words {
        sums
    }

    /// The same vector, computed by now. Left free, the compiler reorders chains of integer additions until their terms
    /// no longer fit the registers.
    #[inline(always)]
    fn settle(self, vector: Self::Words) -> Self::Words {
        vector
    }

    /// `sum + a * b`, [settled](Simd::settle).
    #[inline(always)]
    fn accumulate(self, sum: &mut Self::Floats, a: Self::Floats, b: Self::Floats) {
        *sum = self.with_bits(self.settle(self.bits(self.mul_add(a, b, *sum))));
    }

    /// Asks for the cache line at any address, valid or not.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}

    #[inline(always)]
    fn load_words(self, words: &[u32]) -> Self::Words {
        self.bits(self.load(bytemuck::cast_slice(words)))
    }

    #[inline(always)]
    fn store_words(self, words: &mut [u32], vector: Self::Words) {
        self.store(bytemuck::cast_slice_mut(words), self.with_bits(vector));
    }

    /// This form makes no subnormal `f32` on its way, since those are slow on many processors.
    #[inline(always)]
    fn load_f16(self, halves: &[u16]) -> Self::Floats {
        let high = self.shift_left(self.load_u16(halves), 16);
        let sign = self.and(high, self.splat_word(0x8000_0000));
        // With 224 added to the exponent, that of an infinity or a NaN is right. Multiplying mends the others.
        let raised = self.or(self.shift_right(high, 3), self.splat_word(0x7000_0000));
        let normal = self.mul(self.with_bits(raised), self.splat(f32::from_bits((127 - 112) << 23)));
        // A subnormal has no leading 1. This takes it off, and is the greater of the two for any other value.
        let subnormal = self.sub(self.add(normal, normal), self.splat(1.0 / 16_384.0));
        self.with_bits(self.or(self.bits(self.at_most(normal, subnormal)), sign))
    }

    /// Rounds to the nearest. A NaN may become an infinity.
    #[inline(always)]
    fn store_f16(self, halves: &mut [u16], vector: Self::Floats) {
        let sign = self.and(self.bits(vector), self.splat_word(0x8000_0000));
        let size = self.at_most(self.splat(65_536.0), self.with_bits(self.xor(self.bits(vector), sign)));
        let power = self.with_bits(self.and(self.bits(size), self.splat_word(0x7f80_0000)));
        // The last bit of this number is worth as much as the half's. So adding it rounds, and counts those units.
        let rounder = self.mul(self.at_least(power, self.splat(1.0 / 16_384.0)), self.splat(8192.0));
        let units = self.and(self.bits(self.add(size, rounder)), self.splat_word(0xfff));
        let exponent =
            self.add_words(self.shift_right(self.bits(rounder), 13), self.splat_word((126_u32 << 10).wrapping_neg()));
        let lanes = self.lanes(self.with_bits(self.or(self.add_words(exponent, units), self.shift_right(sign, 16))));
        for lane in 0..Self::LANES {
            halves[lane] = lanes[lane].to_bits() as u16;
        }
    }

    /// Its lanes, and then zeros.
    #[inline(always)]
    fn lanes(self, vector: Self::Floats) -> [f32; MOST_LANES] {
        let mut values = [0.0; MOST_LANES];
        self.store(&mut values, vector);
        values
    }

    /// Stores the lowest byte of each lane, in a quarter as many words.
    #[inline(always)]
    fn store_bytes(self, words: &mut [u32], vector: Self::Words) {
        let lanes = self.lanes(self.with_bits(vector));
        for lane in 0..Self::LANES {
            bytemuck::cast_slice_mut(words)[lane] = lanes[lane].to_bits() as u8;
        }
    }

    /// Stores the low half of each lane, in half as many words. Of each four, the second and the third change places.
    #[inline(always)]
    fn store_pairs(self, words: &mut [u32], vector: Self::Words) {
        let lanes = self.lanes(self.with_bits(vector));
        for half in 0..Self::LANES {
            bytemuck::cast_slice_mut(words)[half] = lanes[half / 4 * 4 + [0, 2, 1, 3][half % 4]].to_bits() as u16;
        }
    }

    /// Any lane may be taken if one is NaN.
    #[inline(always)]
    fn greatest_lane(self, vector: Self::Floats) -> f32 {
        let mut lanes = self.lanes(vector);
        for width in [8, 4, 2, 1] {
            for lane in 0..if width < Self::LANES { width } else { 0 } {
                lanes[lane] = if lanes[lane + width] > lanes[lane] { lanes[lane + width] } else { lanes[lane] };
            }
        }
        lanes[0]
    }

    /// The sums of every fourth lane.
    #[inline(always)]
    fn four_sums(self, vector: Self::Floats) -> [f32; 4] {
        let lanes = self.lanes(vector);
        let mut sums = [lanes[0], lanes[1], lanes[2], lanes[3]];
        for lane in 4..Self::LANES {
            sums[lane % 4] += lanes[lane];
        }
        sums
    }

    /// The sum of the lanes of each.
    #[inline(always)]
    fn totals(self, vectors: [Self::Floats; 4]) -> [f32; 4] {
        let mut totals = [0.0; 4];
        for at in 0..4 {
            totals[at] = self.lanes(vectors[at])[..Self::LANES].iter().sum();
        }
        totals
    }
}

/// Writes methods of [`Simd`] whose bodies call a processor's intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
macro_rules! intrinsics {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        fn $name(self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: `self` proves that the processor has the instructions. Each pointer is from a slice that was
            // just cut to the length of the access.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_arch = "wasm32"))]
use intrinsics;

#[cfg(test)]
mod tests {
    use half::f16;

    use super::*;

    #[test]
    fn every_f16_is_loaded_exactly() {
        for bits in 0..=u16::MAX {
            let actual = Portable.load_f16(&[bits; 4])[0];
            let expected = f16::from_bits(bits).to_f32();
            assert!(actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan()), "{bits:x}");
        }
    }

    #[test]
    fn values_at_and_beside_every_tie_are_rounded_to_the_nearest_f16() {
        let stored = |values: [f32; 4]| {
            let mut halves = [0; 4];
            Portable.store_f16(&mut halves, values);
            halves
        };
        for bits in 0..0x7c00 {
            let own = f16::from_bits(bits).to_f32();
            let tie = own.midpoint(f16::from_bits(bits + 1).to_f32().min(65_536.0));
            let values = [-own, tie.next_down(), tie, -tie.next_up()];
            assert_eq!(stored(values), values.map(|value| f16::from_f32(value).to_bits()), "{bits:x}");
        }
        assert_eq!(stored([1e9, f32::NEG_INFINITY, f32::NAN, 1e-40]), [0x7c00, 0xfc00, 0x7c00, 0]);
    }
}
