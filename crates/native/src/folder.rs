//! A model in a local folder.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use ocellus_engine::{Choice, ErrorCode, FileInfo, Hub, Remote, Result, Source};

use crate::files::{describe, read_range, unreadable};
use crate::hub_cache::WithHubCache;

pub(crate) struct Folder {
    /// The folder, or the config or GGUF file in it.
    path: PathBuf,
    name: String,
    title: String,
    /// Where an adapter's base model is looked up.
    hub: Hub,
}

impl Folder {
    pub fn open(path: &Path, hub: &Hub) -> Result<Self> {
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
        let whole = whole.map_err(|error| unreadable(path, &error))?;
        let last_names = [path.file_name(), whole.file_name(), whole.parent().and_then(Path::file_name)];
        let title = last_names.into_iter().flatten().find(|&name| name != "config.json").unwrap_or(whole.as_os_str());
        Ok(Self {
            name: whole.display().to_string(),
            title: title.display().to_string(),
            path: whole,
            hub: hub.clone(),
        })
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

    fn title(&self) -> &str {
        &self.title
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

    fn base(&self, name: &str, revision: Option<&str>) -> Result<Rc<dyn Source>> {
        // PEFT takes a relative path from the working directory, which is seldom that of the training.
        match [self.locate(name), PathBuf::from(name)].into_iter().find(|folder| folder.is_dir()) {
            Some(folder) => Ok(Rc::new(Self::open(&folder, &self.hub)?)),
            None => Ok(Rc::new(WithHubCache::open(&Remote::base_id(name, revision)?, &self.hub)?)),
        }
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
            Ok(metadata) => Ok(Some(describe(&metadata))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(unreadable(&path, &error)),
        }
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        read_range(self.locate(file), range).await
    }
}
