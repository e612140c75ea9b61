//! A plan's buffers on a device.

use std::ops::Index;

use crate::{Buffer, BufferId, Error, Gpu, Plan, Result, Role, Segment};

/// The buffers of a [`Plan`]. Dropping it frees them.
pub struct Memory(Vec<Buffer>);

impl Memory {
    /// Allocates exactly the plan's buffers.
    pub async fn allocate(gpu: &Gpu, plan: &Plan) -> Result<Self> {
        let scope = gpu.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let buffers = plan.buffers().iter().map(|buffer| match buffer.role {
            Role::Readback => gpu.readback_buffer(&buffer.label, buffer.bytes),
            _ => gpu.buffer(&buffer.label, buffer.bytes),
        });
        let buffers = buffers.collect::<Result<_>>();
        match scope.pop().await {
            Some(_) => Err(Error::OutOfMemory),
            None => buffers.map(Self),
        }
    }

    /// Whether the plan gave room to narrowed operands.
    pub(crate) fn has_operands(&self) -> bool {
        self[BufferId::OPERANDS].bytes() > 16
    }
}

impl Index<BufferId> for Memory {
    type Output = Buffer;

    fn index(&self, id: BufferId) -> &Buffer {
        &self.0[id.index]
    }
}

impl Segment {
    /// Uploads whole quads, from the segment's row `row` on. `packed` holds their packets, then their side records.
    pub fn write(&self, gpu: &Gpu, memory: &Memory, row: u32, packed: &[u8]) {
        let (packets, scales) = self.format.row_bytes(self.width);
        let rows = packed.len() as u64 / (packets + scales);
        let (first, second) = packed.split_at((rows * packets) as usize);
        gpu.write(&memory[self.buffer], u64::from(row) * packets, first);
        if scales > 0 {
            gpu.write(&memory[self.buffer], self.scales_offset() + u64::from(row) * scales, second);
        }
    }
}
