//! Random weights, made on the device.

use ocellus_shaders::KernelKey;

use crate::{BufferId, Commands, Format, Gpu, Memory, Result, Segment};

const THREADS: u32 = 256;
const GROUPS: u32 = 1024;

/// The bits of a word that are random, and the values of the others.
type Pattern = [u32; 2];

fn fill(gpu: &Gpu, memory: &Memory, buffer: BufferId, bytes: [u64; 2], [random, fixed]: Pattern) -> Result<()> {
    let [start, end] = bytes.map(|bytes| (bytes / 4) as u32);
    let job = gpu.buffer_with("noise", &[start, end, random, fixed, buffer.index as u32])?;
    let variant = KernelKey::of("noise").number("THREADS", THREADS).number("GROUPS", GROUPS);
    let buffers = [("job", job.0.as_entire_buffer_binding()), ("output", memory[buffer].0.as_entire_buffer_binding())];
    let mut commands = Commands::new(gpu);
    commands.dispatch([(&gpu.kernel(&variant, &buffers), [(end - start).div_ceil(THREADS).min(GROUPS), 1])]);
    commands.send();
    Ok(())
}

/// Two 16-bit floats of either sign, from 2^`power` up to twice that.
fn halves(fraction_bits: u32, power: i32) -> Pattern {
    let bias = (1 << (14 - fraction_bits)) - 1;
    [0x8000 | ((1 << fraction_bits) - 1), ((bias + power).max(1) as u32) << fraction_bits].map(|bits| bits * 0x1_0001)
}

fn single(power: i32) -> Pattern {
    [0x807f_ffff, ((127 + power) as u32) << 23]
}

impl Segment {
    /// Fills it with random weights of about 1 / sqrt(width), which keep activations near 1.
    pub fn randomize(&self, gpu: &Gpu, memory: &Memory) -> Result<()> {
        let (buffer, power) = (self.binding().1, -(self.width.ilog2() as i32 / 2) - 1);
        let (packets, scales) = match self.format {
            Format::F16 => (halves(10, power), [0, 0]),
            Format::Bf16 => (halves(7, power), [0, 0]),
            Format::F32 => (single(power), [0, 0]),
            integers => ([u32::MAX, 0], halves(10, power + 2 - integers.bits() as i32)),
        };
        fill(gpu, memory, buffer, [0, self.scales_offset()], packets)?;
        fill(gpu, memory, buffer, [self.scales_offset(), memory[buffer].0.size()], scales)
    }
}

impl Memory {
    /// Fills a buffer with random `f32` values of either sign, between 0.5 and 1.
    pub fn randomize(&self, gpu: &Gpu, buffer: BufferId) -> Result<()> {
        fill(gpu, self, buffer, [0, self[buffer].0.size()], single(-1))
    }

    /// The same with `f16` values.
    pub(crate) fn randomize_halves(&self, gpu: &Gpu, buffer: BufferId) -> Result<()> {
        fill(gpu, self, buffer, [0, self[buffer].0.size()], halves(10, -1))
    }
}
