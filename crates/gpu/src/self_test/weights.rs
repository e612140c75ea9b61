//! Random weights in every format, laid out by the description in `shaders/common/weights.wgsl`.

use std::ops::RangeInclusive;

use fastrand::Rng;
use half::{bf16, f16};

use crate::Format::{self, *};
use crate::{Commands, Gpu, Memory, Result, Segment};

/// Four rows of a matrix, as the kernels read them and as numbers.
pub struct RandomQuad {
    /// The packets of each row in turn.
    pub packets: Vec<u8>,
    /// The side records.
    pub side: Vec<u8>,
    /// The weights of each row.
    pub values: [Vec<f32>; 4],
}

/// The factors of one row's block.
#[derive(Clone, Copy)]
struct Factors {
    /// The scale of each half.
    scales: [f32; 2],
    /// The weight of the lowest level, in the formats that store it.
    least: Option<f32>,
}

/// Writes the scales and factors of a quad.
struct SideWriter<'a, Scale> {
    random: &'a mut Rng,
    scale: Scale,
    rows: usize,
    bytes: Vec<u8>,
}

impl<Scale: Fn(&mut Rng) -> f32> SideWriter<'_, Scale> {
    /// An f16 for each row.
    fn halves(&mut self, factor: f32) -> [f32; 4] {
        std::array::from_fn(|row| {
            let value = f16::from_f32(if row < self.rows { factor * (self.scale)(self.random) } else { 0.0 });
            self.bytes.extend(value.to_le_bytes());
            value.to_f32()
        })
    }

    /// A signed byte for each row, which multiplies that row's entry of `header`.
    fn bytes(&mut self, range: RangeInclusive<i8>, header: [f32; 4]) -> [f32; 4] {
        header.map(|factor| {
            let byte = self.random.i8(range.clone());
            self.bytes.push(byte.cast_unsigned());
            factor * f32::from(byte)
        })
    }

    /// The factors of the next block. `header` has those of the eight blocks that it is among, in GGUF's K types.
    fn block(&mut self, format: Format, header: [[f32; 4]; 2]) -> [Factors; 4] {
        let (first, second, least) = match format {
            Q6K => (self.bytes(-128..=127, header[0]), Some(self.bytes(-128..=127, header[0])), None),
            Q4K | Q5K => (self.bytes(0..=63, header[0]), None, Some(self.bytes(0..=63, header[1]).map(|least| -least))),
            _ => (self.halves(1.0 / largest_level(format) as f32), None, format.has_offset().then(|| self.halves(1.0))),
        };
        std::array::from_fn(|row| Factors {
            scales: [first[row], second.unwrap_or(first)[row]],
            least: least.map(|least| least[row]),
        })
    }

    fn header(&mut self, format: Format) -> [[f32; 4]; 2] {
        let scales = self.halves(1.0 / 64.0 / largest_level(format) as f32);
        [scales, if format == Q6K { scales } else { self.halves(1.0 / 64.0) }]
    }
}

/// Levels go from minus this to just below it. The float formats are made from 8-bit levels.
fn largest_level(format: Format) -> i32 {
    1 << (format.bits().min(8) - 1)
}

impl RandomQuad {
    /// Makes `rows` rows of `width` weights, and fills the quad up with zeros. `scale` gives about the largest weight
    /// of a block, with either sign.
    pub fn new(random: &mut Rng, format: Format, rows: u32, width: u32, scale: impl Fn(&mut Rng) -> f32) -> Self {
        let limit = largest_level(format);
        let mut side = SideWriter { random, scale, rows: rows as usize, bytes: Vec::new() };
        let mut packets = [const { Vec::new() }; 4];
        let mut values = [const { Vec::new() }; 4];
        let mut header = [[0.0; 4]; 2];
        for block in 0..width.div_ceil(32) {
            if matches!(format, Q4K | Q5K | Q6K) && block % 8 == 0 {
                header = side.header(format);
            }
            for (row, Factors { scales, least }) in side.block(format, header).into_iter().enumerate() {
                let is_inside = |at: usize| 32 * block + (at as u32) < width;
                let levels: [i32; 32] =
                    std::array::from_fn(|at| if is_inside(at) { side.random.i32(-limit..limit) } else { 0 });
                let weights = std::array::from_fn(|at| match least {
                    Some(least) => least + scales[0] * (levels[at] + limit) as f32,
                    None => scales[at / 16] * levels[at] as f32,
                });
                values[row].extend(pack(format, levels, weights, &mut packets[row], &mut side.bytes));
            }
        }
        values.iter_mut().for_each(|row| row.truncate(width as usize));
        Self { packets: packets.concat(), side: if format.is_integer() { side.bytes } else { Vec::new() }, values }
    }
}

/// Appends a block of one row, and returns its weights as they were stored.
fn pack(format: Format, levels: [i32; 32], weights: [f32; 32], packets: &mut Vec<u8>, side: &mut Vec<u8>) -> [f32; 32] {
    match format {
        F32 => packets.extend(weights.iter().flat_map(|weight| weight.to_le_bytes())),
        F16 => packets.extend(weights.iter().flat_map(|&weight| f16::from_f32(weight).to_le_bytes())),
        Bf16 => packets.extend(weights.iter().flat_map(|&weight| bf16::from_f32(weight).to_le_bytes())),
        Q8 => packets.extend(levels.map(|level| level as u8)),
        _ => {
            let extra = format.bits() % 4;
            packets.extend(levels.chunks(2).map(|pair| (pair[0] >> extra & 15 | pair[1] >> extra << 4) as u8));
            let low = levels.iter().rev().fold(0, |all, level| all << extra | (level & ((1 << extra) - 1)) as u64);
            side.extend(&low.to_le_bytes()[..4 * extra as usize]);
        }
    }
    weights.map(|weight| match format {
        F16 => f16::from_f32(weight).to_f32(),
        Bf16 => bf16::from_f32(weight).to_f32(),
        _ => weight,
    })
}

/// A segment that repeats a few quads, so that the host needs few products to know every output.
pub(super) struct Weights {
    pub segment: Segment,
    pub quads: [RandomQuad; Self::QUADS],
}

impl Weights {
    /// Odd, so that a kernel that is off by any power of two reads other values.
    pub const QUADS: usize = 3;

    pub fn fill(&self, gpu: &Gpu, memory: &Memory) -> Result<()> {
        /// The host makes about this many bytes, and the device copies them.
        const PATTERN_BYTES: u64 = 1 << 20;
        let packets: Vec<u8> = self.quads.iter().flat_map(|quad| &quad.packets).copied().collect();
        let side: Vec<u8> = self.quads.iter().flat_map(|quad| &quad.side).copied().collect();
        let side_start = self.segment.scales_offset();
        for (period, range) in [(packets, 0..side_start), (side, side_start..self.segment.bytes())] {
            if range.is_empty() {
                continue;
            }
            let repeats = PATTERN_BYTES.min(range.end - range.start).div_ceil(period.len() as u64);
            let pattern = period.repeat(repeats as usize);
            let source = gpu.buffer_with("the self-test's weights", &pattern)?;
            let mut commands = Commands::new(gpu);
            for start in range.clone().step_by(pattern.len()) {
                let bytes = (range.end - start).min(pattern.len() as u64);
                commands.copy(&source, 0, &memory[self.segment.buffer], start, bytes);
            }
            commands.send();
        }
        Ok(())
    }
}
