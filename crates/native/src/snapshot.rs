//! A model as Hugging Face's own tools have cached it, for when the hub is away.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use async_trait::async_trait;
use ocellus_engine::{Choice, FileInfo, Remote, Result, Source};

use crate::files;

/// Opens the hub's model of this id.
pub(crate) type OpenId = Box<dyn Fn(&str) -> Result<Rc<dyn Source>>>;

pub(crate) struct Snapshot {
    folder: PathBuf,
    name: String,
    choice: Choice,
    /// For an adapter's base model.
    open_id: OpenId,
}

impl Snapshot {
    /// The snapshot of a revision in a `repository` of that cache. It takes the place of `original`.
    pub fn find(repository: &Path, revision: &str, original: &dyn Source, open_id: OpenId) -> Option<Self> {
        let commit = std::fs::read_to_string(repository.join("refs").join(revision));
        let folder = repository.join("snapshots").join(commit.as_deref().map_or(revision, str::trim));
        folder.is_dir().then(|| Self { folder, name: original.name().to_owned(), choice: original.choice(), open_id })
    }
}

/// The files under a folder and its own folders, by their paths from it.
fn names_under(folder: &Path, depth: u32) -> Vec<String> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
    let expand = |name: String| match folder.join(&name) {
        inner if depth > 0 && inner.is_dir() => {
            names_under(&inner, depth - 1).iter().map(|file| format!("{name}/{file}")).collect()
        }
        _ => vec![name],
    };
    names.flat_map(expand).collect()
}

#[async_trait(?Send)]
impl Source for Snapshot {
    fn name(&self) -> &str {
        &self.name
    }

    /// What is made of it goes into the cache as if it came from the hub, and serves the hub's loads too.
    fn is_local(&self) -> bool {
        false
    }

    fn choice(&self) -> Choice {
        self.choice.clone()
    }

    fn base(&self, name: &str, revision: Option<&str>) -> Result<Rc<dyn Source>> {
        let base = (self.open_id)(&Remote::base_id(name, revision)?)?;
        Ok(base.spare().unwrap_or(base))
    }

    async fn list(&self) -> Result<Vec<String>> {
        let mut names = names_under(&self.folder, 2);
        names.sort();
        Ok(names)
    }

    async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        let path = self.folder.join(file);
        let Ok(metadata) = path.metadata() else { return Ok(None) };
        // A file there is a link to a blob that is named by its hash, except where the system has no links.
        let blob = path.read_link().ok().and_then(|blob| Some(blob.file_name()?.to_str()?.to_owned()));
        let hash =
            blob.filter(|name| [40, 64].contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let Some(hash) = hash else { return Ok(Some(files::describe(&metadata))) };
        let mut info = FileInfo::new(Some(metadata.len()), Some(hash.clone()));
        *(if hash.len() == 64 { &mut info.sha256 } else { &mut info.git_sha1 }) = Some(hash.clone());
        Ok(Some(info))
    }

    async fn read_range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        files::read_range(self.folder.join(file), range).await
    }
}
