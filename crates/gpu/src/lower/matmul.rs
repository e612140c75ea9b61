//! Choosing the kernel that multiplies many rows by a matrix, and the size of its tiles.

use ocellus_formats::Dtype;
use ocellus_plan::{BufferId, Form, Segment};
use ocellus_shaders::KernelKey;

use super::{Count, Lowering, Own, weights};
use crate::{Tuning, Variants};

/// What a matmul multiplies in. Sums are `f32` in all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Operands {
    F32,
    F16,
    Int8 {
        /// The order of the bytes follows that of the weights: see [`weights::is_interleaved`].
        interleaved: bool,
    },
}

impl Operands {
    /// The narrowest that the tuning allows for weights of this type.
    pub fn choose(tuning: &Tuning, form: Form, dtype: Dtype) -> Self {
        match tuning.variants {
            _ if form != Form::Rows => Self::F32,
            Variants { matrices: true, .. } => Self::F16,
            Variants { int8: true, .. } if !dtype.is_float() => {
                Self::Int8 { interleaved: weights::is_interleaved(dtype) }
            }
            Variants { f16: true, .. } => Self::F16,
            _ => Self::F32,
        }
    }

    /// The end of the name of its `shaders/linear/input_` file.
    pub(super) fn input(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::Int8 { .. } => "int8",
        }
    }

    /// Words in a row of `width` inputs, as `shaders/linear/operands.wgsl` lays it out.
    pub(super) fn row_words(self, width: u32) -> u32 {
        let blocks = width.div_ceil(32);
        match self {
            Self::F32 => width,
            Self::F16 => 16 * blocks + 4,
            Self::Int8 { .. } => 8 * blocks + blocks.next_multiple_of(4),
        }
    }
}

/// How a workgroup of `shaders/linear/matmul.wgsl` shares out its outputs.
#[derive(Clone, Copy)]
struct Tile {
    quad_threads: u32,
    thread_quads: u32,
    row_threads: u32,
    thread_rows: u32,
}

impl Tile {
    fn of(tuning: &Tuning) -> Self {
        Self {
            quad_threads: tuning.matmul_quad_threads,
            thread_quads: tuning.matmul_thread_quads,
            row_threads: tuning.matmul_row_threads,
            thread_rows: tuning.matmul_thread_rows,
        }
    }

    fn quads(self) -> u32 {
        self.quad_threads * self.thread_quads
    }

    fn rows(self) -> u32 {
        self.row_threads * self.thread_rows
    }

    /// The workgroup memory for one block, if that of a row of inputs or of weights takes `block_bytes`.
    fn bytes(self, block_bytes: u32) -> u32 {
        (self.rows() + 4 * self.quads()) * block_bytes
    }

    /// The same, halved as often as it takes to fit.
    fn fitted(mut self, block_bytes: u32, limit: u32) -> Self {
        while self.bytes(block_bytes) > limit {
            match (4 * self.quads() >= self.rows(), self.thread_quads, self.thread_rows) {
                (true, 1, _) => self.quad_threads /= 2,
                (true, ..) => self.thread_quads /= 2,
                (false, _, 1) => self.row_threads /= 2,
                (false, ..) => self.thread_rows /= 2,
            }
        }
        self
    }

    /// The same outputs, with one quad for each thread and more rows in exchange.
    fn with_single_quads(self) -> Self {
        let row_threads = (self.row_threads / self.thread_quads).max(1);
        Self { quad_threads: self.quads(), thread_quads: 1, row_threads, thread_rows: self.rows() / row_threads }
    }
}

impl Lowering<'_> {
    /// Converts the input into [`Own::Operands`].
    pub(super) fn narrow(&mut self, input: BufferId, width: u32, operands: Operands) {
        let (lanes, group_rows) = self.tuning.row_shares(width);
        let variant = KernelKey::of("linear/operands")
            .word("NAME", operands.input())
            .flag("INT8", operands != Operands::F16)
            .flag("INTERLEAVED", operands == Operands::Int8 { interleaved: true })
            .number("WIDTH", width)
            .number("ROW_WORDS", operands.row_words(width))
            .number("LANES", lanes)
            .number("GROUP_ROWS", group_rows);
        let most_rows = self.buffers.get(input.index()).map_or(0, |buffer| buffer.bytes / 4 / u64::from(width));
        let output = self.reserve(Own::Operands, most_rows * u64::from(operands.row_words(width)));
        self.dispatch(variant, [Count::Fixed(1), Count::Rows(group_rows)]).bind("input", input).bind("output", output);
    }

    pub(super) fn matmul(&self, segment: &Segment, operands: Operands) -> (KernelKey, [Count; 2]) {
        let tuning = &self.tuning;
        if tuning.variants.matrices {
            return self.matrices(segment);
        }
        let limit = tuning.workgroup_bytes();
        let variant = weights::reading("linear/matmul", segment).flag("STAGED", tuning.staged);
        let (variant, tile) = match operands {
            Operands::F32 if !tuning.staged => {
                let step = tuning.matmul_step.min(weights::packet_fours(segment.dtype));
                (variant.word("TILES", "none").number("STEP", step), Tile::of(tuning))
            }
            Operands::F32 => (variant.word("TILES", "float"), Tile::of(tuning).fitted(32 * 4, limit)),
            Operands::F16 => (variant.word("TILES", "float"), Tile::of(tuning).fitted(32 * 2, limit)),
            Operands::Int8 { .. } => {
                // A block's bytes, and at most two factors.
                const BLOCK_BYTES: u32 = 32 + 2 * 4;
                let tile = Tile::of(tuning).fitted(BLOCK_BYTES, limit).with_single_quads();
                let blocks = tuning.matmul_blocks.min(limit / tile.bytes(BLOCK_BYTES));
                (variant.word("TILES", "int8").number("TILE_BLOCKS", blocks), tile)
            }
        };
        let variant = variant
            .number("QUAD_THREADS", tile.quad_threads)
            .number("THREAD_QUADS", tile.thread_quads)
            .number("ROW_THREADS", tile.row_threads)
            .number("THREAD_ROWS", tile.thread_rows);
        (variant, [Count::Fixed(segment.quads().div_ceil(tile.quads())), Count::Rows(tile.rows())])
    }

    fn matrices(&self, segment: &Segment) -> (KernelKey, [Count; 2]) {
        let Tuning { units, matrix_rows, matrix_columns, .. } = self.tuning;
        let variant = weights::reading("linear/matrices", segment)
            .word("MATRIX", if units.matrix_size == 8 { "coop_mat8x8" } else { "coop_mat16x16" })
            .number("SIZE", units.matrix_size)
            .number("THREADS", 4 * units.widest_subgroup)
            .number("DOWN", matrix_rows / 2 / units.matrix_size)
            .number("ACROSS", matrix_columns / 2 / units.matrix_size);
        (variant, [Count::Fixed(segment.quads().div_ceil(matrix_columns / 4)), Count::Rows(matrix_rows)])
    }
}
