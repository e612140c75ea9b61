//! Measuring the load, picture encoding, prefill and decode.

mod measure;
mod report;

use ocellus_chat::{AnswerText, Shield, Tokenizer};
use ocellus_plan::{Ceiling, Device};
use serde::Deserialize;

use crate::api::loaded::{Loaded, Service};
use crate::checkpoint::chunk::randomize;
use crate::load::{Blueprint, ChatWork, look_at, only_embeds, open_device};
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

/// The loaded model that is measured.
struct Subject {
    runner: Runner,
    device: Box<dyn Device>,
    /// A model with random weights has none.
    tokenizer: Option<Tokenizer>,
    info: Inspection,
}

/// Loads a model and times it on fixed input. It fails if the model's output is not right.
pub async fn bench(
    platform: &Platform,
    load: &LoadOptions,
    options: &BenchOptions,
    notify: &dyn Fn(Event),
) -> Result<BenchReport> {
    let clock = &*platform.clock;
    let start = clock.now();
    let Subject { runner, device, tokenizer, info: model } = if options.synthetic {
        load_synthetic(platform, load, options.runs > 0, notify).await?
    } else {
        let (Loaded { service, device }, info) = Loaded::new(platform, load, notify).await?;
        let Service::Chat(answerer) = service else { return Err(only_embeds()) };
        Subject { runner: answerer.runner, device, tokenizer: Some(answerer.prompter.tokenizer), info }
    };
    let load_ms = clock.now() - start;

    let fits = |length: &u32| *length > 0 && length.saturating_add(options.decode_tokens) < model.context;
    let usual = || [128].into_iter().chain(Some(2048).filter(fits)).collect();
    let lengths: Vec<u32> = options.prompt_tokens.clone().unwrap_or_else(usual);
    if options.decode_tokens == 0 || options.runs == 0 || !lengths.iter().all(fits) {
        let needs = "a benchmark needs at least one run and one token of each kind";
        return Err(ErrorCode::InvalidRequest.with(format!("{needs}, within the context of {}", model.context)));
    }
    if options.profile && !device.hardware().timestamps {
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
    let picture = bench.picture().await?;
    let mut text = Vec::new();
    for length in lengths {
        text.push(bench.text(length, spell).await?);
    }
    let profile = bench.profile;
    let peak_gpu_bytes = runner.backend.counters().peak_bytes_held;
    // A ceiling takes memory of its own.
    drop(runner);
    let mut ceilings = None;
    if options.ceilings {
        let copy_gbs = device.ceiling(Ceiling::Copy, &|| clock.now()).await?;
        ceilings = Some(Ceilings { copy_gbs, gflops: device.ceiling(Ceiling::Arithmetic, &|| clock.now()).await? });
    }
    Ok(BenchReport { model, load_ms, peak_gpu_bytes, ceilings, picture, text, profile })
}

/// Without `will_run`, the kernels are only compiled. `scripts/gpu-stats` relies on that.
async fn load_synthetic(
    platform: &Platform,
    load: &LoadOptions,
    will_run: bool,
    notify: &dyn Fn(Event),
) -> Result<Subject> {
    let checkpoint = look_at(platform, load, true, notify).await?;
    let mut device = open_device(platform, load, notify).await?;
    let blueprint = match will_run {
        true => Blueprint::verified(&checkpoint, load, &mut *device, notify).await?,
        false => Blueprint::new(&checkpoint, load, device.target())?,
    };
    blueprint.check_fit()?;
    let info = blueprint.inspection(platform.source.title(), Some(device.hardware()));
    let backend = blueprint.allocate(&*device).await?;
    randomize(&blueprint.chunks, &*backend)?;
    backend.compile().await;
    backend.flush().await?;
    let picture_bytes = blueprint.picture_cache_bytes(load);
    let ChatWork { model, decoder, .. } = blueprint.work.into_chat()?;
    Ok(Subject { runner: Runner::new(backend, model, decoder, picture_bytes), device, tokenizer: None, info })
}
