//! Random weights, made on the device.

use std::ops::Range;

use ocellus_formats::Dtype;
use ocellus_plan::{BufferId, Result, Segment};
use ocellus_shaders::KernelKey;

use super::GpuBackend;
use crate::device::Commands;

const THREADS: u32 = 256;
const GROUPS: u32 = 1024;

/// The bits of a word that are random, and the values of the others.
type Pattern = [u32; 2];

/// Two 16-bit floats of either sign, from 2^`power` up to twice that.
fn halves(fraction_bits: u32, power: i32) -> Pattern {
    let bias = (1 << (14 - fraction_bits)) - 1;
    [0x8000 | ((1 << fraction_bits) - 1), ((bias + power).max(1) as u32) << fraction_bits].map(|bits| bits * 0x1_0001)
}

fn single(power: i32) -> Pattern {
    [0x807f_ffff, ((127 + power) as u32) << 23]
}

impl GpuBackend {
    pub(super) fn fill_segment(&self, segment: &Segment) -> Result<()> {
        let power = -(segment.width.ilog2() as i32 / 2) - 1;
        let (packets, scales) = match segment.dtype {
            Dtype::F16 => (halves(10, power), [0, 0]),
            Dtype::Bf16 => (halves(7, power), [0, 0]),
            Dtype::F32 => (single(power), [0, 0]),
            integers => ([u32::MAX, 0], halves(10, power + 2 - integers.bits() as i32)),
        };
        self.fill(segment.buffer, 0..segment.side_offset(), packets)?;
        self.fill(segment.buffer, segment.side_offset()..segment.bytes(), scales)
    }

    /// Fills a buffer with `f32` values of either sign, between 0.5 and 1.
    pub(crate) fn fill_with_singles(&self, buffer: BufferId) -> Result<()> {
        self.fill(buffer, 0..self.memory.get(buffer).bytes(), single(-1))
    }

    /// The same with `f16` values.
    pub(crate) fn fill_with_halves(&self, buffer: BufferId) -> Result<()> {
        self.fill(buffer, 0..self.memory.get(buffer).bytes(), halves(10, -1))
    }

    fn fill(&self, buffer: BufferId, bytes: Range<u64>, [random, fixed]: Pattern) -> Result<()> {
        let [start, end] = [bytes.start, bytes.end].map(|bytes| (bytes / 4) as u32);
        let job = self.gpu.buffer_with("noise", &[start, end, random, fixed, buffer.index() as u32])?;
        let variant = KernelKey::of("noise").number("THREADS", THREADS).number("GROUPS", GROUPS);
        let kernel = self.gpu.kernel(&variant, &[("job", &job), ("output", &self.memory.get(buffer))]);
        let mut commands = Commands::new(&self.gpu);
        commands.dispatch(&[(&kernel, [(end - start).div_ceil(THREADS).min(GROUPS), 1])]);
        commands.send();
        Ok(())
    }
}
