//! Streams weights to the GPU.

use ocellus_gpu::{Commands, Gpu, Memory};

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
    (gpu, memory): (&Gpu, &Memory),
) -> Result<Progress> {
    let (mut staged, mut last) = (0, None);
    let write = async |Arrival { chunk, packed, .. }: Arrival<'_>| {
        chunk.write(gpu, memory, &packed);
        staged += packed.len() as u64;
        if staged >= BATCH_BYTES {
            staged = 0;
            // Waiting for the batch before this one bounds the staging memory, and does not hold up the downloads.
            if let Some(previous) = last.replace(Commands::new(gpu).submit()) {
                previous.wait(gpu).await?;
            }
        }
        Ok(())
    };
    fetch(files, shards, chunks, write).await
}
