//! Rows of weights in the layout that the kernels read (`shaders/common/weights.wgsl`).

use half::f16;

use crate::Dtype;

const BLOCK: usize = 32;

/// How packed weights are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// Integers from -8 to 7, with an f16 scale for every 32.
    Q4,
    /// Integers from -127 to 127, with an f16 scale for every 32.
    Q8,
    /// Unquantized.
    Float(Dtype),
}

/// Packs rows of equal width, one at a time.
pub struct Packer {
    encoding: Encoding,
    blocks: usize,
    rows: usize,
    packets: Vec<u8>,
    /// Indexed `[quad][block][row of the quad]`.
    scales: Vec<f16>,
    values: Vec<f32>,
}

impl Packer {
    /// Starts packing rows of `width` weights.
    pub fn new(encoding: Encoding, width: usize) -> Self {
        let blocks = width.div_ceil(BLOCK);
        Self { encoding, blocks, rows: 0, packets: Vec::new(), scales: Vec::new(), values: Vec::new() }
    }

    /// Adds a row, given as a checkpoint stores it. A short row is padded with zeros.
    pub fn push(&mut self, dtype: Dtype, row: &[u8]) {
        let (padded, first_scale) = (self.blocks * BLOCK, self.rows / 4 * 4 * self.blocks + self.rows % 4);
        self.rows += 1;
        if self.encoding == Encoding::Float(dtype) {
            self.packets.extend_from_slice(row);
            return self.packets.resize(self.rows * padded * dtype.size() as usize, 0);
        }
        self.values.clear();
        dtype.decode(row, &mut self.values);
        self.values.resize(padded, 0.0);
        let quantize = match self.encoding {
            Encoding::Float(stored) => return stored.encode(&self.values, &mut self.packets),
            Encoding::Q4 => quantize_q4,
            Encoding::Q8 => quantize_q8,
        };
        self.scales.resize(self.rows.next_multiple_of(4) * self.blocks, f16::ZERO);
        for (block, scale) in self.values.as_chunks().0.iter().zip(self.scales[first_scale..].iter_mut().step_by(4)) {
            *scale = quantize(block, &mut self.packets);
        }
    }

    /// The packets of all rows, filled up to whole quads with zeros, and then their scales.
    pub fn finish(mut self) -> Vec<u8> {
        while !self.rows.is_multiple_of(4) {
            self.push(Dtype::F32, &[]);
        }
        self.packets.extend(self.scales.iter().flat_map(|scale| scale.to_le_bytes()));
        self.packets
    }
}

/// The value of the greatest magnitude. A NaN counts as greatest, so it reaches the scale and is noticed.
fn extreme(block: &[f32; BLOCK]) -> f32 {
    // Rotating the sign to the lowest bit makes integers order by magnitude.
    f32::from_bits(block.iter().fold(0, |best, value| value.to_bits().rotate_left(1).max(best)).rotate_right(1))
}

/// The nearest levels, for the scale as it will be stored.
fn levels(block: &[f32; BLOCK], scale: f16, lowest: f32, highest: f32) -> [u8; BLOCK] {
    // Adding 1.5 * 2^23 rounds to an integer, ties to even, and leaves it in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    let inverse = if scale.to_f32() == 0.0 { 0.0 } else { 1.0 / scale.to_f32() };
    let mut levels = [0; BLOCK];
    for (level, value) in levels.iter_mut().zip(block) {
        *level = ((value * inverse).clamp(lowest, highest) + ROUNDER).to_bits() as u8;
    }
    levels
}

fn quantize_q8(block: &[f32; BLOCK], packets: &mut Vec<u8>) -> f16 {
    let scale = f16::from_f32(extreme(block).abs() / 127.0);
    packets.extend(levels(block, scale, -127.0, 127.0));
    scale
}

/// The extreme value goes to -8, whatever its sign, so that all 16 levels are used.
fn quantize_q4(block: &[f32; BLOCK], packets: &mut Vec<u8>) -> f16 {
    let scale = f16::from_f32(extreme(block) / -8.0);
    packets.extend(levels(block, scale, -8.0, 7.0).as_chunks().0.iter().map(|[low, high]| low & 15 | high << 4));
    scale
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pack(encoding: Encoding, rows: &[Vec<f32>]) -> Vec<u8> {
        let mut packer = Packer::new(encoding, rows[0].len());
        for row in rows {
            packer.push(Dtype::F32, &row.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>());
        }
        packer.finish()
    }

    #[test]
    fn quantized_weights_are_within_a_step_and_padding_is_zero() {
        let mut random = fastrand::Rng::with_seed(2);
        let rows: Vec<Vec<f32>> =
            (1..=6).map(|row| (0..72).map(|_| (random.f32() - 0.5) * row as f32).collect()).collect();
        for (encoding, bits, steps) in [(Encoding::Q4, 4, 8.0), (Encoding::Q8, 8, 250.0)] {
            let packed = pack(encoding, &rows);
            let (packets, scales) = packed.split_at(8 * 96 * bits / 8);
            assert_eq!(scales.len(), 8 * 3 * 2);
            for (row, column) in (0..8).flat_map(|row| (0..96).map(move |column| (row, column))) {
                let bit = (row * 96 + column) * bits;
                let level = (packets[bit / 8] << (8 - bits - bit % 8)) as i8 >> (8 - bits);
                let at = 2 * ((row / 4 * 3 + column / 32) * 4 + row % 4);
                let value = f32::from(level) * f16::from_le_bytes([scales[at], scales[at + 1]]).to_f32();
                match rows.get(row).and_then(|row| row.get(column)) {
                    Some(original) => assert!((value - original).abs() <= 0.5 * (row + 1) as f32 / steps),
                    None => assert_eq!(value, 0.0),
                }
            }
        }
    }

    #[test]
    fn unquantized_rows_are_padded_and_a_nan_survives_quantizing() {
        let packed = pack(Encoding::Float(Dtype::Bf16), &[vec![1.0, -2.0, 0.5, 3.0]]);
        assert_eq!(packed.len(), 4 * 32 * 2);
        assert_eq!(packed[..10], [0x80, 0x3f, 0, 0xc0, 0, 0x3f, 0x40, 0x40, 0, 0]);
        let packed = pack(Encoding::Q8, &[vec![1.0, f32::NAN, 0.5, 3.0]]);
        assert!(f16::from_le_bytes([packed[128], packed[129]]).is_nan());
    }
}
