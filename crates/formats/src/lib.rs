//! Checkpoint formats and quantizers. Bytes in, data out: no GPU and no I/O.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.

mod block;
mod dtype;
pub mod gguf;
pub mod json;
mod layout;
mod pack;
mod quantize;
mod random;
pub mod safetensors;
pub mod sentencepiece;

pub use block::Block;
pub use dtype::Dtype;
pub use layout::Layout;
pub use pack::{Packer, store_row, unpack_row};
pub use random::random_rows;

/// Why a file cannot be read. The message completes a sentence that starts with the file's name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

/// Names what often stands in the place of a model's file.
fn impostor(start: &[u8]) -> Option<Error> {
    let start = start[..start.len().min(64)].trim_ascii_start().to_ascii_lowercase();
    let message = if start.starts_with(b"version https://git-lfs") {
        "is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder"
    } else if start.starts_with(b"<!doctype") || start.starts_with(b"<html") {
        "is an HTML page; check the address, and that the server answers 404 for files that it lacks"
    } else {
        return None;
    };
    Some(Error(message.to_owned()))
}
