//! Gets every chunk of a model, from the cache or else from its files, in the order of those.

use std::cell::Cell;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use super::host_table::page_entry;
use super::schedule::{Job, Piece, Schedule, request_bytes};
use crate::checkpoint::Shard;
use crate::checkpoint::chunk::{Chunk, Extent, join, locate};
use crate::storage::{Audit, Files, Stamp, mismatch, print};
use crate::{Event, Progress, Result, Stage};

/// Each has one request in flight at a time. With the size of a batch, this bounds a load's memory.
const BATCHES_IN_FLIGHT: usize = 4;
/// The same where each chunk is read by itself: from local files, the cache, and the parts of a pack.
const CHUNKS_IN_FLIGHT: usize = 6;

/// A chunk with its packed rows.
pub(crate) struct Arrival<'a> {
    pub chunk: &'a Chunk,
    /// They are left out for a table that stays on the host, if the cache has their pages.
    pub packed: Vec<u8>,
    /// The shards, with the stamps that the cache's entries have.
    pub shards: &'a [Shard],
    /// For a chunk that comes a second time, because it was damaged the first time: the file that it is from.
    pub repairs: Option<&'a str>,
}

/// What a job has brought.
#[derive(Default)]
struct Delivery {
    packed: Vec<u8>,
    /// A hash of the prints of the pieces that the chunk was packed from.
    origin: u64,
    cached: bool,
    pieces: Vec<(Piece, Bytes)>,
}

/// Some extents of the shards, with their bytes.
struct Contents {
    extents: Vec<Extent>,
    bytes: Vec<Bytes>,
}

impl Contents {
    fn of(&self, part: &Extent) -> Bytes {
        let (index, range) = locate(&self.extents, part);
        self.bytes[index].slice(range)
    }
}

struct Fetcher<'a> {
    files: &'a Files<'a>,
    shards: &'a [Shard],
    schedule: Schedule<'a>,
    request_bytes: u64,
    has_warned: Cell<bool>,
}

/// Hands each chunk to `take`, and returns the last progress.
pub(crate) async fn fetch(
    files: &Files<'_>,
    shards: &[Shard],
    chunks: &[Chunk],
    mut take: impl AsyncFnMut(Arrival<'_>) -> Result<()>,
) -> Result<Progress> {
    let total = chunks.iter().map(Chunk::source_bytes).sum();
    let mut progress = Progress { stage: Stage::Weights, loaded: 0, cached: 0, total };
    (files.notify)(Event::Progress(progress));

    let shards = &sampled(files, shards, chunks).await?;
    let (request_bytes, in_flight) = match (files.is_local(), files.is_packed()) {
        (true, _) => (0, CHUNKS_IN_FLIGHT.max(cores())),
        (false, true) => (0, CHUNKS_IN_FLIGHT),
        (false, false) => (request_bytes(total), BATCHES_IN_FLIGHT),
    };
    let schedule = Schedule::new(shards, chunks);
    let fetcher = Fetcher { files, shards, schedule, request_bytes, has_warned: Cell::new(false) };
    let mut audits = fetcher.open_audits().await;

    let mut origins = Vec::new();
    let mut hand_over = async |chunk, Delivery { packed, origin, cached, .. }| -> Result<()> {
        take(Arrival { chunk, packed, shards, repairs: None }).await?;
        origins.push((chunk, origin));
        progress.loaded += chunk.source_bytes();
        progress.cached += if cached { chunk.source_bytes() } else { 0 };
        (files.notify)(Event::Progress(progress));
        Ok(())
    };

    // Until a job needs the host, chunks come singly. Batches would hold several times as much in memory.
    let mut jobs = fetcher.schedule.jobs(chunks, &audits);
    let hashed = jobs.iter().map_while(|job| job.chunk.filter(|_| job.pieces.is_empty()));
    let recall = async |chunk| Some((chunk, fetcher.recall(chunk).await?));
    let mut recalled = stream::iter(hashed).map(recall).buffered(CHUNKS_IN_FLIGHT);
    let mut done = 0;
    while let Some((chunk, delivery)) = recalled.next().await.flatten() {
        hand_over(chunk, delivery).await?;
        done += 1;
    }
    drop(recalled);

    let batches = fetcher.schedule.batches(jobs.split_off(done), request_bytes);
    let mut arrivals = stream::iter(&batches).map(async |batch| (batch, fetcher.run(batch).await)).buffered(in_flight);
    while let Some((batch, deliveries)) = arrivals.next().await {
        for (job, mut delivery) in batch.iter().zip(deliveries?) {
            for ((shard, piece), bytes) in delivery.pieces.drain(..) {
                if let Some(audit) = &mut audits[shard] {
                    audit.add(piece, bytes);
                }
            }
            if let Some(chunk) = job.chunk {
                hand_over(chunk, delivery).await?;
            }
        }
        for audit in audits.iter_mut().flatten() {
            audit.advance(files).await?;
        }
    }

    for (audit, cuts) in
        audits.iter().zip(&fetcher.schedule.cuts).filter_map(|(audit, cuts)| audit.as_ref().zip(cuts.as_ref()))
    {
        audit.check_early_reads(files, cuts).await?;
    }
    for (chunk, origin) in origins {
        let pieces = fetcher.schedule.pieces(chunk);
        let prints = pieces.filter_map(|(shard, piece)| Some(audits[shard].as_ref()?.prints()[piece]));
        let right = Stamp::default().with_numbers(prints).value();
        if origin != right {
            let file = &shards[chunk.extents[0].0].file;
            let again = fetcher.pack(chunk, &fetcher.download(chunk.extents.clone()).await?).await;
            if again.origin != right {
                return Err(mismatch(file));
            }
            take(Arrival { chunk, packed: again.packed, shards, repairs: Some(file) }).await?;
        }
    }
    files.confirm().await?;
    Ok(progress)
}

/// The bytes of the source that the cache would spare a load of these chunks.
///
/// Only reading a whole entry shows that it is of the file's present version. So that is done for the first and the last
/// of each file, and for the others only if those two disagree.
pub(crate) async fn cached_bytes(files: &Files<'_>, shards: &[Shard], chunks: &[Chunk]) -> Result<u64> {
    let is_listed = files.cached_entries().await;
    let mut listed: Vec<&Chunk> = chunks.iter().filter(|chunk| chunk.is_worth_caching(files.is_local())).collect();
    listed.retain(|chunk| is_listed(&chunk.entry(shards).0));
    if listed.is_empty() {
        return Ok(0);
    }
    let shards = &sampled(files, shards, chunks).await?;
    let is_sound = async |chunk: &Chunk| {
        let (entry, stamp) = chunk.entry(shards);
        files.recall(&entry, stamp).await.is_some()
    };
    listed.sort_by_cached_key(|chunk| (chunk.extents[0].0, chunk.extents[0].1.start));
    let mut bytes = 0;
    for of_file in listed.chunk_by(|a, b| a.extents[0].0 == b.extents[0].0) {
        let ends = [is_sound(of_file[0]).await, is_sound(of_file[of_file.len() - 1]).await];
        for chunk in of_file {
            if ends == [true; 2] || (ends[0] != ends[1] && is_sound(chunk).await) {
                bytes += chunk.source_bytes();
            }
        }
    }
    Ok(bytes)
}

/// The shards with the stamps that their entries in the cache have.
async fn sampled(files: &Files<'_>, shards: &[Shard], chunks: &[Chunk]) -> Result<Vec<Shard>> {
    let uses_cache = files.has_cache() && chunks.iter().any(|chunk| chunk.is_worth_caching(files.is_local()));
    let mut sampled = Vec::new();
    for shard in shards {
        sampled.push(if uses_cache { shard.sampled(files).await? } else { shard.clone() });
    }
    Ok(sampled)
}

impl Fetcher<'_> {
    async fn open_audits(&self) -> Vec<Option<Audit>> {
        let mut audits = Vec::new();
        for (shard, cuts) in self.shards.iter().zip(&self.schedule.cuts) {
            audits.push(match shard.info.sha256.as_ref().zip(cuts.as_ref()) {
                Some((expected, cuts)) => Some(Audit::open(self.files, &shard.file, expected, cuts).await),
                None => None,
            });
        }
        audits
    }

    /// Takes what it can of a batch from the cache, and downloads the rest.
    async fn run(&self, batch: &[Job<'_>]) -> Result<Vec<Delivery>> {
        let cached = join_all(batch.iter().map(async |job| self.recall(job.chunk?).await)).await;
        let wanted = batch.iter().zip(&cached).flat_map(|(job, cached)| match (job.chunk, cached) {
            (Some(chunk), None) => chunk.extents.clone(),
            _ => job.pieces.iter().map(|&piece| self.schedule.extent(piece)).collect(),
        });
        let contents = &self.download(wanted.collect()).await?;
        let deliver = async |(job, cached): (&Job<'_>, Option<Delivery>)| {
            let delivery = match (job.chunk, cached) {
                (Some(chunk), None) => self.pack(chunk, contents).await,
                (_, cached) => cached.unwrap_or_default(),
            };
            let pieces = job.pieces.iter().map(|&piece| (piece, contents.of(&self.schedule.extent(piece))));
            Delivery { pieces: pieces.collect(), ..delivery }
        };
        Ok(join_all(batch.iter().zip(cached).map(deliver)).await)
    }

    async fn recall(&self, chunk: &Chunk) -> Option<Delivery> {
        let (entry, stamp) = chunk.is_worth_caching(self.files.is_local()).then(|| chunk.entry(self.shards))?;
        let mut packed = self.files.recall(&entry, stamp).await?;
        let origin = u64::from_le_bytes(*packed.last_chunk()?);
        packed.truncate(packed.len() - 8);
        Some(Delivery { packed, origin, cached: true, pieces: Vec::new() })
    }

    async fn download(&self, wanted: Vec<Extent>) -> Result<Contents> {
        // A short gap, such as a bias that went with an earlier layer, costs less than another request.
        let (extents, mut bytes) = (join(wanted, self.request_bytes / 64), Vec::new());
        for (shard, range) in &extents {
            let Shard { file, info, .. } = &self.shards[*shard];
            bytes.push(self.files.range(file, range.clone()).await?.into());
            if self.files.should_have_hash(info) && !self.has_warned.replace(true) {
                let fault = format!("the host gives no hash for {file}, so the download cannot be verified");
                (self.files.notify)(Event::Warning(fault));
            }
        }
        Ok(Contents { extents, bytes })
    }

    /// Packs a chunk, and caches it.
    async fn pack(&self, chunk: &Chunk, contents: &Contents) -> Delivery {
        let prints = self.schedule.pieces(chunk).map(|piece| print(&contents.of(&self.schedule.extent(piece))));
        let (origin, packing) = (Stamp::default().with_numbers(prints).value(), chunk.packing());
        let own: Vec<Bytes> = chunk.extents.iter().map(|extent| contents.of(extent)).collect();
        let mut packed = on_any_core(move || packing(&own)).await;
        if chunk.is_worth_caching(self.files.is_local()) {
            let (entry, stamp) = chunk.entry(self.shards);
            if let Some((dtype, width)) = chunk.host_rows() {
                for (page, bytes) in packed.chunks(Chunk::page_bytes(dtype, width)).enumerate() {
                    self.files.keep(&page_entry(&entry, page), stamp, &[bytes]).await;
                }
                // The chunk's own entry then only says that its pages are there.
                if self.files.is_keeping() {
                    packed = Vec::new();
                }
            }
            self.files.keep(&entry, stamp, &[&packed, &origin.to_le_bytes()]).await;
        }
        Delivery { packed, origin, cached: false, pieces: Vec::new() }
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
