//! The timed runs, and the checks of their output.

use futures_util::future::try_join_all;
use ocellus_chat::{Detail, Image, ImageSource};
use ocellus_plan::{KernelTime, Sampling};
use serde_json::Value;

use super::{BenchOptions, KernelReport, PictureSpeed, TextSpeed};
use crate::model::PictureOptions;
use crate::picture::PictureFile;
use crate::prompt::{Prompt, PromptPicture};
use crate::run::{Choosing, Masking, Picked, Prefilled, Runner, Seat};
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

/// A token, and when it reached the host.
struct Arrival {
    picked: Picked,
    time: f64,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

fn wrong(fault: &str) -> crate::Error {
    ErrorCode::GpuFailure.with(format!("the benchmark's output is wrong: {fault}"))
}

impl<'a> Bench<'a> {
    fn ids(&self, length: u32) -> Vec<u32> {
        self.pattern.iter().copied().cycle().take(length as usize).collect()
    }

    async fn prefill(&self, ids: &[u32]) -> Result<(Seat<'a>, Prefilled)> {
        let prompt = Prompt::of_ids(&self.runner.model, ids.to_vec(), Vec::new());
        let (seat, _) = self.runner.seat(self.runner.vacancy().await, &prompt).await?;
        let prefilled = seat.prefill(&prompt.items, &[], &[], self.cancel).await?;
        Ok((seat, prefilled))
    }

    async fn cold_prefill(&self, ids: &[u32]) -> Result<(Seat<'a>, Prefilled)> {
        self.runner.forget();
        self.prefill(ids).await
    }

    /// Generates greedy tokens.
    async fn decode(
        &self,
        (seat, prompt): (Seat<'a>, Prefilled),
        count: u32,
        with_logits: bool,
    ) -> Result<Vec<Arrival>> {
        let choosing = Choosing { sampling: Sampling::GREEDY, history: &[], masking: Masking::Never, with_logits };
        let mut generation = seat.generate(&prompt, count, choosing, self.cancel);
        let mut arrivals = Vec::new();
        while let Some(picked) = generation.next().await? {
            arrivals.push(Arrival { picked, time: self.clock.now() });
        }
        Ok(arrivals)
    }

    /// Ends a profile, and adds its times to the report.
    async fn note_profile(&mut self, phase: String) -> Result<()> {
        let times = self.runner.backend.finish_profile().await?;
        self.profile.extend(times.into_iter().map(|KernelTime { kernel, dispatches, milliseconds }| KernelReport {
            phase: phase.clone(),
            kernel,
            dispatches,
            milliseconds,
        }));
        Ok(())
    }

    /// A broken kernel is often fast. Prefill and decode share no kernel of a layer, so each checks the other.
    pub async fn check(&self) -> Result<()> {
        let mut ids = self.ids(QUESTION.min(self.runner.plan.context.saturating_sub(2)).max(1));
        let steps = self.decode(self.cold_prefill(&ids).await?, 2, true).await?;
        ids.push(steps[0].picked.token);
        let again = self.decode(self.cold_prefill(&ids).await?, 1, true).await?;
        let Some((second, again)) = steps.get(1).zip(again.first()) else { return Ok(()) };
        let stepped = &second.picked.logits;
        let prefilled = &again.picked.logits;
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

    /// The tokens a second of a sequence in each state, if there are several. Each has its own copy of the prompt.
    async fn batch(&self, ids: &[u32]) -> Result<Option<f64>> {
        let (states, steps) = (self.runner.plan.states.len(), self.options.decode_tokens);
        let mut paces = Vec::new();
        for _ in (0..self.options.runs).filter(|_| states > 1) {
            let mut prompts = Vec::new();
            for _ in 0..states {
                prompts.push(self.prefill(ids).await?);
            }
            let all = try_join_all(prompts.into_iter().map(|prompt| self.decode(prompt, steps + 1, false))).await?;
            let tokens = |arrivals: &[Arrival]| arrivals.iter().map(|arrival| arrival.picked.token).collect::<Vec<_>>();
            if all.iter().any(|arrivals| tokens(arrivals) != tokens(&all[0])) {
                return Err(wrong("the sequences of a batch give different tokens for the same prompt"));
            }
            let times = |step: usize| all.iter().map(move |arrivals| arrivals[step].time);
            paces.push(times(steps as usize).fold(f64::MIN, f64::max) - times(0).fold(f64::MAX, f64::min));
        }
        Ok((states > 1).then(|| 1e3 * states as f64 * f64::from(steps) / median(paces)))
    }

    pub async fn text(&mut self, length: u32, spell: impl Fn(&[u32]) -> String) -> Result<TextSpeed> {
        let ids = self.ids(length);
        let steps = self.options.decode_tokens;
        let backend = &self.runner.backend;
        let mut waits = Vec::new();
        let mut paces = Vec::new();
        let mut output = Vec::new();
        let mut prefill_multiply_adds = 0;
        let mut decode_bytes = 0;
        // The check has compiled every kernel, and a long prompt is its own warm-up.
        for run in u32::from(length > 512)..=self.options.runs {
            let before = backend.counters();
            let start = self.clock.now();
            let prompt = self.cold_prefill(&ids).await?;
            let between = backend.counters();
            let arrivals = self.decode(prompt, steps + 1, false).await?;
            prefill_multiply_adds = between.multiply_adds - before.multiply_adds;
            decode_bytes = backend.counters().bytes_streamed - between.bytes_streamed;
            let tokens: Vec<u32> = arrivals.iter().map(|arrival| arrival.picked.token).collect();
            if !output.is_empty() && tokens != output {
                return Err(wrong("two runs of the same prompt gave different tokens"));
            }
            output = tokens;
            if run > 0 {
                waits.push(arrivals[0].time - start);
                paces.push((arrivals[steps as usize].time - arrivals[0].time) / f64::from(steps));
            }
        }
        if self.options.profile {
            backend.start_profile();
            let prompt = self.cold_prefill(&ids).await?;
            self.note_profile(format!("prefill of {length}")).await?;
            backend.start_profile();
            self.decode(prompt, steps + 1, false).await?;
            self.note_profile(format!("decode of {steps} after {length}")).await?;
        }
        let (wait, pace) = (median(waits), median(paces));
        Ok(TextSpeed {
            prompt_tokens: length,
            first_token_ms: wait,
            prefill_tokens_per_second: 1e3 * f64::from(length) / wait,
            prefill_gflops: 2.0 * prefill_multiply_adds as f64 / wait / 1e6,
            decode_tokens_per_second: 1e3 / pace,
            batch_tokens_per_second: self.batch(&ids).await?,
            decode_gbs: decode_bytes as f64 / f64::from(steps) / pace / 1e6,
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
            let file = PictureFile::open_common(&image, 1, &Limits::default())?;
            let plan = vision.plan(file.size, &options)?;
            let token_indices = length..length + if runner.plan.seeing.is_some() { 1 } else { plan.rows() };
            length = token_indices.end + 1;
            pictures.push(PromptPicture {
                files: vec![file.into()],
                placeholder: None,
                token: runner.model.style.picture_token,
                plan,
                token_indices: token_indices.collect(),
                key: [tile as u8; 32],
            });
        }
        let (ids, wanted) = (self.ids(length + QUESTION), vec![true; pictures.len()]);
        if ids.len() as u32 >= runner.plan.context {
            return Err(ErrorCode::InvalidRequest.with(format!("{tiles} tiles need a context above {}", ids.len())));
        }
        let prompt = Prompt::of_ids(&runner.model, ids, pictures);
        let Prompt { items, pictures, .. } = &prompt;
        runner.check_room(items, pictures)?;

        let (mut encodes, mut waits, mut work) = (Vec::new(), Vec::new(), 0);
        for _ in 0..=self.options.runs {
            runner.forget();
            let (seat, _) = runner.seat(runner.vacancy().await, &prompt).await?;
            let (start, before) = (self.clock.now(), runner.backend.counters().multiply_adds);
            let embeddings = runner.encode(pictures, &wanted, self.cancel).await?;
            encodes.push(self.clock.now() - start);
            work = runner.backend.counters().multiply_adds - before;
            let prefilled = seat.prefill(items, pictures, &embeddings, self.cancel).await?;
            waits.push(self.decode((seat, prefilled), 1, false).await?[0].time - start);

            // The pictures are the same, wherever in a batch they stand.
            let mut rows = Vec::new();
            for buffer in embeddings.iter().flatten() {
                rows.push(runner.backend.read::<f32>(buffer.id.at(0), buffer.bytes as usize / 4).await?);
            }
            if rows[0].iter().all(|value| *value == rows[0][0]) || rows.iter().any(|other| *other != rows[0]) {
                return Err(wrong("a picture's embeddings are constant, or differ between its copies"));
            }
        }
        if self.options.profile {
            runner.forget();
            runner.backend.start_profile();
            runner.encode(pictures, &wanted, self.cancel).await?;
            self.note_profile("picture".to_owned()).await?;
        }
        let encode = median(encodes.split_off(1));
        let (tile_ms, gflops) = (encode / f64::from(tiles), 2.0 * work as f64 / encode / 1e6);
        Ok(Some(PictureSpeed { tile_ms, gflops, first_token_ms: median(waits.split_off(1)) }))
    }
}
