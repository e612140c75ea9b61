//! Measuring prefill, decode and picture encoding.

use std::io::Cursor;

use ocellus_chat::{AnswerText, ChatRequest, Detail, Image, ImageSource, Message, Part, Role, Shield};
use ocellus_gpu::Sampling;
use serde::Serialize;

use crate::{Cancel, Engine, ErrorCode, Result};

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
    /// What the model generated. Every run gave the same tokens.
    pub text: String,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2].midpoint(values[(values.len() - 1) / 2])
}

impl Engine {
    /// Times a fixed prompt and a greedy continuation that ignores stop tokens.
    pub async fn bench(&mut self, options: BenchOptions) -> Result<BenchReport> {
        let BenchOptions { prompt_tokens, decode_tokens, runs } = options;
        let (runner, tokenizer, cancel) = (&self.runner, &self.prompter.tokenizer, &Cancel::default());
        let context = runner.plan.context;
        if [prompt_tokens, decode_tokens, runs].contains(&0) || prompt_tokens.saturating_add(decode_tokens) >= context {
            let message = format!(
                "a benchmark needs at least one run and one token of each kind, within the context of {context}"
            );
            return Err(ErrorCode::InvalidRequest.with(message));
        }
        let ids = tokenizer.encode(TEXT.trim_end(), &Shield::default())?;
        let ids: Vec<u32> = ids.into_iter().cycle().take(prompt_tokens as usize).collect();

        let (mut prefill, mut decode, mut expected) = (Vec::new(), Vec::new(), Vec::new());
        for run in 0..=runs {
            let start = self.clock.now();
            runner.prefill(&ids, &[], cancel).await?;
            let mut generation = runner.generate(prompt_tokens, decode_tokens + 1, Sampling::GREEDY, false);
            let (mut tokens, mut times) = (Vec::new(), Vec::new());
            while let Some((token, _)) = generation.next().await? {
                tokens.push(token);
                times.push(self.clock.now());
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
        let mut text = AnswerText::new(tokenizer, &[], false);
        Ok(BenchReport {
            prefill_tokens_per_second: median(prefill),
            decode_tokens_per_second: median(decode),
            picture_ms: if runner.model.vision.is_some() { Some(self.time_picture(runs).await?) } else { None },
            text: expected.into_iter().map(|token| text.push(token)).collect(),
        })
    }

    async fn time_picture(&self, runs: u32) -> Result<f64> {
        let mut file = Cursor::new(Vec::new());
        image::RgbImage::from_fn(640, 480, |x, y| [x as u8, y as u8, (x ^ y) as u8].into())
            .write_to(&mut file, image::ImageFormat::Bmp)
            .map_err(|error| ErrorCode::InvalidImage.with(error.to_string()))?;
        let image = Image { source: ImageSource::Bytes(file.into_inner()), detail: Detail::Low };
        let request = ChatRequest::new(vec![Message::new(Role::User, [Part::Image(image)])]);
        let prompt = self.prompter.prompt(&self.runner.model, &request, self.runner.plan.context)?;
        let mut times = Vec::new();
        for _ in 0..=runs {
            let start = self.clock.now();
            self.runner.encode(&prompt.pictures[0], &Cancel::default()).await?;
            times.push(self.clock.now() - start);
        }
        Ok(median(times.split_off(1)))
    }
}
