//! Tool calls as a model reads and writes them: their format, the turns that show them, and parsing them from an answer.

mod arguments;
mod format;
mod kinds;
mod parser;
mod turns;

pub use format::{Syntax, ToolFormat};
pub(crate) use parser::CallParser;
pub use turns::{Turn, TurnPart};
