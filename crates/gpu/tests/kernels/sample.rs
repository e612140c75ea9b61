//! Greedy picks, and draws against the distribution that the filters define.

use std::rc::Rc;

use ocellus_gpu::*;
use ocellus_plan::*;

use crate::case::Case;

/// Picks `count` tokens in a row from the same logits. They must be those that the interpreter picks.
async fn pick(gpu: &Rc<Gpu>, tuning: Tuning, logits: &[f32], sampling: Sampling, count: u32) -> Vec<u32> {
    pick_after(
        gpu,
        tuning,
        logits,
        sampling,
        count,
        (&vec![History::default(); logits.len()], &vec![0; logits.len().div_ceil(32)]),
    )
    .await
}

async fn pick_after(
    gpu: &Rc<Gpu>,
    tuning: Tuning,
    logits: &[f32],
    sampling: Sampling,
    count: u32,
    (history, allowed): (&[History], &[u32]),
) -> Vec<u32> {
    let mut case = Case::new(tuning, Form::Step, 0);
    let sampler =
        Sampler { settings: case.input(&[sampling]), history: case.input(history), allowed: case.input(allowed) };
    let (vocabulary, picks) = (logits.len() as u32, case.plan.rows("picks", count, 1));
    let (logits, ids) = (case.input(logits), case.blank(1));
    case.program.record(Op::Sample(Sample { sampler, draw: sampling.draw(), logits, vocabulary, ids }));
    let loaded = case.load(gpu).await;
    for draw in 0..count {
        let keep = Command::Copy { from: ids.at(0), to: picks.at(4 * u64::from(draw)), bytes: 4 };
        loaded.submit(&[Command::Run(loaded.program, vec![Spans::causal(6 + draw, 1)]), keep]).await;
    }
    loaded.compare("a pick").await;
    let [picked, interpreted] = loaded.read::<u32>(picks, count as usize).await;
    assert_eq!(picked, interpreted, "{sampling:?}");
    picked
}

fn distribution(logits: &[f32], sampling: Sampling) -> Vec<f64> {
    let mut order: Vec<usize> = (0..logits.len()).collect();
    order.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
    let top = logits[order[0]];
    let weight = |token: usize| f64::from((logits[token] - top) / sampling.temperature).exp();
    if sampling.top_k > 0 {
        order.truncate(sampling.top_k as usize);
    }
    let mut missing = f64::from(sampling.top_p) * order.iter().map(|&token| weight(token)).sum::<f64>();
    let mut weights = vec![0.0; logits.len()];
    for token in order {
        if missing > 0.0 && weight(token) >= f64::from(sampling.min_p) {
            weights[token] = weight(token);
        }
        missing -= weight(token);
    }
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

gpu_test! { fn greedy_picks_the_first_of_the_best_and_reports_a_non_finite_logit(gpu) {
    for tuning in Tuning::ALL {
        for vocabulary in [3, 1021, 151_937] {
            let mut case = Case::new(tuning, Form::Step, vocabulary.into());
            let mut logits: Vec<f32> = case.values(vocabulary).iter().map(|x| x - 10.0).collect();
            let (best, last) = (case.random.u32(..vocabulary - 1), vocabulary as usize - 1);
            (logits[best as usize], logits[last]) = (-8.0, -8.0);
            assert_eq!(pick(gpu, tuning, &logits, Sampling::GREEDY, 1).await, [best]);
            logits[last] = -7.9;
            assert_eq!(pick(gpu, tuning, &logits, Sampling::GREEDY, 1).await, [vocabulary - 1]);
            let narrow = Sampling { temperature: 1.0, top_k: 1, top_p: 0.9, ..Sampling::GREEDY };
            assert_eq!(pick(gpu, tuning, &logits, narrow, 2).await, [vocabulary - 1; 2]);
            for (bad, sampling) in [(f32::NAN, Sampling::GREEDY), (f32::INFINITY, narrow)] {
                logits[best as usize] = bad;
                assert_eq!(pick(gpu, tuning, &logits, sampling, 1).await, [vocabulary]);
            }
        }
    }
}}

gpu_test! { fn draws_follow_the_filtered_distribution_and_a_seed_repeats(gpu) {
    const DRAWS: u32 = 1500;
    let base = Sampling { temperature: 0.7, seed: 11, ..Sampling::GREEDY };
    let filters = [
        base,
        Sampling { top_k: 5, ..base },
        Sampling { top_p: 0.6, ..base },
        Sampling { top_k: 12, top_p: 0.7, temperature: 1.5, ..base },
        Sampling { min_p: 0.3, top_k: 5000, ..base },
    ];
    for tuning in Tuning::ALL {
        let logits: Vec<f32> = Case::new(tuning, Form::Step, 3).values(301).iter().map(|x| 25.0 * x).collect();
        for sampling in filters {
            let picks = pick(gpu, tuning, &logits, sampling, DRAWS).await;
            for (token, probability) in (0..).zip(distribution(&logits, sampling)) {
                let count = picks.iter().filter(|&&pick| pick == token).count() as f64;
                let mean = probability * f64::from(DRAWS);
                let allowed = if probability == 0.0 { 0.0 } else { 4.5 * mean.sqrt() + 1.0 };
                assert!((count - mean).abs() <= allowed, "{sampling:?}: token {token} came {count} times, not {mean}");
            }
            assert_eq!(pick(gpu, tuning, &logits, sampling, 20).await, picks[..20]);
            assert_ne!(pick(gpu, tuning, &logits, Sampling { seed: 12, ..sampling }, 20).await, picks[..20]);
        }
    }
}}

gpu_test! { fn filters_hold_across_the_parts_of_a_large_vocabulary(gpu) {
    const VOCABULARY: u32 = 262_144;
    let base = Sampling { temperature: 1.0, seed: 5, ..Sampling::GREEDY };
    for tuning in Tuning::ALL {
        // The other tokens weigh far more than the six best, whose gaps differ only in their last byte.
        let mut logits: Vec<f32> = Case::new(tuning, Form::Step, 8).values(VOCABULARY);
        for (rank, token) in [VOCABULARY - 1, 7, 100_001, 8191, 200_300, 65_536].into_iter().enumerate() {
            logits[token as usize] = 2.0 - 2e-5 * rank as f32;
        }
        for sampling in [Sampling { top_k: 3, ..base }, Sampling { top_k: 6, top_p: 0.6, ..base }, Sampling { top_p: 3.6e-5, ..base }] {
            let mut picks = pick(gpu, tuning, &logits, sampling, 24).await;
            picks.sort_unstable();
            picks.dedup();
            let kept = (0..).zip(distribution(&logits, sampling)).filter(|(_, probability)| *probability > 0.0);
            assert_eq!(picks, kept.map(|(token, _)| token).collect::<Vec<u32>>(), "{sampling:?}");
        }
    }
}}

gpu_test! { fn biases_penalties_and_the_mask_decide_as_in_the_interpreter(gpu) {
    for tuning in Tuning::ALL {
        let mut case = Case::new(tuning, Form::Step, 4);
        let logits: Vec<f32> = case.values(70).iter().map(|x| 3.0 * x).collect();
        let history: Vec<History> = (0..70).map(|_| History { bias: case.random.f32(), seen: case.random.u32(..2) }).collect();
        let allowed = [(); 3].map(|()| case.random.u32(..));
        let is_allowed = |token: usize| allowed[token / 32] >> (token % 32) & 1 == 1;
        let flags = Sampling::USES_HISTORY | Sampling::USES_ALLOWED;
        let sampling = Sampling { presence_penalty: 0.7, frequency_penalty: 0.4, repetition_penalty: 1.3, flags, ..Sampling::GREEDY };
        let drawn = pick_after(gpu, tuning, &logits, Sampling { temperature: 2.0, top_p: 0.99, ..sampling }, 200, (&history, &allowed)).await;
        assert!(drawn.iter().all(|&token| is_allowed(token as usize)));

        let picked = pick_after(gpu, tuning, &logits, sampling, 120, (&history, &allowed)).await;
        assert!(picked.iter().collect::<std::collections::HashSet<_>>().len() > 10, "the penalties had no effect");
    }
}}
