//! Reading a local file, and what tells its versions apart.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ocellus_engine::{Error, ErrorCode, FileInfo, Result};

pub(crate) fn unreadable(path: &Path, error: &io::Error) -> Error {
    ErrorCode::Io.with(format!("{} cannot be read: {error}", path.display()))
}

pub(crate) fn describe(metadata: &Metadata) -> FileInfo {
    let modified = metadata.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
    let version = modified.filter(|&date| FileInfo::is_real_date(date)).map(|date| date.as_nanos().to_string());
    let mut info = FileInfo::new(Some(metadata.len()), version);
    info.touched = Some(touched(metadata));
    info
}

#[cfg(unix)]
fn touched(metadata: &Metadata) -> String {
    use std::os::unix::fs::MetadataExt;
    format!("{}.{}", metadata.ctime(), metadata.ctime_nsec())
}

/// A file that replaces another is mostly a new one.
#[cfg(not(unix))]
fn touched(metadata: &Metadata) -> String {
    format!("{:?}", metadata.created().ok())
}

pub(crate) async fn read_range(path: PathBuf, range: Range<u64>) -> Result<Vec<u8>> {
    blocking::unblock(move || read(&path, range).map_err(|error| unreadable(&path, &error))).await
}

fn read(path: &Path, range: Range<u64>) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let length = range.end.min(file.metadata()?.len()).saturating_sub(range.start);
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(range.start))?;
    file.take(length).read_to_end(&mut bytes)?;
    Ok(bytes)
}
