//! What is remembered about an adapter with its driver.

use std::rc::Rc;

use ocellus_plan::Notes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Adapter;

/// One adapter's notes, each a JSON value under a name.
#[derive(Clone)]
pub(super) struct AdapterNotes {
    notes: Option<Rc<dyn Notes>>,
    /// The adapter's name, its driver's version, its compiler and all that it offers.
    adapter: String,
}

impl AdapterNotes {
    pub fn new(notes: Option<Rc<dyn Notes>>, adapter: &Adapter) -> Self {
        Self { notes, adapter: format!("{adapter:?}") }
    }

    /// A note that is damaged counts as absent.
    pub async fn read<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_slice(&self.notes.as_ref()?.read(&[&self.adapter, name].concat()).await?).ok()
    }

    pub async fn write(&self, name: &str, note: &impl Serialize) {
        if let (Some(notes), Ok(json)) = (&self.notes, serde_json::to_vec(note)) {
            notes.write(&[&self.adapter, name].concat(), &json).await;
        }
    }
}
