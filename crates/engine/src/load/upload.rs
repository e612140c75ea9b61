//! Streams weights to the GPU in chunks of rows: fetch, pack, cache, upload.

use std::borrow::Cow;
use std::ops::Range;

use futures_util::{StreamExt, stream};
use ocellus_formats::{Dtype, Encoding, Packer};
use ocellus_gpu::{Gpu, Memory};

use super::builder::Target;
use super::checkpoint::Shard;
use super::rows::{Place, Rows};
use crate::storage::{Files, Stamp};
use crate::{Cancel, Event, Progress, Result, Stage};

/// About how much of the checkpoint a chunk covers. With the next two, it bounds a load's memory.
const CHUNK_BYTES: u64 = 8 << 20;
const CHUNKS_IN_FLIGHT: usize = 6;
/// Uploads wait in staging memory until a submission; one is made after this many bytes.
const STAGING_BYTES: usize = 32 << 20;

pub(crate) struct Chunk {
    rows: Rows,
    range: Range<u32>,
    target: Target,
}

/// Cuts a target's rows into chunks.
pub(super) fn chunks(rows: &Rows, target: Target) -> impl Iterator<Item = Chunk> {
    let all = match target {
        Target::Segment(segment, _) => segment.first_row..segment.first_row + segment.rows,
        Target::Vector(_) => 0..rows.count,
    };
    // Whole quads; where it can be, also whole heads, whose reordered rows are then one range.
    let fitting = (CHUNK_BYTES / (u64::from(rows.width) * u64::from(rows.stride) * rows.dtype.size())) as u32;
    let step = match fitting {
        // Every row of a transposed tensor spans all of it, so it is read once, whole.
        _ if rows.stride >= rows.count => rows.count.next_multiple_of(4),
        256.. => fitting / 256 * 256,
        _ => (fitting / 4 * 4).max(4),
    };
    let starts = all.clone().step_by(step as usize);
    starts.map(move |first| Chunk { rows: rows.clone(), range: first..all.end.min(first + step), target })
}

impl Chunk {
    /// How much of the checkpoint it covers.
    pub fn source_bytes(&self) -> u64 {
        if self.rows.whole_rows {
            return self.range.len() as u64 * u64::from(self.rows.width) * self.rows.dtype.size();
        }
        self.ranges(&self.places()).iter().map(|(_, range)| range.end - range.start).sum()
    }

    fn places(&self) -> Vec<Place> {
        self.range.clone().map(|row| self.rows.place(row)).collect()
    }

    fn encoding(&self) -> Encoding {
        match self.target {
            Target::Segment(_, encoding) => encoding,
            Target::Vector(_) => Encoding::Float(Dtype::F32),
        }
    }

    /// From a row's first byte to its last.
    fn row_bytes(&self, place: &Place) -> u64 {
        (u64::from(self.rows.width - 1) * u64::from(self.rows.stride) + 1) * place.dtype.size()
    }

    /// The packed bytes, and whether they came from the cache.
    async fn get(&self, files: &Files<'_>, shards: &[Shard]) -> Result<(Vec<u8>, bool)> {
        let places = self.places();
        let make = self.make(files, shards, &places);
        if files.is_local() && matches!(self.encoding(), Encoding::Float(_)) {
            return Ok((make.await?, false));
        }
        let format = if let Target::Segment(segment, _) = self.target { segment.format.name() } else { "vector" };
        let entry = format!("{format} {} {}", self.range.start, self.rows.label);
        // The stamp covers where each row comes from, so an entry cannot outlive a change of layout.
        let sources = places.iter().flat_map(|place| [shards[place.shard].stamp.value(), place.offset]);
        files
            .cached(
                &entry,
                Stamp::default().with_numbers(sources.chain([self.rows.width.into(), self.rows.stride.into()])),
                make,
            )
            .await
    }

    async fn make(&self, files: &Files<'_>, shards: &[Shard], places: &[Place]) -> Result<Vec<u8>> {
        let mut pieces = Vec::new();
        for (shard, range) in self.ranges(places) {
            pieces.push(((shard, range.start), files.range(&shards[shard].file, range).await?));
        }
        let rows = places.iter().map(|place| {
            let ((_, start), bytes) =
                &pieces[pieces.partition_point(|(key, _)| *key <= (place.shard, place.offset)) - 1];
            let (row, size) = (
                &bytes[(place.offset - start) as usize..][..self.row_bytes(place) as usize],
                place.dtype.size() as usize,
            );
            let row: Cow<'_, [u8]> = match self.rows.stride {
                1 => row.into(),
                stride => row.chunks(size).step_by(stride as usize).flatten().copied().collect(),
            };
            (place.dtype, row)
        });
        if let Target::Vector(_) = self.target {
            let mut values = Vec::new();
            rows.for_each(|(dtype, row)| dtype.decode(&row, &mut values));
            if let Some(map) = self.rows.map {
                values.iter_mut().for_each(|value| *value = map(*value));
            }
            return Ok(bytemuck::cast_slice(&values).to_vec());
        }
        let mut packer = Packer::new(self.encoding(), self.rows.width as usize);
        rows.for_each(|(dtype, row)| packer.push(dtype, &row));
        Ok(packer.finish())
    }

    /// The fewest ranges that cover the rows, in order.
    fn ranges(&self, places: &[Place]) -> Vec<(usize, Range<u64>)> {
        let mut sorted = places.to_vec();
        sorted.sort_unstable_by_key(|place| (place.shard, place.offset));
        // Between the rows of a view of columns lie the other columns, which are not worth a request for each row.
        let bridged = if self.rows.whole_rows { 0 } else { CHUNK_BYTES };
        let mut ranges: Vec<(usize, Range<u64>)> = Vec::new();
        for place in sorted {
            let end = place.offset + self.row_bytes(&place);
            match ranges.last_mut() {
                Some((shard, range)) if *shard == place.shard && place.offset <= range.end + bridged => {
                    range.end = range.end.max(end)
                }
                _ => ranges.push((place.shard, place.offset..end)),
            }
        }
        ranges
    }

    fn write(&self, gpu: &Gpu, memory: &Memory, packed: &[u8]) {
        match self.target {
            Target::Segment(segment, _) => segment.write(gpu, memory, self.range.start - segment.first_row, packed),
            Target::Vector(buffer) => {
                gpu.write(&memory[buffer], 4 * u64::from(self.range.start) * u64::from(self.rows.width), packed);
            }
        }
    }
}

/// Fills the weight buffers with random values.
pub(crate) fn randomize(chunks: &[Chunk], gpu: &Gpu, memory: &Memory) -> Result<()> {
    for chunk in chunks {
        match chunk.target {
            Target::Segment(segment, _) if chunk.range.start == segment.first_row => segment.randomize(gpu, memory)?,
            Target::Vector(buffer) if chunk.range.start == 0 => memory.randomize(gpu, buffer)?,
            _ => {}
        }
    }
    Ok(())
}

/// Fills the weight buffers, and returns the last progress.
pub(crate) async fn upload(
    files: &Files<'_>,
    shards: &[Shard],
    chunks: &[Chunk],
    (gpu, memory): (&Gpu, &Memory),
    cancel: &Cancel,
) -> Result<Progress> {
    let total = chunks.iter().map(Chunk::source_bytes).sum();
    let mut progress = Progress { stage: Stage::Weights, loaded: 0, cached: 0, total };
    (files.notify)(Event::Progress(progress));
    let fetches = chunks.iter().map(async |chunk| (chunk, chunk.get(files, shards).await));
    let (mut arrivals, mut staged) = (stream::iter(fetches).buffer_unordered(CHUNKS_IN_FLIGHT), 0);
    while let Some((chunk, outcome)) = arrivals.next().await {
        cancel.check()?;
        let (packed, cached) = outcome?;
        chunk.write(gpu, memory, &packed);
        staged += packed.len();
        if staged >= STAGING_BYTES {
            gpu.flush().await?;
            staged = 0;
        }
        progress.loaded += chunk.source_bytes();
        progress.cached += if cached { chunk.source_bytes() } else { 0 };
        (files.notify)(Event::Progress(progress));
    }
    Ok(progress)
}
