//! The instruction sets that the kernels are compiled for.

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum InstructionSet {
    /// Plain Rust, which runs anywhere.
    Portable,
    /// x86-64 with AVX2, FMA and F16C.
    Avx2,
    /// Those, and AVX-512 F, BW, VL and VNNI.
    Avx512,
    /// Any AArch64.
    Neon,
    /// AArch64 with dot products.
    NeonDot,
    /// WebAssembly's SIMD.
    Simd128,
    /// Its relaxed SIMD.
    Relaxed,
    /// The same on an x86 processor, where the shorter of its two dot products is the faster.
    RelaxedX86,
}

impl InstructionSet {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Neon => "neon",
            Self::NeonDot => "neon-dot",
            Self::Simd128 => "simd128",
            Self::Relaxed => "relaxed-simd",
            Self::RelaxedX86 => "relaxed-simd-x86",
        }
    }

    /// Whether it can multiply levels of so many bits by inputs of 8 bits. If not, the inputs get 16 bits.
    #[inline(always)]
    pub(crate) const fn multiplies_bytes(self, bits: usize) -> bool {
        match self {
            Self::Portable | Self::Simd128 => false,
            // With wider levels, the sum of two products would not fit the 16 bits that it gets.
            Self::Avx2 | Self::Relaxed | Self::RelaxedX86 => bits < 8,
            Self::Avx512 | Self::Neon | Self::NeonDot => true,
        }
    }

    /// Whether it sums products of bytes in the two halves of a word.
    #[inline(always)]
    pub(crate) fn sums_in_halves(self) -> bool {
        matches!(self, Self::Avx2 | Self::RelaxedX86)
    }

    /// Whether it needs levels of so many bits with their sign. All others are counted from the lowest level.
    #[inline(always)]
    pub(crate) fn takes_signed_levels(self, bits: usize) -> bool {
        bits == 8 && matches!(self, Self::Neon | Self::NeonDot)
    }

    /// The level of so many bits that stands for 0, in the form that it takes.
    #[inline(always)]
    pub(crate) fn zero_level(self, bits: usize) -> i32 {
        if self.takes_signed_levels(bits) { 0 } else { 1 << (bits - 1) }
    }
}
