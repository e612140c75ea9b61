//! From a model's files to weights on a device.
//!
//! [`open_checkpoint`] reads configs and headers. Its family then describes the model, which gives a [`Blueprint`]:
//! every buffer and program, with no weight fetched yet. [`upload`] streams the weights in.

mod blueprint;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod cache_keys;
mod device;
mod draft;
mod fetch;
mod host_table;
mod inspection;
mod open;
mod schedule;
mod sizing;
mod upload;

pub(crate) use blueprint::Blueprint;
pub(crate) use device::open_device;
pub(crate) use draft::{ChatWork, Work, only_embeds};
pub(crate) use fetch::{Arrival, cached_bytes, fetch};
pub(crate) use host_table::HostTable;
pub use inspection::{AdapterReport, Inspection, MemoryReport};
pub(crate) use open::{is_bare_config, look_at, open_checkpoint, open_config};
pub(crate) use upload::upload;
