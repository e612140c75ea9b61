//! Packing rows of weights into the layout that `layout.rs` describes, and reading them back.

use std::array::from_fn;

use half::f16;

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

/// The number of blocks in a side record, and the bytes of its parts.
#[derive(Clone, Copy)]
struct Record {
    blocks: usize,
    header: usize,
    scales: usize,
    extra: usize,
}

impl Record {
    fn of(dtype: Dtype) -> Self {
        let layout = dtype.layout();
        let bytes = |words: u32| 4 * words as usize;
        Self {
            blocks: layout.record_blocks as usize,
            header: bytes(layout.header_words),
            scales: bytes(layout.scale_words),
            extra: 4 * bytes(layout.extra_bits()),
        }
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

    /// The block that [`Record::write`] put there, given the `packets` with the high bits of its levels.
    fn read(self, record: &[u8], row: usize, index: usize, packets: &[u8]) -> Block {
        let (header, rest) = record.split_at(self.header);
        let (scales, extra) = rest[index * (self.scales + self.extra)..].split_at(self.scales);
        let mut block = Block::default();
        let halves = if self.header > 0 {
            block.small = [scales[row].cast_signed(), scales[4 + row].cast_signed()];
            header
        } else {
            scales
        };
        for (field, half) in halves.chunks_exact(8).zip(&mut block.halves) {
            *half = f16::from_le_bytes([field[2 * row], field[2 * row + 1]]);
        }

        let bits = self.extra / 16;
        let mut low = [0; 8];
        low[..4 * bits].copy_from_slice(&extra[4 * bits * row..][..4 * bits]);
        block.levels = from_fn(|at| {
            if packets.len() == BLOCK {
                return packets[at].cast_signed();
            }
            let high = (packets[at / 2] >> (at % 2 * 4) << 4).cast_signed() >> 4;
            high << bits | (u64::from_le_bytes(low) >> (at * bits) & ((1 << bits) - 1)) as i8
        });
        block
    }
}

/// The weights of one row of `packed`, which is what a [`Packer`] of this type and width has made.
pub fn unpack_row(dtype: Dtype, width: u32, packed: &[u8], row: usize) -> Vec<f32> {
    let layout = dtype.layout();
    let packet_bytes = layout.packet_bytes(width) as usize;
    let (packets, side) = packed.split_at(packed.len() / layout.row_bytes(width) as usize * packet_bytes);
    let packets = &packets[row * packet_bytes..][..packet_bytes];
    let mut values = Vec::new();
    if dtype.is_float() {
        dtype.decode(packets, &mut values);
    } else {
        let record = Record::of(dtype);
        let records = &side[row / 4 * 4 * layout.side_bytes(width) as usize..];
        for (index, packets) in packets.chunks(16 * layout.block_packets() as usize).enumerate() {
            let start = index / record.blocks * record.bytes();
            values.extend(record.read(&records[start..], row % 4, index % record.blocks, packets).values(dtype));
        }
    }
    values.truncate(width as usize);
    values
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
        let mut values = std::mem::take(&mut self.values);
        if self.target.is_float() {
            let end = self.packets.len() + self.target.bytes((self.blocks * BLOCK) as u64) as usize;
            if dtype == self.target {
                self.packets.extend_from_slice(row);
            } else {
                values.clear();
                dtype.decode(row, &mut values);
                self.packets.extend(values.iter().flat_map(|value| value.to_le_bytes()));
            }
            self.packets.resize(end, 0);
            self.rows += 1;
        } else {
            let target = (self.target, self.blocks);
            convert(dtype, row, target, &mut values, self.next_row());
        }
        self.values = values;
    }

    /// Adds a row of a quantized type. The result must be called with each of its blocks in turn.
    pub fn next_row(&mut self) -> impl FnMut(Block) {
        let record = Record::of(self.target);
        let extra_bits = self.target.layout().extra_bits();
        let quad_row = self.rows % 4;
        let quad_bytes = self.blocks.div_ceil(record.blocks) * record.bytes();
        if quad_row == 0 {
            self.side.resize(self.side.len() + quad_bytes, 0);
        }
        self.rows += 1;
        let quad_start = self.side.len() - quad_bytes;
        let mut index = 0;
        move |block| {
            let start = quad_start + index / record.blocks * record.bytes();
            record.write(&mut self.side[start..], quad_row, index % record.blocks, &block);
            let high = block.levels.map(|level| (level >> extra_bits).cast_unsigned());
            match self.target {
                Q8_0 => self.packets.extend_from_slice(&high),
                _ => self.packets.extend(high.as_chunks().0.iter().map(|[even, odd]| even & 15 | odd << 4)),
            }
            index += 1;
        }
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
    fn rows_of_every_type_unpack_to_the_values_that_their_file_holds() {
        let mut random = fastrand::Rng::with_seed(3);
        for dtype in Dtype::ALL {
            // Without this bit, no float has the exponent of an infinity.
            let mut row =
                || (0..dtype.bytes(512)).map(|at| random.u8(..) & if at % 2 == 1 { 0xbf } else { 0xff }).collect();
            let rows: Vec<Vec<u8>> = (0..6).map(|_| row()).collect();
            let packed = pack(dtype, dtype, &rows, 512);
            assert_eq!(packed.len() as u64, 8 * dtype.layout().row_bytes(512));
            for (index, row) in rows.iter().enumerate() {
                let mut values = Vec::new();
                dtype.decode(row, &mut values);
                assert_eq!(unpack_row(dtype, 512, &packed, index), values, "{dtype:?}");
            }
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
