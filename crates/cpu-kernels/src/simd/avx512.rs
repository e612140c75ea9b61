//! x86-64 with AVX-512 and its dot products (VNNI).

use core::arch::asm;
use core::arch::x86_64::*;

use super::{Avx2, Simd, intrinsics};
use crate::InstructionSet;

#[derive(Clone, Copy)]
pub(crate) struct Avx512(());

impl Avx512 {
    /// # Safety
    /// The processor has these instructions.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn settle(mut vector: __m512i) -> __m512i {
    // SAFETY: It has no instruction.
    unsafe { asm!("/* {0} */", inout(zmm_reg) vector, options(nomem, nostack, preserves_flags)) };
    vector
}

impl Simd for Avx512 {
    const SET: InstructionSet = InstructionSet::Avx512;
    const LANES: usize = 16;

    type Floats = __m512;
    type Words = __m512i;
    type Short = Avx2;

    #[inline(always)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512vnni")]
        #[inline(never)]
        fn run<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the processor has the instructions.
        unsafe { run(work) }
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        self.short().prefetch(address);
    }

    intrinsics! {
        fn short() -> Avx2 { Avx2::new() }
        fn splat(value: f32) -> __m512 { _mm512_set1_ps(value) }
        fn load(values: &[f32]) -> __m512 { _mm512_loadu_ps(values[..16].as_ptr()) }
        fn store(values: &mut [f32], vector: __m512) { _mm512_storeu_ps(values[..16].as_mut_ptr(), vector) }
        fn add(a: __m512, b: __m512) -> __m512 { _mm512_add_ps(a, b) }
        fn sub(a: __m512, b: __m512) -> __m512 { _mm512_sub_ps(a, b) }
        fn mul(a: __m512, b: __m512) -> __m512 { _mm512_mul_ps(a, b) }
        fn div(a: __m512, b: __m512) -> __m512 { _mm512_div_ps(a, b) }
        fn mul_add(a: __m512, b: __m512, c: __m512) -> __m512 { _mm512_fmadd_ps(a, b, c) }
        fn at_least(value: __m512, bound: __m512) -> __m512 { _mm512_max_ps(bound, value) }
        fn at_most(value: __m512, bound: __m512) -> __m512 { _mm512_min_ps(bound, value) }
        fn bits(vector: __m512) -> __m512i { _mm512_castps_si512(vector) }
        fn with_bits(vector: __m512i) -> __m512 { _mm512_castsi512_ps(vector) }
        fn convert(vector: __m512i) -> __m512 { _mm512_cvtepi32_ps(vector) }
        fn splat_word(word: u32) -> __m512i { _mm512_set1_epi32(word.cast_signed()) }
        fn add_words(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi32(a, b) }
        fn add_halves(a: __m512i, b: __m512i) -> __m512i { _mm512_add_epi16(a, b) }
        fn and(a: __m512i, b: __m512i) -> __m512i { _mm512_and_si512(a, b) }
        fn or(a: __m512i, b: __m512i) -> __m512i { _mm512_or_si512(a, b) }
        fn xor(a: __m512i, b: __m512i) -> __m512i { _mm512_xor_si512(a, b) }
        fn shift_left(vector: __m512i, bits: u32) -> __m512i {
            _mm512_sllv_epi32(vector, _mm512_set1_epi32(bits.cast_signed()))
        }
        fn shift_right(vector: __m512i, bits: u32) -> __m512i {
            _mm512_srlv_epi32(vector, _mm512_set1_epi32(bits.cast_signed()))
        }
        fn load_u16(values: &[u16]) -> __m512i {
            _mm512_cvtepu16_epi32(_mm256_loadu_si256(values[..16].as_ptr().cast()))
        }
        fn load_i8(values: &[i8]) -> __m512 {
            _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(values[..16].as_ptr().cast())))
        }
        fn load_f16(halves: &[u16]) -> __m512 { _mm512_cvtph_ps(_mm256_loadu_si256(halves[..16].as_ptr().cast())) }
        fn store_f16(halves: &mut [u16], vector: __m512) {
            _mm256_storeu_si256(halves[..16].as_mut_ptr().cast(), _mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(vector))
        }
        fn store_bytes(words: &mut [u32], vector: __m512i) {
            _mm_storeu_si128(words[..4].as_mut_ptr().cast(), _mm512_cvtepi32_epi8(vector))
        }
        fn settle(vector: __m512i) -> __m512i { settle(vector) }
        fn greatest_lane(vector: __m512) -> f32 { _mm512_reduce_max_ps(vector) }
        fn dot_pairs(a: __m512i, b: __m512i) -> __m512i { _mm512_madd_epi16(a, b) }
        fn dot_quads(sums: __m512i, levels: __m512i, inputs: &[u32; 4], index: usize) -> __m512i {
            _mm512_dpbusd_epi32(sums, levels, _mm512_set1_epi32(inputs[index].cast_signed()))
        }
    }
}
