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
/// The rows of input that a matmul takes at once.
const TOKENS: usize = 4;
