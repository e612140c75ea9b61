//! What a model needs, as it is reported before its weights are fetched.

use std::fmt;

use ocellus_plan::{Hardware, PlannedBuffer, Role};
use serde::Serialize;

use super::upload::STAGING_BYTES;
use crate::base::show_size;
use crate::{Quant, VideoSampling};

/// A model's family, size and memory plan.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Inspection {
    /// The model's name.
    pub model: String,
    /// Its architecture.
    pub family: &'static str,
    /// Whether it takes pictures.
    pub vision: bool,
    /// How to take frames from a video for it, if it takes pictures.
    pub video: Option<VideoSampling>,
    /// The length of its vectors, if it gives embeddings in place of answers.
    pub dimensions: Option<u32>,
    /// How many values its checkpoint holds.
    pub parameters: u64,
    /// The bytes of weights that a load with an empty cache reads.
    pub download_bytes: u64,
    /// Those of them that the cache spares the next load. For an engine, those that it spared its load.
    pub cached_bytes: u64,
    /// How its weights are stored in memory. Never `Auto`.
    pub quant: Quant,
    /// Tokens of prompt and answer together.
    pub context: u32,
    /// How many requests it answers at once. Each has the whole context.
    pub parallel: u32,
    /// The device's memory that it takes.
    pub memory: MemoryReport,
    /// The device's memory that it may take.
    pub memory_budget: u64,
    /// Whether there is an adapter, and the model is within its limits and the budget.
    pub fits: bool,
    /// If it does not fit: why, and what would.
    pub problem: Option<String>,
    /// The kernel parameters and variants, as the `tuning` option takes them.
    pub tuning: String,
    /// The kind of device that this was planned for.
    #[cfg_attr(test, ts(type = "\"gpu\" | \"cpu\""))]
    pub device: &'static str,
    /// The adapter that this was planned for. Without one, the plan is for WebGPU's default limits.
    pub adapter: Option<AdapterReport>,
}

/// Bytes of the device's memory. A request's pictures and their embeddings come on top while it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct MemoryReport {
    /// The model's parameters.
    pub weights: u64,
    /// What grows with the context, and with `parallel`.
    pub cache: u64,
    /// Activations and readback buffers.
    pub scratch: u64,
    /// Their sum.
    pub total: u64,
    /// What uploads take besides while the model loads, at most. It is host memory where the GPU has its own.
    pub staging: u64,
}

/// A GPU adapter, or the CPU.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct AdapterReport {
    /// Its name, as far as the platform tells.
    pub name: String,
    /// `vulkan`, `metal`, `dx12`, `webgpu` or `cpu`.
    pub backend: &'static str,
    /// Whether it is a GPU that the CPU emulates.
    pub software: bool,
    /// How many threads work, if it is the CPU.
    pub threads: Option<u32>,
    /// Its driver's name and version. A browser hides those, so there it is the browser's. For the CPU, it is the
    /// instruction set in use.
    pub driver: String,
    /// On DX12, what compiles the kernels: `DXC` or `FXC`.
    pub compiler: Option<&'static str>,
    /// The kernel variants that it can run.
    pub variants: Vec<&'static str>,
    /// Whether it can time kernels, which a profile and the trials of other kernels need.
    pub timestamps: bool,
}

impl AdapterReport {
    pub(crate) fn of(hardware: Hardware) -> Self {
        let Hardware { name, interface, software, threads, driver, compiler, variants, timestamps } = hardware;
        Self { name, backend: interface, software, threads, driver, compiler, variants, timestamps }
    }
}

impl MemoryReport {
    pub(crate) fn of(buffers: &[PlannedBuffer]) -> Self {
        let bytes_of = |role| buffers.iter().filter(|buffer| buffer.role == role).map(|buffer| buffer.bytes).sum();
        let [weights, cache, scratch]: [u64; 3] = [Role::Weights, Role::Cache, Role::Scratch].map(bytes_of);
        Self { weights, cache, scratch, total: weights + cache + scratch, staging: STAGING_BYTES.min(weights) }
    }
}

impl fmt::Display for AdapterReport {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(threads) = self.threads {
            let threads = if threads == 1 { "1 thread".to_owned() } else { format!("{threads} threads") };
            let details: Vec<&str> =
                [&*self.name, &self.driver, &threads].into_iter().filter(|part| !part.is_empty()).collect();
            return write!(out, "the CPU ({})", details.join(", "));
        }
        write!(out, "{} on {}", self.name, self.backend)?;
        if let Some(compiler) = self.compiler {
            write!(out, " with {compiler}")?;
        }
        out.write_str(if self.software { ", a software adapter" } else { "" })
    }
}

impl fmt::Display for Inspection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let MemoryReport { weights, cache, scratch, total, staging } = self.memory;
        let input = if self.vision { "text and pictures" } else { "text" };
        writeln!(out, "model      {}", self.model)?;
        writeln!(out, "family     {} ({input}), {:.1} M parameters", self.family, self.parameters as f64 / 1e6)?;
        if let Some(dimensions) = self.dimensions {
            writeln!(out, "gives      embeddings of {dimensions} dimensions")?;
        }
        let cached = match self.cached_bytes {
            0 => "none".to_owned(),
            bytes if bytes == self.download_bytes => "all".to_owned(),
            bytes => show_size(bytes),
        };
        writeln!(out, "download   {}, of which {cached} is cached", show_size(self.download_bytes))?;
        writeln!(out, "adapter    {}", self.adapter.as_ref().map_or("none found".to_owned(), ToString::to_string))?;
        writeln!(out, "weights    {} at quant {}", show_size(weights), self.quant.name())?;
        let times = if self.parallel > 1 { format!(", for each of {} requests", self.parallel) } else { String::new() };
        writeln!(out, "cache      {} for a context of {}{times}", show_size(cache), self.context)?;
        writeln!(out, "scratch    {}", show_size(scratch))?;
        writeln!(out, "total      {} of a budget of {}", show_size(total), show_size(self.memory_budget))?;
        writeln!(out, "staging    {} more while it loads", show_size(staging))?;
        write!(out, "fits       {}", self.problem.as_ref().map_or("yes".to_owned(), |problem| format!("no: {problem}")))
    }
}
