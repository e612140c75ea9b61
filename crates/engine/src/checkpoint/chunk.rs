//! Some rows of a weight buffer: where they come from, how they are packed, and where they go.

use std::borrow::Cow;
use std::ops::Range;

use bytes::Bytes;
use ocellus_formats::{Dtype, Packer, store_row};
use ocellus_plan::{Backend, BufferId, Segment};

use super::rows::{Place, Rows};
use super::shard::Shard;
use super::update::{Product, Update};
use crate::Result;
use crate::storage::Stamp;

/// The most of the checkpoint that a chunk covers, unless four rows are more.
pub(crate) const LARGEST_BYTES: u64 = 8 << 20;

/// The rows in a page of a table that stays on the host.
pub(crate) const PAGE_ROWS: u32 = 16;

/// A range of a shard.
pub(crate) type Extent = (usize, Range<u64>);

/// Where some rows go.
#[derive(Clone, Copy)]
pub(crate) enum Destination {
    Segment(Segment),
    /// A plain array of `f32`.
    Vector(BufferId),
    /// A table that stays on the host. Each of its pages is packed by itself.
    Host(Dtype),
    /// A packed model's file.
    File(Dtype),
}

pub(crate) struct Chunk {
    rows: Rows,
    pub range: Range<u32>,
    destination: Destination,
    /// The fewest ranges that cover the rows and the factors of their updates, in order.
    pub extents: Vec<Extent>,
}

/// How much of a checkpoint of this size a chunk covers. A cut loses the chunks in flight, so they are a small part.
pub(crate) fn chunk_bytes(checkpoint_bytes: u64) -> u64 {
    (checkpoint_bytes / 128).clamp(16 << 10, LARGEST_BYTES)
}

/// Cuts a destination's rows into chunks that cover about `bytes` each.
pub(crate) fn chunks(rows: &Rows, destination: Destination, bytes: u64) -> impl Iterator<Item = Chunk> {
    let all = match destination {
        Destination::Segment(segment) => segment.first_row..segment.first_row + segment.rows,
        _ => 0..rows.count,
    };
    // Whole quads; where it can be, also whole heads, whose reordered rows are then one range.
    let step = match (bytes / rows.dtype.bytes(u64::from(rows.width) * u64::from(rows.stride))) as u32 {
        // Every row of a transposed tensor spans all of it, so it is read once, whole.
        _ if rows.stride >= rows.count => rows.count.next_multiple_of(4),
        fitting @ 256.. => fitting / 256 * 256,
        fitting if matches!(destination, Destination::Host(_)) => 1 << fitting.max(PAGE_ROWS).ilog2(),
        fitting => 1 << fitting.max(4).ilog2(),
    };
    all.clone().step_by(step as usize).map(move |first| {
        let mut chunk =
            Chunk { rows: rows.clone(), range: first..all.end.min(first + step), destination, extents: vec![] };
        chunk.rows.updates.retain(|update| chunk_rows(rows, &chunk.range).any(|place| update.changes(place)));
        chunk.extents = chunk.cover();
        chunk
    })
}

fn chunk_rows(rows: &Rows, range: &Range<u32>) -> impl Iterator<Item = Place> {
    (range.start * rows.parts..range.end * rows.parts).map(|row| rows.place(row))
}

/// The fewest extents that cover these, in order. Those with at most `gap` bytes between them are joined.
pub(crate) fn join(mut extents: Vec<Extent>, gap: u64) -> Vec<Extent> {
    extents.sort_by_cached_key(|(shard, range)| (*shard, range.start));
    extents.dedup_by(|(shard, range), (last_shard, last)| {
        let is_near = shard == last_shard && range.start <= last.end.saturating_add(gap);
        if is_near {
            last.end = last.end.max(range.end);
        }
        is_near
    });
    extents.shrink_to_fit();
    extents
}

/// Which of these extents, which are in order and apart, holds `part`, and where in it that lies.
pub(crate) fn locate(extents: &[Extent], (shard, part): &Extent) -> (usize, Range<usize>) {
    let index = extents.partition_point(|(other, range)| (other, range.start) <= (shard, part.start)) - 1;
    let start = extents[index].1.start;
    (index, (part.start - start) as usize..(part.end - start) as usize)
}

impl Chunk {
    /// How much of the checkpoint it covers.
    pub fn source_bytes(&self) -> u64 {
        self.extents.iter().map(|(_, range)| range.end - range.start).sum()
    }

    /// A whole tensor in chunks, to be stored in a file as `dtype`.
    pub fn for_file(rows: &Rows, dtype: Dtype) -> impl Iterator<Item = Self> {
        chunks(rows, Destination::File(dtype), LARGEST_BYTES)
    }

    /// The type and the width of its table, if that stays on the host.
    pub fn host_rows(&self) -> Option<(Dtype, u32)> {
        if let Destination::Host(dtype) = self.destination { Some((dtype, self.rows.width)) } else { None }
    }

    /// The size of a whole page of such a table.
    pub fn page_bytes(dtype: Dtype, width: u32) -> usize {
        (u64::from(PAGE_ROWS) * dtype.layout().row_bytes(width)) as usize
    }

    /// Where each row lies, or each part of one.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        chunk_rows(&self.rows, &self.range)
    }

    /// The type that it gives rows of a tensor of this width, if it takes them as they are, in whole blocks.
    pub fn stores_rows_of(&self, width: u32) -> Option<Dtype> {
        let (Destination::Segment(Segment { dtype, .. }) | Destination::Host(dtype)) = self.destination else {
            return None;
        };
        (self.rows.whole_rows && self.rows.width == width && width.is_multiple_of(32)).then_some(dtype)
    }

    fn cover(&self) -> Vec<Extent> {
        let rows = self.places().map(|place| extent_of(place, self.rows.width / self.rows.parts, self.rows.stride));
        // Between the rows of a view of columns lie the other columns, which are not worth a request for each row.
        let mut extents = join(rows.collect(), if self.rows.whole_rows { 0 } else { LARGEST_BYTES });
        extents.extend(
            self.rows
                .updates
                .iter()
                .flat_map(|update| [&update.left, &update.right])
                .map(|factor| factor.extent.clone()),
        );
        join(extents, 0)
    }

    /// Whether it belongs in the cache. Of local files, only what is quantized here does.
    pub fn is_worth_caching(&self, is_local: bool) -> bool {
        match self.destination {
            Destination::File(_) => false,
            Destination::Host(_) => true,
            Destination::Segment(Segment { dtype, .. })
                if !dtype.is_float() && self.places().any(|place| place.dtype != dtype) =>
            {
                true
            }
            _ => !is_local,
        }
    }

    /// Its name and stamp in the cache. The stamp covers where each row comes from, so an entry cannot outlive a
    /// change of layout.
    pub fn entry(&self, shards: &[Shard]) -> (String, Stamp) {
        let format = match self.destination {
            Destination::Segment(Segment { dtype, .. }) | Destination::Host(dtype) => dtype.layout().name,
            _ => "vector",
        };
        let sources = self.places().flat_map(|place| [shards[place.shard].stamp.value(), place.offset]);
        let stamp = Stamp::default().with_numbers(sources.chain([self.rows.width.into(), self.rows.stride.into()]));
        let stamp = self.rows.updates.iter().fold(stamp, |stamp, Update { left, right, scale, .. }| {
            let adapter = shards[left.extent.0].stamp.value();
            stamp.with_numbers([adapter, left.extent.1.start, right.extent.1.start, scale.to_bits().into()])
        });
        (format!("{format} {} {}", self.range.start, self.rows.label), stamp)
    }

    /// The work of packing it from the contents of its extents, which any thread can do.
    pub fn packing(&self) -> impl FnOnce(&[Bytes]) -> Vec<u8> + Send + use<> {
        let (places, extents): (Vec<Place>, _) = (self.places().collect(), self.extents.clone());
        let (Rows { width, stride, parts, map, .. }, destination) = (&self.rows, self.destination);
        let (width, stride, parts, map) = (*width, *stride, *parts, *map);
        let updates = self.rows.updates.clone();
        move |contents| {
            let bytes_of = |extent: &Extent| {
                let (index, range) = locate(&extents, extent);
                &contents[index][range]
            };
            let piece = |place: &Place| bytes_of(&extent_of(*place, width / parts, stride));
            let products: Vec<Product> = updates.iter().map(|update| update.product(bytes_of)).collect();
            let rows = places.chunks(parts as usize).map(|places| {
                let (dtype, first) = match products.iter().find(|product| product.changes(places[0])) {
                    Some(product) => (Dtype::F32, Cow::from(product.merge(places[0], piece(&places[0])))),
                    None => (places[0].dtype, Cow::from(piece(&places[0]))),
                };
                let row = match (parts, stride) {
                    (1, 1) => first,
                    (1, _) => {
                        first.chunks(dtype.bytes(1) as usize).step_by(stride as usize).flatten().copied().collect()
                    }
                    _ => places.iter().flat_map(piece).copied().collect(),
                };
                (dtype, row)
            });
            match destination {
                Destination::Segment(segment) => {
                    let mut packer = Packer::new(segment.dtype, width as usize);
                    rows.for_each(|(dtype, row)| packer.push(dtype, &row));
                    packer.finish()
                }
                Destination::Host(destination) => {
                    let pack = |page: &[(Dtype, Cow<'_, [u8]>)]| {
                        let mut packer = Packer::new(destination, width as usize);
                        page.iter().for_each(|(dtype, row)| packer.push(*dtype, row));
                        packer.finish()
                    };
                    rows.collect::<Vec<_>>().chunks(PAGE_ROWS as usize).flat_map(pack).collect()
                }
                Destination::Vector(_) => {
                    let mut values = Vec::new();
                    rows.for_each(|(dtype, row)| dtype.decode(&row, &mut values));
                    values.into_iter().flat_map(|value| map.map_or(value, |map| map(value)).to_le_bytes()).collect()
                }
                Destination::File(destination) => {
                    let mut bytes = Vec::new();
                    rows.for_each(|(dtype, row)| store_row(dtype, &row, destination, &mut bytes));
                    bytes
                }
            }
        }
    }

    pub fn write(&self, backend: &dyn Backend, packed: &[u8]) {
        match self.destination {
            Destination::Segment(segment) => {
                backend.write_weights(&segment, self.range.start - segment.first_row, packed)
            }
            Destination::Host(_) | Destination::File(_) => {}
            Destination::Vector(buffer) => {
                backend.write(buffer.at(4 * u64::from(self.range.start) * u64::from(self.rows.width)), packed);
            }
        }
    }
}

/// From a row's first byte to its last.
fn extent_of(Place { shard, offset, dtype }: Place, width: u32, stride: u32) -> Extent {
    (shard, offset..offset + dtype.bytes(u64::from(width - 1) * u64::from(stride) + 1))
}

/// Fills the weight buffers with random values.
pub(crate) fn randomize(chunks: &[Chunk], backend: &dyn Backend) -> Result<()> {
    for chunk in chunks {
        match chunk.destination {
            Destination::Segment(segment) if chunk.range.start == segment.first_row => {
                backend.randomize_weights(&segment)?
            }
            Destination::Vector(buffer) if chunk.range.start == 0 => backend.randomize_values(buffer)?,
            _ => {}
        }
    }
    Ok(())
}
