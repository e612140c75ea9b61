//! Submitting work and waiting for it.

use futures_channel::oneshot;

use super::pace::Pace;
use super::pipeline::Kernel;
use super::profile::Stamps;
use crate::{Buffer, Gpu, Result};

/// Commands that will go to the GPU as one submission.
pub struct Commands<'a> {
    pub(crate) gpu: &'a Gpu,
    pub(crate) encoder: wgpu::CommandEncoder,
    /// The pace that learns from this submission's time, and the work that it holds.
    pub(crate) measured: Option<(Pace, u64)>,
}

/// Submitted work.
pub struct Submission {
    index: Option<wgpu::SubmissionIndex>,
    done: oneshot::Receiver<bool>,
}

/// Submitted work whose result is on its way to the host.
pub struct Reading<'a> {
    submission: Option<Submission>,
    buffer: &'a Buffer,
    bytes: u64,
}

impl<'a> Commands<'a> {
    /// Starts an empty list.
    pub fn new(gpu: &'a Gpu) -> Self {
        Self { gpu, encoder: gpu.device.create_command_encoder(&Default::default()), measured: None }
    }

    /// Dispatches kernels over their grids: all in one pass, or each in its own while they are timed.
    pub(crate) fn dispatch<'k>(&mut self, kernels: impl IntoIterator<Item = (&'k Kernel, [u32; 2])>) {
        let gpu = self.gpu;
        let kernels = kernels.into_iter().filter(|(_, grid)| !grid.contains(&0));
        if let Some(stamps) = gpu.stamps.borrow_mut().as_mut() {
            for (kernel, grid) in kernels {
                kernel.dispatch(gpu, &mut Stamps::pass(stamps, gpu, &mut self.encoder, kernel), grid);
            }
        } else {
            let mut pass = self.encoder.begin_compute_pass(&Default::default());
            kernels.for_each(|(kernel, grid)| kernel.dispatch(gpu, &mut pass, grid));
        }
    }

    /// Copies `bytes` bytes between places in two different buffers.
    pub fn copy(&mut self, from: &Buffer, from_offset: u64, to: &Buffer, to_offset: u64, bytes: u64) {
        self.encoder.copy_buffer_to_buffer(&from.0, from_offset, &to.0, to_offset, bytes);
    }

    /// Sets `bytes` bytes to zero.
    pub fn clear(&mut self, buffer: &Buffer, offset: u64, bytes: u64) {
        self.encoder.clear_buffer(&buffer.0, offset, Some(bytes));
    }

    /// Submits the commands without a way to wait for them. Later work still runs after them.
    pub fn send(self) {
        self.finish();
    }

    /// Submits the commands.
    pub fn submit(self) -> Submission {
        let (gpu, (sender, done)) = (self.gpu, oneshot::channel());
        let index = self.finish();
        gpu.queue.on_submitted_work_done(move || _ = sender.send(true));
        Submission { index, done }
    }

    /// Submits the commands, and asks for the first `bytes` bytes of a readback buffer after them.
    pub fn submit_and_read(self, buffer: &Buffer, bytes: u64) -> Reading<'_> {
        let (sender, done) = oneshot::channel();
        self.gpu.count(|counters| counters.bytes_read += bytes);
        let index = self.finish();
        buffer.0.map_async(wgpu::MapMode::Read, ..bytes, move |outcome| _ = sender.send(outcome.is_ok()));
        Reading { submission: Some(Submission { index, done }), buffer, bytes }
    }

    fn finish(self) -> Option<wgpu::SubmissionIndex> {
        self.gpu.count(|counters| counters.submits += 1);
        let index = self.gpu.queue.submit([self.encoder.finish()]);
        if let Some((pace, work)) = self.measured {
            pace.watch(&self.gpu.queue, work);
        }
        index
    }
}

impl Submission {
    /// Waits until the GPU has done the work. Natively this blocks the thread.
    pub async fn wait(self, gpu: &Gpu) -> Result<()> {
        let mut done = true;
        if cfg!(not(target_arch = "wasm32")) {
            done = self.index.is_some()
                && gpu.device.poll(wgpu::PollType::Wait { submission_index: self.index, timeout: None }).is_ok();
        }
        done = done && self.done.await == Ok(true);
        gpu.check()?;
        if done { Ok(()) } else { Err(gpu.lose("submitted work did not finish")) }
    }
}

impl Reading<'_> {
    /// Waits for the data.
    pub async fn take<T: bytemuck::Pod>(mut self, gpu: &Gpu) -> Result<Vec<T>> {
        if let Some(submission) = self.submission.take() {
            submission.wait(gpu).await?;
        }
        // Only the end of its device takes a mapping away.
        let view = self.buffer.0.get_mapped_range(..self.bytes).map_err(|_| gpu.lose("a result is gone"))?;
        Ok(bytemuck::pod_collect_to_vec(&view))
    }
}

impl Drop for Reading<'_> {
    // This also withdraws a request that is still pending, so the buffer can be used again.
    fn drop(&mut self) {
        self.buffer.0.unmap();
    }
}

impl Gpu {
    /// Waits for all writes and work so far.
    pub async fn flush(&self) -> Result<()> {
        Commands::new(self).submit().wait(self).await
    }

    /// Reads a whole buffer through a temporary one.
    pub async fn download<T: bytemuck::Pod>(&self, buffer: &Buffer) -> Result<Vec<T>> {
        let bytes = buffer.0.size();
        let readback = self.readback_buffer("download", bytes)?;
        let mut commands = Commands::new(self);
        commands.copy(buffer, 0, &readback, 0, bytes);
        commands.submit_and_read(&readback, bytes).take(self).await
    }
}
