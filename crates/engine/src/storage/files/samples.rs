//! Telling versions of a file apart by samples of its content, where nothing else does.

use std::ops::Range;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Files;
use crate::storage::{Stamp, changed, print};
use crate::{FileInfo, Result};

const SAMPLES_IN_FLIGHT: usize = 6;

impl Files<'_> {
    /// A file's `stamp`, changed so that it tells apart files that differ in these `samples`.
    pub async fn content_stamp(
        &self,
        file: &str,
        info: &FileInfo,
        stamp: Stamp,
        samples: &[Range<u64>],
    ) -> Result<Stamp> {
        let entry = format!("content {file}");
        let look = async {
            let read = async |range: &Range<u64>| self.range(file, range.clone()).await.map(|bytes| print(&bytes));
            let prints: Vec<u64> = stream::iter(samples).map(read).buffered(SAMPLES_IN_FLIGHT).try_collect().await?;
            let content = stamp.with_numbers(prints).with(info.touched.as_deref().unwrap_or_default()).value();
            Ok((!self.is_first_with_its_date(file, info, stamp, content).await).then_some(content))
        };
        let content = match self.is_local() {
            true => look.await?,
            false if self.offline().is_some() && !self.records.has(&entry).await => None,
            false => self.records.answer(&entry, look).await?,
        };
        Ok(content.map_or(stamp, |content| stamp.with_numbers([content])))
    }

    /// The first content that is seen with a real date keeps the plain stamp. So a cache stays good that was filled
    /// when only the date was looked at.
    async fn is_first_with_its_date(&self, file: &str, info: &FileInfo, stamp: Stamp, content: u64) -> bool {
        let (entry, content) = (format!("first content {file}"), content.to_le_bytes());
        match self.recall(&entry, stamp).await {
            _ if info.version.is_none() => false,
            Some(first) => first == content,
            None => {
                self.keep(&entry, stamp, &[&content]).await;
                true
            }
        }
    }

    /// Looks for a change in the files that weights were read from, where no response could show one.
    pub async fn confirm(&self) -> Result<()> {
        let seen = self.seen.borrow().clone();
        for (file, (info, sample)) in seen {
            let Some((range, before)) = sample.filter(|_| self.is_local() || info.version.is_none()) else { continue };
            let source = self.source()?;
            if source.info(&file).await? != Some(info) || print(&source.read_range(&file, range).await?) != before {
                self.records.cache.discard().await;
                return Err(changed(&file));
            }
        }
        Ok(())
    }
}
