//! Gets every chunk of a model, from the cache or else from its files, in the order of those.

use std::collections::HashSet;
use std::ops::Range;

use futures_util::{StreamExt, stream};

use super::checkpoint::Shard;
use super::chunk::Chunk;
use crate::storage::{Audit, Cuts, Files, Stamp, mismatch, print};
use crate::{Event, Progress, Result, Stage};

/// As many as a browser has connections to a host. With the size of a chunk, this bounds a load's memory.
const JOBS_IN_FLIGHT: usize = 6;
/// A chunk of a fused layer reads from several tensors. What it reads ahead of the hash waits in memory if it is
/// at most this far ahead, which covers the MLPs of 13B models. What is further off is fetched a second time.
const LONGEST_REACH: u64 = 144 << 20;

/// A piece of a shard, by their indices.
type Piece = (usize, usize);

/// A chunk, or pieces that the hash needs, or both.
struct Job<'a> {
    chunk: Option<&'a Chunk>,
    pieces: Vec<Piece>,
}

#[derive(Default)]
struct Delivery {
    packed: Vec<u8>,
    /// A hash of the prints of the pieces that the chunk was packed from.
    origin: u64,
    cached: bool,
    pieces: Vec<(Piece, Vec<u8>)>,
}

struct Fetcher<'a> {
    files: &'a Files<'a>,
    shards: &'a [Shard],
    /// Present for the shards whose SHA-256 is known.
    cuts: Vec<Option<Cuts>>,
}

/// Hands each chunk to `take`, packed, and returns the last progress. A chunk comes again if it was damaged.
pub(crate) async fn fetch<'a>(
    files: &'a Files<'a>,
    shards: &'a [Shard],
    chunks: &'a [Chunk],
    mut take: impl AsyncFnMut(&Chunk, Vec<u8>) -> Result<()>,
) -> Result<Progress> {
    let fetcher = Fetcher::new(files, shards, chunks);
    let mut audits = Vec::new();
    for (shard, cuts) in shards.iter().zip(&fetcher.cuts) {
        audits.push(match shard.info.sha256.as_ref().zip(cuts.as_ref()) {
            Some((expected, cuts)) => Some(Audit::open(files, &shard.file, expected, cuts).await),
            None => None,
        });
    }
    let total = chunks.iter().map(Chunk::source_bytes).sum();
    let (mut progress, mut origins) = (Progress { stage: Stage::Weights, loaded: 0, cached: 0, total }, Vec::new());
    (files.notify)(Event::Progress(progress));

    let jobs = fetcher.schedule(chunks, &audits).into_iter().map(async |job| (job.chunk, fetcher.run(job).await));
    let mut arrivals =
        stream::iter(jobs).buffered(if files.is_local() { JOBS_IN_FLIGHT.max(cores()) } else { JOBS_IN_FLIGHT });
    while let Some((chunk, delivery)) = arrivals.next().await {
        let Delivery { packed, origin, cached, pieces } = delivery?;
        for ((shard, piece), bytes) in pieces {
            audits[shard].iter_mut().zip([bytes]).for_each(|(audit, bytes)| audit.add(piece, bytes));
        }
        for audit in audits.iter_mut().flatten() {
            audit.advance(files).await?;
        }
        let Some(chunk) = chunk else { continue };
        take(chunk, packed).await?;
        origins.push((chunk, origin));
        progress.loaded += chunk.source_bytes();
        progress.cached += if cached { chunk.source_bytes() } else { 0 };
        (files.notify)(Event::Progress(progress));
    }

    for (chunk, origin) in origins {
        let prints =
            fetcher.pieces(chunk).filter_map(|(_, (shard, piece))| Some(audits[shard].as_ref()?.prints()[piece]));
        let right = Stamp::default().with_numbers(prints).value();
        if origin != right {
            let again = fetcher.download(chunk, &[]).await?;
            if again.origin != right {
                return Err(mismatch(&shards[chunk.extents[0].0].file));
            }
            take(chunk, again.packed).await?;
        }
    }
    files.confirm().await?;
    Ok(progress)
}

impl<'a> Fetcher<'a> {
    fn new(files: &'a Files<'a>, shards: &'a [Shard], chunks: &[Chunk]) -> Self {
        let cuts = shards.iter().enumerate().map(|(index, shard)| {
            let extents = chunks.iter().flat_map(|chunk| &chunk.extents).filter(|(shard, _)| *shard == index);
            let size = shard.info.sha256.as_ref().and(shard.info.size)?;
            Some(Cuts::new(size, extents.map(|(_, range)| range.clone())))
        });
        Self { files, shards, cuts: cuts.collect() }
    }

    /// The pieces that a chunk reads, each with the index of its extent.
    fn pieces(&self, chunk: &Chunk) -> impl Iterator<Item = (usize, Piece)> {
        chunk.extents.iter().enumerate().flat_map(|(extent, (shard, range))| {
            let pieces = self.cuts[*shard].as_ref().map_or(0..0, |cuts| cuts.within(range));
            pieces.map(move |piece| (extent, (*shard, piece)))
        })
    }

    fn range(&self, (shard, piece): Piece) -> Range<u64> {
        self.cuts[shard].as_ref().map_or(0..0, |cuts| cuts.piece(piece))
    }

    /// Gives each piece that is not hashed yet to one job.
    fn schedule(&self, chunks: &'a [Chunk], audits: &[Option<Audit>]) -> Vec<Job<'a>> {
        let unhashed = audits.iter().zip(&self.cuts).enumerate().filter_map(|(shard, (audit, cuts))| {
            Some((audit.as_ref()?.prints().len()..cuts.as_ref()?.count()).map(move |piece| (shard, piece)))
        });
        let mut left: HashSet<Piece> = unhashed.flatten().collect();
        let start = |chunk: &Chunk| (chunk.extents[0].0, chunk.extents[0].1.start);
        let mut chunks: Vec<&Chunk> = chunks.iter().collect();
        chunks.sort_by_key(|chunk| start(chunk));

        let mut jobs = Vec::new();
        for chunk in chunks {
            let (shard, offset) = start(chunk);
            let near = |piece: &Piece| {
                let between = self.shards[shard..piece.0].iter().map(|shard| shard.info.size.unwrap_or(u64::MAX));
                between.fold(self.range(*piece).end, u64::saturating_add).saturating_sub(offset) <= LONGEST_REACH
            };
            let pieces = self.pieces(chunk).map(|(_, piece)| piece).filter(|piece| near(piece) && left.remove(piece));
            jobs.push(((shard, offset), Job { chunk: Some(chunk), pieces: pieces.collect() }));
        }
        jobs.extend(
            left.into_iter()
                .map(|piece| ((piece.0, self.range(piece).start), Job { chunk: None, pieces: vec![piece] })),
        );
        jobs.sort_by_key(|(place, _)| *place);
        jobs.into_iter().map(|(_, job)| job).collect()
    }

    async fn run(&self, Job { chunk, pieces }: Job<'_>) -> Result<Delivery> {
        let mut delivery = Delivery::default();
        if let Some(chunk) = chunk {
            let Some(cached) = self.recall(chunk).await else { return self.download(chunk, &pieces).await };
            delivery = cached;
        }
        for piece in pieces {
            delivery.pieces.push((piece, self.files.range(&self.shards[piece.0].file, self.range(piece)).await?));
        }
        Ok(delivery)
    }

    async fn recall(&self, chunk: &Chunk) -> Option<Delivery> {
        let (entry, stamp) = chunk.is_worth_caching(self.files.is_local()).then(|| chunk.entry(self.shards))?;
        let mut packed = self.files.recall(&entry, stamp).await?;
        let origin = u64::from_le_bytes(*packed.last_chunk()?);
        packed.truncate(packed.len() - 8);
        Some(Delivery { packed, origin, cached: true, pieces: Vec::new() })
    }

    /// Fetches, packs and caches a chunk, and keeps the `wanted` ones of its pieces.
    async fn download(&self, chunk: &Chunk, wanted: &[Piece]) -> Result<Delivery> {
        let mut contents = Vec::new();
        for (shard, range) in &chunk.extents {
            contents.push(self.files.range(&self.shards[*shard].file, range.clone()).await?);
        }
        let (mut prints, mut pieces) = (Vec::new(), Vec::new());
        for (extent, piece) in self.pieces(chunk) {
            let (range, start) = (self.range(piece), chunk.extents[extent].1.start);
            let bytes = &contents[extent][(range.start - start) as usize..(range.end - start) as usize];
            prints.push(print(bytes));
            pieces.extend(wanted.contains(&piece).then(|| (piece, bytes.to_vec())));
        }
        let (origin, packing) = (Stamp::default().with_numbers(prints).value(), chunk.packing());
        let packed = on_any_core(move || packing(&contents)).await;
        if chunk.is_worth_caching(self.files.is_local()) {
            let (entry, stamp) = chunk.entry(self.shards);
            self.files.keep(&entry, stamp, &[&packed, &origin.to_le_bytes()]).await;
        }
        Ok(Delivery { packed, origin, cached: false, pieces })
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(32))
}

async fn on_any_core<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    #[cfg(not(target_arch = "wasm32"))]
    return blocking::unblock(work).await;
    #[cfg(target_arch = "wasm32")]
    work()
}
