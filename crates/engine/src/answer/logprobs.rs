//! Log probabilities from a step's logits.

use ocellus_chat::{Logprob, Logprobs, Tokenizer};

/// The entry for `token`, with so many of the most likely tokens.
pub(super) fn entry(tokenizer: &Tokenizer, logits: &[f32], token: u32, count: usize) -> Logprobs {
    let top = logits.iter().copied().fold(f32::MIN, f32::max);
    let log_total = logits.iter().map(|logit| f64::from((logit - top).exp())).sum::<f64>().ln() as f32;
    let describe = |id: u32| Logprob::new(tokenizer.bytes(id), logits[id as usize] - top - log_total);

    let mut best: Vec<u32> = Vec::with_capacity(count + 1);
    for (id, &logit) in (0..).zip(logits) {
        if best.len() < count || best.last().is_some_and(|&worst| logit > logits[worst as usize]) {
            best.insert(best.partition_point(|&other| logits[other as usize] >= logit), id);
            best.truncate(count);
        }
    }
    Logprobs::one(describe(token), best.into_iter().map(describe).collect())
}
