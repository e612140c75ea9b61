//! Reads a hub model's files from the cache of Hugging Face's own tools, where it has them.

use std::ops::Range;
use std::path::PathBuf;

use async_trait::async_trait;
use ocellus_engine::{Choice, FileInfo, Hub, Remote, Result, Source};

use crate::folder;

pub(crate) struct WithHubCache {
    remote: Remote,
    root: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Those tools keep their files under `~/.cache` on every system.
fn home() -> Option<PathBuf> {
    let caches = || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(caches()?.join("huggingface")))
}

/// The hub and the token that the environment, or a login with those tools, gives.
pub(crate) fn hub() -> Hub {
    let saved = || std::fs::read_to_string(home()?.join("token")).ok();
    Hub { url: variable("HF_ENDPOINT"), token: variable("HF_TOKEN").or_else(saved) }
}

impl WithHubCache {
    pub fn new(remote: Remote) -> Self {
        let root = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE")).map(PathBuf::from);
        Self { remote, root: root.or_else(|| Some(home()?.join("hub"))) }
    }

    /// A whole copy of the file as it is in the commit that is being read. A blob serves every commit that has it.
    fn copy_of(&self, file: &str) -> Option<PathBuf> {
        let ((id, commit), info) = (self.remote.commit()?, self.remote.known(file)?);
        let repository = self.root.as_ref()?.join(format!("models--{}", id.replace('/', "--")));
        let blob = info.version.filter(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let places = blob.map(|hash| repository.join("blobs").join(hash)).into_iter();
        let whole = |copy: std::fs::Metadata| copy.is_file() && info.size.is_none_or(|size| size == copy.len());
        places
            .chain([repository.join("snapshots").join(commit).join(file)])
            .find(|path| path.metadata().is_ok_and(whole))
    }
}

#[async_trait(?Send)]
impl Source for WithHubCache {
    fn name(&self) -> &str {
        self.remote.name()
    }

    fn is_local(&self) -> bool {
        false
    }

    fn choice(&self) -> Choice {
        self.remote.choice()
    }

    async fn list(&self) -> Result<Vec<String>> {
        self.remote.list().await
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        self.remote.info(file).await
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        match self.copy_of(file) {
            Some(path) => folder::read_range(path, range).await,
            None => self.remote.read_range(file, range).await,
        }
    }

    async fn read(&self, file: &str, limit: u64) -> Result<Vec<u8>> {
        match self.copy_of(file) {
            Some(path) => folder::read_range(path, 0..limit.saturating_add(1)).await,
            None => self.remote.read(file, limit).await,
        }
    }
}
