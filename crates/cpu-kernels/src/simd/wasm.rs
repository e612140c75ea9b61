//! WebAssembly. One relaxed instruction makes a module invalid where those are missing, so a build has them or not.

use core::arch::wasm32::*;

use super::{Simd, intrinsics};
use crate::InstructionSet;

const IS_RELAXED: bool = cfg!(target_feature = "relaxed-simd");

/// With `X86`, it is [`InstructionSet::RelaxedX86`]. Both forms give right results on any processor.
#[derive(Clone, Copy)]
pub(crate) struct Wasm<const X86: bool>;

impl<const X86: bool> Simd for Wasm<X86> {
    const SET: InstructionSet = match (IS_RELAXED, X86) {
        (false, _) => InstructionSet::Simd128,
        (true, false) => InstructionSet::Relaxed,
        (true, true) => InstructionSet::RelaxedX86,
    };
    const LANES: usize = 4;
    const SUM_VECTORS: usize = 2;

    type Floats = v128;
    type Words = v128;
    type Short = Wasm<false>;

    #[inline(never)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    intrinsics! {
        fn short() -> Wasm<false> { Wasm }
        fn splat(value: f32) -> v128 { f32x4_splat(value) }
        fn load(values: &[f32]) -> v128 { v128_load(values[..4].as_ptr().cast()) }
        fn store(values: &mut [f32], vector: v128) { v128_store(values[..4].as_mut_ptr().cast(), vector) }
        fn add(a: v128, b: v128) -> v128 { f32x4_add(a, b) }
        fn sub(a: v128, b: v128) -> v128 { f32x4_sub(a, b) }
        fn mul(a: v128, b: v128) -> v128 { f32x4_mul(a, b) }
        fn div(a: v128, b: v128) -> v128 { f32x4_div(a, b) }
        fn mul_add(a: v128, b: v128, c: v128) -> v128 {
            if IS_RELAXED { f32x4_relaxed_madd(a, b, c) } else { f32x4_add(f32x4_mul(a, b), c) }
        }
        fn at_least(value: v128, bound: v128) -> v128 { f32x4_pmax(value, bound) }
        fn at_most(value: v128, bound: v128) -> v128 { f32x4_pmin(value, bound) }
        fn bits(vector: v128) -> v128 { vector }
        fn with_bits(vector: v128) -> v128 { vector }
        fn convert(vector: v128) -> v128 { f32x4_convert_i32x4(vector) }
        fn splat_word(word: u32) -> v128 { u32x4_splat(word) }
        fn add_words(a: v128, b: v128) -> v128 { i32x4_add(a, b) }
        fn add_halves(a: v128, b: v128) -> v128 { i16x8_add(a, b) }
        fn and(a: v128, b: v128) -> v128 { v128_and(a, b) }
        fn or(a: v128, b: v128) -> v128 { v128_or(a, b) }
        fn xor(a: v128, b: v128) -> v128 { v128_xor(a, b) }
        fn shift_left(vector: v128, bits: u32) -> v128 { u32x4_shl(vector, bits) }
        fn shift_right(vector: v128, bits: u32) -> v128 { u32x4_shr(vector, bits) }
        fn load_u16(values: &[u16]) -> v128 { u32x4_load_extend_u16x4(values[..4].as_ptr()) }
        fn load_i8(values: &[i8]) -> v128 {
            let bytes = v128_load32_zero(values[..4].as_ptr().cast());
            f32x4_convert_i32x4(i32x4_extend_low_i16x8(i16x8_extend_low_i8x16(bytes)))
        }
        fn store_bytes(words: &mut [u32], vector: v128) {
            words[0] = u32x4_extract_lane::<0>(u8x16_swizzle(vector, u32x4_splat(0x0c08_0400)))
        }
        fn store_pairs(words: &mut [u32], vector: v128) {
            let pairs = u8x16_swizzle(vector, u64x2_splat(0x0d0c_0504_0908_0100));
            v128_store64_lane::<0>(pairs, words[..2].as_mut_ptr().cast())
        }
        fn dot_pairs(a: v128, b: v128) -> v128 { i32x4_dot_i16x8(a, b) }
        fn dot_quads(sums: v128, levels: v128, inputs: &[u32; 4], index: usize) -> v128 {
            let inputs = u32x4_splat(inputs[index]);
            match Self::SET {
                InstructionSet::Relaxed => i32x4_relaxed_dot_i8x16_i7x16_add(inputs, levels, sums),
                InstructionSet::RelaxedX86 => i16x8_add(sums, i16x8_relaxed_dot_i8x16_i7x16(inputs, levels)),
                _ => unreachable!(),
            }
        }
        fn finish_quads(sums: v128) -> v128 { if X86 { i32x4_extadd_pairwise_i16x8(sums) } else { sums } }
        fn totals(vectors: [v128; 4]) -> [f32; 4] {
            let add_neighbours =
                |a, b| f32x4_add(u32x4_shuffle::<0, 2, 4, 6>(a, b), u32x4_shuffle::<1, 3, 5, 7>(a, b));
            let [a, b, c, d] = vectors;
            let mut totals = [0.0; 4];
            v128_store(totals.as_mut_ptr().cast(), add_neighbours(add_neighbours(a, b), add_neighbours(c, d)));
            totals
        }
    }
}
