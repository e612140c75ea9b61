//! The parts of a weights file that are read before its weights, such as its header.
//!
//! The file's hash is known to be right only at the end of a load, so they are not cached before then.

use std::ops::Range;

use bytes::Bytes;

use super::Files;
use crate::storage::Stamp;
use crate::storage::records::Entry;
use crate::{Error, FileInfo, Result};

type HeaderEnd = fn(&[u8], u64) -> ocellus_formats::Result<u64>;

/// A part of a weights file that was needed before the weights, and that the file's hash has yet to vouch for.
pub(super) struct EarlyRead {
    file: String,
    start: u64,
    bytes: Bytes,
    entry: String,
    stamp: Stamp,
}

/// The entry for an early read of a look at the model. Only another look uses it, when the source is away.
fn unchecked(entry: &str) -> String {
    format!("unchecked {entry}")
}

impl Files<'_> {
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
        parse(&self.read_early(format!("header {file}"), (file, 0), info, fetch).await?)
    }

    /// A few bytes of a file that are needed before its weights.
    pub async fn excerpt(&self, file: &str, info: &FileInfo, range: Range<u64>) -> Result<Bytes> {
        self.read_early(format!("{range:?} {file}"), (file, range.start), info, self.range(file, range)).await
    }

    async fn read_early(
        &self,
        entry: String,
        (file, start): (&str, u64),
        info: &FileInfo,
        fetch: impl Future<Output = Result<Vec<u8>>>,
    ) -> Result<Bytes> {
        let mut cached = self.recall_download(&entry, info).await;
        if self.offline().is_some() && cached.is_none() {
            cached = self.recall_download(&unchecked(&entry), info).await;
        }
        if let Some(bytes) = cached.take_if(|_| self.trusts_cache_for(info)) {
            return Ok(bytes.into());
        }
        let bytes = Bytes::from(fetch.await?);
        if !self.is_local() && cached.as_deref() != Some(&bytes) {
            let read = EarlyRead { file: file.to_owned(), start, bytes: bytes.clone(), entry, stamp: info.stamp() };
            self.early.borrow_mut().push(read);
        }
        Ok(bytes)
    }

    /// The start and the bytes of each early read from a file.
    pub(in crate::storage) fn early_reads(&self, file: &str) -> Vec<(u64, Bytes)> {
        self.early
            .borrow()
            .iter()
            .filter(|read| read.file == file)
            .map(|read| (read.start, read.bytes.clone()))
            .collect()
    }

    /// The early reads as entries for the cache. A load has checked them, and a look has not.
    pub(super) fn early_entries(&self, are_checked: bool) -> Vec<Entry> {
        let early = self.early.take().into_iter().map(|EarlyRead { bytes, entry, stamp, .. }| Entry {
            name: if are_checked { entry } else { unchecked(&entry) },
            stamp,
            bytes: bytes.into(),
        });
        early.collect()
    }
}
