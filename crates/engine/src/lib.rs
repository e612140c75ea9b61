//! Loads a checkpoint as it was published and answers chat requests about text and pictures.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.
//!
//! The engine is async without a runtime and without `Send` bounds, so the same code runs natively
//! and in a browser. A [`Platform`] supplies what differs, the back end included.
//! docs/architecture.md has the order of the modules.

mod answer;
mod api;
mod base;
mod checkpoint;
#[cfg(not(target_arch = "wasm32"))]
mod document;
mod families;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod fixtures;
#[cfg(not(target_arch = "wasm32"))]
mod linked;
mod load;
mod model;
mod picture;
mod prompt;
mod run;
mod storage;
#[cfg(test)]
mod typescript;

pub use api::{
    BenchOptions, BenchReport, Ceilings, Comparison, Engine, KernelCheck, KernelReport, PictureReport, PictureSpeed,
    PromptReport, SelfTestReport, TextSpeed, TileReport, bench, compare, inspect, pack, preview, self_test,
};
pub use base::panics::error_for_panic;
pub use base::{
    Cancel, Choice, Clock, Constraint, Decoder, DecoderFault, Error, ErrorCode, Event, FileInfo, Grammars, Http,
    HttpRequest, HttpResponse, Hub, Limits, LoadOptions, ModelOptions, Modules, Platform, Progress, Quant, Result,
    Source, Stage, Store, Visit, parse_size,
};
#[cfg(not(target_arch = "wasm32"))]
pub use linked::LinkedModules;
pub use load::{AdapterReport, Inspection, MemoryReport};
pub use model::VideoSampling;
pub use ocellus_chat as chat;
pub use ocellus_plan::Counters;
#[cfg(not(target_arch = "wasm32"))]
pub use picture::{check_picture, decode_picture};
pub use storage::{CachedModel, Remote, cached_models, remove_cached_model};
