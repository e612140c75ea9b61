//! AArch64, with and without its dot products.

use core::arch::aarch64::*;
use core::arch::asm;

use super::{Simd, intrinsics};
use crate::InstructionSet;

#[derive(Clone, Copy)]
pub(crate) struct Neon<const DOT: bool>(());

impl<const DOT: bool> Neon<DOT> {
    /// # Safety
    /// With `DOT`, the processor has dot products.
    pub unsafe fn new() -> Self {
        Self(())
    }
}

/// The intrinsic for this instruction is not stable.
#[inline]
#[target_feature(enable = "dotprod")]
fn sdot<const LANE: usize>(mut sums: uint32x4_t, levels: uint32x4_t, inputs: uint32x4_t) -> uint32x4_t {
    // SAFETY: It touches only these registers.
    unsafe {
        asm!(
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.4b[{3}]",
            inout(vreg) sums, in(vreg) levels, in(vreg) inputs, const LANE,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

impl<const DOT: bool> Simd for Neon<DOT> {
    const SET: InstructionSet = if DOT { InstructionSet::NeonDot } else { InstructionSet::Neon };
    const LANES: usize = 4;
    const SUM_VECTORS: usize = 4;

    type Floats = float32x4_t;
    type Words = uint32x4_t;
    type Short = Neon<false>;

    #[inline(always)]
    fn enabled<R>(self, work: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "dotprod")]
        #[inline(never)]
        fn with_dot<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        #[inline(never)]
        fn without<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        // SAFETY: `self` proves that the processor has the instructions.
        if DOT { unsafe { with_dot(work) } } else { without(work) }
    }

    #[inline(always)]
    fn prefetch<T>(self, address: *const T) {
        // SAFETY: A prefetch never faults.
        unsafe { asm!("prfm pldl1keep, [{0}]", in(reg) address, options(readonly, nostack, preserves_flags)) }
    }

    intrinsics! {
        fn short() -> Neon<false> { Neon(()) }
        fn splat(value: f32) -> float32x4_t { vdupq_n_f32(value) }
        fn load(values: &[f32]) -> float32x4_t { vld1q_f32(values[..4].as_ptr()) }
        fn store(values: &mut [f32], vector: float32x4_t) { vst1q_f32(values[..4].as_mut_ptr(), vector) }
        fn add(a: float32x4_t, b: float32x4_t) -> float32x4_t { vaddq_f32(a, b) }
        fn sub(a: float32x4_t, b: float32x4_t) -> float32x4_t { vsubq_f32(a, b) }
        fn mul(a: float32x4_t, b: float32x4_t) -> float32x4_t { vmulq_f32(a, b) }
        fn div(a: float32x4_t, b: float32x4_t) -> float32x4_t { vdivq_f32(a, b) }
        fn mul_add(a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t { vfmaq_f32(c, a, b) }
        fn at_least(value: float32x4_t, bound: float32x4_t) -> float32x4_t { vmaxq_f32(value, bound) }
        fn at_most(value: float32x4_t, bound: float32x4_t) -> float32x4_t { vminq_f32(value, bound) }
        fn bits(vector: float32x4_t) -> uint32x4_t { vreinterpretq_u32_f32(vector) }
        fn with_bits(vector: uint32x4_t) -> float32x4_t { vreinterpretq_f32_u32(vector) }
        fn convert(vector: uint32x4_t) -> float32x4_t { vcvtq_f32_s32(vreinterpretq_s32_u32(vector)) }
        fn splat_word(word: u32) -> uint32x4_t { vdupq_n_u32(word) }
        fn add_words(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { vaddq_u32(a, b) }
        fn add_halves(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
            vreinterpretq_u32_u16(vaddq_u16(vreinterpretq_u16_u32(a), vreinterpretq_u16_u32(b)))
        }
        fn and(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { vandq_u32(a, b) }
        fn or(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { vorrq_u32(a, b) }
        fn xor(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t { veorq_u32(a, b) }
        fn shift_left(vector: uint32x4_t, bits: u32) -> uint32x4_t { vshlq_u32(vector, vdupq_n_s32(bits.cast_signed())) }
        fn shift_right(vector: uint32x4_t, bits: u32) -> uint32x4_t {
            vshlq_u32(vector, vdupq_n_s32(-bits.cast_signed()))
        }
        fn load_u16(values: &[u16]) -> uint32x4_t { vmovl_u16(vld1_u16(values[..4].as_ptr())) }
        fn load_i8(values: &[i8]) -> float32x4_t {
            let bytes = vreinterpret_s8_u32(vdup_n_u32(bytemuck::cast::<[i8; 4], u32>(values.as_chunks().0[0])));
            vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8(bytes))))
        }
        fn load_f16(halves: &[u16]) -> float32x4_t { vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves[..4].as_ptr()))) }
        fn store_f16(halves: &mut [u16], vector: float32x4_t) {
            vst1_u16(halves[..4].as_mut_ptr(), vreinterpret_u16_f16(vcvt_f16_f32(vector)))
        }
        fn store_bytes(words: &mut [u32], vector: uint32x4_t) {
            let halves = vmovn_u32(vector);
            words[0] = vget_lane_u32::<0>(vreinterpret_u32_u8(vmovn_u16(vcombine_u16(halves, halves))))
        }
        fn greatest_lane(vector: float32x4_t) -> f32 { vmaxvq_f32(vector) }
        fn dot_pairs(a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
            let (a, b) = (vreinterpretq_s16_u32(a), vreinterpretq_s16_u32(b));
            vreinterpretq_u32_s32(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
        }
        fn dot_quads(sums: uint32x4_t, levels: uint32x4_t, inputs: &[u32; 4], index: usize) -> uint32x4_t {
            if DOT {
                let inputs = vld1q_u32(inputs.as_ptr());
                return match index {
                    0 => sdot::<0>(sums, levels, inputs),
                    1 => sdot::<1>(sums, levels, inputs),
                    2 => sdot::<2>(sums, levels, inputs),
                    _ => sdot::<3>(sums, levels, inputs),
                };
            }
            let levels = vreinterpretq_s8_u32(levels);
            let inputs = vreinterpretq_s8_u32(vdupq_n_u32(inputs[index]));
            // No input is -128, so two products fit 16 bits.
            let pairs = vpaddq_s16(vmull_s8(vget_low_s8(levels), vget_low_s8(inputs)), vmull_high_s8(levels, inputs));
            vreinterpretq_u32_s32(vpadalq_s16(vreinterpretq_s32_u32(sums), pairs))
        }
        fn totals(vectors: [float32x4_t; 4]) -> [f32; 4] {
            let [a, b, c, d] = vectors;
            let mut totals = [0.0; 4];
            vst1q_f32(totals.as_mut_ptr(), vpaddq_f32(vpaddq_f32(a, b), vpaddq_f32(c, d)));
            totals
        }
    }
}
