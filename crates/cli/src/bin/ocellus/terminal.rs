//! Writing to the terminal. Models and checkpoints supply text, so none of it may act as an escape sequence.

use std::io::{self, IsTerminal, Write};

use ocellus::{Error, ErrorCode, Result};

fn harmless(text: &str) -> String {
    text.replace(|character: char| character.is_control() && !matches!(character, '\n' | '\t'), "")
}

/// Writes to stdout at once. A pipe gets the text unchanged.
pub fn print(text: &str) -> Result<()> {
    let mut out = io::stdout().lock();
    let text = if out.is_terminal() { harmless(text) } else { text.to_owned() };
    let outcome = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    outcome.map_err(|error| ErrorCode::Io.with(format!("the output cannot be written: {error}")))
}

pub fn print_line(text: &str) -> Result<()> {
    print(&format!("{text}\n"))
}

/// Writes a line to stderr.
pub fn note(text: &str) {
    _ = writeln!(io::stderr(), "{}", harmless(text));
}

pub fn warn(text: &str) {
    note(&format!("warning: {text}"));
}

pub fn report(error: &Error) {
    note(&format!("error ({}): {error}", error.code.name()));
}
