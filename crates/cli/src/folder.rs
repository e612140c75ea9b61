//! A model in a local folder.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use async_trait::async_trait;
use ocellus_engine::{Choice, Error, ErrorCode, FileInfo, Result, Source};

pub(crate) struct Folder {
    /// The folder, or the config or GGUF file in it.
    path: PathBuf,
    name: String,
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    ErrorCode::Io.with(format!("{} cannot be read: {error}", path.display()))
}

impl Folder {
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() && path.extension().is_none_or(|extension| extension != "json" && extension != "gguf") {
            let message = format!(
                "{} is a file; name a GGUF file, or the folder that holds config.json and the weights",
                path.display()
            );
            return Err(ErrorCode::NotFound.with(message));
        }
        // A file may be a link into the Hugging Face cache, where it has no name and no neighbours.
        let whole = match path.file_name().filter(|_| !path.is_dir()) {
            Some(name) => path.with_file_name(".").canonicalize().map(|folder| folder.join(name)),
            None => path.canonicalize(),
        };
        let path = whole.map_err(|error| unreadable(path, &error))?;
        Ok(Self { name: path.display().to_string(), path })
    }

    fn locate(&self, file: &str) -> PathBuf {
        match (self.path.is_dir(), file) {
            (true, _) => self.path.join(file),
            (false, "config.json") if self.choice().model.is_none() => self.path.clone(),
            (false, _) => self.path.with_file_name(file),
        }
    }
}

#[async_trait(?Send)]
impl Source for Folder {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_local(&self) -> bool {
        true
    }

    fn choice(&self) -> Choice {
        let file = self
            .path
            .file_name()
            .and_then(|name| name.to_str())
            .filter(|name| name.ends_with(".gguf") && !self.path.is_dir());
        Choice { model: file.map(str::to_owned), projector: None }
    }

    async fn list(&self) -> Result<Vec<String>> {
        let entries = self.path.read_dir().into_iter().flatten().flatten();
        let mut names: Vec<String> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort();
        Ok(names)
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        let path = self.locate(file);
        match path.metadata() {
            Ok(metadata) => {
                let modified =
                    metadata.modified().ok().and_then(|time| time.duration_since(SystemTime::UNIX_EPOCH).ok());
                Ok(Some(FileInfo::new(Some(metadata.len()), modified.map(|time| time.as_nanos().to_string()))))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unreadable(&path, &error)),
        }
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        read_range(self.locate(file), range).await
    }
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
