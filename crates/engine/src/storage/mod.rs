//! Getting at a model's files: over HTTP, and through the cache.

mod audit;
mod cache;
mod files;
mod hub;
pub(crate) mod manifest;
mod paired;
mod remote;
mod transfer;

pub(crate) use audit::{Audit, Cuts, mismatch, print, sha256};
pub(crate) use cache::Stamp;
pub use cache::{CachedModel, cached_models, remove_cached_model};
pub(crate) use files::Files;
pub use hub::Hub;
pub use remote::Remote;
pub(crate) use remote::{changed, is_plain_name};
