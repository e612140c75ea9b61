//! Streams weights to a back end.

use ocellus_plan::Backend;

use super::fetch::{Arrival, fetch};
use super::host_table::{HostTable, Pages};
use crate::checkpoint::Shard;
use crate::checkpoint::chunk::{Chunk, LARGEST_BYTES};
use crate::storage::Files;
use crate::{ErrorCode, Event, Progress, Result};

/// Uploads wait in staging memory until a submission is done. One is made after this many bytes.
const BATCH_BYTES: u64 = 16 << 20;
/// Two batches, each with the chunk that filled it.
pub(crate) const STAGING_BYTES: u64 = 2 * (BATCH_BYTES + LARGEST_BYTES);

/// Fills the weight buffers, and returns the last progress and the table that stays on the host, if there is one.
pub(crate) async fn upload(
    files: &Files<'_>,
    shards: &[Shard],
    chunks: &[Chunk],
    backend: &dyn Backend,
) -> Result<(Progress, Option<HostTable>)> {
    let mut table = None;
    let mut staged = 0;
    let mut last = None;
    let write = async |Arrival { chunk, packed, shards, .. }: Arrival<'_>| {
        if let Some((dtype, width)) = chunk.host_rows() {
            let (entry, stamp) = chunk.entry(shards);
            let pages = if packed.is_empty() { Pages::Cached(entry, stamp) } else { hold(files, packed)? };
            table.get_or_insert_with(|| HostTable::new(dtype, width, files.shelf())).add(chunk, pages);
            return Ok(());
        }
        chunk.write(backend, &packed);
        staged += packed.len() as u64;
        if staged >= BATCH_BYTES {
            staged = 0;
            // Waiting for the batch before this one bounds the staging memory, and does not hold up the downloads.
            if let Some(previous) = last.replace(backend.submit(&[], &|| true).await?) {
                previous.await?;
            }
        }
        Ok(())
    };
    let progress = fetch(files, shards, chunks, write).await?;
    Ok((progress, table))
}

/// Keeps pages in memory, if that leaves room for the rest of the load.
fn hold(files: &Files<'_>, pages: Vec<u8>) -> Result<Pages> {
    let fault = "the cache does not take this model's table of per-layer embeddings";
    if Vec::<u8>::new().try_reserve_exact(4 * STAGING_BYTES as usize).is_err() {
        return Err(
            ErrorCode::OutOfMemory.with(format!("{fault}, and neither does the memory; make room in the cache"))
        );
    }
    (files.notify)(Event::Warning(format!("{fault}, so that stays in memory")));
    Ok(Pages::Held(pages))
}
