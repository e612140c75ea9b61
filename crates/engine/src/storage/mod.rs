//! Getting at a model's files: over HTTP, and through the cache.

mod address;
mod attempts;
mod audit;
mod cache;
mod files;
mod hashes;
mod hub;
mod layered;
mod listing;
pub(crate) mod manifest;
mod paired;
mod records;
mod remote;
mod signed;
mod transfer;

pub(crate) use attempts::{with_files, with_source};
pub(crate) use audit::{Audit, Cuts, print};
pub(crate) use cache::{Shelf, Stamp};
pub(crate) use files::Files;
pub(crate) use hashes::{mismatch, sha256};
pub use listing::{CachedModel, cached_models, remove_cached_model};
pub use remote::Remote;
pub(crate) use remote::{changed, is_plain_name};
