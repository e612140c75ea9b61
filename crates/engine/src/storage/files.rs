//! A model's files, with the cache in front of them.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use ocellus_formats::{json, safetensors};
use serde_json::Value;

use super::audit::{check_whole, print};
use super::cache::{Cache, Stamp};
use super::changed;
use crate::options::show_size;
use crate::{Error, ErrorCode, Event, FileInfo, Platform, Result, Source};

pub(crate) struct Files<'a> {
    source: &'a dyn Source,
    cache: Cache,
    metadata_limit: u64,
    /// Why the source is not asked any more.
    offline: OnceCell<Error>,
    /// What has been looked up, with the print of a sample of the first weights that were read from it.
    seen: RefCell<BTreeMap<String, (FileInfo, Option<Sample>)>>,
    pub notify: &'a dyn Fn(Event),
}

type Sample = (Range<u64>, u64);

impl FileInfo {
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp::default().with_numbers(self.size).with(self.version.as_deref().unwrap_or_default())
    }
}

impl<'a> Files<'a> {
    pub fn new(platform: &'a Platform, metadata_limit: u64, notify: &'a dyn Fn(Event)) -> Self {
        let (source, cache) = (&*platform.source, Cache::new(platform.store.clone(), platform.source.name()));
        Self { source, cache, metadata_limit, offline: OnceCell::new(), seen: RefCell::default(), notify }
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
        let info = if self.is_local() { self.source.info(file).await } else { self.remote_info(file).await }?;
        if let Some(info) = &info {
            self.seen.borrow_mut().insert(file.to_owned(), (info.clone(), None));
        }
        Ok(info)
    }

    async fn remote_info(&self, file: &str) -> Result<Option<FileInfo>> {
        let entry = format!("info {file}");
        let remembered = self.recall(&entry, Stamp::default()).await;
        let remembered: Option<Option<FileInfo>> = remembered.and_then(|text| serde_json::from_slice(&text).ok());
        let ask = async || self.source()?.info(file).await;
        let info = match (ask().await, &remembered) {
            (Err(error), Some(info)) if error.code == ErrorCode::DownloadFailed => {
                if self.offline.set(error.clone()).is_ok() {
                    (self.notify)(Event::Warning(format!("using the cached model, because {error}")));
                }
                return Ok(info.clone());
            }
            // With nothing to fall back on, it is worth waiting longer.
            (Err(error), None) if error.code == ErrorCode::DownloadFailed => ask().await?,
            (outcome, _) => outcome?,
        };
        // A name that is not a model at all should leave no trace in the cache.
        if remembered.as_ref() != Some(&info) && (info.is_some() || !self.seen.borrow().is_empty()) {
            self.keep(&entry, Stamp::default(), &[&serde_json::to_vec(&info).unwrap_or_default()]).await;
        }
        Ok(info)
    }

    /// A small file as `parse` makes it, if the model has it. What cannot be parsed is not cached.
    pub async fn parsed<T>(&self, file: &str, parse: impl Fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let Some(info) = self.info(file).await? else { return Ok(None) };
        let fetch = async {
            let too_large = |size: u64| size > self.metadata_limit;
            if !info.size.is_some_and(too_large) {
                let bytes = self.source()?.read(file, self.metadata_limit).await?;
                if !too_large(bytes.len() as u64) {
                    return check_whole(file, &bytes, &info).map(|()| bytes);
                }
            }
            Err(Error::in_file(file, format!("is larger than the limit of {}", show_size(self.metadata_limit))))
        };
        // Without a version, only fetching it again shows whether it has changed.
        let trusted = info.version.is_some() || self.offline.get().is_some();
        self.cached(&format!("file {file}"), &info, trusted, fetch, parse).await.map(Some)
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

    /// What `parse` makes of a safetensors file, up to the end of its header.
    pub async fn header<T>(&self, file: &str, info: &FileInfo, parse: impl Fn(&[u8]) -> Result<T>) -> Result<T> {
        let fetch = async {
            let start = self.source()?.read_range(file, 0..64).await?;
            let end =
                safetensors::header_end(&start, self.metadata_limit).map_err(|fault| Error::in_file(file, fault))?;
            self.source()?.read_range(file, 0..end).await
        };
        self.cached(&format!("header {file}"), info, true, fetch, parse).await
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
        let bytes = self.source()?.read_range(file, range.clone()).await?;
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
