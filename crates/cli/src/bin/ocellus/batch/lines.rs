//! The file of results, which has a line of JSON for each picture.

use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use ocellus_engine::{Error, ErrorCode, Result};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

/// How every line starts.
const START: &[u8] = br#"{"file":"#;

pub struct Lines {
    file: File,
    path: PathBuf,
    /// How many of all its lines are errors.
    pub errors: u64,
}

#[derive(Deserialize)]
struct Line {
    file: String,
    error: Option<IgnoredAny>,
}

/// Whether these bytes are what a stop leaves of a line. After a power cut they may be zeros.
fn is_torn(line: &[u8]) -> bool {
    let written = line.split(|&byte| byte == 0).next().unwrap_or_default();
    !line.ends_with(b"\n") && (written.starts_with(START) || START.starts_with(written))
}

impl Lines {
    /// Opens the file to append to it, and gives the pictures that have a line.
    pub fn open(path: &Path) -> Result<(Self, HashSet<String>)> {
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
        let file = file.map_err(|error| failure(path, &error))?;
        let refusal = |fault: &str| ErrorCode::InvalidRequest.with(format!("{} {fault}", path.display()));
        let mut lines = Self { file, path: path.to_owned(), errors: 0 };
        // What goes to a pipe or a terminal cannot be read again.
        if !path.is_file() {
            lines.file = File::options().append(true).open(path).map_err(|error| failure(path, &error))?;
            return Ok((lines, HashSet::new()));
        }
        // Some network drives have no locks, and that is no reason to stop.
        if let Err(TryLockError::WouldBlock) = lines.file.try_lock() {
            return Err(refusal("is being written by another batch; wait for that, or choose another --out"));
        }
        match lines.read().map_err(|error| failure(path, &error))? {
            Ok(done) => Ok((lines, done)),
            Err(number) => Err(refusal(&format!(
                "holds something other than a batch's results in line {number}; choose another --out"
            ))),
        }
    }

    /// Reads all lines, and mends the end of the file. It fails with the number of a line that is no result.
    fn read(&mut self) -> io::Result<std::result::Result<HashSet<String>, u64>> {
        let mut reader = BufReader::new(&self.file);
        let mut done = HashSet::new();
        let mut length = 0;
        for number in 1.. {
            let mut bytes = Vec::new();
            if reader.read_until(b'\n', &mut bytes)? == 0 {
                break;
            }
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
            match serde_json::from_slice::<Line>(text) {
                Ok(line) => {
                    self.errors += u64::from(line.error.is_some());
                    done.insert(line.file);
                }
                Err(_) if text.trim_ascii().is_empty() => {}
                Err(_) if is_torn(text) => {
                    return self.cut(length).map(|()| Ok(done));
                }
                Err(_) => return Ok(Err(number)),
            }
            length += bytes.len() as u64;
            if !bytes.ends_with(b"\n") {
                return (&self.file).write_all(b"\n").map(|()| Ok(done));
            }
        }
        Ok(Ok(done))
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.file.set_len(length)?;
        (&self.file).seek(SeekFrom::End(0)).map(drop)
    }

    /// Appends a line in one write. Its first key is `file`.
    pub fn append(&mut self, line: &Value) -> Result<()> {
        self.errors += u64::from(line.get("error").is_some());
        self.file.write_all(format!("{line}\n").as_bytes()).map_err(|error| failure(&self.path, &error))
    }
}

fn failure(path: &Path, error: &io::Error) -> Error {
    ErrorCode::Io.with(format!("{} cannot be written: {error}", path.display()))
}
