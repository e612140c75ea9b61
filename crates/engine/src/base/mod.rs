//! What every other module uses: errors, options, and what a platform supplies.

mod cancel;
mod config;
mod error;
mod modules;
mod options;
pub(crate) mod panics;
mod platform;
mod sizes;
mod visit;

pub use cancel::Cancel;
pub(crate) use config::{overlay, read_config, read_keys};
pub use error::{Error, ErrorCode, Result};
pub use modules::{Constraint, Decoder, DecoderFault, Grammars, Modules};
pub use options::{Event, Hub, Limits, LoadOptions, ModelOptions, Progress, Quant, Stage};
pub use platform::{Choice, Clock, FileInfo, Http, HttpRequest, HttpResponse, Platform, Source, Store};
pub use sizes::parse_size;
pub(crate) use sizes::{show_size, show_size_at_least};
pub use visit::Visit;
