//! The three ways to multiply weights by inputs.

use crate::simd::Simd;

/// A way to multiply, which an [`Encoding`](super::Encoding) picks. Both operands and the sums are held in words.
pub(super) trait Product {
    /// The inputs in a word.
    const PER_WORD: usize;
    /// Whether [`Product::double_step`] also adds the product of its two words of weights, and that of its two words of
    /// inputs. The sum must then start from minus those.
    const ADDS_OWN_PRODUCTS: bool = false;

    /// Adds the products of each lane of `weights` and `inputs[index]`.
    fn step<S: Simd>(simd: S, sums: S::Words, weights: S::Words, inputs: &[u32; 4], index: usize) -> S::Words;

    /// Two steps in one, as a matmul takes them.
    #[inline(always)]
    fn double_step<S: Simd>(
        simd: S,
        sums: S::Words,
        weights: [S::Words; 2],
        inputs: &[u32; 4],
        index: usize,
    ) -> S::Words {
        Self::step(simd, Self::step(simd, sums, weights[0], inputs, index), weights[1], inputs, index + 1)
    }

    /// The values of sums.
    fn finish<S: Simd>(simd: S, sums: S::Words) -> S::Floats;

    /// The weights for one of the `4 / PER_WORD` words that hold a quad's inputs.
    #[inline(always)]
    fn weights<S: Simd>(_simd: S, quad: S::Words, _word: usize) -> S::Words {
        quad
    }
}

/// Levels by inputs of 8 bits.
pub(super) struct Bytes;

impl Product for Bytes {
    const PER_WORD: usize = 4;

    #[inline(always)]
    fn step<S: Simd>(simd: S, sums: S::Words, weights: S::Words, inputs: &[u32; 4], index: usize) -> S::Words {
        simd.dot_quads(sums, weights, inputs, index)
    }

    #[inline(always)]
    fn finish<S: Simd>(simd: S, sums: S::Words) -> S::Floats {
        simd.convert(simd.finish_quads(sums))
    }
}

/// Levels by inputs of 16 bits. Of each four inputs, one word has the first and the third, and the next the others.
pub(super) struct Pairs;

impl Product for Pairs {
    const PER_WORD: usize = 2;
    const ADDS_OWN_PRODUCTS: bool = true;

    /// Winograd's inner product: `(w + y)(v + x)` is `wx + vy + wv + xy`. It trades one of two multiplications for an
    /// addition, which more of a core's units can do.
    #[inline(always)]
    fn double_step<S: Simd>(
        simd: S,
        sums: S::Words,
        weights: [S::Words; 2],
        inputs: &[u32; 4],
        index: usize,
    ) -> S::Words {
        let first = simd.add_halves(weights[0], simd.splat_word(inputs[index + 1]));
        let second = simd.add_halves(weights[1], simd.splat_word(inputs[index]));
        simd.add_words(sums, simd.dot_pairs(first, second))
    }

    #[inline(always)]
    fn step<S: Simd>(simd: S, sums: S::Words, weights: S::Words, inputs: &[u32; 4], index: usize) -> S::Words {
        simd.add_words(sums, simd.dot_pairs(weights, simd.splat_word(inputs[index])))
    }

    #[inline(always)]
    fn finish<S: Simd>(simd: S, sums: S::Words) -> S::Floats {
        simd.convert(sums)
    }

    #[inline(always)]
    fn weights<S: Simd>(simd: S, quad: S::Words, word: usize) -> S::Words {
        simd.and(simd.shift_right(quad, 8 * word as u32), simd.splat_word(0x00ff_00ff))
    }
}

/// Floats by floats.
pub(super) struct Singles;

impl Product for Singles {
    const PER_WORD: usize = 1;

    #[inline(always)]
    fn step<S: Simd>(simd: S, sums: S::Words, weights: S::Words, inputs: &[u32; 4], index: usize) -> S::Words {
        let input = simd.splat(f32::from_bits(inputs[index]));
        simd.bits(simd.mul_add(simd.with_bits(weights), input, simd.with_bits(sums)))
    }

    #[inline(always)]
    fn finish<S: Simd>(simd: S, sums: S::Words) -> S::Floats {
        simd.with_bits(sums)
    }
}

/// Calls a kernel's method with the [`Product`] and the bits of its weights as generic arguments. The conditions are
/// constant, so that only the forms that an instruction set uses are compiled for it.
macro_rules! for_weights {
    ($simd_type:ty, $task:ident.$method:ident($($argument:expr),*)) => {
        match $task.weights.format.bits {
            4 => for_weights!(@levels 4, $simd_type, $task.$method($($argument),*)),
            5 => for_weights!(@levels 5, $simd_type, $task.$method($($argument),*)),
            6 => for_weights!(@levels 6, $simd_type, $task.$method($($argument),*)),
            8 => for_weights!(@levels 8, $simd_type, $task.$method($($argument),*)),
            16 => $task.$method::<_, $crate::linear::product::Singles, 16>($($argument),*),
            _ => $task.$method::<_, $crate::linear::product::Singles, 32>($($argument),*),
        }
    };
    (@levels $bits:literal, $simd_type:ty, $task:ident.$method:ident($($argument:expr),*)) => {
        if const { <$simd_type>::SET.multiplies_bytes($bits) } {
            $task.$method::<_, $crate::linear::product::Bytes, $bits>($($argument),*)
        } else {
            $task.$method::<_, $crate::linear::product::Pairs, $bits>($($argument),*)
        }
    };
}
pub(super) use for_weights;
