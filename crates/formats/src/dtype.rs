//! The types that checkpoints store.

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};
use serde::{Deserialize, Serialize};

/// A little-endian floating-point type, or a type of quantized blocks under GGUF's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(non_camel_case_types)]
pub enum Dtype {
    /// IEEE half precision.
    F16,
    /// bfloat16.
    #[serde(rename = "BF16")]
    Bf16,
    /// IEEE single precision.
    F32,
    /// 32 levels of 4 bits, with a scale.
    Q4_0,
    /// The same, with a least weight too.
    Q4_1,
    /// 32 levels of 5 bits, with a scale.
    Q5_0,
    /// The same, with a least weight too.
    Q5_1,
    /// 32 levels of 6 bits, with a scale. It is our own: GGUF has no such type.
    Q6_0,
    /// 32 levels of 8 bits, with a scale.
    Q8_0,
    /// 256 levels of 4 bits, with a small scale and least weight for every 32.
    Q4_K,
    /// The same with 5 bits.
    Q5_K,
    /// 256 levels of 6 bits, with a small scale for every 16.
    Q6_K,
}

impl Dtype {
    /// Every type.
    pub const ALL: [Self; 12] = {
        use Dtype::*;
        [Q4_0, Q8_0, F16, Bf16, F32, Q5_0, Q6_0, Q4_1, Q5_1, Q4_K, Q5_K, Q6_K]
    };

    /// How many values are stored together, and their size.
    pub fn unit(self) -> (u64, u64) {
        match self {
            Self::F16 | Self::Bf16 => (1, 2),
            Self::F32 => (1, 4),
            Self::Q4_0 => (32, 18),
            Self::Q4_1 => (32, 20),
            Self::Q5_0 => (32, 22),
            Self::Q5_1 => (32, 24),
            Self::Q6_0 => (32, 26),
            Self::Q8_0 => (32, 34),
            Self::Q4_K => (256, 144),
            Self::Q5_K => (256, 176),
            Self::Q6_K => (256, 210),
        }
    }

    /// Whether each value stands by itself.
    pub fn is_float(self) -> bool {
        self.unit().0 == 1
    }

    /// The size of so many values, in whole units.
    pub fn bytes(self, count: u64) -> u64 {
        count.div_ceil(self.unit().0) * self.unit().1
    }

    /// The size of a tensor, if its rows are whole units and nothing overflows.
    pub fn tensor_bytes(self, shape: &[u64]) -> Option<u64> {
        let (count, size) = self.unit();
        let values = shape.iter().try_fold(1, |product: u64, &side| product.checked_mul(side))?;
        shape.last().unwrap_or(&1).is_multiple_of(count).then_some(values / count)?.checked_mul(size)
    }

    /// Appends the values in `bytes` to `values`.
    pub fn decode(self, bytes: &[u8], values: &mut Vec<f32>) {
        let halves = bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
        match self {
            Self::F32 => values.extend(bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word))),
            Self::Bf16 => values.extend(halves.map(|bits| f32::from_bits(u32::from(bits) << 16))),
            Self::F16 if cfg!(target_arch = "wasm32") => values.extend(halves.map(widen)),
            Self::F16 => {
                // Converting a slice at once uses the processor's instruction where there is one.
                let (bits, start) = (halves.collect::<Vec<u16>>(), values.len());
                values.resize(start + bits.len(), 0.0);
                bits.reinterpret_cast::<half::f16>().convert_to_f32_slice(&mut values[start..]);
            }
            _ => self.blocks(bytes).for_each(|block| values.extend(block.values(self))),
        }
    }
}

/// An f16 as an `f32`, with no branch, so that it vectorizes.
fn widen(bits: u16) -> f32 {
    // Moved into place, its exponent is 112 too low. Multiplying mends that for subnormals too.
    let magnitude = f32::from_bits(u32::from(bits & 0x7fff) << 13) * f32::from_bits((127 + 112) << 23);
    let not_finite = if bits & 0x7c00 == 0x7c00 { 0x7f80_0000 } else { 0 };
    f32::from_bits(magnitude.to_bits() | not_finite | u32::from(bits & 0x8000) << 16)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_f16_is_widened_exactly() {
        for bits in 0..=u16::MAX {
            let (actual, expected) = (super::widen(bits), half::f16::from_bits(bits).to_f32());
            assert!(actual.to_bits() == expected.to_bits() || (actual.is_nan() && expected.is_nan()), "{bits:x}");
        }
    }
}
