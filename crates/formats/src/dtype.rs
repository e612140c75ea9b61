//! The floating-point types that checkpoints store.

use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

/// A little-endian floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dtype {
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// IEEE single precision.
    F32,
}

impl Dtype {
    /// Bytes in a value.
    pub fn size(self) -> u64 {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// The size of so many values.
    pub fn bytes(self, count: u64) -> u64 {
        count * self.size()
    }

    /// Appends the values in `bytes` to `values`.
    pub fn decode(self, bytes: &[u8], values: &mut Vec<f32>) {
        let halves = bytes.as_chunks().0.iter().map(|&pair| u16::from_le_bytes(pair));
        match self {
            Self::F32 => values.extend(bytes.as_chunks().0.iter().map(|&word| f32::from_le_bytes(word))),
            Self::Bf16 => values.extend(halves.map(|bits| f32::from_bits(u32::from(bits) << 16))),
            Self::F16 => {
                // Converting a slice at once uses the processor's instruction where there is one.
                let (bits, start) = (halves.collect::<Vec<u16>>(), values.len());
                values.resize(start + bits.len(), 0.0);
                bits.reinterpret_cast::<half::f16>().convert_to_f32_slice(&mut values[start..]);
            }
        }
    }

    /// Appends `values`, rounded to this type, to `bytes`.
    pub fn encode(self, values: &[f32], bytes: &mut Vec<u8>) {
        match self {
            Self::F32 => bytes.extend(values.iter().flat_map(|value| value.to_le_bytes())),
            Self::Bf16 => bytes.extend(values.iter().flat_map(|&value| half::bf16::from_f32(value).to_le_bytes())),
            Self::F16 => bytes.extend(values.iter().flat_map(|&value| half::f16::from_f32(value).to_le_bytes())),
        }
    }
}
