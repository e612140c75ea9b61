//! Submitting work and waiting for it.

use std::rc::Rc;

use futures_channel::oneshot;
use ocellus_plan::Result;

use super::pipeline::Kernel;
use super::profile::Stamps;
use super::{Buffer, Gpu};

/// Commands that will go to the GPU as one submission.
pub(crate) struct Commands<'a> {
    gpu: &'a Gpu,
    /// It is made for the first command.
    encoder: Option<wgpu::CommandEncoder>,
}

/// The submission that was made last.
pub(crate) struct Sent(Option<wgpu::SubmissionIndex>);

/// Submitted work that can be waited for.
pub(crate) struct Submission {
    index: Option<wgpu::SubmissionIndex>,
    done: oneshot::Receiver<bool>,
}

/// Submitted work whose result is on its way to the host.
pub(crate) struct Reading {
    submission: Option<Submission>,
    buffer: Rc<Buffer>,
    bytes: u64,
}

impl<'a> Commands<'a> {
    pub fn new(gpu: &'a Gpu) -> Self {
        Self { gpu, encoder: None }
    }

    pub fn encoder(&mut self) -> &mut wgpu::CommandEncoder {
        self.encoder.get_or_insert_with(|| self.gpu.device.create_command_encoder(&Default::default()))
    }

    /// Dispatches kernels over their grids: all in one pass, or each in its own while they are timed.
    pub fn dispatch(&mut self, kernels: &[(&Kernel, [u32; 2])]) {
        let gpu = self.gpu;
        let kernels = kernels.iter().filter(|(_, grid)| !grid.contains(&0));
        if let Some(stamps) = gpu.stamps.borrow_mut().as_mut() {
            for (kernel, grid) in kernels {
                kernel.dispatch(gpu, &mut Stamps::pass(stamps, gpu, self.encoder(), kernel), *grid);
            }
        } else {
            let mut pass = self.encoder().begin_compute_pass(&Default::default());
            kernels.for_each(|(kernel, grid)| kernel.dispatch(gpu, &mut pass, *grid));
        }
    }

    /// Copies `bytes` bytes between places in two different buffers.
    pub fn copy(&mut self, from: &Buffer, from_offset: u64, to: &Buffer, to_offset: u64, bytes: u64) {
        self.encoder().copy_buffer_to_buffer(&from.0, from_offset, &to.0, to_offset, bytes);
    }

    /// Sets `bytes` bytes to zero.
    pub fn clear(&mut self, buffer: &Buffer, offset: u64, bytes: u64) {
        self.encoder().clear_buffer(&buffer.0, offset, Some(bytes));
    }

    /// Submits the commands, after all writes so far. Later work runs after them, whether or not they are waited for.
    pub fn send(mut self) -> Sent {
        self.gpu.count(|counters| counters.submits += 1);
        self.encoder();
        Sent(self.gpu.queue.submit(self.encoder.map(wgpu::CommandEncoder::finish)))
    }
}

impl Sent {
    pub fn watch(&self, gpu: &Gpu) -> Submission {
        let (sender, done) = oneshot::channel();
        gpu.queue.on_submitted_work_done(move || _ = sender.send(true));
        Submission { index: self.0.clone(), done }
    }

    /// Asks for the first `bytes` bytes that the submission leaves in a readback buffer.
    pub fn read(self, gpu: &Gpu, buffer: Rc<Buffer>, bytes: u64) -> Reading {
        let (sender, done) = oneshot::channel();
        gpu.count(|counters| counters.bytes_read += bytes);
        buffer.0.map_async(wgpu::MapMode::Read, ..bytes, move |outcome| _ = sender.send(outcome.is_ok()));
        Reading { submission: Some(Submission { index: self.0, done }), buffer, bytes }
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

impl Reading {
    /// Waits for the data.
    pub async fn take(mut self, gpu: &Gpu) -> Result<Vec<u8>> {
        if let Some(submission) = self.submission.take() {
            submission.wait(gpu).await?;
        }
        // Only the end of its device takes a mapping away.
        let view = self.buffer.0.get_mapped_range(..self.bytes).map_err(|_| gpu.lose("a result is gone"))?;
        Ok(view.to_vec())
    }
}

impl Drop for Reading {
    // This also withdraws a request that is still pending, so the buffer can be used again.
    fn drop(&mut self) {
        self.buffer.0.unmap();
    }
}

impl Gpu {
    /// Waits for all writes and work so far.
    pub async fn flush(&self) -> Result<()> {
        Commands::new(self).send().watch(self).wait(self).await
    }

    /// Reads the first `bytes` bytes of a buffer through a temporary one.
    pub(crate) async fn download(&self, buffer: &Buffer, bytes: u64) -> Result<Vec<u8>> {
        let readback = Rc::new(self.readback_buffer("download", bytes)?);
        let mut commands = Commands::new(self);
        commands.copy(buffer, 0, &readback, 0, bytes);
        commands.send().read(self, readback, bytes).take(self).await
    }
}
