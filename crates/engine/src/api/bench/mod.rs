//! Measuring the load, picture encoding, prefill and decode.

mod measure;
mod report;

use ocellus_chat::{AnswerText, Shield};
use ocellus_gpu::Ceiling;
use serde::Deserialize;

use crate::api::engine::Loaded;
use crate::checkpoint::chunk::randomize;
use crate::device::Device;
use crate::load::look_at;
use crate::run::Runner;
use crate::{ErrorCode, Event, Inspection, LoadOptions, Platform, Result};
use measure::Bench;
pub use report::{BenchReport, Ceilings, KernelReport, PictureSpeed, TextSpeed};

const TEXT: &str = "The lighthouse keeper climbed the stairs each evening, lit the lamp, and wrote down the weather.";

/// What to measure. Start from `default()`.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct BenchOptions {
    /// The lengths of the prompts. By default 128, and 2,048 if the context has room.
    pub prompt_tokens: Option<Vec<u32>>,
    /// Decode steps after each.
    pub decode_tokens: u32,
    /// Pictures of one tile to encode at once. 0 leaves pictures out.
    pub tiles: u32,
    /// Timed runs, after one that warms up.
    pub runs: u32,
    /// Whether to use random weights, made on the device. Only `config.json` is read then.
    pub synthetic: bool,
    /// Whether to time each kernel too.
    pub profile: bool,
    /// Whether to measure the adapter's limits too.
    pub ceilings: bool,
}

impl Default for BenchOptions {
    fn default() -> Self {
        Self {
            prompt_tokens: None,
            decode_tokens: 32,
            tiles: 1,
            runs: 3,
            synthetic: false,
            profile: false,
            ceilings: true,
        }
    }
}

/// Loads a model and times it on fixed input. It fails if the model's output is not right.
pub async fn bench(
    platform: &Platform,
    load: &LoadOptions,
    options: &BenchOptions,
    notify: &dyn Fn(Event),
) -> Result<BenchReport> {
    let (clock, start) = (&*platform.clock, platform.clock.now());
    let (runner, tokenizer, model) = if options.synthetic {
        let (runner, info) = load_synthetic(platform, load, options.runs > 0, notify).await?;
        (runner, None, info)
    } else {
        let (Loaded { answerer, .. }, info) = Loaded::new(platform, load, notify).await?;
        (answerer.runner, Some(answerer.prompter.tokenizer), info)
    };
    let (load_ms, gpu) = (clock.now() - start, &runner.gpu);

    let fits = |length: &u32| *length > 0 && length.saturating_add(options.decode_tokens) < model.context;
    let usual = || [128].into_iter().chain(Some(2048).filter(fits)).collect();
    let lengths: Vec<u32> = options.prompt_tokens.clone().unwrap_or_else(usual);
    if options.decode_tokens == 0 || options.runs == 0 || !lengths.iter().all(fits) {
        let needs = "a benchmark needs at least one run and one token of each kind";
        return Err(ErrorCode::InvalidRequest.with(format!("{needs}, within the context of {}", model.context)));
    }
    if options.profile && !gpu.adapter().timestamps {
        return Err(ErrorCode::InvalidRequest.with("this adapter has no timestamp queries, so it cannot profile"));
    }
    let pattern = tokenizer.as_ref().map(|tokenizer| tokenizer.encode(TEXT, &Shield::default())).transpose()?;
    let pattern =
        pattern.filter(|ids| !ids.is_empty()).unwrap_or_else(|| (0..runner.plan.vocabulary.min(100)).collect());
    let spell = |tokens: &[u32]| match tokenizer.as_ref().map(|tokenizer| AnswerText::new(tokenizer, &[], false)) {
        Some(mut text) => tokens.iter().map(|&token| text.push(token)).collect(),
        None => format!("{tokens:?}"),
    };

    let mut bench = Bench { runner: &runner, clock, options, pattern, cancel: &load.cancel, profile: Vec::new() };
    bench.check().await?;
    let (picture, mut text) = (bench.picture().await?, Vec::new());
    for length in lengths {
        text.push(bench.text(length, spell).await?);
    }
    let (profile, peak_gpu_bytes, mut ceilings) = (bench.profile, gpu.counters().peak_bytes_held, None);
    if options.ceilings {
        let measure = |ceiling| gpu.ceiling(ceiling, || clock.now());
        ceilings =
            Some(Ceilings { copy_gbs: measure(Ceiling::Copy).await?, gflops: measure(Ceiling::Arithmetic).await? });
    }
    Ok(BenchReport { model, load_ms, peak_gpu_bytes, ceilings, picture, text, profile })
}

/// Without `will_run`, the kernels are only compiled. `scripts/gpu-stats` relies on that.
async fn load_synthetic(
    platform: &Platform,
    load: &LoadOptions,
    will_run: bool,
    notify: &dyn Fn(Event),
) -> Result<(Runner, Inspection)> {
    let (model, checkpoint) = (platform.source.title(), look_at(platform, load, true, notify).await?);
    let mut device = Device::open(platform, load, notify).await?;
    let (blueprint, info) = match will_run {
        true => device.plan_and_test(model, &checkpoint, load, notify).await?,
        false => device.plan(model, &checkpoint, load)?,
    };
    blueprint.check_fit()?;
    let memory = blueprint.allocate(&device.gpu).await?;
    randomize(&blueprint.chunks, &device.gpu, &memory)?;
    blueprint.compile(&device.gpu).await;
    let runner = Runner::new(device.gpu, memory, blueprint, load);
    runner.gpu.flush().await?;
    Ok((runner, info))
}
