//! The timed runs, and the checks of their output.

use ocellus_chat::{Detail, Image, ImageSource};
use ocellus_gpu::{KernelTime, Sampling, Span};
use serde_json::Value;

use super::{BenchOptions, KernelReport, PictureSpeed, TextSpeed};
use crate::model::PictureOptions;
use crate::picture::PictureFile;
use crate::prompt::PromptPicture;
use crate::run::{Choosing, Masking, Runner};
use crate::{Cancel, Clock, ErrorCode, Limits, Result};

/// The tokens of a short question.
const QUESTION: u32 = 16;

pub(super) struct Bench<'a> {
    pub runner: &'a Runner,
    pub clock: &'a dyn Clock,
    pub options: &'a BenchOptions,
    /// Prompts repeat these tokens.
    pub pattern: Vec<u32>,
    pub cancel: &'a Cancel,
    pub profile: Vec<KernelReport>,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

fn wrong(fault: &str) -> crate::Error {
    ErrorCode::GpuFailure.with(format!("the benchmark's output is wrong: {fault}"))
}

impl Bench<'_> {
    fn ids(&self, length: u32) -> Vec<u32> {
        self.pattern.iter().copied().cycle().take(length as usize).collect()
    }

    async fn cold_prefill(&self, ids: &[u32]) -> Result<Span> {
        self.runner.forget();
        self.runner.prefill(ids, &[], &[], self.options.decode_tokens + 1, self.cancel).await
    }

    /// Greedy tokens, each with its logits if those are asked for, and the time of its arrival.
    async fn decode(&self, span: Span, count: u32, with_logits: bool) -> Result<Vec<(u32, Vec<f32>, f64)>> {
        let choosing = Choosing { sampling: Sampling::GREEDY, history: &[], masking: Masking::Never, with_logits };
        let (mut generation, mut steps) = (self.runner.generate(span, count, choosing), Vec::new());
        while let Some((token, logits)) = generation.next().await? {
            self.cancel.check()?;
            steps.push((token, logits, self.clock.now()));
        }
        Ok(steps)
    }

    fn note(&mut self, phase: String, times: Vec<KernelTime>) {
        self.profile.extend(times.into_iter().map(|KernelTime { kernel, dispatches, milliseconds }| KernelReport {
            phase: phase.clone(),
            kernel,
            dispatches,
            milliseconds,
        }));
    }

    /// A broken kernel is often fast. Prefill and decode share no kernel of a layer, so each checks the other.
    pub async fn check(&self) -> Result<()> {
        let mut ids = self.ids(QUESTION.min(self.runner.plan.context.saturating_sub(2)).max(1));
        let steps = self.decode(self.cold_prefill(&ids).await?, 2, true).await?;
        ids.push(steps[0].0);
        let again = self.decode(self.cold_prefill(&ids).await?, 1, true).await?;
        let Some(((_, stepped, _), (_, prefilled, _))) = steps.get(1).zip(again.first()) else { return Ok(()) };
        let mean = stepped.iter().sum::<f32>() / stepped.len() as f32;
        let spread: f32 = stepped.iter().map(|logit| (logit - mean).powi(2)).sum();
        let distance: f32 = stepped.iter().zip(prefilled).map(|(a, b)| (a - b).powi(2)).sum();
        // Narrow operands move the logits by a few percent of their spread, and a fault by all of it.
        if distance < 0.25f32.powi(2) * spread {
            Ok(())
        } else {
            Err(wrong("prefill and decode give different logits"))
        }
    }

    pub async fn text(&mut self, length: u32, spell: impl Fn(&[u32]) -> String) -> Result<TextSpeed> {
        let (ids, steps, gpu) = (self.ids(length), self.options.decode_tokens, &self.runner.gpu);
        let (mut waits, mut paces, mut output, mut work) = (Vec::new(), Vec::new(), Vec::new(), [0; 2]);
        // The check has compiled every kernel, and a long prompt is its own warm-up.
        for run in u32::from(length > 512)..=self.options.runs {
            let (start, before) = (self.clock.now(), gpu.counters());
            let span = self.cold_prefill(&ids).await?;
            let between = gpu.counters();
            let arrivals = self.decode(span, steps + 1, false).await?;
            work =
                [between.multiply_adds - before.multiply_adds, gpu.counters().bytes_streamed - between.bytes_streamed];
            let tokens: Vec<u32> = arrivals.iter().map(|(token, ..)| *token).collect();
            if !output.is_empty() && tokens != output {
                return Err(wrong("two runs of the same prompt gave different tokens"));
            }
            output = tokens;
            if run > 0 {
                waits.push(arrivals[0].2 - start);
                paces.push((arrivals[steps as usize].2 - arrivals[0].2) / f64::from(steps));
            }
        }
        if self.options.profile {
            let (span, prefill) = gpu.profile(self.cold_prefill(&ids)).await?;
            let (outcome, decode) = gpu.profile(self.decode(span?, steps + 1, false)).await?;
            outcome?;
            self.note(format!("prefill of {length}"), prefill);
            self.note(format!("decode of {steps} after {length}"), decode);
        }
        let (wait, pace) = (median(waits), median(paces));
        Ok(TextSpeed {
            prompt_tokens: length,
            first_token_ms: wait,
            prefill_tokens_per_second: 1e3 * f64::from(length) / wait,
            prefill_gflops: 2.0 * work[0] as f64 / wait / 1e6,
            decode_tokens_per_second: 1e3 / pace,
            decode_gbs: work[1] as f64 / f64::from(steps) / pace / 1e6,
            output: spell(&output),
        })
    }

    pub async fn picture(&mut self) -> Result<Option<PictureSpeed>> {
        let (runner, tiles) = (self.runner, self.options.tiles.min(64));
        let Some(vision) = runner.model.vision.as_ref().filter(|_| tiles > 0) else { return Ok(None) };
        let rgba = (0..640 * 480).flat_map(|at| [(at % 640) as u8, (at / 640) as u8, (at % 251) as u8, 255]).collect();
        let image = Image { source: ImageSource::Pixels { width: 640, height: 480, rgba }, detail: Detail::Low };
        let options = PictureOptions { detail: image.detail, ..PictureOptions::usual(&Value::Null) };
        let (mut pictures, mut length) = (Vec::new(), 0);
        for tile in 0..tiles {
            let file = PictureFile::open(&image, 1, &Limits::default())?;
            let plan = vision.plan(file.size, &options)?;
            let token_indices = length..length + if runner.plan.cross.is_some() { 1 } else { plan.rows() };
            length = token_indices.end + 1;
            pictures.push(PromptPicture {
                file,
                detail: image.detail,
                plan,
                token_indices: token_indices.collect(),
                key: [tile as u8; 32],
            });
        }
        let (ids, wanted) = (self.ids(length + QUESTION), vec![true; pictures.len()]);
        if ids.len() as u32 >= runner.plan.context {
            return Err(ErrorCode::InvalidRequest.with(format!("{tiles} tiles need a context above {}", ids.len())));
        }
        runner.check_room(&pictures)?;

        let (mut encodes, mut waits, mut work) = (Vec::new(), Vec::new(), 0);
        for _ in 0..=self.options.runs {
            runner.forget();
            let (start, before) = (self.clock.now(), runner.gpu.counters().multiply_adds);
            let embeddings = runner.encode(&pictures, &wanted, self.cancel).await?;
            encodes.push(self.clock.now() - start);
            work = runner.gpu.counters().multiply_adds - before;
            let span = runner.prefill(&ids, &pictures, &embeddings, 1, self.cancel).await?;
            waits.push(self.decode(span, 1, false).await?[0].2 - start);

            // The pictures are the same, wherever in a batch they stand.
            let mut rows = Vec::new();
            for buffer in embeddings.iter().flatten() {
                rows.push(runner.gpu.download::<f32>(buffer).await?);
            }
            if rows[0].iter().all(|value| *value == rows[0][0]) || rows.iter().any(|other| *other != rows[0]) {
                return Err(wrong("a picture's embeddings are constant, or differ between its copies"));
            }
        }
        if self.options.profile {
            runner.forget();
            let (outcome, times) = runner.gpu.profile(runner.encode(&pictures, &wanted, self.cancel)).await?;
            outcome?;
            self.note("picture".to_owned(), times);
        }
        let encode = median(encodes.split_off(1));
        let (tile_ms, gflops) = (encode / f64::from(tiles), 2.0 * work as f64 / encode / 1e6);
        Ok(Some(PictureSpeed { tile_ms, gflops, first_token_ms: median(waits.split_off(1)) }))
    }
}
