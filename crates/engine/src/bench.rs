//! Measuring prefill, decode and picture encoding.

use std::io::Cursor;

use ocellus_chat::{AnswerText, Detail, Image, ImageSource, Shield};
use ocellus_gpu::{Gpu, Sampling};
use serde::Serialize;
use serde_json::Value;

use crate::load::{Checkpoint, randomize};
use crate::model::PictureOptions;
use crate::picture::PictureFile;
use crate::prompt::PromptPicture;
use crate::runner::Runner;
use crate::storage::Files;
use crate::{Cancel, Clock, Engine, ErrorCode, Inspection, Limits, LoadOptions, Platform, Result, inspect};

const TEXT: &str = "The lighthouse keeper climbed the stairs each evening, lit the lamp, and wrote down the weather. ";

/// What to measure. Start from `default()`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct BenchOptions {
    /// The length of the prompt.
    pub prompt_tokens: u32,
    /// Decode steps after it.
    pub decode_tokens: u32,
    /// Timed runs, after one that warms up.
    pub runs: u32,
}

impl Default for BenchOptions {
    fn default() -> Self {
        Self { prompt_tokens: 128, decode_tokens: 32, runs: 3 }
    }
}

/// Medians over the timed runs.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BenchReport {
    /// Prompt tokens a second, up to the arrival of the first generated token.
    pub prefill_tokens_per_second: f64,
    /// Generated tokens a second after the first.
    pub decode_tokens_per_second: f64,
    /// Milliseconds to decode, resize and encode a picture as one tile, if the model takes pictures.
    pub picture_ms: Option<f64>,
    /// What the model generated. Every run gave the same tokens. With random weights, these are their ids.
    pub text: String,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

impl Engine {
    /// Times a fixed prompt and a greedy continuation that ignores stop tokens.
    pub async fn bench(&mut self, options: BenchOptions) -> Result<BenchReport> {
        let tokenizer = &self.prompter.tokenizer;
        let ids = tokenizer.encode(TEXT.trim_end(), &Shield::default())?;
        let mut text = AnswerText::new(tokenizer, &[], false);
        measure(&self.runner, &*self.clock, options, &ids, |token| text.push(token)).await
    }
}

/// Times a model on random weights that are made on the device. It reads `config.json` alone.
pub async fn bench_synthetic(
    platform: &Platform,
    load: &LoadOptions,
    options: BenchOptions,
) -> Result<(Inspection, BenchReport)> {
    let files = Files::new(platform, load.limits.metadata_bytes, &|_| {});
    let (checkpoint, gpu) = (Checkpoint::synthetic(Checkpoint::config(&files).await?)?, Gpu::open().await?);
    let (blueprint, info) = inspect::plan(files.model(), &checkpoint, load, Some(&gpu))?;
    blueprint.check_fit()?;
    let memory = blueprint.allocate(&gpu).await?;
    randomize(&blueprint.chunks, &gpu, &memory)?;
    let ids: Vec<u32> = (0..blueprint.decoder.vocabulary.min(100)).collect();
    let runner = Runner::new(gpu, memory, blueprint.model, blueprint.decoder);
    Ok((info, measure(&runner, &*platform.clock, options, &ids, |token| format!(" {token}")).await?))
}

async fn measure(
    runner: &Runner,
    clock: &dyn Clock,
    options: BenchOptions,
    pattern: &[u32],
    spell: impl FnMut(u32) -> String,
) -> Result<BenchReport> {
    let (BenchOptions { prompt_tokens, decode_tokens, runs }, context) = (options, runner.plan.context);
    if [prompt_tokens, decode_tokens, runs, pattern.len() as u32].contains(&0)
        || prompt_tokens.saturating_add(decode_tokens) >= context
    {
        let message =
            format!("a benchmark needs at least one run and one token of each kind, within the context of {context}");
        return Err(ErrorCode::InvalidRequest.with(message));
    }
    let ids: Vec<u32> = pattern.iter().copied().cycle().take(prompt_tokens as usize).collect();
    let (mut prefill, mut decode, mut expected) = (Vec::new(), Vec::new(), Vec::new());
    for run in 0..=runs {
        let start = clock.now();
        let last_span = runner.prefill(&ids, &[], decode_tokens, &Cancel::default()).await?;
        let mut generation = runner.generate(last_span, decode_tokens + 1, Sampling::GREEDY, false);
        let (mut tokens, mut times) = (Vec::new(), Vec::new());
        while let Some((token, _)) = generation.next().await? {
            tokens.push(token);
            times.push(clock.now());
        }
        if run == 0 {
            expected = tokens;
        } else if tokens == expected {
            prefill.push(1e3 * f64::from(prompt_tokens) / (times[0] - start));
            decode.push(1e3 * f64::from(decode_tokens) / (times[decode_tokens as usize] - times[0]));
        } else {
            return Err(ErrorCode::GpuFailure.with("two runs of the same prompt gave different tokens"));
        }
    }
    Ok(BenchReport {
        prefill_tokens_per_second: median(prefill),
        decode_tokens_per_second: median(decode),
        picture_ms: time_picture(runner, clock, runs).await?,
        text: expected.into_iter().map(spell).collect(),
    })
}

async fn time_picture(runner: &Runner, clock: &dyn Clock, runs: u32) -> Result<Option<f64>> {
    let Some(vision) = &runner.model.vision else { return Ok(None) };
    let mut file = Cursor::new(Vec::new());
    image::RgbImage::from_fn(640, 480, |x, y| [x as u8, y as u8, (x ^ y) as u8].into())
        .write_to(&mut file, image::ImageFormat::Bmp)
        .map_err(|error| ErrorCode::InvalidImage.with(error.to_string()))?;
    let image = Image { source: ImageSource::Bytes(file.into_inner()), detail: Detail::Low };
    let file = PictureFile::open(&image, 1, &Limits::default())?;
    let options = PictureOptions { detail: image.detail, index: 0, preprocessor: &Value::Null, overrides: None };
    let picture = PromptPicture { layout: vision.layout(file.size, &options)?, file, slots: Vec::new() };
    let mut times = Vec::new();
    for _ in 0..=runs {
        let start = clock.now();
        runner.encode(&picture, &Cancel::default()).await?;
        times.push(clock.now() - start);
    }
    Ok(Some(median(times.split_off(1))))
}
