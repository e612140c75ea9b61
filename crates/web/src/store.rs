//! The cache in IndexedDB.

use async_trait::async_trait;
use futures_channel::oneshot;
use futures_util::future::try_join;
use idb::{Database, KeyRange, ObjectStore, Query, TransactionMode};
use js_sys::Uint8Array;
use ocellus_engine::Store;
use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::spawn_local;

const DATABASE: &str = "ocellus";
const VALUES: &str = "values";
/// Each value's size under the same key, so that listing reads no value.
const SIZES: &str = "sizes";

pub struct IndexedStore(Database);

fn explain(error: idb::Error) -> String {
    format!("IndexedDB failed: {error}")
}

/// Waits for an operation in a task of its own. IndexedDB calls an operation's handlers even if the load that started
/// it has been dropped, and a handler that was dropped with it would throw.
async fn finished<T: 'static>(operation: impl IntoFuture<Output = T, IntoFuture: 'static>) -> T {
    let operation = operation.into_future();
    let (sender, outcome) = oneshot::channel();
    spawn_local(async move { _ = sender.send(operation.await) });
    outcome.await.expect("a spawned task runs to its end")
}

/// The keys under `folder`. Keys are ASCII, so none sorts after U+FFFF.
fn under(folder: &str) -> Result<Query, idb::Error> {
    Ok(KeyRange::bound(&folder.into(), &format!("{folder}\u{ffff}").into(), None, None)?.into())
}

impl IndexedStore {
    pub async fn open() -> Result<Self, String> {
        let builder = Database::builder(DATABASE).version(1);
        let builder =
            builder.add_object_store(ObjectStore::builder(VALUES)).add_object_store(ObjectStore::builder(SIZES));
        finished(async { builder.build().await.map(Self) }).await.map_err(explain)
    }

    fn reader(&self, store: &str) -> Result<ObjectStore, idb::Error> {
        self.0.transaction(&[store], TransactionMode::ReadOnly)?.object_store(store)
    }

    /// Changes values and sizes together, and waits until that is committed.
    async fn change(
        &self,
        work: impl FnOnce(ObjectStore, ObjectStore) -> Result<(), idb::Error>,
    ) -> Result<(), String> {
        let commit = async {
            let transaction = self.0.transaction(&[VALUES, SIZES], TransactionMode::ReadWrite)?;
            work(transaction.object_store(VALUES)?, transaction.object_store(SIZES)?)?;
            finished(transaction).await
        };
        let committed = commit.await.map_err(explain)?.is_committed();
        committed
            .then_some(())
            .ok_or_else(|| "IndexedDB refused the write; the site's storage quota may be full".to_owned())
    }
}

impl Drop for IndexedStore {
    fn drop(&mut self) {
        self.0.close();
    }
}

#[async_trait(?Send)]
impl Store for IndexedStore {
    async fn get(&self, key: &str) -> Option<Vec<u8>> {
        let value = finished(self.reader(VALUES).ok()?.get(JsValue::from(key)).ok()?).await.ok()??;
        Some(value.dyn_into::<Uint8Array>().ok()?.to_vec())
    }

    async fn put(&self, key: &str, value: &[u8]) -> Result<(), String> {
        let key = JsValue::from(key);
        self.change(|values, sizes| {
            values.put(&Uint8Array::from(value), Some(&key))?;
            sizes.put(&value.len().into(), Some(&key)).map(drop)
        })
        .await
    }

    async fn list(&self, folder: &str) -> Result<Vec<(String, u64)>, String> {
        let read = async {
            let store = self.reader(SIZES)?;
            let keys = store.get_all_keys(Some(under(folder)?), None)?;
            let sizes = store.get_all(Some(under(folder)?), None)?;
            try_join(finished(keys), finished(sizes)).await
        };
        let (keys, sizes) = read.await.map_err(explain)?;
        Ok(keys.iter().zip(sizes).filter_map(|(key, size)| Some((key.as_string()?, size.as_f64()? as u64))).collect())
    }

    async fn remove(&self, folder: &str) -> Result<(), String> {
        self.change(|values, sizes| {
            values.delete(under(folder)?)?;
            sizes.delete(under(folder)?).map(drop)
        })
        .await
    }
}
