//! The cache on disk: a file for each key.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use ocellus_engine::Store;

/// A [`Store`] in a folder. Several processes may share it, since a file appears whole, by renaming.
#[derive(Clone, Debug)]
pub struct DiskStore {
    root: PathBuf,
}

impl DiskStore {
    /// A store in `root`, which is made when something is first stored.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// The store in `OCELLUS_CACHE`, or else in `ocellus` in the user's cache folder.
    pub fn for_user() -> Self {
        let usual = || dirs::cache_dir().unwrap_or_else(std::env::temp_dir).join("ocellus");
        Self::new(std::env::var_os("OCELLUS_CACHE").filter(|path| !path.is_empty()).map_or_else(usual, PathBuf::from))
    }

    /// Runs file operations on the path of `key`, off the calling thread.
    async fn with<T: Send + 'static>(
        &self,
        key: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let path = self.root.join(key);
        blocking::unblock(move || work(&path).map_err(|error| format!("{}: {error}", path.display()))).await
    }
}

/// Treats a path that does not exist as empty.
fn or_absent<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

fn walk(path: &Path, key: &str) -> io::Result<Vec<(String, u64)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(path)? {
        let entry = entry?;
        let key = format!("{key}{}", entry.file_name().to_string_lossy());
        // Another process may rename or remove an entry meanwhile.
        found.extend(or_absent(entry.metadata().and_then(|metadata| {
            if metadata.is_dir() { walk(&entry.path(), &format!("{key}/")) } else { Ok(vec![(key, metadata.len())]) }
        }))?);
    }
    Ok(found)
}

#[async_trait(?Send)]
impl Store for DiskStore {
    async fn get(&self, key: &str) -> Option<Vec<u8>> {
        self.with(key, |path| fs::read(path)).await.ok()
    }

    async fn put(&self, key: &str, value: &[u8]) -> Result<(), String> {
        let value = value.to_vec();
        let write = move |path: &Path| {
            let folder = path.parent().unwrap_or(path);
            fs::create_dir_all(folder)?;
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            file.write_all(&value)?;
            file.persist(path)?;
            Ok(())
        };
        self.with(key, write).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, String> {
        let key = folder.to_owned();
        self.with(folder, move |path| or_absent(walk(path, &key))).await
    }

    async fn remove(&self, folder: &str) -> Result<(), String> {
        // A load may be adding files. It stops once it finds its model's name gone.
        let is_refilled = |outcome: &io::Result<()>| {
            outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::DirectoryNotEmpty)
        };
        let remove = move |path: &Path| {
            let mut tries = (0..20).map(|_| or_absent(fs::remove_dir_all(path)));
            tries.find(|outcome| !is_refilled(outcome)).unwrap_or_else(|| Err(io::ErrorKind::DirectoryNotEmpty.into()))
        };
        self.with(folder, remove).await
    }
}
