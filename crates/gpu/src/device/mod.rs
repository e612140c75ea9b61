//! The device: its buffers, and the errors that it reports.

mod commands;
pub(crate) mod pace;
pub(crate) mod pipeline;
mod profile;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use ocellus_plan::{Counters, Error, Result};
use ocellus_shaders::KernelKey;

use crate::{Adapter, Tuning, adapter};
pub(crate) use commands::{Commands, Sent, Submission};
use pace::Pace;
use pipeline::Pipeline;
use profile::Stamps;

/// A buffer on the device.
#[derive(Debug)]
pub(crate) struct Buffer(pub(crate) wgpu::Buffer, Rc<Cell<Counters>>);

impl Buffer {
    /// Its size.
    pub fn bytes(&self) -> u64 {
        self.0.size()
    }
}

impl Drop for Buffer {
    // In a browser, dropping alone would leave the memory to the garbage collector.
    fn drop(&mut self) {
        self.0.destroy();
        self.1.update(|counters| Counters { bytes_held: counters.bytes_held - self.bytes(), ..counters });
    }
}

/// An open device.
pub struct Gpu {
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    adapter: Adapter,
    pub(crate) pipelines: RefCell<HashMap<KernelKey, Rc<Pipeline>>>,
    /// Present while dispatches are being timed.
    pub(crate) stamps: RefCell<Option<Vec<Stamps>>>,
    pub(crate) arithmetic_pace: Pace,
    pub(crate) memory_pace: Pace,
    counters: Rc<Cell<Counters>>,
    failure: Arc<Mutex<Option<Error>>>,
}

impl Gpu {
    /// Opens the fastest adapter. Natively, `WGPU_BACKEND` and `WGPU_POWER_PREF` steer the choice.
    pub async fn open() -> Result<Rc<Self>> {
        let (adapter, device, queue) = adapter::open().await?;
        let failure = Arc::new(Mutex::new(None));
        let (on_error, on_loss) = (Arc::clone(&failure), Arc::clone(&failure));
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            let error = match error {
                wgpu::Error::OutOfMemory { .. } => Error::OutOfMemory,
                other => Error::Rejected(other.to_string()),
            };
            on_error.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(error);
        }));
        device.set_device_lost_callback(move |_, reason| {
            *on_loss.lock().unwrap_or_else(PoisonError::into_inner) = Some(Error::Lost(reason));
        });

        let (pipelines, stamps, counters) = Default::default();
        let (arithmetic_pace, memory_pace) = (Pace::of_arithmetic(adapter.software), Pace::of_memory());
        Ok(Rc::new(Self { device, queue, adapter, pipelines, stamps, arithmetic_pace, memory_pace, counters, failure }))
    }

    /// Destroys the device, as a driver's reset would.
    pub fn destroy(&self) {
        self.device.destroy();
    }

    /// Whether the device is known to be gone.
    pub fn is_lost(&self) -> bool {
        // Natively, the loss is reported by the next poll.
        _ = self.device.poll(wgpu::PollType::Poll);
        matches!(*self.failure.lock().unwrap_or_else(PoisonError::into_inner), Some(Error::Lost(_)))
    }

    /// The adapter in use.
    pub fn adapter(&self) -> &Adapter {
        &self.adapter
    }

    /// The kernel parameters and variants for this adapter.
    pub fn tuning(&self) -> Tuning {
        Tuning::for_adapter(&self.adapter)
    }

    /// What has been asked of the device so far.
    pub fn counters(&self) -> Counters {
        self.counters.get()
    }

    pub(crate) fn count(&self, change: impl FnOnce(&mut Counters)) {
        let mut counters = self.counters.get();
        change(&mut counters);
        self.counters.set(counters);
    }

    /// Counts the device as lost, which a browser may report only later.
    pub(crate) fn lose(&self, reason: &str) -> Error {
        self.failure.lock().unwrap_or_else(PoisonError::into_inner).insert(Error::Lost(reason.to_owned())).clone()
    }

    /// Reports the first error since the last call. A lost device is reported by every call.
    pub fn check(&self) -> Result<()> {
        let mut failure = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
        match failure.take() {
            Some(lost @ Error::Lost(_)) => Err(failure.insert(lost).clone()),
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// Runs `work`, and gives the first command that was rejected meanwhile, which [`Gpu::check`] then does not report.
    pub(crate) async fn catching_rejections<T>(&self, work: impl Future<Output = T>) -> (T, Option<String>) {
        let invalid = self.device.push_error_scope(wgpu::ErrorFilter::Validation);
        // A driver's compiler that gives up is an internal error.
        let internal = self.device.push_error_scope(wgpu::ErrorFilter::Internal);
        let outcome = work.await;
        let (internal, invalid) = (internal.pop(), invalid.pop());
        (outcome, internal.await.or(invalid.await).map(|error| error.to_string()))
    }

    /// Creates a zeroed buffer for kernels. An allocation that fails shows in [`Gpu::check`].
    pub(crate) fn buffer(&self, label: &str, bytes: u64) -> Result<Buffer> {
        use wgpu::BufferUsages as Usage;
        self.create(label, bytes, Usage::STORAGE | Usage::UNIFORM | Usage::COPY_SRC | Usage::COPY_DST)
    }

    /// Creates a buffer for kernels that holds `data`.
    pub(crate) fn buffer_with<T: bytemuck::Pod>(&self, label: &str, data: &[T]) -> Result<Buffer> {
        let buffer = self.buffer(label, size_of_val(data) as u64)?;
        self.write(&buffer, 0, data);
        Ok(buffer)
    }

    /// Creates a buffer that can be copied to and then read by the host.
    pub(crate) fn readback_buffer(&self, label: &str, bytes: u64) -> Result<Buffer> {
        self.create(label, bytes, wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST)
    }

    pub(crate) fn create(&self, label: &str, bytes: u64, usage: wgpu::BufferUsages) -> Result<Buffer> {
        let size = bytes.clamp(1, 1 << 60).next_multiple_of(16);
        if size > self.adapter.binding_limit {
            return Err(Error::TooLarge { what: label.to_owned(), bytes, limit: self.adapter.binding_limit });
        }
        self.count(|counters| {
            counters.buffers += 1;
            counters.bytes_held += size;
            counters.peak_bytes_held = counters.peak_bytes_held.max(counters.bytes_held);
        });
        let descriptor = wgpu::BufferDescriptor { label: Some(label), size, usage, mapped_at_creation: false };
        Ok(Buffer(self.device.create_buffer(&descriptor), Rc::clone(&self.counters)))
    }

    /// Writes `data` at a byte offset, before the next submission.
    pub(crate) fn write<T: bytemuck::Pod>(&self, buffer: &Buffer, offset: u64, data: &[T]) {
        self.queue.write_buffer(&buffer.0, offset, bytemuck::cast_slice(data));
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.destroy();
    }
}
