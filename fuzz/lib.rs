//! What the fuzzers in `targets` hold the code to.

mod parsers;
pub mod pictures;
pub mod schemas;

pub use parsers::*;
