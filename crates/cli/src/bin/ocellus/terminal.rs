//! Writing to the terminal. Models and checkpoints supply text, so none of it may act as an escape sequence.

use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use ocellus_engine::{Error, ErrorCode, Result};

static HAS_PRINTED: AtomicBool = AtomicBool::new(false);
static READER_HAS_LEFT: AtomicBool = AtomicBool::new(false);

fn harmless(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "")
}

/// Writes to stdout at once. A pipe gets the text unchanged.
pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    let text = if out.is_terminal() { harmless(text) } else { text.to_owned() };
    let outcome = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    HAS_PRINTED.store(true, Ordering::Relaxed);
    outcome.map_err(|error| {
        READER_HAS_LEFT.store(error.kind() == io::ErrorKind::BrokenPipe, Ordering::Relaxed);
        ErrorCode::Io.with(format!("the output cannot be written: {error}"))
    })
}

pub fn has_printed() -> bool {
    HAS_PRINTED.load(Ordering::Relaxed)
}

/// Whether stdout is a pipe whose reader wants no more, as with `head`.
pub fn reader_has_left() -> bool {
    READER_HAS_LEFT.load(Ordering::Relaxed)
}

pub fn print_line(text: &str) -> Result<()> {
    print(&format!("{text}\n"))
}

/// Writes a line to stderr.
pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// Writes a piece of the model's thoughts to stderr, dimmed in a terminal.
pub fn think(text: &str) {
    let (start, end) = if io::stderr().is_terminal() { ("\x1b[2m", "\x1b[0m") } else { ("", "") };
    _ = write!(io::stderr(), "{start}{}{end}", harmless(text));
}

pub fn warn(text: &str) {
    note(&format!("warning: {text}"));
}

pub fn report(error: &Error) {
    note(&format!("error ({}): {error}", error.code.name()));
}
