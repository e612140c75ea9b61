//! A model's files, with the cache in front of them.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use ocellus_formats::json;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::audit::{check_whole, print};
use super::cache::{Cache, Stamp};
use super::changed;
use super::manifest::{MANIFEST, Manifest, Packed};
use crate::options::show_size;
use crate::{Choice, Error, ErrorCode, Event, FileInfo, Platform, Result, Source};

pub(crate) struct Files<'a> {
    source: &'a dyn Source,
    cache: Cache,
    metadata_limit: u64,
    /// Why the source is not asked any more.
    offline: OnceCell<Error>,
    /// What has been looked up, with the print of a sample of the first weights that were read from it.
    seen: RefCell<BTreeMap<String, (FileInfo, Option<Sample>)>>,
    packed: OnceCell<Packed>,
    pub notify: &'a dyn Fn(Event),
}

type HeaderEnd = fn(&[u8], u64) -> ocellus_formats::Result<u64>;
type Sample = (Range<u64>, u64);

impl FileInfo {
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp::default().with_numbers(self.size).with(self.version.as_deref().unwrap_or_default())
    }
}

impl<'a> Files<'a> {
    pub fn new(platform: &'a Platform, metadata_limit: u64, notify: &'a dyn Fn(Event)) -> Self {
        let (source, cache) = (&*platform.source, Cache::new(platform.store.clone(), platform.source.name()));
        Self {
            source,
            cache,
            metadata_limit,
            offline: OnceCell::new(),
            seen: RefCell::default(),
            packed: OnceCell::new(),
            notify,
        }
    }

    pub fn model(&self) -> &str {
        self.source.name()
    }

    pub fn is_local(&self) -> bool {
        self.source.is_local()
    }

    /// Once remembered answers stand in for the source's, it might serve another revision than they describe.
    fn source(&self) -> Result<&dyn Source> {
        self.offline.get().map_or(Ok(self.source), |error| Err(error.clone()))
    }

    /// Asks the source about a file. When it cannot be reached, its last answer stands.
    pub async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        if let Some(packed) = self.packed.get() {
            return Ok(packed.info(file));
        }
        let info = self.remembering(&format!("info {file}"), async |source| source.info(file).await).await?;
        if let Some(info) = &info {
            self.seen.borrow_mut().insert(file.to_owned(), (info.clone(), None));
        }
        Ok(info)
    }

    pub fn choice(&self) -> Choice {
        self.source.choice()
    }

    /// The names of the source's files, as far as it tells.
    pub async fn list(&self) -> Result<Vec<String>> {
        self.remembering("list", async |source| source.list().await).await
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

    async fn remembering<T>(&self, entry: &str, ask: impl AsyncFn(&dyn Source) -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned + Default + PartialEq,
    {
        if self.is_local() {
            return ask(self.source).await;
        }
        let remembered: Option<T> =
            self.recall(entry, Stamp::default()).await.and_then(|text| serde_json::from_slice(&text).ok());
        let ask = async || ask(self.source()?).await;
        let (answer, remembered) = match (ask().await, remembered) {
            (Err(error), Some(answer)) if error.code == ErrorCode::DownloadFailed => {
                if self.offline.set(error.clone()).is_ok() {
                    (self.notify)(Event::Warning(format!("using the cached model, because {error}")));
                }
                return Ok(answer);
            }
            // With nothing to fall back on, it is worth waiting longer.
            (Err(error), None) if error.code == ErrorCode::DownloadFailed => (ask().await?, None),
            (outcome, remembered) => (outcome?, remembered),
        };
        // A name that is not a model at all should leave no trace in the cache.
        if remembered.as_ref() != Some(&answer) && (answer != T::default() || !self.seen.borrow().is_empty()) {
            self.keep(entry, Stamp::default(), &[&serde_json::to_vec(&answer).unwrap_or_default()]).await;
        }
        Ok(answer)
    }

    /// A small file as `parse` makes it, if the model has it. What cannot be parsed is not cached.
    pub async fn parsed<T>(&self, file: &str, parse: impl Fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let Some(info) = self.info(file).await? else { return Ok(None) };
        let fetch = async {
            let too_large = |size: u64| size > self.metadata_limit;
            if !info.size.is_some_and(too_large) {
                let bytes = match self.packed.get() {
                    Some(packed) => packed.read(self.source()?, file, 0..u64::MAX).await?,
                    None => self.source()?.read(file, self.metadata_limit).await?,
                };
                if !too_large(bytes.len() as u64) {
                    return check_whole(file, &bytes, &info).map(|()| bytes);
                }
            }
            Err(Error::in_file(file, format!("is larger than the limit of {}", show_size(self.metadata_limit))))
        };
        // Without a version, only fetching it again shows whether it has changed.
        let trusted = info.version.is_some() || self.offline.get().is_some();
        let kind = if self.packed.get().is_some() { "packed" } else { "file" };
        self.cached(&format!("{kind} {file}"), &info, trusted, fetch, parse).await.map(Some)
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

    /// What `parse` makes of a file's header. `end` says from a file's start, `first` bytes at first, how far that goes at least.
    pub async fn header<T>(
        &self,
        file: &str,
        info: &FileInfo,
        (first, end): (u64, HeaderEnd),
        parse: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<T> {
        let fetch = async {
            let (mut start, mut wanted) = (Vec::new(), first);
            loop {
                start.extend(self.source()?.read_range(file, start.len() as u64..wanted).await?);
                let needed = end(&start, self.metadata_limit).map_err(|fault| Error::in_file(file, fault))?;
                if needed <= start.len() as u64 || (start.len() as u64) < wanted {
                    start.truncate(needed.try_into().unwrap_or(usize::MAX));
                    return Ok(start);
                }
                wanted = needed.max(wanted.saturating_mul(3));
            }
        };
        self.cached(&format!("header {file}"), info, true, fetch, parse).await
    }

    /// A few bytes of a file that are needed before its weights.
    pub async fn excerpt(&self, file: &str, info: &FileInfo, range: Range<u64>) -> Result<Vec<u8>> {
        self.cached(&format!("{range:?} {file}"), info, true, self.range(file, range), |bytes| Ok(bytes.to_vec())).await
    }

    async fn cached<T>(
        &self,
        entry: &str,
        info: &FileInfo,
        trusted: bool,
        fetch: impl Future<Output = Result<Vec<u8>>>,
        parse: impl Fn(&[u8]) -> Result<T>,
    ) -> Result<T> {
        if trusted
            && !self.is_local()
            && let Some(bytes) = self.recall(entry, info.stamp()).await
        {
            return parse(&bytes);
        }
        let bytes = fetch.await?;
        let parsed = parse(&bytes)?;
        if !self.is_local() {
            self.keep(entry, info.stamp(), &[&bytes]).await;
        }
        Ok(parsed)
    }

    /// Exactly this range, from the source.
    pub async fn range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let bytes = match self.packed.get() {
            Some(packed) => packed.read(self.source()?, file, range.clone()).await?,
            None => self.source()?.read_range(file, range.clone()).await?,
        };
        if bytes.len() as u64 != range.end - range.start {
            let fault = format!("is truncated: it ends before byte {}; download it again", range.end);
            return Err(Error::in_file(file, fault));
        }
        if let Some((_, sample @ None)) = self.seen.borrow_mut().get_mut(file) {
            let part = &bytes[..bytes.len().min(4096)];
            *sample = Some((range.start..range.start + part.len() as u64, print(part)));
        }
        Ok(bytes)
    }

    /// Looks for a change in the files that weights were read from, where no response could show one.
    pub async fn confirm(&self) -> Result<()> {
        for (file, (info, sample)) in self.seen.take() {
            let Some((range, before)) = sample.filter(|_| self.is_local() || info.version.is_none()) else { continue };
            if self.source.info(&file).await? != Some(info)
                || print(&self.source.read_range(&file, range).await?) != before
            {
                self.cache.clear().await;
                return Err(changed(&file));
            }
        }
        Ok(())
    }

    pub async fn recall(&self, entry: &str, stamp: Stamp) -> Option<Vec<u8>> {
        self.cache.get(entry, stamp).await
    }

    /// Caches these parts as one entry.
    pub async fn keep(&self, entry: &str, stamp: Stamp, parts: &[&[u8]]) {
        if let Err(error) = self.cache.put(entry, stamp, parts).await {
            (self.notify)(Event::Warning(format!("the model will not be cached: {error}")));
        }
    }
}
