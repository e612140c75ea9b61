//! A plan's buffers on a GPU.

use std::collections::BTreeMap;
use std::rc::Rc;

use ocellus_plan::{BufferId, Buffers, Error, Lease, Plan, Result};

use crate::device::{Buffer, Gpu};
use crate::lower::{Lowered, Own, Source};

/// Dropping it frees the buffers.
pub(crate) struct Memory {
    buffers: Buffers<Buffer>,
    own: BTreeMap<Own, Rc<Buffer>>,
}

impl Memory {
    pub async fn allocate(gpu: &Gpu, plan: &Plan, lowered: &Lowered) -> Result<Self> {
        let scope = gpu.device.push_error_scope(wgpu::ErrorFilter::OutOfMemory);
        let memory = Self::create(gpu, plan, lowered);
        match scope.pop().await {
            Some(_) => Err(Error::OutOfMemory),
            None => memory,
        }
    }

    fn create(gpu: &Gpu, plan: &Plan, lowered: &Lowered) -> Result<Self> {
        let mut planned = Vec::new();
        for buffer in plan.buffers() {
            planned.push(gpu.buffer(&buffer.label, buffer.bytes)?);
        }
        let mut own = BTreeMap::new();
        for (name, buffer) in lowered.own_buffers() {
            let create = if matches!(name, Own::Result(_)) { Gpu::readback_buffer } else { Gpu::buffer };
            own.insert(name, Rc::new(create(gpu, &buffer.label, buffer.bytes)?));
        }
        Ok(Self { buffers: Buffers::new(planned), own })
    }

    pub fn get(&self, id: BufferId) -> Rc<Buffer> {
        self.buffers.get(id)
    }

    pub fn behind(&self, source: Source) -> Rc<Buffer> {
        match source {
            Source::Planned(id) => self.get(id),
            Source::Own(own) => Rc::clone(&self.own[&own]),
        }
    }

    pub fn lease(&self, gpu: &Gpu, label: &str, bytes: u64) -> Result<Lease> {
        Ok(self.buffers.lease(gpu.buffer(label, bytes)?, bytes))
    }

    /// A readback buffer of at least so many bytes that nothing else holds. For a decode step it is a planned one.
    pub fn readback(&self, gpu: &Gpu, bytes: u64) -> Result<Rc<Buffer>> {
        let is_free = |own: &Own, buffer: &Rc<Buffer>| matches!(own, Own::Result(_)) && Rc::strong_count(buffer) == 1;
        match self.own.iter().find(|(own, buffer)| is_free(own, buffer) && buffer.bytes() >= bytes) {
            Some((_, buffer)) => Ok(Rc::clone(buffer)),
            None => gpu.readback_buffer("a result", bytes).map(Rc::new),
        }
    }
}
