//! Listing and removing the models in the cache.

use std::collections::BTreeMap;

use serde::Serialize;

use super::cache::{NAME, ROOT, UNFINISHED, folder};
use crate::{ErrorCode, Remote, Result, Store};

/// A model that has entries in the cache.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct CachedModel {
    /// Its name, as [`remove_cached_model`] takes it.
    pub model: String,
    /// The size of its entries.
    pub bytes: u64,
    /// Whether a load of it has ended. A look at a model, or a load that was stopped or refused, leaves only a part.
    pub whole: bool,
}

fn failed(error: String) -> crate::Error {
    ErrorCode::Io.with(format!("the model cache cannot be used: {error}"))
}

/// A model's folder in the cache.
pub(super) struct Folder {
    pub folder: String,
    /// Folders that earlier versions named with different secrets have the same one.
    pub model: String,
    pub bytes: u64,
    pub whole: bool,
}

pub(super) async fn folders(store: &dyn Store) -> std::result::Result<Vec<Folder>, String> {
    let mut sizes = BTreeMap::<String, u64>::new();
    for (key, bytes) in store.list(ROOT).await? {
        *sizes.entry(key.split_inclusive('/').take(2).collect()).or_default() += bytes;
    }
    // Other programs leave files such as .DS_Store there.
    sizes.retain(|folder, _| folder.ends_with('/'));
    let mut folders = Vec::new();
    for (folder, bytes) in sizes {
        let name = store.get(&format!("{folder}{NAME}")).await;
        let whole = name.is_some() && store.get(&format!("{folder}{UNFINISHED}")).await.is_none();
        // A load that was killed while its model was being removed may have left entries without a name.
        let unnamed = || format!("unnamed:{}", folder[ROOT.len()..].trim_end_matches('/'));
        let model = name.map_or_else(unnamed, |name| shown(&String::from_utf8_lossy(&name)));
        folders.push(Folder { folder, model, bytes, whole });
    }
    Ok(folders)
}

fn shown(name: &str) -> String {
    if name.contains("://") { Remote::cache_name(name) } else { name.to_owned() }
}

/// The models in the cache, by name.
pub async fn cached_models(store: &dyn Store) -> Result<Vec<CachedModel>> {
    let mut models = BTreeMap::new();
    for Folder { model, bytes, whole, .. } in folders(store).await.map_err(failed)? {
        let entry = models.entry(model.clone()).or_insert(CachedModel { model, bytes: 0, whole: false });
        entry.bytes += bytes;
        entry.whole |= whole;
    }
    Ok(models.into_values().collect())
}

/// Removes a model's entries, and says whether it had any.
pub async fn remove_cached_model(store: &dyn Store, model: &str) -> Result<bool> {
    let (model, mut found) = (shown(model), false);
    let named = folders(store).await.map_err(failed)?.into_iter().filter(|other| other.model == model);
    for folder in named.map(|named| named.folder).chain([folder(&model)]) {
        found |= !store.list(&folder).await.map_err(failed)?.is_empty();
        store.remove(&folder).await.map_err(failed)?;
    }
    Ok(found)
}
