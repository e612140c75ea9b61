//! A model's files, with the cache in front of them.

mod early;
mod samples;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use ocellus_formats::json;
use serde_json::Value;

use self::early::EarlyRead;
use super::audit::print;
use super::cache::{Shelf, Stamp};
use super::hashes::check_whole;
use super::layered::Layered;
use super::manifest::{MANIFEST, Manifest, Packed};
use super::records::{Records, info_entry};
use crate::base::show_size;
use crate::{Choice, Error, Event, FileInfo, Result, Source, Visit};

pub(crate) struct Files<'a> {
    own: Rc<dyn Source>,
    /// For an adapter: its own files over those of its base model.
    layered: OnceCell<Layered>,
    records: Records,
    visit: Visit,
    metadata_limit: u64,
    /// What has been looked up, with the print of a sample of the first weights that were read from it.
    seen: RefCell<BTreeMap<String, (FileInfo, Option<Sample>)>>,
    early: RefCell<Vec<EarlyRead>>,
    packed: OnceCell<Packed>,
    is_loaded: Cell<bool>,
    pub notify: &'a dyn Fn(Event),
}

type Sample = (Range<u64>, u64);

impl FileInfo {
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp::default().with_numbers(self.size).with(self.version.as_deref().unwrap_or_default())
    }
}

impl<'a> Files<'a> {
    pub(super) fn new(
        own: Rc<dyn Source>,
        records: Records,
        visit: Visit,
        metadata_limit: u64,
        notify: &'a dyn Fn(Event),
    ) -> Self {
        own.begin(&visit);
        let (layered, seen, early, packed, is_loaded) = Default::default();
        Self { own, layered, records, visit, metadata_limit, seen, early, packed, is_loaded, notify }
    }

    pub fn model(&self) -> &str {
        self.own.name()
    }

    pub fn is_local(&self) -> bool {
        self.layered.get().map_or(self.own.is_local(), Source::is_local)
    }

    pub fn is_packed(&self) -> bool {
        self.packed.get().is_some()
    }

    pub fn has_cache(&self) -> bool {
        self.records.cache.has_store()
    }

    /// Whether the cache has taken all that it was given so far.
    pub fn is_keeping(&self) -> bool {
        self.records.cache.is_keeping()
    }

    /// The cache, for a model that reads from it after its load.
    pub fn shelf(&self) -> Shelf {
        self.records.cache.shelf()
    }

    /// Whether a file lacks a hash that its user would count on. The hub has them. Someone who gives a plain URL
    /// is only told if its host does not even give versions.
    pub fn should_have_hash(&self, info: &FileInfo) -> bool {
        let is_download = !self.is_local() && !self.is_packed() && info.touched.is_none();
        is_download && info.sha256.is_none() && (info.version.is_none() || !self.model().contains("://"))
    }

    /// Why the source is not asked, if it is not. It might serve another revision than the records describe.
    fn offline(&self) -> Option<&Error> {
        self.records.offline().filter(|_| !self.is_local())
    }

    fn source(&self) -> Result<&dyn Source> {
        let source: &dyn Source = self.layered.get().map_or(&*self.own, |layered| layered);
        self.offline().map_or(Ok(source), |error| Err(error.clone()))
    }

    /// From now on, the files that this adapter lacks come from its base model.
    pub fn add_base(&self, name: &str, revision: Option<&str>) -> Result<()> {
        let base = self.own.base(name, revision)?;
        base.begin(&self.visit);
        self.layered.get_or_init(|| Layered::new(Rc::clone(&self.own), base));
        self.records.forget_absences();
        Ok(())
    }

    /// False if only the records answer, and they say nothing about this file.
    pub async fn can_look_up(&self, file: &str) -> bool {
        self.offline().is_none() || self.is_packed() || self.records.has(&info_entry(file)).await
    }

    pub async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        if let Some(packed) = self.packed.get() {
            return Ok(packed.info(file));
        }
        if let Some((info, _)) = self.seen.borrow().get(file) {
            return Ok(Some(info.clone()));
        }
        let ask = async { self.source()?.info(file).await };
        let info = if self.is_local() { ask.await? } else { self.records.answer(&info_entry(file), ask).await? };
        self.seen.borrow_mut().extend(info.clone().map(|info| (file.to_owned(), (info, None))));
        Ok(info)
    }

    pub fn choice(&self) -> Choice {
        self.own.choice()
    }

    /// The names of the source's files, as far as it tells.
    pub async fn list(&self) -> Result<Vec<String>> {
        let ask = async { self.source()?.list().await };
        if self.is_local() { ask.await } else { self.records.answer("list", ask).await }
    }

    /// The files that have been found so far.
    pub fn names_seen(&self) -> Vec<String> {
        self.seen.borrow().keys().cloned().collect()
    }

    /// From now on, files come from the parts that the model's manifest lists.
    pub async fn unpack(&self) -> Result<&Manifest> {
        let packed = self
            .parsed(MANIFEST, |bytes| {
                Packed::new(&json::parse(bytes).map_err(|fault| Error::in_file(MANIFEST, fault))?)
            })
            .await?;
        let packed = packed
            .ok_or_else(|| Error::in_file(MANIFEST, "is missing from this packed model; upload all of its files"))?;
        Ok(&self.packed.get_or_init(|| packed).manifest)
    }

    /// A small file as `parse` makes it, if the model has it. What cannot be parsed is not cached.
    pub async fn parsed<T>(&self, file: &str, parse: impl Fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let Some(info) = self.info(file).await? else { return Ok(None) };
        let entry = format!("{} {file}", if self.is_packed() { "packed" } else { "file" });
        let cached = self.recall_download(&entry, &info).await.filter(|bytes| info.agrees_with(bytes));
        if let Some(bytes) = cached.as_ref().filter(|_| self.trusts_cache_for(&info)) {
            return parse(bytes).map(Some);
        }
        let bytes = self.whole(file, &info).await?;
        let parsed = parse(&bytes)?;
        if !self.is_local() && cached.as_ref() != Some(&bytes) {
            self.keep(&entry, info.stamp(), &[&bytes]).await;
        }
        Ok(Some(parsed))
    }

    /// Without a version, only fetching a file again shows whether it has changed.
    fn trusts_cache_for(&self, info: &FileInfo) -> bool {
        info.version.is_some() || self.offline().is_some()
    }

    async fn recall_download(&self, entry: &str, info: &FileInfo) -> Option<Vec<u8>> {
        if self.is_local() { None } else { self.recall(entry, info.stamp()).await }
    }

    /// A small file from the source. If it arrives damaged, it is fetched once more.
    async fn whole(&self, file: &str, info: &FileInfo) -> Result<Vec<u8>> {
        let limit = self.metadata_limit;
        let too_large = || Error::in_file(file, format!("is larger than the limit of {}", show_size(limit)));
        let read = async || {
            let bytes = match self.packed.get() {
                _ if info.size.is_some_and(|size| size > limit) => return Err(too_large()),
                Some(packed) => packed.read(self.source()?, file, 0..u64::MAX).await?,
                None => self.source()?.read(file, limit).await?,
            };
            if bytes.len() as u64 > limit { Err(too_large()) } else { Ok(bytes) }
        };
        let first = read().await?;
        if check_whole(file, &first, info).is_ok() {
            return Ok(first);
        }
        let second = read().await?;
        check_whole(file, &second, info).map(|()| second)
    }

    /// A small file, if the model has it.
    pub async fn read(&self, file: &str) -> Result<Option<Vec<u8>>> {
        self.parsed(file, |bytes| Ok(bytes.to_vec())).await
    }

    /// A JSON file, or null if the model lacks it.
    pub async fn json(&self, file: &str) -> Result<Value> {
        let parse = |bytes: &[u8]| json::parse(bytes).map_err(|fault| Error::in_file(file, fault));
        Ok(self.parsed(file, parse).await?.unwrap_or_default())
    }

    /// Exactly this range, from the source.
    pub async fn range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let bytes = match self.packed.get() {
            _ if range.is_empty() => return Ok(Vec::new()),
            Some(packed) => packed.read(self.source()?, file, range.clone()).await?,
            None => self.source()?.read_range(file, range.clone()).await?,
        };
        if bytes.len() as u64 != range.end - range.start {
            let fault = format!("is truncated: it ends before byte {}; download it again", range.end);
            return Err(Error::in_file(file, fault));
        }
        // Two versions of a file may have the same header.
        if let Some((_, sample @ None)) = self.seen.borrow_mut().get_mut(file).filter(|_| range.start > 0) {
            let part = &bytes[..bytes.len().min(4096)];
            *sample = Some((range.start..range.start + part.len() as u64, print(part)));
        }
        Ok(bytes)
    }

    /// Says that all of the model has been read, and has passed its checks.
    pub fn mark_loaded(&self) {
        self.is_loaded.set(true);
    }

    /// Stores what was held back, once the work on the files has succeeded.
    pub(super) async fn finish(&self) {
        let is_loaded = self.is_loaded.get();
        let early = self.early_entries(is_loaded);
        self.report(match is_loaded {
            true => self.records.commit(early).await,
            false => self.records.keep_look(early).await,
        });
    }

    /// Says of an entry whether the cache has one of that name.
    pub async fn cached_entries(&self) -> impl Fn(&str) -> bool {
        self.records.cache.entries().await
    }

    pub async fn recall(&self, entry: &str, stamp: Stamp) -> Option<Vec<u8>> {
        self.records.cache.get(entry, stamp).await
    }

    /// Caches these parts as one entry.
    pub async fn keep(&self, entry: &str, stamp: Stamp, parts: &[&[u8]]) {
        self.report(self.records.cache.put(entry, stamp, parts).await);
    }

    fn report(&self, stored: std::result::Result<(), String>) {
        if let Err(error) = stored {
            (self.notify)(Event::Warning(format!("the model will not be cached: {error}")));
        }
    }
}
