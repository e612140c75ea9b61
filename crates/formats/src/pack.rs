//! Rows of weights in the layout that the kernels read (`shaders/common/weights.wgsl`).

use crate::Dtype::{self, *};
use crate::block::{BLOCK, Block};
use crate::quantize::quantize;

/// Hands over the blocks of a row of `blocks` blocks as `target`: as they are if that is its type, else quantized.
fn convert(dtype: Dtype, row: &[u8], (target, blocks): (Dtype, usize), values: &mut Vec<f32>, take: impl FnMut(Block)) {
    if dtype == target {
        return dtype.blocks(row).chain(std::iter::repeat(Block::default())).take(blocks).for_each(take);
    }
    values.clear();
    dtype.decode(row, values);
    values.resize(blocks * BLOCK, 0.0);
    values.as_chunks().0.iter().map(|block| quantize(block, target.bits())).for_each(take);
}

/// Appends a row as a file stores `target`, with the levels that a [`Packer`] would give it.
pub fn store_row(dtype: Dtype, row: &[u8], target: Dtype, bytes: &mut Vec<u8>) {
    if dtype == target {
        return bytes.extend_from_slice(row);
    }
    let blocks = (row.len() as u64 / dtype.unit().1 * dtype.unit().0).div_ceil(BLOCK as u64) as usize;
    convert(dtype, row, (target, blocks), &mut Vec::new(), |block| block.store(target, bytes));
}

/// Packs rows of equal width, one at a time.
pub struct Packer {
    target: Dtype,
    blocks: usize,
    rows: usize,
    packets: Vec<u8>,
    side: Vec<u8>,
    values: Vec<f32>,
}

/// The sizes of a side record's parts, for a quad of rows.
#[derive(Clone, Copy)]
struct Record {
    blocks: usize,
    header: usize,
    scales: usize,
    extra: usize,
}

impl Record {
    fn of(dtype: Dtype) -> Self {
        let (blocks, header, scales) = match dtype {
            Q4_1 | Q5_1 => (1, 0, 16),
            Q4_K | Q5_K => (8, 16, 8),
            Q6_K => (8, 8, 8),
            _ => (1, 0, 8),
        };
        Self { blocks, header, scales, extra: 16 * (dtype.bits() as usize % 4) }
    }

    fn bytes(self) -> usize {
        self.header + self.blocks * (self.scales + self.extra)
    }

    /// Puts block `index` of one `row` of the quad into `record`.
    fn write(self, record: &mut [u8], row: usize, index: usize, block: &Block) {
        let (header, rest) = record.split_at_mut(self.header);
        let (scales, extra) = rest[index * (self.scales + self.extra)..].split_at_mut(self.scales);
        let halves = if self.header > 0 {
            (scales[row], scales[4 + row]) = (block.small[0].cast_unsigned(), block.small[1].cast_unsigned());
            header
        } else {
            scales
        };
        for (field, half) in halves.chunks_exact_mut(8).zip(block.halves) {
            field[2 * row..][..2].copy_from_slice(&half.to_le_bytes());
        }
        if let bits @ 1.. = self.extra / 16 {
            let low = block.levels.iter().rev().fold(0, |all, &level| all << bits | level as u64 & ((1 << bits) - 1));
            extra[4 * bits * row..][..4 * bits].copy_from_slice(&low.to_le_bytes()[..4 * bits]);
        }
    }
}

impl Packer {
    /// Starts packing rows of `width` weights. Rows of another type than `target` are converted, which
    /// F32, Q4_0, Q5_0, Q6_0 and Q8_0 allow.
    pub fn new(target: Dtype, width: usize) -> Self {
        Self {
            target,
            blocks: width.div_ceil(BLOCK),
            rows: 0,
            packets: Vec::new(),
            side: Vec::new(),
            values: Vec::new(),
        }
    }

    /// Adds a row, given as a checkpoint stores it. A short row is padded with zeros.
    pub fn push(&mut self, dtype: Dtype, row: &[u8]) {
        let (target, blocks, quad_row) = (self.target, self.blocks, self.rows % 4);
        let Self { packets, side, values, .. } = self;
        if target.is_float() {
            let end = packets.len() + target.bytes((blocks * BLOCK) as u64) as usize;
            if dtype == target {
                packets.extend_from_slice(row);
            } else {
                values.clear();
                dtype.decode(row, values);
                packets.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            }
            packets.resize(end, 0);
        } else {
            let (record, extra) = (Record::of(target), target.bits() % 4);
            let quad_bytes = blocks.div_ceil(record.blocks) * record.bytes();
            side.resize(side.len() + if quad_row == 0 { quad_bytes } else { 0 }, 0);
            let (start, mut index) = (side.len() - quad_bytes, 0);
            convert(dtype, row, (target, blocks), values, |block| {
                record.write(
                    &mut side[start + index / record.blocks * record.bytes()..],
                    quad_row,
                    index % record.blocks,
                    &block,
                );
                let top = block.levels.map(|level| (level >> extra).cast_unsigned());
                match target {
                    Q8_0 => packets.extend_from_slice(&top),
                    _ => packets.extend(top.as_chunks().0.iter().map(|[low, high]| low & 15 | high << 4)),
                }
                index += 1;
            });
        }
        self.rows += 1;
    }

    /// The packets of all rows, filled up to whole quads with zeros, and then their side records.
    pub fn finish(mut self) -> Vec<u8> {
        while !self.rows.is_multiple_of(4) {
            self.push(self.target, &[]);
        }
        self.packets.extend(self.side);
        self.packets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floats(values: &[f32]) -> Vec<u8> {
        values.iter().flat_map(|value| value.to_le_bytes()).collect()
    }

    fn pack(target: Dtype, dtype: Dtype, rows: &[Vec<u8>], width: usize) -> Vec<u8> {
        let mut packer = Packer::new(target, width);
        rows.iter().for_each(|row| packer.push(dtype, row));
        packer.finish()
    }

    #[test]
    fn stored_rows_pack_as_quantized_ones_and_beat_rounding_to_the_nearest() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut bell = || (0..6).map(|_| random.f32() - 0.5).sum();
        let rows: Vec<Vec<f32>> = (0..6).map(|_| (0..968).map(|_| bell()).collect()).collect();
        let originals: Vec<Vec<u8>> = rows.iter().map(|row| floats(row)).collect();
        for (target, share) in [(Q4_0, 0.95), (Q5_0, 0.95), (Q6_0, 0.95), (Q8_0, 1.01)] {
            let (mut stored, mut error, mut plain_error) = (vec![Vec::new(); 6], 0.0, 0.0);
            for (row, bytes) in rows.iter().zip(&mut stored) {
                let mut values = Vec::new();
                store_row(F32, &floats(row), target, bytes);
                target.decode(bytes, &mut values);
                assert_eq!(values[968..], [0.0; 24]);
                error += row.iter().zip(values).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
                for block in row.chunks(32) {
                    let limit = (1 << (target.bits() - 1)) as f32;
                    let step = block.iter().copied().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap() / -limit;
                    plain_error +=
                        block.iter().map(|x| (x - (x / step).round().min(limit - 1.0) * step).powi(2)).sum::<f32>();
                }
            }
            assert!(error < share * plain_error, "{target:?}: {error} against {plain_error}");
            assert_eq!(pack(target, target, &stored, 968), pack(target, F32, &originals, 968));
        }
    }

    #[test]
    fn unquantized_rows_are_padded_and_a_nan_survives_quantizing() {
        let packed = pack(Bf16, Bf16, &[vec![0x80, 0x3f, 0, 0xc0]], 4);
        assert_eq!((packed.len(), &packed[..6]), (4 * 32 * 2, &[0x80, 0x3f, 0, 0xc0, 0, 0][..]));
        for (target, scale) in [(Q8_0, 128), (Q4_0, 64)] {
            let packed = pack(target, F32, &[floats(&[1.0, f32::NAN, 0.5, 3.0])], 4);
            assert!(half::f16::from_le_bytes([packed[scale], packed[scale + 1]]).is_nan());
        }
    }
}
