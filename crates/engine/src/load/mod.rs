//! From a checkpoint's files to weights on the GPU.
//!
//! [`Checkpoint`] reads configs and headers. A family describes its model to a [`Builder`], which
//! makes a [`Blueprint`]: every buffer and program, with no weight fetched yet. [`upload`] then
//! streams the weights in.

mod adapter;
mod blueprint;
mod builder;
mod checkpoint;
mod chunk;
mod fetch;
mod gguf;
mod rows;
mod schedule;
mod shard;
pub(crate) mod tensors;
mod text;
mod update;
mod upload;

pub(crate) use blueprint::Blueprint;
pub(crate) use builder::{Builder, Precision};
pub(crate) use checkpoint::{Checkpoint, Origin, overlay, read_config};
pub(crate) use chunk::{Chunk, randomize};
pub(crate) use fetch::{Arrival, fetch};
pub(crate) use rows::Rows;
pub(crate) use text::TextFiles;
pub(crate) use upload::{STAGING_BYTES, upload};
