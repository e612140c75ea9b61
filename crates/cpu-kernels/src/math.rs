//! Element-wise functions of vectors.

use core::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use crate::simd::Simd;

/// Adding 1.5 * 2^23 rounds to an integer, ties to even, and leaves it in the lowest bits.
pub(crate) const ROUNDER: f32 = 12_582_912.0;

/// An element-wise function, as in the plan's type of this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Activation {
    /// `x`
    Identity,
    /// `x * sigmoid(x)`
    Silu,
    /// GELU by the error function.
    Gelu,
    /// GELU by the tanh approximation.
    GeluTanh,
    /// `x * sigmoid(1.702 x)`
    QuickGelu,
}

/// The coefficients start with that of the highest power.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: S::Floats, coefficients: [f32; N]) -> S::Floats {
    let mut sum = simd.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = simd.mul_add(sum, x, simd.splat(coefficient));
    }
    sum
}

/// `2^x` for `x` up to 127, within 3e-7 of it. It is exactly 1 at 0, and exactly 0 below -80, so that no slow subnormal
/// arises from it.
#[inline(always)]
pub(crate) fn exp2<S: Simd>(simd: S, x: S::Floats) -> S::Floats {
    let x = simd.at_least(x, simd.splat(-81.0));
    let rounder = simd.splat(ROUNDER + 127.0);
    let exponent = simd.add(x, rounder);
    let rest = simd.sub(x, simd.sub(exponent, rounder));
    let fraction = polynomial(simd, rest, [1.326_472_7e-3, 9.671_513e-3, 5.550_733_6e-2, 0.240_222_42, 0.693_147, 1.0]);
    let whole = simd.with_bits(simd.shift_left(simd.bits(exponent), 23));
    let least = f32::from_bits((127 - 80) << 23);
    simd.at_least(simd.mul_add(fraction, whole, simd.splat(-least)), simd.splat(0.0))
}

/// `x / (1 + 2^power)`.
#[inline(always)]
fn damped<S: Simd>(simd: S, x: S::Floats, power: S::Floats) -> S::Floats {
    simd.div(x, simd.add(simd.splat(1.0), exp2(simd, simd.at_most(power, simd.splat(80.0)))))
}

/// It uses formula 7.1.26 of Abramowitz and Stegun for the error function.
#[inline(always)]
fn gelu<S: Simd>(simd: S, x: S::Floats) -> S::Floats {
    let size = simd.with_bits(simd.and(simd.bits(x), simd.splat_word(0x7fff_ffff)));
    let one = simd.splat(1.0);
    let t = simd.div(one, simd.mul_add(size, simd.splat(0.327_591_1 * FRAC_1_SQRT_2), one));
    let series = polynomial(simd, t, [1.061_405_4, -1.453_152, 1.421_413_7, -0.284_496_74, 0.254_829_6, 0.0]);
    let bell = exp2(simd, simd.mul(simd.mul(x, x), simd.splat(-0.5 * LOG2_E)));
    let tail = simd.mul(simd.mul(series, bell), simd.splat(-0.5));
    simd.mul_add(size, tail, simd.at_least(x, simd.splat(0.0)))
}

impl Activation {
    /// Applies it to whole vectors of values.
    #[inline(always)]
    pub(crate) fn apply<S: Simd>(self, simd: S, values: &mut [f32]) {
        // 1 + tanh(y) is 2 sigmoid(2 y).
        const TANH_SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        let (linear, cubic) = match self {
            Self::Identity => return,
            Self::Gelu => {
                for values in values.chunks_exact_mut(S::LANES) {
                    simd.store(values, gelu(simd, simd.load(values)));
                }
                return;
            }
            Self::Silu => (1.0, 0.0),
            Self::QuickGelu => (1.702, 0.0),
            Self::GeluTanh => (TANH_SLOPE, 0.044_715 * TANH_SLOPE),
        };
        for values in values.chunks_exact_mut(S::LANES) {
            let x = simd.load(values);
            let slope = simd.mul_add(simd.mul(x, simd.splat(-LOG2_E * cubic)), x, simd.splat(-LOG2_E * linear));
            simd.store(values, damped(simd, x, simd.mul(x, slope)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Portable;

    #[test]
    fn exp2_is_as_close_as_it_says() {
        let of = |x: f32| exp2(Portable, [x; 4])[0];
        for step in -40_000..127_000 {
            let x = step as f32 / 1000.0;
            assert!((f64::from(of(x)) / libm::exp2(x.into()) - 1.0).abs() < 3e-7, "{x}");
        }
        assert_eq!([of(0.0), of(-80.5), of(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        assert!(of(f32::NAN).is_nan());
    }
}
