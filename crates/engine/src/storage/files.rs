//! A model's files, with the cache in front of them.

use std::cell::Cell;
use std::ops::Range;

use ocellus_formats::{json, safetensors};
use serde_json::Value;

use super::cache::{Cache, Stamp};
use crate::options::show_size;
use crate::{Error, ErrorCode, Event, FileInfo, Platform, Result, Source};

pub(crate) struct Files<'a> {
    source: &'a dyn Source,
    cache: Cache,
    metadata_limit: u64,
    offline: Cell<bool>,
    pub notify: &'a dyn Fn(Event),
}

impl FileInfo {
    pub(crate) fn stamp(&self) -> Stamp {
        Stamp::default().with_numbers(self.size).with(self.version.as_deref().unwrap_or_default())
    }
}

impl<'a> Files<'a> {
    pub fn new(platform: &'a Platform, metadata_limit: u64, notify: &'a dyn Fn(Event)) -> Self {
        let cache = Cache::new(platform.store.clone(), platform.source.name());
        Self { source: &*platform.source, cache, metadata_limit, offline: Cell::new(false), notify }
    }

    pub fn model(&self) -> &str {
        self.source.name()
    }

    pub fn is_local(&self) -> bool {
        self.source.is_local()
    }

    /// Asks the source about a file. When it cannot be reached, its last answer stands.
    pub async fn info(&self, file: &str) -> Result<Option<FileInfo>> {
        if self.is_local() {
            return self.source.info(file).await;
        }
        let entry = format!("info {file}");
        let remembered = self.cache.get(&entry, Stamp::default()).await;
        let remembered: Option<Option<FileInfo>> = remembered.and_then(|text| serde_json::from_slice(&text).ok());
        if let Some(info) = remembered.clone().filter(|_| self.offline.get()) {
            return Ok(info);
        }
        match (self.source.info(file).await, remembered) {
            (Err(error), Some(info)) if error.code == ErrorCode::DownloadFailed => {
                if !self.offline.replace(true) {
                    (self.notify)(Event::Warning(format!("using the cached model, because {error}")));
                }
                Ok(info)
            }
            (Ok(info), remembered) => {
                // A name that is not a model at all should leave no trace in the cache.
                if remembered.as_ref() != Some(&info) && (info.is_some() || file != "config.json") {
                    self.keep(&entry, Stamp::default(), &serde_json::to_vec(&info).unwrap_or_default()).await;
                }
                Ok(info)
            }
            (Err(error), _) => Err(error),
        }
    }

    /// A small file, if the model has it.
    pub async fn read(&self, file: &str) -> Result<Option<Vec<u8>>> {
        let Some(info) = self.info(file).await? else { return Ok(None) };
        let fetch = async {
            let too_large = |size: u64| size > self.metadata_limit;
            if !info.size.is_some_and(too_large) {
                let bytes = self.source.read(file, self.metadata_limit).await?;
                if !too_large(bytes.len() as u64) {
                    return Ok(bytes);
                }
            }
            Err(Error::in_file(file, format!("is larger than the limit of {}", show_size(self.metadata_limit))))
        };
        let entry = format!("file {file}");
        if self.is_local() {
            fetch.await.map(Some)
        } else if info.version.is_none() && !self.offline.get() {
            // Without a version, only fetching it again shows whether it has changed.
            let bytes = fetch.await?;
            self.keep(&entry, info.stamp(), &bytes).await;
            Ok(Some(bytes))
        } else {
            self.cached(&entry, info.stamp(), fetch).await.map(|(bytes, _)| Some(bytes))
        }
    }

    /// A JSON file, or null if the model lacks it.
    pub async fn json(&self, file: &str) -> Result<Value> {
        let Some(bytes) = self.read(file).await? else { return Ok(Value::Null) };
        json::parse(&bytes).map_err(|fault| Error::in_file(file, fault))
    }

    /// The start of a safetensors file, up to the end of its header.
    pub async fn header(&self, file: &str, info: &FileInfo) -> Result<Vec<u8>> {
        let fetch = async {
            let start = self.source.read_range(file, 0..64).await?;
            let end =
                safetensors::header_end(&start, self.metadata_limit).map_err(|fault| Error::in_file(file, fault))?;
            let header = self.source.read_range(file, 0..end).await?;
            // Checked here too, so that a damaged header is never cached.
            safetensors::parse_header(&header, info.size).map_err(|fault| Error::in_file(file, fault))?;
            Ok(header)
        };
        if self.is_local() {
            fetch.await
        } else {
            Ok(self.cached(&format!("header {file}"), info.stamp(), fetch).await?.0)
        }
    }

    /// Exactly this range, from the source.
    pub async fn range(&self, file: &str, range: Range<u64>) -> Result<Vec<u8>> {
        let bytes = self.source.read_range(file, range.clone()).await?;
        if bytes.len() as u64 != range.end - range.start {
            return Err(Error::in_file(
                file,
                format!("is truncated: it ends before byte {}; download it again", range.end),
            ));
        }
        Ok(bytes)
    }

    /// A cache entry and `true`, or else what `make` gives, which is then stored, and `false`.
    pub async fn cached(
        &self,
        entry: &str,
        stamp: Stamp,
        make: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<(Vec<u8>, bool)> {
        if let Some(bytes) = self.cache.get(entry, stamp).await {
            return Ok((bytes, true));
        }
        let bytes = make.await?;
        self.keep(entry, stamp, &bytes).await;
        Ok((bytes, false))
    }

    async fn keep(&self, entry: &str, stamp: Stamp, bytes: &[u8]) {
        if let Err(error) = self.cache.put(entry, stamp, bytes).await {
            (self.notify)(Event::Warning(format!("the model will not be cached: {error}")));
        }
    }
}
