//! The cache's layout, the same on disk and in IndexedDB. `docs/loading.md` describes it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::hash::Hasher;
use std::rc::Rc;

use serde::Serialize;
use twox_hash::XxHash64;

use crate::{ErrorCode, Result, Store};

/// The folder of this version of the layout.
const ROOT: &str = "v1/";
/// The entry that holds a model's name.
const NAME: &str = "name";

/// A hash of all that an entry was made from. An entry with another stamp counts as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp(u64);

impl Stamp {
    pub fn with(self, bytes: impl AsRef<[u8]>) -> Self {
        Self(XxHash64::oneshot(self.0, bytes.as_ref()))
    }

    pub fn with_numbers(self, numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut hasher = XxHash64::with_seed(self.0);
        numbers.into_iter().for_each(|number| hasher.write(&number.to_le_bytes()));
        Self(hasher.finish())
    }

    pub fn value(self) -> u64 {
        self.0
    }

    /// What ends an entry. Seeding the checksum with the stamp lets one comparison find both
    /// damage and a change of source.
    fn seal(self, payload: &[u8]) -> [u8; 8] {
        self.with(payload).0.to_le_bytes()
    }
}

fn hex(text: &str) -> String {
    format!("{:016x}", Stamp::default().with(text).0)
}

fn folder(model: &str) -> String {
    format!("{ROOT}{}/", hex(model))
}

/// One model's entries.
pub(crate) struct Cache {
    store: Option<Rc<dyn Store>>,
    model: String,
    named: Cell<bool>,
    writable: Cell<bool>,
}

impl Cache {
    pub fn new(store: Option<Rc<dyn Store>>, model: &str) -> Self {
        Self { store, model: model.to_owned(), named: Cell::new(false), writable: Cell::new(true) }
    }

    pub async fn get(&self, entry: &str, stamp: Stamp) -> Option<Vec<u8>> {
        let mut value = self.store.as_ref()?.get(&(folder(&self.model) + &hex(entry))).await?;
        let seal = value.split_off(value.len().checked_sub(8)?);
        (seal == stamp.seal(&value)).then_some(value)
    }

    /// Stores an entry. The first failure is returned, and after it nothing more is stored.
    pub async fn put(&self, entry: &str, stamp: Stamp, parts: &[&[u8]]) -> std::result::Result<(), String> {
        let Some(store) = self.store.as_ref().filter(|_| self.writable.get()) else { return Ok(()) };
        let folder = folder(&self.model);
        let write = async {
            if !self.named.replace(true) {
                store.put(&format!("{folder}{NAME}"), self.model.as_bytes()).await?;
            }
            let mut value = [parts, &[&[0; 8]]].concat().concat();
            if let Some((payload, seal)) = value.split_last_chunk_mut() {
                *seal = stamp.seal(payload);
            }
            store.put(&format!("{folder}{}", hex(entry)), &value).await
        };
        write.await.or_else(|error| if self.writable.replace(false) { Err(error) } else { Ok(()) })
    }

    pub async fn clear(&self) {
        if let Some(store) = &self.store {
            // A store that cannot remove could not have stored either.
            _ = store.remove(&folder(&self.model)).await;
        }
    }
}

/// A model that has entries in the cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct CachedModel {
    /// Its name, as [`remove_cached_model`] takes it.
    pub model: String,
    /// The size of its entries.
    pub bytes: u64,
}

fn failed(error: String) -> crate::Error {
    ErrorCode::Io.with(format!("the model cache cannot be used: {error}"))
}

/// The models in the cache, by name.
pub async fn cached_models(store: &dyn Store) -> Result<Vec<CachedModel>> {
    let mut sizes = BTreeMap::<String, u64>::new();
    for (key, bytes) in store.list(ROOT).await.map_err(failed)? {
        *sizes.entry(key.rsplit_once('/').map_or("", |(folder, _)| folder).to_owned()).or_default() += bytes;
    }
    let mut models = Vec::new();
    for (folder, bytes) in sizes {
        if let Some(name) = store.get(&format!("{folder}/{NAME}")).await {
            models.push(CachedModel { model: String::from_utf8_lossy(&name).into_owned(), bytes });
        }
    }
    models.sort_by(|a, b| a.model.cmp(&b.model));
    Ok(models)
}

/// Removes a model's entries, and says whether it had any.
pub async fn remove_cached_model(store: &dyn Store, model: &str) -> Result<bool> {
    let found = !store.list(&folder(model)).await.map_err(failed)?.is_empty();
    store.remove(&folder(model)).await.map_err(failed)?;
    Ok(found)
}
