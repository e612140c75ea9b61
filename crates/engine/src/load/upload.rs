//! Streams weights to the GPU.

use ocellus_gpu::{Gpu, Memory};

use super::checkpoint::Shard;
use super::chunk::Chunk;
use super::fetch::fetch;
use crate::storage::Files;
use crate::{Progress, Result};

/// Uploads wait in staging memory until a submission; one is made after this many bytes.
pub(crate) const STAGING_BYTES: u64 = 16 << 20;

/// Fills the weight buffers, and returns the last progress.
pub(crate) async fn upload<'a>(
    files: &'a Files<'a>,
    shards: &'a [Shard],
    chunks: &'a [Chunk],
    (gpu, memory): (&Gpu, &Memory),
) -> Result<Progress> {
    let (mut staged, mut last) = (0, None);
    let write = async |chunk: &Chunk, packed: Vec<u8>| {
        chunk.write(gpu, memory, &packed);
        staged += packed.len() as u64;
        if staged >= STAGING_BYTES {
            staged = 0;
            // Waiting for the batch before this one bounds the staging memory, and does not hold up the downloads.
            if let Some(previous) = last.replace(ocellus_gpu::Commands::new(gpu).submit()) {
                previous.wait(gpu).await?;
            }
        }
        Ok(())
    };
    fetch(files, shards, chunks, write).await
}
