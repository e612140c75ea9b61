//! Loops that do nothing but read or multiply, to measure what the machine does at best.

use core::hint::black_box;
use core::ops::Range;

use crate::Region;
use crate::simd::{PREFETCH_WORDS, Simd};

/// Reads words. A tile is 64 KiB of them.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Reading(pub Region<u32>);

impl Reading {
    pub(crate) const TILE_WORDS: usize = 16 << 10;

    pub(crate) fn tiles(&self) -> usize {
        self.0.len() / Self::TILE_WORDS
    }

    pub(crate) fn run<S: Simd>(&self, simd: S, tiles: Range<usize>) {
        let words = self.0.read(tiles.start * Self::TILE_WORDS, tiles.len() * Self::TILE_WORDS);
        simd.enabled(
            #[inline(always)]
            || {
                let mut all = simd.splat_word(0);
                for line in words.chunks_exact(16) {
                    simd.prefetch(line.as_ptr().wrapping_add(PREFETCH_WORDS));
                    for words in line.chunks_exact(S::LANES) {
                        all = simd.xor(all, simd.load_words(words));
                    }
                }
                black_box(simd.lanes(simd.with_bits(all)));
            },
        );
    }
}

/// Multiplies and adds `f32` values in registers.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Arithmetic {
    /// How many tiles it has.
    pub tiles: usize,
}

impl Arithmetic {
    /// The multiply-adds in a tile.
    pub const TILE_WORK: usize = Self::CHAINS << 16;
    /// So many sums hide the time that each step takes.
    const CHAINS: usize = 12;

    pub(crate) fn run<S: Simd>(&self, simd: S, tiles: Range<usize>) {
        simd.enabled(
            #[inline(always)]
            || {
                let half = simd.splat(black_box(0.5));
                let mut sums = [half; Self::CHAINS];
                for sum in &mut sums {
                    *sum = simd.splat(black_box(1.0));
                }
                for _ in 0..tiles.len() * Self::TILE_WORK / Self::CHAINS / S::LANES {
                    for sum in &mut sums {
                        *sum = simd.mul_add(*sum, half, half);
                    }
                }
                for sum in sums {
                    black_box(simd.lanes(sum));
                }
            },
        );
    }
}
