//! Loads a checkpoint as it was published and answers chat requests about text and pictures.
//!
//! The engine is async without a runtime and without `Send` bounds, so the same code runs natively
//! and in a browser. A [`Platform`] supplies what differs. The `ocellus` crate has the native one.

mod answer;
mod bench;
mod compare;
mod device;
mod engine;
mod error;
mod families;
mod inspect;
mod load;
mod model;
mod options;
mod pack;
mod panics;
mod picture;
mod platform;
mod prompt;
mod runner;
mod storage;
#[cfg(test)]
mod typescript;

pub use bench::{BenchOptions, BenchReport, Ceilings, KernelReport, PictureSpeed, TextSpeed, bench};
pub use compare::{Comparison, compare};
pub use device::{KernelCheck, SelfTestReport, self_test};
pub use engine::Engine;
pub use error::{Error, ErrorCode, Result};
pub use inspect::{AdapterReport, Inspection, MemoryReport, inspect};
pub use ocellus_chat as chat;
pub use ocellus_gpu::{Counters, Tuning, Variants};
pub use options::{Event, Limits, LoadOptions, ModelOptions, Progress, Quant, Stage, parse_size};
pub use pack::pack;
pub use panics::error_for_panic;
pub use picture::check_picture;
pub use platform::{Cancel, Choice, Clock, FileInfo, Http, HttpRequest, HttpResponse, Platform, Source, Store};
pub use prompt::{PictureReport, PromptReport, TileReport, preview};
pub use storage::{CachedModel, Hub, Remote, Visit, cached_models, remove_cached_model};
