//! Tool calls as a model reads and writes them: their format, the turns that show them, and parsing them from an answer.

mod format;
mod parser;
mod turns;

pub use format::ToolFormat;
pub(crate) use parser::CallParser;
pub use turns::Turn;
