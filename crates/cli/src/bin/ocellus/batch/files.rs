//! Finding the pictures under a folder.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ocellus_engine::{ErrorCode, Result};
use ocellus_pictures::Format;
use walkdir::{DirEntry, WalkDir};

use crate::question::has_picture_ending;
use crate::terminal;

pub struct Found {
    pub path: PathBuf,
    /// Its path from the folder, with `/` between the parts.
    pub name: String,
}

/// Each picture and PDF file, in the order of their names. Links to files are followed, and links to folders are not.
/// What cannot be listed is warned of, if the search `is_first`.
pub fn find(folder: &Path, is_first: bool) -> Result<impl Iterator<Item = Found>> {
    folder
        .read_dir()
        .map_err(|error| ErrorCode::Io.with(format!("the folder {} cannot be read: {error}", folder.display())))?;
    let warn = move |error: &walkdir::Error| {
        if is_first {
            terminal::warn(&format!("{error}; its pictures are left out"));
        }
    };
    let entries =
        WalkDir::new(folder).sort_by_file_name().into_iter().filter_map(move |entry| entry.inspect_err(warn).ok());
    Ok(entries
        .filter(is_picture)
        .map(move |entry| Found { name: name_of(entry.path(), folder), path: entry.into_path() }))
}

fn is_picture(entry: &DirEntry) -> bool {
    let path = entry.path();
    // macOS leaves such a file beside each that it copies to a foreign disk.
    let is_companion = entry.file_name().as_encoded_bytes().starts_with(b"._");
    // A link that leads nowhere gets its error line, but reading a pipe might never end.
    let is_file = path.metadata().map_or(true, |metadata| metadata.is_file());
    is_file && !is_companion && (has_picture_ending(path) || (path.extension().is_none() && starts_as_picture(path)))
}

fn starts_as_picture(path: &Path) -> bool {
    let mut start = Vec::new();
    File::open(path).and_then(|file| file.take(16).read_to_end(&mut start)).is_ok() && Format::of(&start).is_some()
}

/// A byte that is not UTF-8 is written as `\xNN`, so that no two files get one name.
fn name_of(path: &Path, folder: &Path) -> String {
    let spell = |part: &std::ffi::OsStr| -> String {
        let chunks = part.as_encoded_bytes().utf8_chunks();
        chunks.map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
    };
    path.strip_prefix(folder).unwrap_or(path).iter().map(spell).collect::<Vec<_>>().join("/")
}
