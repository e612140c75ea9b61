//! Filling a segment with weights that the host knows.

use ocellus_plan::{Result, Segment};

use crate::device::{Buffer, Commands, Gpu};

/// A segment that repeats a few quads, so that the host needs few products to know every output.
pub(super) struct Weights {
    pub segment: Segment,
    /// [`Self::ROWS`] rows.
    pub packed: Vec<u8>,
}

impl Weights {
    /// An odd number of quads, so that a kernel that is off by any power of two reads other values.
    pub const ROWS: u32 = 12;

    pub fn fill(&self, gpu: &Gpu, buffer: &Buffer) -> Result<()> {
        /// The host makes about this many bytes, and the device copies them.
        const PATTERN_BYTES: u64 = 1 << 20;
        let [(_, packets), (_, side)] = self.segment.places(0, &self.packed);
        let side_start = self.segment.side_offset();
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
                commands.copy(&source, 0, buffer, start, bytes);
            }
            commands.send();
        }
        Ok(())
    }
}
