//! The engine's platform outside a browser: folders, HTTP and a disk cache.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.

mod clock;
mod disk;
mod files;
mod folder;
mod http;
mod hub_cache;
mod settings;
mod snapshot;

pub use disk::DiskStore;
pub use http::tls_config;
pub use settings::{Settings, memory_bytes, platform};
