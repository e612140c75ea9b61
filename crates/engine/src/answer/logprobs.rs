//! Log probabilities from a step's logits.

use ocellus_chat::{Logprob, TokenLogprob, Tokenizer};

/// The entry for `token`, with the `rivals` most likely tokens.
pub(super) fn entry(tokenizer: &Tokenizer, logits: &[f32], token: u32, rivals: usize) -> TokenLogprob {
    let top = logits.iter().copied().fold(f32::MIN, f32::max);
    let log_total = logits.iter().map(|logit| f64::from((logit - top).exp())).sum::<f64>().ln() as f32;
    let describe = |id: u32| {
        let bytes = tokenizer.bytes(id);
        Logprob {
            token: String::from_utf8_lossy(&bytes).into_owned(),
            logprob: logits[id as usize] - top - log_total,
            bytes,
        }
    };

    let mut best: Vec<u32> = Vec::with_capacity(rivals + 1);
    for (id, &logit) in (0..).zip(logits) {
        if best.len() < rivals || best.last().is_some_and(|&worst| logit > logits[worst as usize]) {
            best.insert(best.partition_point(|&other| logits[other as usize] >= logit), id);
            best.truncate(rivals);
        }
    }
    TokenLogprob { chosen: describe(token), top_logprobs: best.into_iter().map(describe).collect() }
}
