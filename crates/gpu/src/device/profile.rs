//! The time of each kernel, from timestamp queries.

use std::collections::HashMap;
use std::rc::Rc;

use ocellus_plan::{KernelTime, Result};

use super::pipeline::{Kernel, Pipeline};
use super::{Commands, Gpu};

/// Two for each dispatch. Metal has few query sets, so each is as large as WebGPU allows.
const QUERIES: u32 = 4096;

/// A set of queries, and the kernels that it has timed.
pub(crate) struct Stamps {
    queries: wgpu::QuerySet,
    kernels: Vec<Rc<Pipeline>>,
}

fn query_set(gpu: &Gpu, count: u32) -> wgpu::QuerySet {
    gpu.device.create_query_set(&wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count })
}

/// A pass whose start and end are the `index`-th pair of `queries`. Browsers take timestamps only there.
fn timed_pass<'a>(
    encoder: &'a mut wgpu::CommandEncoder,
    queries: &wgpu::QuerySet,
    index: usize,
) -> wgpu::ComputePass<'a> {
    let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
        query_set: queries,
        beginning_of_pass_write_index: Some(2 * index as u32),
        end_of_pass_write_index: Some(2 * index as u32 + 1),
    });
    encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes })
}

impl Stamps {
    /// A pass for one dispatch of `kernel`.
    pub fn pass<'a>(
        all: &mut Vec<Self>,
        gpu: &Gpu,
        encoder: &'a mut wgpu::CommandEncoder,
        kernel: &Kernel,
    ) -> wgpu::ComputePass<'a> {
        let unfilled = all.pop_if(|last| 2 * (last.kernels.len() as u32) < QUERIES);
        let stamps = unfilled.unwrap_or_else(|| Self { queries: query_set(gpu, QUERIES), kernels: Vec::new() });
        let stamps = all.push_mut(stamps);
        stamps.kernels.push(Rc::clone(&kernel.pipeline));
        timed_pass(encoder, &stamps.queries, stamps.kernels.len() - 1)
    }
}

impl Gpu {
    /// Starts to time each dispatch. It needs an adapter with timestamps.
    pub(crate) fn start_profile(&self) {
        self.stamps.replace(Some(Vec::new()));
    }

    /// Stops that, and gives the time of each kernel, the longest first.
    pub(crate) async fn finish_profile(&self) -> Result<Vec<KernelTime>> {
        let all_stamps = self.stamps.take().unwrap_or_default();
        let mut totals = HashMap::<String, (u32, f64)>::new();
        self.flush().await?;
        for Stamps { queries, kernels } in all_stamps {
            for (kernel, milliseconds) in kernels.iter().zip(self.read_times(&queries, kernels.len()).await?) {
                let total = totals.entry(kernel.summary.clone()).or_default();
                *total = (total.0 + 1, total.1 + milliseconds);
            }
        }
        let times = totals.into_iter().map(|(kernel, (dispatches, milliseconds))| KernelTime {
            kernel,
            dispatches,
            milliseconds,
        });
        let mut times: Vec<KernelTime> = times.collect();
        times.sort_by(|a, b| b.milliseconds.total_cmp(&a.milliseconds));
        Ok(times)
    }

    /// Submits batches of dispatches, and gives the milliseconds that each took.
    pub(crate) async fn time_batches<'k>(
        &self,
        batches: impl ExactSizeIterator<Item = impl Iterator<Item = (&'k Kernel, [u32; 2])>>,
    ) -> Result<Vec<f64>> {
        let count = batches.len();
        let queries = query_set(self, 2 * count as u32);
        let mut commands = Commands::new(self);
        for (index, batch) in batches.enumerate() {
            let mut pass = timed_pass(commands.encoder(), &queries, index);
            batch.for_each(|(kernel, grid)| kernel.dispatch(self, &mut pass, grid));
        }
        commands.send().watch(self).wait(self).await?;
        self.read_times(&queries, count).await
    }

    /// The milliseconds of so many passes, which must have finished.
    async fn read_times(&self, queries: &wgpu::QuerySet, passes: usize) -> Result<Vec<f64>> {
        let usage = wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC;
        let buffer = self.create("timestamps", 16 * passes as u64, usage)?;
        let mut commands = Commands::new(self);
        commands.encoder().resolve_query_set(queries, 0..2 * passes as u32, &buffer.0, 0);
        commands.send();
        let tick = f64::from(self.queue.get_timestamp_period()) / 1e6;
        let stamps: Vec<[u64; 2]> = bytemuck::pod_collect_to_vec(&self.download(&buffer, buffer.bytes()).await?);
        Ok(stamps.into_iter().map(|[start, end]| end.saturating_sub(start) as f64 * tick).collect())
    }
}
