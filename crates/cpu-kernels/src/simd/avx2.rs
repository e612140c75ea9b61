//! x86-64 with AVX2, FMA and F16C.

use core::arch::asm;
use core::arch::x86_64::*;

use super::{Simd, intrinsics};
use crate::InstructionSet;

#[derive(Clone, Copy)]
pub(crate) struct Avx2(());

impl Avx2 {
    /// # Safety
    /// The processor has these instructions.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn settle(mut vector: __m256i) -> __m256i {
    // SAFETY: It has no instruction.
    unsafe { asm!("/* {0} */", inout(ymm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl Simd for Avx2 {
    const SET: InstructionSet = InstructionSet::Avx2;
    const LANES: usize = 8;

    type Floats = __m256;
    type Words = __m256i;
    type Short = Self;

    #[inline(always)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        #[inline(never)]
        fn run<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe { run(work) }
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: A prefetch never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
    }

    intrinsics! {
        fn short() -> Self { Self(()) }
        fn splat(value: f32) -> __m256 { _mm256_set1_ps(value) }
        fn load(values: &[f32]) -> __m256 { _mm256_loadu_ps(values[..8].as_ptr()) }
        fn store(values: &mut [f32], vector: __m256) { _mm256_storeu_ps(values[..8].as_mut_ptr(), vector) }
        fn add(a: __m256, b: __m256) -> __m256 { _mm256_add_ps(a, b) }
        fn sub(a: __m256, b: __m256) -> __m256 { _mm256_sub_ps(a, b) }
        fn mul(a: __m256, b: __m256) -> __m256 { _mm256_mul_ps(a, b) }
        fn div(a: __m256, b: __m256) -> __m256 { _mm256_div_ps(a, b) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_fmadd_ps(a, b, c) }
        fn at_least(value: __m256, bound: __m256) -> __m256 { _mm256_max_ps(bound, value) }
        fn at_most(value: __m256, bound: __m256) -> __m256 { _mm256_min_ps(bound, value) }
        fn bits(vector: __m256) -> __m256i { _mm256_castps_si256(vector) }
        fn with_bits(vector: __m256i) -> __m256 { _mm256_castsi256_ps(vector) }
        fn convert(vector: __m256i) -> __m256 { _mm256_cvtepi32_ps(vector) }
        fn splat_word(word: u32) -> __m256i { _mm256_set1_epi32(word.cast_signed()) }
        fn add_words(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi32(a, b) }
        fn add_halves(a: __m256i, b: __m256i) -> __m256i { _mm256_add_epi16(a, b) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_and_si256(a, b) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_or_si256(a, b) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_xor_si256(a, b) }
        fn shift_left(vector: __m256i, bits: u32) -> __m256i {
            _mm256_sllv_epi32(vector, _mm256_set1_epi32(bits.cast_signed()))
        }
        fn shift_right(vector: __m256i, bits: u32) -> __m256i {
            _mm256_srlv_epi32(vector, _mm256_set1_epi32(bits.cast_signed()))
        }
        fn load_u16(values: &[u16]) -> __m256i { _mm256_cvtepu16_epi32(_mm_loadu_si128(values[..8].as_ptr().cast())) }
        fn load_i8(values: &[i8]) -> __m256 {
            _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(values[..8].as_ptr().cast())))
        }
        fn load_f16(halves: &[u16]) -> __m256 { _mm256_cvtph_ps(_mm_loadu_si128(halves[..8].as_ptr().cast())) }
        fn store_f16(halves: &mut [u16], vector: __m256) {
            _mm_storeu_si128(halves[..8].as_mut_ptr().cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        }
        fn dot_pairs(a: __m256i, b: __m256i) -> __m256i { _mm256_madd_epi16(a, b) }
        fn dot_quads(sums: __m256i, levels: __m256i, inputs: &[u32; 4], index: usize) -> __m256i {
            _mm256_add_epi16(sums, _mm256_maddubs_epi16(levels, _mm256_set1_epi32(inputs[index].cast_signed())))
        }
        fn store_bytes(words: &mut [u32], vector: __m256i) {
            let bytes = _mm256_shuffle_epi8(vector, _mm256_set1_epi32(0x0c08_0400));
            let both = _mm_unpacklo_epi32(_mm256_castsi256_si128(bytes), _mm256_extracti128_si256::<1>(bytes));
            _mm_storeu_si64(words[..2].as_mut_ptr().cast(), both)
        }
        fn store_pairs(words: &mut [u32], vector: __m256i) {
            let pairs = _mm256_shuffle_epi8(vector, _mm256_set1_epi64x(0x0d0c_0504_0908_0100));
            let both = _mm_unpacklo_epi64(_mm256_castsi256_si128(pairs), _mm256_extracti128_si256::<1>(pairs));
            _mm_storeu_si128(words[..4].as_mut_ptr().cast(), both)
        }
        fn settle(vector: __m256i) -> __m256i { settle(vector) }
        fn finish_quads(sums: __m256i) -> __m256i { _mm256_madd_epi16(sums, _mm256_set1_epi16(1)) }
        fn totals(vectors: [__m256; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let halves = _mm256_hadd_ps(_mm256_hadd_ps(a, b), _mm256_hadd_ps(c, d));
            bytemuck::cast(_mm_add_ps(_mm256_castps256_ps128(halves), _mm256_extractf128_ps::<1>(halves)))
        }
    }
}
