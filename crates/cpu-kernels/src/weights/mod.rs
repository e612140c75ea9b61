//! How weights lie in memory for these kernels.
//!
//! A matrix is cut into panels of 16 rows, and each row of a panel has a lane of the vectors. So no sum runs across
//! lanes, and a mat-vec reads the matrix from its first byte to its last. A panel takes as many bytes as its rows do in
//! the packed layout of `ocellus_formats`, and has the same parts:
//!
//! ```text
//! panel   records
//! record  a header with [field][row] f16 factors, and blocks
//! block   [field][row] scales, and [word][row] levels; or, in a type of floats, [32][row] values
//! ```
//!
//! A quad is a word with four adjacent levels of one row, each counted from the lowest. A block has 8 quads. With
//! fewer than 8 bits a level, the first quads lie in the low bits of each byte, and the others fill the rest.

mod interleave;
mod read;

pub use interleave::Interleave;
pub(crate) use read::{Block, Factors};

use crate::Region;

/// The rows in a panel.
pub(crate) const PANEL: usize = 16;
/// The weights of one row in a block.
pub(crate) const BLOCK: usize = 32;

/// Repeats a statement for the index of each quad of a block. A loop might not be unrolled, and would then look up the
/// [`pieces`] as it runs.
macro_rules! each_quad {
    ($index:ident => $statement:expr) => {
        each_quad!($index in [0, 1, 2, 3, 4, 5, 6, 7] => $statement)
    };
    ($index:ident in [$($value:literal),*] => $statement:expr) => {
        $({
            let $index: usize = $value;
            $statement;
        })*
    };
}
pub(crate) use each_quad;

/// A type of weights. Its sizes are those of the packed layout's table, which counts words for four rows.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Format {
    /// The bits of a level or a float.
    pub bits: usize,
    /// The blocks that share a header.
    pub record_blocks: usize,
    /// The words of a header. With one, a block's scales are bytes that multiply its factors.
    pub header_words: usize,
    /// The words with one block's scales.
    pub scale_words: usize,
    /// Whether a block has a term that is added to each weight.
    pub has_offset: bool,
    /// Whether floats of 16 bits are bfloat16.
    pub is_bf16: bool,
}

impl Format {
    pub(crate) fn is_float(&self) -> bool {
        self.bits > 8
    }

    /// The words of a block in a panel.
    #[inline(always)]
    fn block_words(&self) -> usize {
        4 * self.scale_words + PANEL * self.bits
    }
}

/// A matrix in panels.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Weights {
    /// Its panels.
    pub words: Region<u32>,
    /// Its type.
    pub format: Format,
    /// Its number of outputs.
    pub rows: usize,
    /// Its number of inputs.
    pub width: usize,
}

impl Weights {
    /// Its rows are filled up to a multiple of this, and the kernels take so many at once.
    pub const TILE_ROWS: usize = 2 * PANEL;

    #[inline(always)]
    pub(crate) fn blocks(&self) -> usize {
        self.width.div_ceil(BLOCK)
    }

    /// Where a block's record starts in its panel, and where the block does.
    #[inline(always)]
    fn offsets(&self, block: usize) -> (usize, usize) {
        let Format { record_blocks, header_words, .. } = self.format;
        // The number of blocks in a record is a power of two, and a division would be slow.
        let record = block >> record_blocks.trailing_zeros();
        let headers = 4 * header_words * record;
        let block_words = self.format.block_words();
        (headers + record * record_blocks * block_words, headers + 4 * header_words + block * block_words)
    }

    #[inline(always)]
    fn panel_words(&self) -> usize {
        self.offsets(self.blocks() - 1).1 + self.format.block_words()
    }

    #[inline(always)]
    pub(crate) fn panel(&self, panel: usize) -> &[u32] {
        self.words.read(panel * self.panel_words(), self.panel_words())
    }

    #[inline(always)]
    pub(crate) fn block<'a>(&'a self, panel: &'a [u32], index: usize) -> Block<'a> {
        let (record, block) = self.offsets(index);
        let (scales, levels) = panel[block..].split_at(4 * self.format.scale_words);
        Block { format: &self.format, header: &panel[record..], scales, levels }
    }
}

/// Some bits of each level of a quad, and where in a block's words they lie.
#[derive(Clone, Copy)]
struct Piece {
    quad: usize,
    word: usize,
    /// How far to the left of their place in the quad they are.
    shift: u32,
    /// Their place in each byte of the quad.
    mask: u8,
}

impl Piece {
    #[inline(always)]
    fn word_mask(self) -> u32 {
        u32::from_le_bytes([self.mask; 4])
    }
}

/// Where the quads after the first `bits` lie.
const fn pieces(bits: usize) -> &'static [Piece] {
    const fn at(quad: usize, word: usize, shift: u32, mask: u8) -> Piece {
        Piece { quad, word, shift, mask }
    }
    match bits {
        4 => &const { [at(4, 0, 4, 15), at(5, 1, 4, 15), at(6, 2, 4, 15), at(7, 3, 4, 15)] },
        5 => {
            &const {
                [
                    at(5, 0, 5, 7),
                    at(5, 3, 2, 24),
                    at(6, 1, 5, 7),
                    at(6, 4, 2, 24),
                    at(7, 2, 5, 7),
                    at(7, 3, 4, 8),
                    at(7, 4, 3, 16),
                ]
            }
        }
        6 => {
            &const { [at(6, 0, 6, 3), at(6, 1, 4, 12), at(6, 2, 2, 48), at(7, 3, 6, 3), at(7, 4, 4, 12), at(7, 5, 2, 48)] }
        }
        _ => &[],
    }
}
