//! What is remembered about an adapter with its driver. It lies beside the cached models, and can always be found out again.

use std::rc::Rc;

use ocellus_gpu::Adapter;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Store;
use crate::storage::Stamp;

/// One adapter's notes, each a JSON value under a name.
#[derive(Clone)]
pub(super) struct Notes {
    store: Option<Rc<dyn Store>>,
    adapter: Stamp,
}

impl Notes {
    pub fn new(store: Option<Rc<dyn Store>>, adapter: &Adapter) -> Self {
        // That text has the adapter's name, its driver's version, its compiler and all that it offers.
        Self { store, adapter: Stamp::default().with(format!("{adapter:?}")) }
    }

    fn key(&self, name: &str) -> String {
        format!("adapters/{:016x}", self.adapter.with(name).value())
    }

    /// A note that is damaged counts as absent.
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&self.store.as_ref()?.get(&self.key(name)).await?).ok()
    }

    pub async fn write(&self, name: &str, note: &impl Serialize) {
        if let (Some(store), Ok(json)) = (&self.store, serde_json::to_vec(note)) {
            // A note that cannot be stored only costs the next load some time.
            _ = store.put(&self.key(name), &json).await;
        }
    }
}
