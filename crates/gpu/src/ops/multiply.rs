//! Choosing the kernel that multiplies rows by a matrix.

use ocellus_shaders::Variant;

use crate::program::Count;
use crate::{BufferId, Matrix, Norm, Program, Segment, Variants};

/// What a matmul multiplies in. Sums are `f32` in all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operands {
    F32,
    F16,
    Int8,
    /// f16, on cooperative matrices.
    Matrices,
}

impl Operands {
    /// The end of the name of its `shaders/linear/input_` file.
    pub fn input(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 | Self::Matrices => "f16",
            Self::Int8 => "int8",
        }
    }
}

impl Program {
    pub(super) fn operands(&self, matrix: &Matrix) -> Operands {
        let integers = matrix.segments.iter().all(|segment| segment.format.is_plain_integer());
        match self.tuning.variants {
            _ if self.single_row => Operands::F32,
            Variants { matrices: true, .. } => Operands::Matrices,
            Variants { int8: true, .. } if integers => Operands::Int8,
            Variants { f16: true, .. } => Operands::F16,
            _ => Operands::F32,
        }
    }

    /// Converts the input where the operands are not `f32`. Returns the buffer to multiply, and its words in a row.
    pub(super) fn narrow(&mut self, input: BufferId, width: u32, operands: Operands) -> (BufferId, u32) {
        let blocks = width.div_ceil(32);
        let row_words = match operands {
            Operands::F32 => return (input, width),
            Operands::Int8 => 8 * blocks + blocks.next_multiple_of(4),
            Operands::F16 | Operands::Matrices => 16 * blocks + 4,
        };
        let group_rows = self.tuning.rows_in_group();
        let variant = Variant::of("linear/operands")
            .flag("INT8", operands == Operands::Int8)
            .number("WIDTH", width)
            .number("ROW_WORDS", row_words)
            .number("LANES", self.tuning.lanes)
            .number("GROUP_ROWS", group_rows);
        let dispatch = self.dispatch(variant, [Count::Fixed(1), Count::Rows(group_rows)]);
        dispatch.bind("input", input).bind("output", BufferId::OPERANDS);
        self.narrowed.push((input, width, row_words));
        (BufferId::OPERANDS, row_words)
    }

    pub(super) fn matvec(&self, segment: &Segment, norm: Option<&Norm>) -> (Variant, [Count; 2]) {
        // The largest power of two that leaves no lane without a block.
        let lanes = 1 << segment.width.div_ceil(32).min(self.tuning.lanes).ilog2();
        let quads = (self.tuning.matvec_threads / lanes).max(1);
        let variant = segment
            .variant("linear/matvec")
            .flag("STAGED", self.tuning.staged)
            .number("LANES", lanes)
            .number("GROUP_QUADS", quads)
            .flag("NORM", norm.is_some())
            .real("EPSILON", norm.map_or(0.0, |norm| norm.epsilon));
        (variant, [Count::Fixed(segment.quads().div_ceil(quads)), Count::Fixed(1)])
    }

    pub(super) fn matmul(&self, segment: &Segment, operands: Operands) -> (Variant, [Count; 2]) {
        let tuning = &self.tuning;
        let (variant, rows, quads) = if operands == Operands::Matrices {
            let [size, subgroup] = tuning.matrices;
            let variant = segment
                .variant("linear/matrices")
                .word("MATRIX", if size == 8 { "coop_mat8x8" } else { "coop_mat16x16" })
                .number("SIZE", size)
                .number("THREADS", 4 * subgroup)
                .number("DOWN", tuning.matrix_rows / 2 / size)
                .number("ACROSS", tuning.matrix_columns / 2 / size);
            (variant, tuning.matrix_rows, tuning.matrix_columns / 4)
        } else {
            let variant = segment
                .variant("linear/matmul")
                .flag("STAGED", tuning.staged || operands != Operands::F32)
                .flag("INT8", operands == Operands::Int8)
                .word("TILES", if operands == Operands::Int8 { "int8" } else { "float" })
                .number("QUAD_THREADS", tuning.matmul_quad_threads)
                .number("THREAD_QUADS", tuning.matmul_thread_quads)
                .number("STEP", tuning.matmul_step.min(segment.format.fours()))
                .number("ROW_THREADS", tuning.matmul_row_threads)
                .number("THREAD_ROWS", tuning.matmul_thread_rows);
            let quads = tuning.matmul_quad_threads * tuning.matmul_thread_quads;
            (variant, tuning.matmul_row_threads * tuning.matmul_thread_rows, quads)
        };
        (variant, [Count::Fixed(segment.quads().div_ceil(quads)), Count::Rows(rows)])
    }
}
