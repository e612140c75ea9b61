//! What callers of the crate use: an engine, and the functions that work on a model without keeping it loaded.

mod bench;
mod chat;
mod compare;
mod embed;
mod engine;
mod inspect;
mod loaded;
mod pack;
mod preview;
mod self_test;

pub use bench::{BenchOptions, BenchReport, Ceilings, KernelReport, PictureSpeed, TextSpeed, bench};
pub use compare::{Comparison, compare};
pub use engine::Engine;
pub use inspect::inspect;
pub use pack::pack;
pub use preview::{PictureReport, PromptReport, TileReport, preview};
pub use self_test::{KernelCheck, SelfTestReport, self_test};
