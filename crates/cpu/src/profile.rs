//! What tasks are called in a profile, and how much they compute and read.

use std::collections::BTreeMap;

use ocellus_cpu_kernels::{Task, Weights};
use ocellus_plan::{Counters, KernelTime};

/// The time that each kind of task has taken.
#[derive(Default)]
pub(crate) struct Profile(BTreeMap<String, (u32, f64)>);

impl Profile {
    pub fn add(&mut self, task: &Task, milliseconds: f64) {
        let (count, total) = self.0.entry(name(task)).or_default();
        *count += 1;
        *total += milliseconds;
    }

    /// The longest first.
    pub fn into_times(self) -> Vec<KernelTime> {
        let time = |(kernel, (dispatches, milliseconds))| KernelTime { kernel, dispatches, milliseconds };
        let mut times: Vec<KernelTime> = self.0.into_iter().map(time).collect();
        times.sort_by(|a, b| b.milliseconds.total_cmp(&a.milliseconds));
        times
    }
}

fn name(task: &Task) -> String {
    let with = |kernel: &str, weights: &Weights| {
        format!("{kernel} of {} bits, {} x {}", weights.format.bits, weights.rows, weights.width)
    };
    match task {
        Task::Matmul(task) => with("matmul", &task.weights),
        Task::Matvec(task) => with("matvec", &task.weights),
        Task::Embed(task) => with("embed", &task.table),
        Task::Encode(task) => format!("encode {}", task.input.rows.width),
        Task::AttendRows(task) => format!("flash attention {}", task.attention.keys.size),
        Task::AttendStep(task) => format!("decode attention {}", task.attention.keys.size),
        Task::Merge(_) => "merge".to_owned(),
        Task::PrepareHeads(_) => "prepare heads".to_owned(),
        Task::Map(_) => "map".to_owned(),
        Task::Convolve(_) => "convolve".to_owned(),
        Task::DeltaRule(_) => "delta rule".to_owned(),
        Task::Normalize(_) => "norm".to_owned(),
        Task::Interleave(_) | Task::Reading(_) | Task::Arithmetic(_) => "outside a program".to_owned(),
    }
}

/// Counts a task that is about to run.
pub(crate) fn count(counters: &mut Counters, task: &Task) {
    let matrix = |weights: &Weights, rows: usize| {
        (rows as u64 * weights.rows as u64 * weights.width as u64, 4 * weights.words.len() as u64)
    };
    let attention = |attention: &ocellus_cpu_kernels::Attention, rows: usize, hidden: u64| {
        let keys = (attention.end_key - attention.first_key) as u64;
        let pairs = (rows as u64 * keys).saturating_sub(hidden);
        (2 * pairs * attention.queries.width as u64, 4 * keys * (attention.keys.heads * attention.keys.size) as u64)
    };
    let (multiply_adds, bytes) = match task {
        Task::Matmul(task) => matrix(&task.weights, task.rows),
        Task::Matvec(task) => matrix(&task.weights, task.rows),
        Task::AttendRows(task) if (1..task.attention.end_key).contains(&task.window) => {
            let first_key = task.attention.end_key - task.window;
            attention(&ocellus_cpu_kernels::Attention { first_key, ..task.attention }, task.rows, 0)
        }
        Task::AttendRows(task) => {
            let triangle = task.rows as u64 * (task.rows as u64 - 1) / 2;
            attention(&task.attention, task.rows, if task.causal { triangle } else { 0 })
        }
        Task::AttendStep(task) => {
            let end_key = task.seen.iter().map(|seen| seen.end_key.saturating_sub(seen.first_key) as usize).sum();
            attention(&ocellus_cpu_kernels::Attention { end_key, ..task.attention }, 1, 0)
        }
        _ => (0, 0),
    };
    counters.dispatches += 1;
    counters.multiply_adds += multiply_adds;
    counters.bytes_streamed += bytes;
}
