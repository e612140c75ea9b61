//! A table that is too large for the device, and of which a token needs one row. It stays in the cache, in small pages.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use ocellus_formats::{Dtype, unpack_row};

use crate::checkpoint::chunk::{Chunk, PAGE_ROWS};
use crate::storage::{Shelf, Stamp};
use crate::{ErrorCode, Result};

/// The pages that are read from the cache at once.
const PAGES_IN_FLIGHT: usize = 8;

/// Where the pages of a chunk are.
pub(crate) enum Pages {
    /// In the cache, beside the chunk's own entry, which has this name and stamp.
    Cached(String, Stamp),
    /// Here, since there is no cache that takes them.
    Held(Vec<u8>),
}

/// The name of a page's entry in the cache.
pub(super) fn page_entry(chunk_entry: &str, page: usize) -> String {
    format!("page {page} of {chunk_entry}")
}

pub(crate) struct HostTable {
    dtype: Dtype,
    width: u32,
    rows: u32,
    /// By the first row of each chunk.
    chunks: BTreeMap<u32, Pages>,
    shelf: Shelf,
}

impl HostTable {
    pub(super) fn new(dtype: Dtype, width: u32, shelf: Shelf) -> Self {
        Self { dtype, width, rows: 0, chunks: BTreeMap::new(), shelf }
    }

    pub(super) fn add(&mut self, chunk: &Chunk, pages: Pages) {
        self.chunks.insert(chunk.range.start, pages);
        self.rows = self.rows.max(chunk.range.end);
    }

    /// These rows of the table, one after the other.
    pub async fn look_up(&self, ids: &[u32]) -> Result<Vec<f32>> {
        let mut pages: Vec<u32> = ids.iter().map(|id| id / PAGE_ROWS).collect();
        pages.sort_unstable();
        pages.dedup();
        let read = async |page: u32| self.page(page).await.map(|bytes| (page, bytes));
        let mut pages = stream::iter(pages).map(read).buffered(PAGES_IN_FLIGHT);
        let mut values = vec![0.0; ids.len() * self.width as usize];
        while let Some((page, bytes)) = pages.try_next().await? {
            for (row, id) in values.chunks_mut(self.width as usize).zip(ids).filter(|(_, id)| *id / PAGE_ROWS == page) {
                row.copy_from_slice(&unpack_row(self.dtype, self.width, &bytes, (id % PAGE_ROWS) as usize));
            }
        }
        Ok(values)
    }

    /// Has the next load fetch each chunk again that lacks a page. What has hit one page has mostly hit others too.
    async fn revoke_damaged(&self) {
        let ends = self.chunks.keys().skip(1).chain([&self.rows]);
        for ((first_row, pages), end) in self.chunks.iter().zip(ends) {
            let Pages::Cached(entry, stamp) = pages else { continue };
            for page in 0..(end - first_row).div_ceil(PAGE_ROWS) as usize {
                if self.shelf.get(&page_entry(entry, page), *stamp).await.is_none() {
                    self.shelf.revoke(entry, *stamp).await;
                    break;
                }
            }
        }
    }

    async fn page(&self, page: u32) -> Result<Vec<u8>> {
        let (first_row, pages) = self.chunks.range(..=page * PAGE_ROWS).next_back().expect("a table starts at row 0");
        let index = (page - first_row / PAGE_ROWS) as usize;
        match pages {
            Pages::Held(bytes) => {
                Ok(bytes.chunks(Chunk::page_bytes(self.dtype, self.width)).nth(index).unwrap_or_default().to_vec())
            }
            Pages::Cached(entry, stamp) => {
                if let Some(bytes) = self.shelf.get(&page_entry(entry, index), *stamp).await {
                    return Ok(bytes);
                }
                self.revoke_damaged().await;
                let fault = "a part of the model that stays in the cache has been removed from there or damaged";
                Err(ErrorCode::Io.with(format!("{fault}; the next request loads the model again")))
            }
        }
    }
}
