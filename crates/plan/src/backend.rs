//! A plan whose buffers exist, and the commands that it takes.

use std::pin::Pin;

use async_trait::async_trait;

use crate::picture::HostPictures;
use crate::{BufferId, Error, Lease, Pictures, Place, ProgramId, Result, Rgb, Segment, Spans};

/// One piece of work for a back end. Offsets and sizes are multiples of 4.
#[derive(Clone, Debug)]
pub enum Command {
    /// Copies bytes between two different buffers.
    Copy {
        /// Where they are.
        from: Place,
        /// Where they go.
        to: Place,
        /// How many there are.
        bytes: u64,
    },
    /// Sets so many bytes to zero.
    Clear(Place, u64),
    /// Runs a program. There are spans for each [`List`](crate::List) that its operations name.
    Run(ProgramId, Vec<Spans>),
    /// Appends so many bytes to the submission's result.
    Read(Place, u64),
}

/// Awaiting it waits for submitted commands and all before them, and gives what their [`Command::Read`]s have read.
/// The work is done whether or not it is awaited.
pub type Ticket = Pin<Box<dyn Future<Output = Result<Vec<u8>>>>>;

/// Long work asks this now and then, and stops if it says no.
pub type GoesOn<'a> = &'a dyn Fn() -> bool;

/// A plan on a device. Its calls take effect in their order. Dropping it frees the plan's memory.
#[async_trait(?Send)]
pub trait Backend {
    /// Prepares the programs' kernels while the caller's other futures go on, so that the first run need not.
    async fn compile(&self) {}

    /// Writes bytes from the host.
    fn write_bytes(&self, to: Place, bytes: &[u8]);

    /// Writes whole quads of packed rows, from the segment's row `row` on.
    fn write_weights(&self, segment: &Segment, row: u32, packed: &[u8]) {
        for (place, bytes) in segment.places(row, packed) {
            if !bytes.is_empty() {
                self.write_bytes(place, bytes);
            }
        }
    }

    /// Queues commands. A long run is cut into parts, and this waits while enough of them are queued. If `goes_on`
    /// says no between two parts, the rest is abandoned with [`Error::Stopped`].
    ///
    /// Two calls may take turns at those waits if their buffers differ, one has only programs of [`Form::Rows`], and
    /// the other has none.
    ///
    /// [`Form::Rows`]: crate::Form::Rows
    async fn submit(&self, commands: &[Command], goes_on: GoesOn<'_>) -> Result<Ticket>;

    /// Allocates a buffer outside the plan.
    fn lease(&self, label: &str, bytes: u64) -> Result<Lease>;

    /// Takes a picture, to be resized and cut into patches. By default the host does both.
    fn pictures(&self, source: Rgb) -> Result<Box<dyn Pictures + '_>> {
        Ok(Box::new(HostPictures::new(source, |place, bytes: &[u8]| self.write_bytes(place, bytes))))
    }

    /// Whether the device is known to be gone.
    fn is_lost(&self) -> bool {
        false
    }

    /// What has been asked of the device so far.
    fn counters(&self) -> Counters {
        Counters::default()
    }

    /// For a benchmark, fills a segment with random weights of about 1 / sqrt(width), which keep activations near 1.
    fn randomize_weights(&self, _segment: &Segment) -> Result<()> {
        Err(no_benchmarks())
    }

    /// For a benchmark, fills a buffer with random `f32` values of either sign, between 0.5 and 1.
    fn randomize_values(&self, _buffer: BufferId) -> Result<()> {
        Err(no_benchmarks())
    }

    /// Starts to time each kernel. It needs [`Hardware::timestamps`](crate::Hardware::timestamps).
    fn start_profile(&self) {}

    /// Stops timing, and gives the time of each kernel, the longest first.
    async fn finish_profile(&self) -> Result<Vec<KernelTime>> {
        Err(no_benchmarks())
    }
}

pub(crate) fn no_benchmarks() -> Error {
    Error::Rejected("this back end runs no benchmarks".to_owned())
}

impl dyn Backend + '_ {
    /// Writes values from the host.
    pub fn write<T: bytemuck::Pod>(&self, to: Place, values: &[T]) {
        self.write_bytes(to, bytemuck::cast_slice(values));
    }

    /// Waits for all writes and commands so far, and reports the first that failed.
    pub async fn flush(&self) -> Result<()> {
        self.submit(&[], &|| true).await?.await.map(drop)
    }

    /// Waits for all work so far, and reads so many values.
    pub async fn read<T: bytemuck::Pod>(&self, from: Place, count: usize) -> Result<Vec<T>> {
        let read = Command::Read(from, (count * size_of::<T>()) as u64);
        Ok(bytemuck::pod_collect_to_vec(&self.submit(&[read], &|| true).await?.await?))
    }
}

/// What one kernel took in all.
#[derive(Clone, Debug)]
pub struct KernelTime {
    /// Its name, with its weight format and sizes.
    pub kernel: String,
    /// How often it ran.
    pub dispatches: u32,
    /// The sum of its times.
    pub milliseconds: f64,
}

/// What has been asked of the device since it was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Kernel dispatches.
    pub dispatches: u64,
    /// Queue submissions.
    pub submits: u64,
    /// Those of them that belong to a prefill or a picture. Their number follows the GPU's measured speed.
    pub paced_submits: u64,
    /// Buffers created.
    pub buffers: u64,
    /// Bind groups created.
    pub bind_groups: u64,
    /// Bytes read back.
    pub bytes_read: u64,
    /// The arithmetic of matrices and attention.
    pub multiply_adds: u64,
    /// The weights and cache that those read, counted once for each dispatch.
    pub bytes_streamed: u64,
    /// The size of the buffers that exist now.
    pub bytes_held: u64,
    /// The most that that has been.
    pub peak_bytes_held: u64,
}
