//! Streams weights to a back end.

use ocellus_plan::Backend;

use super::fetch::{Arrival, fetch};
use crate::checkpoint::Shard;
use crate::checkpoint::chunk::{Chunk, LARGEST_BYTES};
use crate::storage::Files;
use crate::{Progress, Result};

/// Uploads wait in staging memory until a submission is done. One is made after this many bytes.
const BATCH_BYTES: u64 = 16 << 20;
/// Two batches, each with the chunk that filled it.
pub(crate) const STAGING_BYTES: u64 = 2 * (BATCH_BYTES + LARGEST_BYTES);

/// Fills the weight buffers, and returns the last progress.
pub(crate) async fn upload(
    files: &Files<'_>,
    shards: &[Shard],
    chunks: &[Chunk],
    backend: &dyn Backend,
) -> Result<Progress> {
    let mut staged = 0;
    let mut last = None;
    let write = async |Arrival { chunk, packed, .. }: Arrival<'_>| {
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
    fetch(files, shards, chunks, write).await
}
