//! The test of picking a token.

use ocellus_plan::reference::noise;
use ocellus_plan::{Draw, History, Op, Result, Sample, Sampling, Spans};

use super::Finding;
use super::probe::Probe;

/// The logits of the best tokens. All others are below 0, but together they weigh more, so a filter that fails shows.
const PEAKS: [f32; 6] = [1.5, 1.4, 1.3, 1.2, 1.1, 1.0];

/// The settings for a kind of draw, and how many of the best tokens they keep.
fn settings(draw: Draw, vocabulary: u32) -> (Sampling, usize) {
    let greedy = Sampling { flags: Sampling::USES_HISTORY | Sampling::USES_ALLOWED, seed: 7, ..Sampling::GREEDY };
    let warm = Sampling { temperature: 1.0, ..greedy };
    match draw {
        Draw::Best => (greedy, 1),
        Draw::Unfiltered => (warm, vocabulary as usize),
        Draw::OneFilter => (Sampling { top_k: 4, ..warm }, 4),
        // Of the best four, two have 55% of the weight and three have 79%.
        Draw::TwoFilters => (Sampling { top_k: 4, top_p: 0.7, ..warm }, 3),
    }
}

pub(super) async fn check(mut probe: Probe<'_>, op: &Sample) -> Result<Finding> {
    let vocabulary = op.vocabulary;
    let (sampling, kept) = settings(op.draw, vocabulary);
    let mut scores: Vec<f32> = probe.values(vocabulary).iter().map(|value| value - 1.0).collect();
    let mut ranking: Vec<u32> = (0..vocabulary).collect();
    probe.random.shuffle(&mut ranking);
    ranking.iter().zip(PEAKS).for_each(|(&token, peak)| scores[token as usize] = peak);

    // A bias moves each logit to its score, and the token that would win is forbidden.
    let history: Vec<History> = probe.values(vocabulary).into_iter().map(|bias| History { bias, seen: 0 }).collect();
    let mut logits: Vec<f32> = scores.iter().zip(&history).map(|(score, history)| score - history.bias).collect();
    let mut allowed = vec![u32::MAX; vocabulary.div_ceil(32) as usize];
    if ranking.len() > PEAKS.len() {
        let forbidden = ranking.remove(PEAKS.len()) as usize;
        logits[forbidden] = 50.0;
        allowed[forbidden / 32] &= !(1 << (forbidden % 32));
    }
    ranking.truncate(kept);

    let sampler = probe.plan.sampler(vocabulary);
    probe.write(sampler.settings.at(0), &[sampling]);
    probe.write(sampler.history.at(0), &history);
    probe.write(sampler.allowed.at(0), &allowed);
    let op = Sample { sampler, logits: probe.buffer(&logits), ids: probe.zeros(1), ..*op };
    let ready = probe.prepare(Op::Sample(op)).await?;

    for position in 1..=if op.draw == Draw::Best { 1 } else { 4 } {
        ready.run(&Spans::causal(position - 1, 1)).await?;
        let picked = ready.read(op.ids).await?[0].to_bits();
        let noisy = |&token: &u32| f64::from(scores[token as usize]) + noise(sampling.seed, position, token);
        let best = ranking.iter().map(noisy).fold(f64::MIN, f64::max);
        // In a near tie, either token is right.
        if !ranking.contains(&picked) || noisy(&picked) < best - 0.01 {
            return Ok(Err(format!("the token {picked} is picked, which is not the one that was drawn")));
        }
    }
    Ok(Ok(()))
}
