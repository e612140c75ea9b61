//! What a source has said about a model's files, kept so that the cache can stand in for it.
//!
//! These records name a revision. They are held back until the load has all of it, so that until then the cache
//! still describes the last whole one.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::{Cache, Stamp};
use crate::{Error, Result, Source, Store};

pub(crate) struct Records {
    pub(super) cache: Cache,
    knows_model: bool,
    is_of_load: bool,
    /// Why the source is not asked, if it is not.
    offline: Option<Error>,
    /// The source's answers in this attempt, as JSON.
    answers: RefCell<BTreeMap<String, Vec<u8>>>,
}

/// An entry for the cache.
pub(super) struct Entry {
    pub name: String,
    pub stamp: Stamp,
    pub bytes: Vec<u8>,
}

pub(super) fn info_entry(file: &str) -> String {
    format!("info {file}")
}

impl Records {
    pub async fn open(store: Option<Rc<dyn Store>>, source: &dyn Source) -> Self {
        let (mut cache, mut knows_model) = (Cache::open(store, source.name()).await, false);
        // Every load asks for one of these first.
        let firsts =
            [info_entry("config.json"), "list".to_owned(), info_entry(&source.choice().model.unwrap_or_default())];
        for entry in firsts {
            knows_model = knows_model || cache.get(&entry, Stamp::default()).await.is_some();
        }
        let is_of_load = knows_model && !cache.is_unfinished().await;
        if is_of_load {
            cache.protect().await;
        }
        Self { cache, knows_model, is_of_load, offline: None, answers: RefCell::default() }
    }

    pub(super) fn knows_model(&self) -> bool {
        self.knows_model
    }

    /// Whether the cache may hold the whole model.
    pub(super) fn is_of_load(&self) -> bool {
        self.is_of_load
    }

    /// From now on only the records answer. What they lack fails with `reason`.
    pub(super) fn stand_in_for_source(&mut self, reason: Error) {
        self.offline = Some(reason);
        self.cache.keep_to_last_revision();
    }

    pub(super) fn offline(&self) -> Option<&Error> {
        self.offline.as_ref()
    }

    pub(super) async fn has(&self, entry: &str) -> bool {
        self.cache.get(entry, Stamp::default()).await.is_some()
    }

    /// The answer to a question, which the source is asked once at most.
    pub(super) async fn answer<T>(&self, entry: &str, ask: impl Future<Output = Result<T>>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        let known = match self.offline {
            Some(_) => self.cache.get(entry, Stamp::default()).await,
            None => self.answers.borrow().get(entry).cloned(),
        };
        match (known.and_then(|text| serde_json::from_slice(&text).ok()), &self.offline) {
            (Some(answer), _) => Ok(answer),
            (None, Some(reason)) => Err(reason.clone()),
            (None, None) => {
                let answer = ask.await?;
                self.answers.borrow_mut().insert(entry.to_owned(), serde_json::to_vec(&answer).unwrap_or_default());
                Ok(answer)
            }
        }
    }

    /// Lets the source be asked again about the files that it lacked.
    pub(super) fn forget_absences(&self) {
        self.answers.borrow_mut().retain(|_, answer| answer != b"null");
    }

    /// The answers that the cache lacks, and whether it has another answer for any of them.
    async fn news(&self) -> (Vec<Entry>, bool) {
        let (mut news, mut contradicts) = (Vec::new(), false);
        for (name, bytes) in self.answers.take() {
            let before = self.cache.get(&name, Stamp::default()).await;
            if before.as_ref() != Some(&bytes) {
                contradicts |= before.is_some();
                news.push(Entry { name, stamp: Stamp::default(), bytes });
            }
        }
        (news, contradicts)
    }

    /// Makes the revision that was loaded the cached one, together with these `entries`.
    pub(super) async fn commit(&self, mut entries: Vec<Entry>) -> std::result::Result<(), String> {
        if self.offline.is_some() {
            return Ok(());
        }
        entries.extend(self.news().await.0);
        self.cache.commit(entries).await
    }

    /// Keeps what a look at the model has found, unless that is another revision than the cache holds.
    pub(super) async fn keep_look(&self, entries: Vec<Entry>) -> std::result::Result<(), String> {
        let (news, contradicts) = self.news().await;
        if self.offline.is_some() || (contradicts && self.is_of_load) {
            return Ok(());
        }
        for Entry { name, stamp, bytes } in entries.into_iter().chain(news) {
            self.cache.put(&name, stamp, &[&bytes]).await?;
        }
        Ok(())
    }
}
