//! The one table of how packed weights are laid out. The cache holds this layout, so it is part of cache version 1.
//!
//! A row is padded with zeros to whole blocks of 32 weights, and a matrix to whole quads of four rows. The packets of
//! all rows come first. They hold the floats, or the highest 4 or 8 bits of each integer level.
//!
//! The side records of each quad follow. A record has a header, and then for each of its blocks the scales of the four
//! rows and the remaining low bits of their levels. `shaders/common/weights.wgsl` reads all this on a GPU.

use crate::Dtype::{self, *};

/// How the weights of one type are packed. A word is four bytes.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Its name in the cache's keys and in profiles.
    pub name: &'static str,
    /// The bits of a level or a float, without its scales.
    pub bits: u32,
    /// The blocks that share a side record.
    pub record_blocks: u32,
    /// The words at the start of a record, with the factors that all its blocks share.
    pub header_words: u32,
    /// The words with one block's scales.
    pub scale_words: u32,
    /// Whether a block has a term that is added to each weight.
    pub has_offset: bool,
}

impl Dtype {
    /// How rows of this type are packed.
    pub fn layout(self) -> Layout {
        let floats =
            |name, bits| Layout { name, bits, record_blocks: 1, header_words: 0, scale_words: 0, has_offset: false };
        let scaled = |name, bits| Layout { scale_words: 2, ..floats(name, bits) };
        match self {
            F16 => floats("f16", 16),
            Bf16 => floats("bf16", 16),
            F32 => floats("f32", 32),
            Q4_0 => scaled("q4", 4),
            Q5_0 => scaled("q5", 5),
            Q6_0 => scaled("q6", 6),
            Q8_0 => scaled("q8", 8),
            Q4_1 => Layout { scale_words: 4, has_offset: true, ..scaled("q4_min", 4) },
            Q5_1 => Layout { scale_words: 4, has_offset: true, ..scaled("q5_min", 5) },
            Q4_K => Layout { record_blocks: 8, header_words: 4, has_offset: true, ..scaled("q4_k", 4) },
            Q5_K => Layout { record_blocks: 8, header_words: 4, has_offset: true, ..scaled("q5_k", 5) },
            Q6_K => Layout { record_blocks: 8, header_words: 2, ..scaled("q6_k", 6) },
        }
    }

    /// The bits of a level or a float.
    pub fn bits(self) -> u32 {
        self.layout().bits
    }
}

impl Layout {
    /// The 16-byte packets of one row's block.
    pub fn block_packets(self) -> u32 {
        self.bits / 4
    }

    /// The low bits of each level, which lie in the side record. For one row's block, that is as many words.
    pub fn extra_bits(self) -> u32 {
        self.bits % 4
    }

    /// The words that a block takes in a side record.
    pub fn block_words(self) -> u32 {
        self.scale_words + 4 * self.extra_bits()
    }

    /// The bytes of the packets of a row of `width` weights.
    pub fn packet_bytes(self, width: u32) -> u64 {
        16 * u64::from(width.div_ceil(32)) * u64::from(self.block_packets())
    }

    /// That row's quarter of the bytes of its quad's side records.
    pub fn side_bytes(self, width: u32) -> u64 {
        let blocks = width.div_ceil(32);
        u64::from(blocks.div_ceil(self.record_blocks) * self.header_words + blocks * self.block_words())
    }

    /// All the bytes that the row takes.
    pub fn row_bytes(self, width: u32) -> u64 {
        self.packet_bytes(width) + self.side_bytes(width)
    }
}
