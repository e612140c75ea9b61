//! Reads a hub model's files from the cache of Hugging Face's own tools, where it has them.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use async_trait::async_trait;
use ocellus_engine::{Choice, ErrorCode, FileInfo, Hub, Remote, Result, Source, Visit};

use crate::clock::SystemClock;
use crate::files;
use crate::http::Client;
use crate::snapshot::{OpenId, Snapshot};

pub(crate) struct WithHubCache {
    remote: Remote,
    hub: Hub,
    root: Option<PathBuf>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn is_switched_on(name: &str) -> bool {
    variable(name).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_ascii_lowercase().as_str()))
}

/// Those tools keep their files under `~/.cache` on every system.
fn home() -> Option<PathBuf> {
    let caches = || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(caches()?.join("huggingface")))
}

/// The hub and the token that the environment, or a login with those tools, gives.
pub(crate) fn hub() -> Hub {
    let file = || variable("HF_TOKEN_PATH").map(PathBuf::from).or_else(|| Some(home()?.join("token")));
    let token = variable("HF_TOKEN").or_else(|| std::fs::read_to_string(file()?).ok());
    Hub { url: variable("HF_ENDPOINT"), token: token.filter(|_| !is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) }
}

impl WithHubCache {
    /// `model` is a hub id or a URL.
    pub fn open(model: &str, hub: &Hub) -> Result<Self> {
        let remote = Remote::new(model, hub.clone(), Rc::new(Client::new()), Rc::new(SystemClock::new()))?;
        let root = variable("HF_HUB_CACHE").or_else(|| variable("HUGGINGFACE_HUB_CACHE")).map(PathBuf::from);
        Ok(Self { remote, hub: hub.clone(), root: root.or_else(|| Some(home()?.join("hub"))) })
    }

    /// The model's files, unless the environment forbids asking the hub for them.
    fn online(&self) -> Result<&Remote> {
        match self.remote.revision().is_some() && is_switched_on("HF_HUB_OFFLINE") {
            true => {
                Err(ErrorCode::DownloadFailed
                    .with(format!("HF_HUB_OFFLINE forbids asking the hub for {}", self.name())))
            }
            false => Ok(&self.remote),
        }
    }

    fn repository(&self, id: &str) -> Option<PathBuf> {
        Some(self.root.as_ref()?.join(format!("models--{}", id.replace('/', "--"))))
    }

    /// A whole copy of the file as it is in the commit that is being read. A blob serves every commit that has it.
    fn copy_of(&self, file: &str) -> Option<PathBuf> {
        let ((id, commit), info) = (self.remote.commit()?, self.remote.known(file)?);
        let repository = self.repository(id)?;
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

    fn begin(&self, visit: &Visit) {
        self.remote.begin(visit);
    }

    fn spare(&self) -> Option<Rc<dyn Source>> {
        let (id, revision) = self.remote.revision()?;
        let hub = self.hub.clone();
        let open_id: OpenId = Box::new(move |id| Ok(Rc::new(Self::open(id, &hub)?)));
        Some(Rc::new(Snapshot::find(&self.repository(id)?, &revision, self, open_id)?))
    }

    fn base(&self, name: &str, revision: Option<&str>) -> Result<Rc<dyn Source>> {
        Ok(Rc::new(Self::open(&Remote::base_id(name, revision)?, &self.hub)?))
    }

    async fn list(&self) -> Result<Vec<String>> {
        self.online()?.list().await
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        self.online()?.info(file).await
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        match self.copy_of(file) {
            Some(path) => files::read_range(path, range).await,
            None => self.remote.read_range(file, range).await,
        }
    }

    async fn read(&self, file: &str, limit: u64) -> Result<Vec<u8>> {
        if let Some((path, info)) = self.copy_of(file).zip(self.remote.known(file)) {
            let bytes = files::read_range(path, 0..limit.saturating_add(1)).await?;
            // People edit the files in that cache.
            if info.agrees_with(&bytes) {
                return Ok(bytes);
            }
        }
        self.remote.read(file, limit).await
    }
}
