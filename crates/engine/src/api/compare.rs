//! How far quantizing moves a model's predictions.

use ocellus_chat::Shield;
use ocellus_plan::Sampling;
use serde::Serialize;

use super::loaded::Loaded;
use crate::prompt::Prompt;
use crate::run::{Choosing, Masking, Runner};
use crate::{Cancel, ErrorCode, Event, LoadOptions, Platform, Quant, Result};

/// The text is cut into passages of this many tokens, and the second half of each is scored, as llama.cpp does.
const PASSAGE: usize = 512;

/// One model's predictions against another's.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Comparison {
    /// The positions that were scored.
    pub tokens: u32,
    /// The mean KL divergence from the reference, in nats.
    pub kl_divergence: f64,
    /// The share of positions at which both rank the same token first.
    pub same_top_token: f64,
    /// The compared model's weights in memory.
    pub weight_bytes: u64,
}

/// The logits after each of the tokens from `first` on.
async fn predict(runner: &Runner, ids: &[u32], first: usize, cancel: &Cancel) -> Result<Vec<Vec<f32>>> {
    let prompt = Prompt::of_ids(&runner.model, ids.to_vec(), Vec::new());
    let (items, rows) = (&prompt.items, runner.plan.prefill.rows as usize);
    let mut all = Vec::new();
    runner.forget();
    let (seat, _) = runner.seat(runner.vacancy().await, &prompt).await?;
    seat.prefill(&items[..first], &[], &[], cancel).await?;
    for start in (first..items.len()).step_by(rows) {
        let end = items.len().min(start + rows);
        let prefilled = seat.prefill(&items[..end], &[], &[], cancel).await?;
        // Choosing a row overwrites only the first of the stream, which has been used by then.
        for row in 0..(end - start) as u32 {
            seat.choose_after(row, start as u32 + row, cancel).await?;
            let choosing =
                Choosing { sampling: Sampling::GREEDY, history: &[], masking: Masking::Never, with_logits: true };
            all.extend(seat.generate(&prefilled, 1, choosing, cancel).next().await?.map(|picked| picked.logits));
        }
    }
    Ok(all)
}

/// The best token, and each token's log probability.
fn distribution(logits: &[f32]) -> (usize, Vec<f64>) {
    let best = (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap_or(0);
    let shifted = logits.iter().map(|&logit| f64::from(logit - logits[best]));
    let total = shifted.clone().map(f64::exp).sum::<f64>().ln();
    (best, shifted.map(|logit| logit - total).collect())
}

/// Compares a model, loaded with `options`, with the unquantized `reference` on up to `passages` passages of `text`.
/// Both are loaded at once.
pub async fn compare(
    [model, reference]: [&Platform; 2],
    options: &LoadOptions,
    text: &str,
    passages: usize,
    notify: &dyn Fn(Event),
) -> Result<Comparison> {
    let options = LoadOptions { context: Some(PASSAGE as u32), ..options.clone() };
    let unquantized = LoadOptions { quant: Quant::None, ..options.clone() };
    let (exact, _) = Loaded::new(reference, &unquantized, notify).await?;
    let (rounded, info) = Loaded::new(model, &options, notify).await?;
    let (exact, rounded) = (exact.answerer()?, rounded.answerer()?);
    let ids = exact.prompter.tokenizer.encode(text, &Shield::default())?;
    if ids.len() < PASSAGE || passages == 0 {
        let needs = format!("a comparison needs a passage of {PASSAGE} tokens, and the text has {}", ids.len());
        return Err(ErrorCode::InvalidRequest.with(needs));
    }
    if exact.runner.plan.vocabulary != rounded.runner.plan.vocabulary {
        return Err(ErrorCode::InvalidRequest.with("the two models have different vocabularies"));
    }
    let (mut tokens, mut divergence, mut agreed) = (0, 0.0, 0);
    for passage in ids.as_chunks::<PASSAGE>().0.iter().take(passages) {
        let predict = |runner| predict(runner, &passage[..PASSAGE - 1], PASSAGE / 2, &options.cancel);
        for (exact, rounded) in predict(&exact.runner).await?.iter().zip(&predict(&rounded.runner).await?) {
            let [(best, exact), (chosen, rounded)] = [exact, rounded].map(|logits| distribution(logits));
            divergence += exact.iter().zip(rounded).map(|(p, q)| p.exp() * (p - q)).sum::<f64>();
            (tokens, agreed) = (tokens + 1, agreed + u32::from(best == chosen));
        }
    }
    Ok(Comparison {
        tokens,
        kl_divergence: divergence / f64::from(tokens),
        same_top_token: f64::from(agreed) / f64::from(tokens),
        weight_bytes: info.memory.weights,
    })
}
