//! The arithmetic of the operations, on one row at a time and in `f64`.
//!
//! The interpreter is made of these functions. A device's self-test calls them on a few rows of a large operation.

use crate::{Activation, History, PrepareHeads, Sampling};

/// The values as `f64`.
pub fn widen(values: &[f32]) -> Vec<f64> {
    values.iter().map(|&value| value.into()).collect()
}

/// The sum of products.
pub fn dot(row: &[f64], weights: &[f32]) -> f64 {
    row.iter().zip(weights).map(|(value, &weight)| value * f64::from(weight)).sum()
}

/// An RMS norm, or with a bias a layer norm.
pub fn normalize(row: &[f32], gain: &[f32], bias: Option<&[f32]>, epsilon: f32) -> Vec<f64> {
    let row = widen(row);
    let count = row.len() as f64;
    let mean = if bias.is_some() { row.iter().sum::<f64>() / count } else { 0.0 };
    let spread = (row.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / count + f64::from(epsilon)).sqrt();
    let term = |at: usize| bias.map_or(0.0, |bias| f64::from(bias[at]));
    row.iter().enumerate().map(|(at, x)| (x - mean) / spread * f64::from(gain[at]) + term(at)).collect()
}

/// The heads in a row of the operation's input, after their norms.
pub fn normalize_heads(op: &PrepareHeads, row: &[f32], [query_gain, key_gain]: &[Vec<f32>; 2]) -> Vec<f64> {
    let heads = op.attention.heads;
    let query_gain: Vec<f32> = query_gain.iter().map(|gain| gain * op.query_factor).collect();
    let normalized = |(head, values): (u32, &[f32])| match head.checked_sub(heads.query) {
        None => normalize(values, &query_gain, None, op.epsilon),
        Some(key) if key < heads.kv => normalize(values, key_gain, None, op.epsilon),
        Some(_) if op.normalizes_values => normalize(values, &vec![1.0; values.len()], None, op.epsilon),
        Some(_) => widen(values),
    };
    (0..op.row_heads()).zip(row.chunks(heads.size as usize)).flat_map(normalized).collect()
}

/// An activation of one value.
pub fn activate(activation: Activation, x: f64) -> f64 {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match activation {
        Activation::Identity => x,
        Activation::Sigmoid => sigmoid(x),
        Activation::Silu => x * sigmoid(x),
        Activation::QuickGelu => x * sigmoid(1.702 * x),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x * std::f64::consts::FRAC_1_SQRT_2)),
        // 1 + tanh(y) is 2 sigmoid(2 y).
        Activation::GeluTanh => x * sigmoid(2.0 * std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x * x * x)),
    }
}

/// `activation(gate) * up`, for outputs that alternate between the two.
pub fn gate(activation: Activation, outputs: &[f64]) -> Vec<f64> {
    outputs.chunks(2).map(|pair| activate(activation, pair[0]) * pair[1]).collect()
}

/// Turns each pair of adjacent dimensions of some heads. `turns` has a cosine and a sine for each pair of one head.
pub fn rotate(heads: &mut [f64], turns: &[f32]) {
    for (pair, turn) in heads.chunks_mut(2).zip(turns.chunks(2).cycle()) {
        let [cos, sin] = [turn[0], turn[1]].map(f64::from);
        (pair[0], pair[1]) = (pair[0] * cos - pair[1] * sin, pair[1] * cos + pair[0] * sin);
    }
}

/// One head's output for one query. `keys` and `values` hold the visible slots, one after the other.
pub fn attend(query: &[f32], keys: &[f32], values: &[f32]) -> Vec<f64> {
    let size = query.len();
    let query = widen(query);
    let scores: Vec<f64> = keys.chunks(size).map(|key| dot(&query, key) / (size as f64).sqrt()).collect();
    let top = scores.iter().copied().fold(f64::MIN, f64::max);
    let weights: Vec<f64> = scores.iter().map(|score| (score - top).exp()).collect();
    let total: f64 = weights.iter().sum();
    let mut output = vec![0.0; size];
    for (weight, value) in weights.iter().zip(values.chunks(size)) {
        output.iter_mut().zip(value).for_each(|(sum, &value)| *sum += weight / total * f64::from(value));
    }
    output
}

/// A token's logit after its bias and its penalties.
#[inline]
pub fn score(sampling: &Sampling, logit: f32, history: History) -> f32 {
    let mut score = logit + history.bias;
    if history.seen > 0 {
        score = if score > 0.0 { score / sampling.repetition_penalty } else { score * sampling.repetition_penalty };
    }
    let picks = history.seen / 2;
    if picks > 0 {
        score -= sampling.presence_penalty + sampling.frequency_penalty * picks as f32;
    }
    score
}

/// The tokens that top-k, top-p and min-p keep in turn, the best first, each with the logarithm of its weight.
pub fn filter(sampling: &Sampling, mut scored: Vec<(u32, f32)>) -> Vec<(u32, f64)> {
    scored.sort_by(|a, b| b.1.total_cmp(&a.1));
    let log_weight = |score: f32| f64::from(score - scored[0].1) / f64::from(sampling.temperature);
    let mut kept: Vec<(u32, f64)> = scored.iter().map(|&(token, score)| (token, log_weight(score))).collect();
    // Tokens of equal weight stand or fall together.
    let keep_through = |kept: &mut Vec<(u32, f64)>, last: usize| {
        if let Some(&(_, least)) = kept.get(last) {
            kept.retain(|&(_, log_weight)| log_weight >= least);
        }
    };
    if let Some(last) = sampling.top_k.checked_sub(1) {
        keep_through(&mut kept, last as usize);
    }
    let goal = f64::from(sampling.top_p) * kept.iter().map(|(_, log_weight)| log_weight.exp()).sum::<f64>();
    let mut sum = 0.0;
    let reaching = kept.iter().position(|(_, log_weight)| {
        sum += log_weight.exp();
        sum >= goal
    });
    keep_through(&mut kept, reaching.unwrap_or(usize::MAX));
    kept.retain(|(_, log_weight)| log_weight.exp() >= f64::from(sampling.min_p));
    kept
}

/// Gumbel noise for a token that would take the slot `position`. The best of log weight plus noise is a draw from the
/// weights. Every back end has this very noise, so that a seed means the same on each.
pub fn noise(seed: u64, position: u32, token: u32) -> f64 {
    let uniform = (f64::from(noise_bits(seed, position, token)) + 0.5) / f64::from(1u32 << 31);
    -(-(1.0 - uniform).ln()).ln()
}

/// The 31 random bits of that noise. The lesser they are, the greater it is.
#[inline]
pub fn noise_bits(seed: u64, position: u32, token: u32) -> u32 {
    let scramble = |value: u32| {
        let bits = (value ^ (value >> 16)).wrapping_mul(0x85eb_ca6b);
        let bits = (bits ^ (bits >> 13)).wrapping_mul(0xc2b2_ae35);
        bits ^ (bits >> 16)
    };
    let stream = scramble(scramble(scramble(seed as u32) ^ (seed >> 32) as u32).wrapping_add(position));
    scramble(scramble(token) ^ stream) >> 1
}
