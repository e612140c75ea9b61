//! Getting at a model's files: over HTTP, and through the cache.

mod cache;
mod files;
mod remote;

pub(crate) use cache::Stamp;
pub use cache::{CachedModel, cached_models, remove_cached_model};
pub(crate) use files::Files;
pub(crate) use remote::is_plain_name;
pub use remote::{Hub, Remote};
