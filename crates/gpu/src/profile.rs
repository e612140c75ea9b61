//! The time of each kernel, from timestamp queries.

use std::collections::HashMap;
use std::rc::Rc;

use crate::pipeline::{Kernel, Pipeline};
use crate::{Commands, Gpu, Result};

/// Two for each dispatch. Metal has few query sets, so each is as large as WebGPU allows.
const QUERIES: u32 = 4096;

/// What one kernel took in all.
#[derive(Clone, Debug)]
pub struct KernelTime {
    /// Its file, and its weight format and sizes.
    pub kernel: String,
    /// How often it ran.
    pub dispatches: u32,
    /// The sum of its times.
    pub milliseconds: f64,
}

/// A set of queries, and the kernels that it has timed.
pub(crate) struct Stamps {
    queries: wgpu::QuerySet,
    kernels: Vec<Rc<Pipeline>>,
}

impl Stamps {
    /// A pass for one dispatch of `kernel`. Browsers take timestamps only at the ends of passes.
    pub fn pass<'a>(
        all: &mut Vec<Self>,
        gpu: &Gpu,
        encoder: &'a mut wgpu::CommandEncoder,
        kernel: &Kernel,
    ) -> wgpu::ComputePass<'a> {
        let mut stamps = all.pop_if(|last| 2 * (last.kernels.len() as u32) < QUERIES).unwrap_or_else(|| {
            let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: QUERIES };
            Self { queries: gpu.device.create_query_set(&descriptor), kernels: Vec::new() }
        });
        let first = 2 * stamps.kernels.len() as u32;
        stamps.kernels.push(Rc::clone(&kernel.pipeline));
        let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
            query_set: &all.push_mut(stamps).queries,
            beginning_of_pass_write_index: Some(first),
            end_of_pass_write_index: Some(first + 1),
        });
        encoder.begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes })
    }
}

impl Gpu {
    /// Runs `work` and gives the time of each kernel in it, the longest first. It needs an adapter with timestamps.
    pub async fn profile<T>(&self, work: impl Future<Output = T>) -> Result<(T, Vec<KernelTime>)> {
        self.stamps.replace(Some(Vec::new()));
        let (outcome, mut totals) = (work.await, HashMap::<String, (u32, u64)>::new());
        self.flush().await?;
        for Stamps { queries, kernels } in self.stamps.take().unwrap_or_default() {
            let (count, usage) =
                (2 * kernels.len() as u32, wgpu::BufferUsages::QUERY_RESOLVE | wgpu::BufferUsages::COPY_SRC);
            let (buffer, mut commands) = (self.create("timestamps", 8 * u64::from(count), usage)?, Commands::new(self));
            commands.encoder.resolve_query_set(&queries, 0..count, &buffer.0, 0);
            commands.send();
            for (kernel, [start, end]) in kernels.iter().zip(self.download::<[u64; 2]>(&buffer).await?) {
                let total = totals.entry(kernel.summary.clone()).or_default();
                *total = (total.0 + 1, total.1 + end.saturating_sub(start));
            }
        }
        let tick = f64::from(self.queue.get_timestamp_period()) / 1e6;
        let times = totals.into_iter().map(|(kernel, (dispatches, ticks))| KernelTime {
            kernel,
            dispatches,
            milliseconds: ticks as f64 * tick,
        });
        let mut times: Vec<KernelTime> = times.collect();
        times.sort_by(|a, b| b.milliseconds.total_cmp(&a.milliseconds));
        Ok((outcome, times))
    }
}
