//! The ways to store weights. `shaders/common/weights.wgsl` gives the layout.

use ocellus_shaders::KernelKey;

/// How weights are stored on the GPU. Integer formats have blocks of 32 weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// 4-bit integers with an f16 scale.
    Q4,
    /// 5-bit integers with an f16 scale.
    Q5,
    /// 6-bit integers with an f16 scale.
    Q6,
    /// 8-bit integers with an f16 scale.
    Q8,
    /// 4-bit integers with an f16 scale and an f16 least weight.
    Q4Min,
    /// 5-bit integers with an f16 scale and an f16 least weight.
    Q5Min,
    /// As `Q4Min`, but scales and least weights are bytes, with f16 factors for eight blocks.
    Q4K,
    /// The same with 5-bit integers.
    Q5K,
    /// 6-bit integers, with a byte as the scale of 16 and an f16 factor for eight blocks.
    Q6K,
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// IEEE single precision.
    F32,
}

use Format::*;

impl Format {
    /// Every format.
    pub const ALL: [Self; 12] = [Q4, Q8, F16, Bf16, F32, Q5, Q6, Q4Min, Q5Min, Q4K, Q5K, Q6K];

    /// Its name in profiles and in the cache.
    pub fn name(self) -> &'static str {
        match self {
            Q4Min => "q4_min",
            Q5Min => "q5_min",
            Q4K => "q4_k",
            Q5K => "q5_k",
            Q6K => "q6_k",
            _ => self.levels().0,
        }
    }

    /// Its file in `shaders/formats`, and its bits for a weight.
    fn levels(self) -> (&'static str, u32) {
        match self {
            Q4 | Q4Min | Q4K => ("q4", 4),
            Q5 | Q5Min | Q5K => ("q5", 5),
            Q6 | Q6K => ("q6", 6),
            Q8 => ("q8", 8),
            F16 => ("f16", 16),
            Bf16 => ("bf16", 16),
            F32 => ("f32", 32),
        }
    }

    /// Bits for a weight, without its scales.
    pub fn bits(self) -> u32 {
        self.levels().1
    }

    /// Its file in `shaders/scales`; and in a side record, the blocks, the header's words and a block's scale words.
    fn scales(self) -> (&'static str, [u32; 3]) {
        match self {
            Q4 | Q5 | Q6 | Q8 => ("plain", [1, 0, 2]),
            Q4Min | Q5Min => ("plain", [1, 0, 4]),
            Q4K | Q5K => ("nested", [8, 4, 2]),
            Q6K => ("nested", [8, 2, 2]),
            F16 | Bf16 | F32 => ("none", [1, 0, 0]),
        }
    }

    /// Whether its levels are integers.
    pub(crate) fn is_integer(self) -> bool {
        self.bits() <= 8
    }

    /// Whether a byte has bits of two weights. The kernels then take the even and the odd weights apart.
    pub(crate) fn is_interleaved(self) -> bool {
        self.bits() < 8
    }

    /// Whether a block has a term that is added to each weight.
    pub(crate) fn has_offset(self) -> bool {
        matches!(self, Q4Min | Q5Min | Q4K | Q5K)
    }

    /// Groups of four weights in a 16-byte packet.
    pub(crate) fn fours(self) -> u32 {
        8 / (self.bits() / 4)
    }

    /// Bytes of packets, and of side records, for a row.
    pub(crate) fn row_bytes(self, width: u32) -> (u64, u64) {
        let (blocks, [group, header, scale]) = (width.div_ceil(32), self.scales().1);
        // A record serves four rows, so its words are a row's bytes.
        let side = blocks.div_ceil(group) * header + blocks * (scale + 4 * (self.bits() % 4));
        (u64::from(blocks) * 16 * u64::from(self.bits() / 4), side.into())
    }

    pub(crate) fn describe(self, variant: KernelKey) -> KernelKey {
        let (scales, [group, header, scale]) = self.scales();
        variant
            .word("NAME", self.name())
            .word("FORMAT", self.levels().0)
            .word("SCALES", scales)
            .flag("OFFSET", self.has_offset())
            .flag("INTERLEAVED", self.is_interleaved())
            .flag("TWO_SCALES", self == Q6K)
            .number("PACKETS", self.bits() / 4)
            .number("FOURS", self.fours())
            .number("EXTRA_BITS", self.bits() % 4)
            .number("GROUP_BLOCKS", group)
            .number("HEADER_WORDS", header)
            .number("SCALE_WORDS", scale)
    }
}
