//! Picking a token. It gives the interpreter's pick, but sorts and draws noise only for the tokens that have a chance.

use ocellus_plan::{History, Sampling, reference};

/// Applies the biases, the penalties and the mask. `history` and `allowed` are empty where they do not apply.
pub(crate) fn score(sampling: &Sampling, logits: &mut [f32], history: &[History], allowed: &[u32]) {
    for (logit, &history) in logits.iter_mut().zip(history) {
        *logit = reference::score(sampling, *logit, history);
    }
    for (logits, word) in logits.chunks_mut(32).zip(allowed) {
        for (bit, logit) in logits.iter_mut().enumerate() {
            *logit = if word >> bit & 1 == 1 { *logit } else { f32::MIN };
        }
    }
}

/// It looks at every value, so that it vectorizes.
pub(crate) fn are_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |all, value| all & value.is_finite())
}

/// The greatest value. It is sought in lanes, so that it vectorizes.
fn greatest(values: &[f32]) -> f32 {
    let (vectors, rest) = values.as_chunks::<16>();
    let mut lanes = [f32::NEG_INFINITY; 16];
    for vector in vectors {
        lanes.iter_mut().zip(vector).for_each(|(lane, &value)| *lane = if value > *lane { value } else { *lane });
    }
    lanes.iter().chain(rest).copied().fold(f32::NEG_INFINITY, f32::max)
}

/// The token that would take the slot `position`.
pub(crate) fn pick(sampling: &Sampling, scores: &[f32], position: u32) -> u32 {
    let top = greatest(scores);
    let best = scores.iter().position(|&score| score == top).unwrap_or(0) as u32;
    if sampling.temperature <= 0.0 {
        return best;
    }
    let log_weight = |score: f32| f64::from(score - top) / f64::from(sampling.temperature);
    let least = least_kept(sampling, scores, log_weight);
    let min_p = f64::from(sampling.min_p);
    let mut winner = (best, reference::noise(sampling.seed, position, best));
    for (token, &score) in (0..).zip(scores).filter(|&(_, &score)| score >= least) {
        // The noise is below minus the logarithm of its uniform number, and that is bounded by its leading zeros.
        let most_noise = f64::from(reference::noise_bits(sampling.seed, position, token).leading_zeros());
        let weight = log_weight(score);
        if weight + most_noise * std::f64::consts::LN_2 > winner.1 && weight.exp() >= min_p {
            let drawn = weight + reference::noise(sampling.seed, position, token);
            if drawn > winner.1 {
                winner = (token, drawn);
            }
        }
    }
    winner.0
}

/// The least score that top-k and top-p keep.
fn least_kept(sampling: &Sampling, scores: &[f32], log_weight: impl Fn(f32) -> f64) -> f32 {
    /// Below this, all the tokens of any vocabulary weigh less together than a rounding error.
    const NEGLIGIBLE: f64 = -40.0;
    let best_first = |a: &f32, b: &f32| b.total_cmp(a);
    let mut least = f32::NEG_INFINITY;
    if (1..scores.len()).contains(&(sampling.top_k as usize)) {
        least = *scores.to_vec().select_nth_unstable_by(sampling.top_k as usize - 1, best_first).1;
    }
    if sampling.top_p >= 1.0 {
        return least;
    }
    let counting = scores.iter().filter(|&&score| score >= least && log_weight(score) > NEGLIGIBLE);
    let mut kept: Vec<(f32, f64)> = counting.map(|&score| (score, log_weight(score).exp())).collect();
    let total: f64 = kept.iter().map(|(_, weight)| weight).sum();
    let goal = f64::from(sampling.top_p) * total;
    // The tokens that are lighter than this weigh less together than what top-p drops.
    let light = (total - goal) / kept.len() as f64;
    kept.retain(|&(_, weight)| weight >= light);
    kept.sort_unstable_by(|a, b| best_first(&a.0, &b.0));
    let mut sum = 0.0;
    for (score, weight) in kept {
        least = score;
        sum += weight;
        if sum >= goal {
            break;
        }
    }
    least
}
