//! Random weights of every type, for tests and benchmarks.

use fastrand::Rng;
use half::{bf16, f16};

use crate::Dtype::{self, *};
use crate::{Block, Packer};

/// Packs `rows` rows of `width` random weights. `size` gives about the largest weight of a block, with either sign.
pub fn random_rows(random: &mut Rng, dtype: Dtype, rows: u32, width: u32, size: &dyn Fn(&mut Rng) -> f32) -> Vec<u8> {
    let mut packer = Packer::new(dtype, width as usize);
    for _ in 0..rows {
        let lengths = (0..width).step_by(32).map(|first| (width - first).min(32) as usize);
        if dtype.is_float() {
            let bytes: Vec<u8> = lengths.flat_map(|length| random_floats(random, dtype, length, size)).collect();
            packer.push(dtype, &bytes);
        } else {
            lengths.map(|length| random_block(random, dtype, length, size)).for_each(packer.next_row());
        }
    }
    packer.finish()
}

/// Floats that have 8 bits each, times a factor that they share.
fn random_floats(random: &mut Rng, dtype: Dtype, length: usize, size: &dyn Fn(&mut Rng) -> f32) -> Vec<u8> {
    let step = size(random) / 128.0;
    let mut bytes = Vec::new();
    for _ in 0..length {
        let weight = step * f32::from(random.i8(..));
        match dtype {
            F16 => bytes.extend(f16::from_f32(weight).to_le_bytes()),
            Bf16 => bytes.extend(bf16::from_f32(weight).to_le_bytes()),
            _ => bytes.extend(weight.to_le_bytes()),
        }
    }
    bytes
}

/// A block whose levels are 0 after the first `length`.
fn random_block(random: &mut Rng, dtype: Dtype, length: usize, size: &dyn Fn(&mut Rng) -> f32) -> Block {
    let mut block = Block::default();
    for level in &mut block.levels[..length] {
        *level = random.i8(..) >> (8 - dtype.bits());
    }
    let (small_range, small_size) = match dtype {
        Q4_K | Q5_K => (0..=63, 64.0),
        Q6_K => (-128..=127, 64.0),
        _ => (0..=0, 1.0),
    };
    block.small = [random.i8(small_range.clone()), random.i8(small_range)];
    let largest_level = (1 << (dtype.bits() - 1)) as f32;
    block.halves = [size(random) / small_size / largest_level, size(random) / small_size].map(f16::from_f32);
    block
}
