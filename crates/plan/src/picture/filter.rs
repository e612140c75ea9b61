//! Resampling weights. The order of the `f64` operations is Pillow's, since the weights must be equal
//! after rounding.

use std::f64::consts::PI;
use std::ops::Range;

/// A resampling filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    /// A triangle.
    Bilinear,
    /// Keys' cubic with a = -0.5.
    Bicubic,
    /// A sinc windowed to three lobes.
    Lanczos,
}

/// The weights of one pass.
pub struct FilterWeights {
    /// For each position of the result: its first source position, a count, and that many weights in units of 2^-22.
    pub entries: Vec<i32>,
    /// The entries that each position has room for.
    pub stride: u32,
}

const ONE: f64 = (1 << 22) as f64;

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn at(self, offset: f64) -> f64 {
        // libm's sine is the same on every platform.
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { libm::sin(x * PI) / (x * PI) };
        let x = offset.abs();
        match self {
            Self::Bilinear if x < 1.0 => 1.0 - x,
            Self::Bicubic if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            Self::Bicubic if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            Self::Lanczos if x < 3.0 => sinc(x) * sinc(x / 3.0),
            _ => 0.0,
        }
    }

    /// The weights that turn a line of `from` pixels into one of `to`, for the positions in `kept`.
    pub(super) fn weights(self, from: u32, to: u32, kept: Range<u32>) -> FilterWeights {
        let step = f64::from(from) / f64::from(to);
        // When shrinking, the filter widens so that every source pixel counts.
        let stretch = step.max(1.0);
        let (reach, squeeze) = (self.radius() * stretch, 1.0 / stretch);
        let stride = 2 + 2 * reach.ceil() as usize + 1;

        let mut entries = vec![0; stride * kept.len()];
        for (entry, position) in entries.chunks_mut(stride).zip(kept) {
            let centre = (f64::from(position) + 0.5) * step;
            let sources = (centre - reach + 0.5) as u32..((centre + reach + 0.5) as u32).min(from);
            let taps: Vec<f64> =
                sources.clone().map(|source| self.at((f64::from(source) - centre + 0.5) * squeeze)).collect();
            let total: f64 = taps.iter().sum();
            (entry[0], entry[1]) = (sources.start as i32, taps.len() as i32);
            for (fixed, tap) in entry[2..].iter_mut().zip(taps) {
                let weight = tap / total * ONE;
                *fixed = (weight + 0.5_f64.copysign(weight)) as i32;
            }
        }
        FilterWeights { entries, stride: stride as u32 }
    }
}
