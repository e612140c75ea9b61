//! The list of kernels, and the choice of their instructions.

use core::ops::Range;

use crate::region::Scratch;
use crate::simd::{self, Simd};
use crate::{
    Arithmetic, AttendRows, AttendStep, Convolve, DeltaRule, Embed, Encode, InstructionSet, Interleave, Map, Matmul,
    Matvec, Merge, Normalize, PrepareHeads, Reading, Weights,
};

/// A kernel with its operands. Its tiles may run in any order and at once, but only after all earlier tasks.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[allow(missing_docs, reason = "each variant is its type")]
pub enum Task {
    Interleave(Interleave),
    Embed(Embed),
    Map(Map),
    Normalize(Normalize),
    Encode(Encode),
    Matmul(Matmul),
    Matvec(Matvec),
    PrepareHeads(PrepareHeads),
    AttendRows(AttendRows),
    AttendStep(AttendStep),
    Merge(Merge),
    Convolve(Convolve),
    DeltaRule(DeltaRule),
    Reading(Reading),
    Arithmetic(Arithmetic),
}

impl Task {
    /// How many tiles it has.
    pub fn tiles(&self) -> usize {
        match self {
            Self::Interleave(task) => task.tiles(),
            Self::Embed(task) => task.ids.len(),
            Self::Map(task) => task.tiles(),
            Self::Normalize(task) => task.rows,
            Self::Encode(task) => task.tiles(),
            Self::Matmul(task) => task.tiles(),
            Self::Matvec(task) => task.tiles(),
            Self::PrepareHeads(task) => task.rows,
            Self::AttendRows(task) => task.tiles(),
            Self::AttendStep(task) => task.tiles(),
            Self::Merge(task) => task.tiles(),
            Self::Convolve(task) => task.tiles(),
            Self::DeltaRule(task) => task.tiles(),
            Self::Reading(task) => task.tiles(),
            Self::Arithmetic(task) => task.tiles,
        }
    }

    /// About what a tile costs, in multiply-adds.
    pub(crate) fn tile_work(&self) -> usize {
        /// What it costs to bring a value from memory and to convert it.
        const VALUE: usize = 16;
        match self {
            Self::Interleave(task) => 16 * VALUE * task.weights.width,
            Self::Embed(Embed { output: rows, .. })
            | Self::PrepareHeads(PrepareHeads { input: rows, .. })
            | Self::Normalize(Normalize { input: rows, .. }) => VALUE * rows.width,
            Self::Encode(task) => 4 * VALUE * task.input.rows.width,
            Self::Matmul(task) => task.tile_work(),
            Self::Matvec(task) => task.rows * Weights::TILE_ROWS * task.weights.width,
            Self::AttendRows(task) => task.tile_work(),
            Self::AttendStep(task) => task.tile_work(),
            Self::Merge(task) => VALUE * task.0.attention.keys.size,
            Self::Map(_) => VALUE * Map::TILE_VALUES,
            Self::Convolve(task) => 2 * VALUE * task.tile_values(),
            Self::DeltaRule(task) => task.tile_work(),
            Self::Reading(_) => Reading::TILE_WORDS,
            Self::Arithmetic(_) => Arithmetic::TILE_WORK,
        }
    }

    /// The words of its own that each thread needs for it.
    pub fn scratch_words(&self) -> usize {
        match self {
            Self::Normalize(task) => task.scratch_words(),
            Self::Encode(task) => task.scratch_words(),
            Self::Matmul(task) => task.scratch_words(),
            Self::Matvec(task) => task.scratch_words(),
            Self::PrepareHeads(task) => task.scratch_words(),
            Self::AttendRows(task) => task.scratch_words(),
            Self::Convolve(task) => task.scratch_words(),
            Self::DeltaRule(task) => task.scratch_words(),
            _ => 0,
        }
    }

    /// Runs some tiles. `is_first` says that `scratch` holds nothing from other tiles of this task.
    ///
    /// # Safety
    /// The processor has `set`, and no other thread runs any of these tiles.
    pub(crate) unsafe fn run(&self, set: InstructionSet, tiles: Range<usize>, is_first: bool, scratch: &mut [u32]) {
        let scratch = Scratch(scratch);
        match set {
            #[cfg(not(target_arch = "wasm32"))]
            InstructionSet::Portable => self.run_with(simd::Portable, tiles, is_first, scratch),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: The caller has checked.
            InstructionSet::Avx2 => self.run_with(unsafe { simd::Avx2::new() }, tiles, is_first, scratch),
            #[cfg(target_arch = "x86_64")]
            // SAFETY: The caller has checked.
            InstructionSet::Avx512 => self.run_with(unsafe { simd::Avx512::new() }, tiles, is_first, scratch),
            #[cfg(target_arch = "aarch64")]
            // SAFETY: It needs no dot products.
            InstructionSet::Neon => self.run_with(unsafe { simd::Neon::<false>::new() }, tiles, is_first, scratch),
            #[cfg(target_arch = "aarch64")]
            // SAFETY: The caller has checked.
            InstructionSet::NeonDot => self.run_with(unsafe { simd::Neon::<true>::new() }, tiles, is_first, scratch),
            #[cfg(all(target_arch = "wasm32", target_feature = "relaxed-simd"))]
            InstructionSet::RelaxedX86 => self.run_with(simd::Wasm::<true>, tiles, is_first, scratch),
            #[cfg(target_arch = "wasm32")]
            _ if set == simd::Wasm::<false>::SET => self.run_with(simd::Wasm::<false>, tiles, is_first, scratch),
            _ => unreachable!("this build lacks the instruction set"),
        }
    }

    fn run_with<S: Simd>(&self, simd: S, tiles: Range<usize>, is_first: bool, scratch: Scratch<'_>) {
        match self {
            Self::Interleave(task) => task.run(tiles),
            Self::Embed(task) => task.run(tiles),
            Self::Map(task) => task.run(simd, tiles),
            Self::Normalize(task) => task.run(simd, tiles, scratch),
            Self::Encode(task) => task.run(simd, tiles, scratch),
            Self::Matmul(task) => task.run(simd, tiles, scratch),
            Self::Matvec(task) => task.run(simd, tiles, is_first, scratch),
            Self::PrepareHeads(task) => task.run(simd, tiles, scratch),
            Self::AttendRows(task) => task.run(simd, tiles, scratch),
            Self::AttendStep(task) => task.run(simd.short(), tiles),
            Self::Merge(task) => task.run(tiles),
            Self::Convolve(task) => task.run(simd, tiles, scratch),
            Self::DeltaRule(task) => task.run(simd, tiles, scratch),
            Self::Reading(task) => task.run(simd, tiles),
            Self::Arithmetic(task) => task.run(simd, tiles),
        }
    }
}
