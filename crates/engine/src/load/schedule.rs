//! The order in which a model's chunks are fetched, and which of them share requests.

use std::collections::HashSet;

use crate::checkpoint::Shard;
use crate::checkpoint::chunk::{Chunk, Extent};
use crate::storage::{Audit, Cuts};

/// A chunk of a fused layer reads from several tensors. What it reads ahead of the hash waits in memory if it is
/// at most this far ahead, which covers the MLPs of 13B models. What is further off is fetched a second time.
const LONGEST_REACH: u64 = 144 << 20;

/// A piece of a shard, by their indices.
pub(super) type Piece = (usize, usize);

/// A chunk, or pieces that the hash needs, or both.
pub(super) struct Job<'a> {
    pub chunk: Option<&'a Chunk>,
    pub pieces: Vec<Piece>,
}

/// Where the shards are cut into the pieces that are hashed.
pub(super) struct Schedule<'a> {
    shards: &'a [Shard],
    /// Present for the shards whose SHA-256 is known, and is checked.
    pub cuts: Vec<Option<Cuts>>,
}

/// How much of a model of `total` bytes one request asks for. Hosts ration requests, so a large model takes few.
/// A load that is cut loses the requests in flight, so a small model takes small ones.
pub(super) fn request_bytes(total: u64) -> u64 {
    if total >= 128 << 20 { 16 << 20 } else { total / 64 }
}

/// A hash needs every byte of its file. A few small tensors are fetched for its sake, and a whole audio tower is not.
fn is_worth_hashing(size: u64, unused: u64) -> bool {
    unused <= (size / 20).max(16 << 20)
}

impl<'a> Schedule<'a> {
    pub fn new(shards: &'a [Shard], chunks: &[Chunk]) -> Self {
        let cuts = shards.iter().enumerate().map(|(index, shard)| {
            let extents = chunks.iter().flat_map(|chunk| &chunk.extents).filter(|(shard, _)| *shard == index);
            let size = shard.info.sha256.as_ref().and(shard.info.size)?;
            let unused = size.saturating_sub(extents.clone().map(|(_, range)| range.end - range.start).sum());
            is_worth_hashing(size, unused).then(|| Cuts::new(size, extents.map(|(_, range)| range.clone())))
        });
        Self { shards, cuts: cuts.collect() }
    }

    /// The pieces that a chunk reads.
    pub fn pieces(&self, chunk: &Chunk) -> impl Iterator<Item = Piece> {
        chunk.extents.iter().flat_map(|(shard, range)| {
            self.cuts[*shard].as_ref().map_or(0..0, |cuts| cuts.within(range)).map(|piece| (*shard, piece))
        })
    }

    pub fn extent(&self, (shard, piece): Piece) -> Extent {
        (shard, self.cuts[shard].as_ref().map_or(0..0, |cuts| cuts.piece(piece)))
    }

    /// All jobs in the order of the files. Each piece that is not hashed yet goes to one of them.
    pub fn jobs<'c>(&self, chunks: &'c [Chunk], audits: &[Option<Audit>]) -> Vec<Job<'c>> {
        let unhashed = audits.iter().zip(&self.cuts).enumerate().filter_map(|(shard, (audit, cuts))| {
            Some((audit.as_ref()?.prints().len()..cuts.as_ref()?.count()).map(move |piece| (shard, piece)))
        });
        let mut left: HashSet<Piece> = unhashed.flatten().collect();
        let start = |(shard, range): &Extent| (*shard, range.start);
        let mut chunks: Vec<&Chunk> = chunks.iter().collect();
        // Sorts by cached keys of one type share their code, which keeps the browser's module small.
        chunks.sort_by_cached_key(|chunk| start(&chunk.extents[0]));

        let mut jobs = Vec::new();
        for chunk in chunks {
            let (shard, offset) = start(&chunk.extents[0]);
            let near = |piece: &Piece| {
                let between = self.shards[shard..piece.0].iter().map(|shard| shard.info.size.unwrap_or(u64::MAX));
                between.fold(self.extent(*piece).1.end, u64::saturating_add).saturating_sub(offset) <= LONGEST_REACH
            };
            let pieces = self.pieces(chunk).filter(|piece| near(piece) && left.remove(piece));
            jobs.push(((shard, offset), Job { chunk: Some(chunk), pieces: pieces.collect() }));
        }
        jobs.extend(
            left.into_iter().map(|piece| (start(&self.extent(piece)), Job { chunk: None, pieces: vec![piece] })),
        );
        jobs.sort_by_cached_key(|(place, _)| *place);
        jobs.into_iter().map(|(_, job)| job).collect()
    }

    /// Groups neighbouring jobs, so that their ranges can be joined into requests of about `request_bytes`.
    pub fn batches<'c>(&self, jobs: Vec<Job<'c>>, request_bytes: u64) -> Vec<Vec<Job<'c>>> {
        let (mut batches, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0);
        for job in jobs {
            let hashed =
                || job.pieces.iter().map(|&piece| self.extent(piece).1).map(|range| range.end - range.start).sum();
            bytes += job.chunk.map_or_else(hashed, Chunk::source_bytes);
            // A fused layer is read from two places side by side, and each takes a request.
            let requests = job.chunk.map_or(1, |chunk| chunk.extents.len().min(2)) as u64;
            batch.push(job);
            if bytes >= requests * request_bytes {
                batches.push(std::mem::take(&mut batch));
                bytes = 0;
            }
        }
        batches.push(batch);
        batches
    }
}
