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
    /// `1 / (1 + exp(-x))`
    Sigmoid,
}

/// Evaluates an expression for each of `N` vectors. A long formula is taken a step at a time for several vectors, so
/// that a core has other work while it waits for a step's result.
macro_rules! each {
    ($simd:ident, $at:ident => $value:expr) => {{
        let mut all = [$simd.splat(0.0); N];
        for $at in 0..N {
            all[$at] = $value;
        }
        all
    }};
}

/// The coefficients start with that of the highest power.
#[inline(always)]
fn polynomial<S: Simd, const N: usize>(simd: S, x: [S::Floats; N], coefficients: [f32; 6]) -> [S::Floats; N] {
    let mut sums = [simd.splat(coefficients[0]); N];
    for power in 1..6 {
        sums = each!(simd, at => simd.mul_add(sums[at], x[at], simd.splat(coefficients[power])));
    }
    sums
}

/// `2^x` for `x` up to 127, within 3e-7 of it. It is exactly 1 at 0, and exactly 0 below -80, so that no slow subnormal
/// arises from it.
#[inline(always)]
pub(crate) fn exp2<S: Simd, const N: usize>(simd: S, x: [S::Floats; N]) -> [S::Floats; N] {
    let x = each!(simd, at => simd.at_least(x[at], simd.splat(-81.0)));
    let rounder = simd.splat(ROUNDER + 127.0);
    let exponent = each!(simd, at => simd.add(x[at], rounder));
    let rest = each!(simd, at => simd.sub(x[at], simd.sub(exponent[at], rounder)));
    #[expect(clippy::approx_constant, reason = "the coefficients are fitted, and ln 2 itself fits worse")]
    let fraction = polynomial(simd, rest, [1.326_472_7e-3, 9.671_513e-3, 5.550_733_6e-2, 0.240_222_42, 0.693_147, 1.0]);
    let whole = each!(simd, at => simd.with_bits(simd.shift_left(simd.bits(exponent[at]), 23)));
    let least = f32::from_bits((127 - 80) << 23);
    each!(simd, at => simd.at_least(simd.mul_add(fraction[at], whole[at], simd.splat(-least)), simd.splat(0.0)))
}

/// `tops * sigmoid(linear * x + cubic * x^3)`.
#[inline(always)]
fn damped<S: Simd, const N: usize>(
    simd: S,
    tops: [S::Floats; N],
    x: [S::Floats; N],
    linear: f32,
    cubic: f32,
) -> [S::Floats; N] {
    let [linear, cubic] = [simd.splat(-LOG2_E * linear), simd.splat(-LOG2_E * cubic)];
    let slope = each!(simd, at => simd.mul_add(simd.mul(x[at], cubic), x[at], linear));
    let power = exp2(simd, each!(simd, at => simd.at_most(simd.mul(x[at], slope[at]), simd.splat(80.0))));
    each!(simd, at => simd.div(tops[at], simd.add(simd.splat(1.0), power[at])))
}

/// It uses formula 7.1.26 of Abramowitz and Stegun for the error function.
#[inline(always)]
fn gelu<S: Simd, const N: usize>(simd: S, x: [S::Floats; N]) -> [S::Floats; N] {
    let size = each!(simd, at => simd.with_bits(simd.and(simd.bits(x[at]), simd.splat_word(0x7fff_ffff))));
    let one = simd.splat(1.0);
    let t = each!(simd, at => simd.div(one, simd.mul_add(size[at], simd.splat(0.327_591_1 * FRAC_1_SQRT_2), one)));
    let series = polynomial(simd, t, [1.061_405_4, -1.453_152, 1.421_413_7, -0.284_496_74, 0.254_829_6, 0.0]);
    let bell = exp2(simd, each!(simd, at => simd.mul(simd.mul(x[at], x[at]), simd.splat(-0.5 * LOG2_E))));
    let tail = each!(simd, at => simd.mul(simd.mul(series[at], bell[at]), simd.splat(-0.5)));
    each!(simd, at => simd.mul_add(size[at], tail[at], simd.at_least(x[at], simd.splat(0.0))))
}

impl Activation {
    /// Applies it to a multiple of 32 values.
    pub(crate) fn apply<S: Simd>(self, simd: S, values: &mut [f32]) {
        const N: usize = 2;
        // 1 + tanh(y) is 2 sigmoid(2 y).
        const TANH_SLOPE: f32 = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
        let (linear, cubic) = match self {
            Self::Identity => return,
            Self::Silu | Self::Gelu | Self::Sigmoid => (1.0, 0.0),
            Self::QuickGelu => (1.702, 0.0),
            Self::GeluTanh => (TANH_SLOPE, 0.044_715 * TANH_SLOPE),
        };
        simd.enabled(
            #[inline(always)]
            move || {
                for values in values.chunks_exact_mut(N * S::LANES) {
                    let x = each!(simd, at => simd.load(&values[at * S::LANES..]));
                    let tops = if self == Self::Sigmoid { [simd.splat(1.0); N] } else { x };
                    let results = if self == Self::Gelu { gelu(simd, x) } else { damped(simd, tops, x, linear, cubic) };
                    for at in 0..N {
                        simd.store(&mut values[at * S::LANES..], results[at]);
                    }
                }
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::Portable;

    #[test]
    fn exp2_is_as_close_as_it_says() {
        let of = |x: f32| exp2(Portable, [[x; 4]])[0][0];
        for step in -40_000..127_000 {
            let x = step as f32 / 1000.0;
            assert!((f64::from(of(x)) / libm::exp2(x.into()) - 1.0).abs() < 3e-7, "{x}");
        }
        assert_eq!([of(0.0), of(-80.5), of(f32::NEG_INFINITY)], [1.0, 0.0, 0.0]);
        assert!(of(f32::NAN).is_nan());
    }
}
