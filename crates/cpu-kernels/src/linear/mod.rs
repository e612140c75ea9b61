//! Linear layers. The input is encoded once, multiplied by panels of weights, and finished by an epilogue.

mod encode;
mod epilogue;
mod heads;
mod matmul;
mod matvec;
mod product;

pub use encode::{Encode, Encoding, Input};
pub use epilogue::{Epilogue, Output};
pub use heads::PrepareHeads;
pub use matmul::Matmul;
pub use matvec::Matvec;

/// The outputs of one row that a tile computes.
const COLUMNS: usize = crate::Weights::TILE_ROWS;
/// The most rows of input that a matmul takes at once.
const MOST_TOKENS: usize = 4;

/// The rows that it takes, with so many inputs in a word. Winograd's products need more registers than the others, and
/// with four rows a browser on x86 runs out of them.
const fn tokens(per_word: usize) -> usize {
    if cfg!(target_arch = "wasm32") && per_word == 2 { 3 } else { MOST_TOKENS }
}
