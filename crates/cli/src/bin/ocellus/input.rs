//! Reading the files that a command names, where `-` is standard input.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use ocellus_engine::{ErrorCode, Result};

use crate::terminal;

pub const STDIN: &str = "-";
/// A program that starts this one often leaves its input open by mistake, which would look like a hang.
const SILENT_WAIT: Duration = Duration::from_secs(3);

pub fn name_of(path: &Path) -> String {
    if path == STDIN { "standard input".to_owned() } else { path.display().to_string() }
}

fn read_stdin(most: u64, bytes: &mut Vec<u8>) -> io::Result<usize> {
    let (reading, finished) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if finished.recv_timeout(SILENT_WAIT) == Err(RecvTimeoutError::Timeout) && !io::stdin().is_terminal() {
            terminal::note("Waiting for standard input to end. If there is none, add < /dev/null.");
        }
    });
    let count = io::stdin().take(most).read_to_end(bytes);
    drop(reading);
    count
}

/// Reads no more of a file than shows that it is past `limit`.
pub fn read_within(path: &Path, limit: u64, unreadable: ErrorCode) -> Result<Vec<u8>> {
    let (mut bytes, most, name) = (Vec::new(), limit.saturating_add(1), name_of(path));
    let read = match path == STDIN {
        true => read_stdin(most, &mut bytes),
        false => File::open(path).and_then(|file| file.take(most).read_to_end(&mut bytes)),
    };
    read.map_err(|error| unreadable.with(format!("{name} cannot be read: {error}")))?;
    if bytes.len() as u64 > limit {
        return Err(ErrorCode::TooLarge.with(format!("{name} is larger than the limit of {limit} bytes")));
    }
    Ok(bytes)
}

/// A file's text, without its byte order mark, its carriage returns and its last line breaks.
/// If it is not text, the error ends with `remedy`.
pub fn read_text(path: &Path, limit: u64, remedy: &str) -> Result<String> {
    let text = String::from_utf8(read_within(path, limit, ErrorCode::Io)?).ok().filter(|text| !text.contains('\0'));
    let not_text = || ErrorCode::InvalidRequest.with(format!("{} is not UTF-8 text; {remedy}", name_of(path)));
    let text = text.ok_or_else(not_text)?.replace("\r\n", "\n");
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches('\n').to_owned())
}
