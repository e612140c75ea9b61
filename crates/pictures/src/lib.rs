//! Picture files as upright RGB pixels. An error completes a sentence about the picture.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.
//!
//! The `image` crate is built without optimization, since most of it goes unused. So whatever touches every pixel
//! calls only its generic functions, which are compiled here. The methods of its `DynamicImage` are not generic.

pub mod data_url;
mod decode;
mod faults;
mod fax;
mod format;
mod jpeg;
mod orientation;
mod samples;
mod tiff;

pub use decode::{Decoders, is_rare};
pub use format::{ANY_BYTE, Format, SIGNATURES, is_pdf};
pub use samples::{opaque, over_white, to_png};
