//! Picks, which must be the interpreter's very tokens.

use std::collections::HashSet;

use ocellus_plan::*;
use pollster::block_on;

use crate::case::{Case, device, sets};

/// Picks so many tokens in a row from the same logits.
fn picks(logits: &[f32], sampling: Sampling, count: u32) -> Vec<u32> {
    let mut case = Case::new(Form::Step, 0);
    let vocabulary = logits.len() as u32;
    let history: Vec<History> =
        logits.iter().map(|_| History { bias: case.random.f32(), seen: case.random.u32(..2) }).collect();
    let allowed: Vec<u32> = (0..vocabulary.div_ceil(32)).map(|_| case.random.u32(..)).collect();
    let sampler =
        Sampler { settings: case.input(&[sampling]), history: case.input(&history), allowed: case.input(&allowed) };
    let (logits, ids) = (case.input(logits), case.blank(1));
    case.program.record(Op::Sample(Sample { sampler, draw: sampling.draw(), logits, vocabulary, ids }));
    let [actual, expected] = [&*device(sets()[0], 1), &Interpreter].map(|device| {
        let (backend, program) = case.load(device);
        let step = |slot| [Command::Run(program, vec![Spans::causal(slot, 1)]), Command::Read(ids.at(0), 4)];
        let commands: Vec<Command> = (0..count).flat_map(step).collect();
        bytemuck::pod_collect_to_vec(&block_on(block_on(backend.submit(&commands, &|| true)).unwrap()).unwrap())
    });
    assert_eq!(actual, expected, "{sampling:?}");
    actual
}

#[test]
fn greedy_picks_the_first_of_the_best_and_reports_a_logit_that_is_not_finite() {
    let mut logits = vec![-10.0; 1021];
    logits[1020] = -9.0;
    assert_eq!(picks(&logits, Sampling::GREEDY, 1), [1020]);
    logits[77] = -9.0;
    assert_eq!(picks(&logits, Sampling::GREEDY, 1), [77]);
    for bad in [f32::NAN, f32::NEG_INFINITY] {
        logits[500] = bad;
        assert_eq!(picks(&logits, Sampling::GREEDY, 1), [1021]);
    }
}

#[test]
fn draws_with_every_filter_bias_penalty_and_mask_match() {
    let plain = Sampling { temperature: 0.7, seed: 11 << 40, ..Sampling::GREEDY };
    let flags = Sampling::USES_HISTORY | Sampling::USES_ALLOWED;
    let penalized = Sampling { presence_penalty: 0.7, frequency_penalty: 0.4, repetition_penalty: 1.3, flags, ..plain };
    let all = [
        plain,
        Sampling { top_k: 5, ..plain },
        Sampling { top_p: 0.6, ..plain },
        Sampling { top_p: 0.999, temperature: 5.0, ..plain },
        Sampling { top_k: 12, top_p: 0.7, temperature: 1.5, ..plain },
        Sampling { min_p: 0.3, top_k: 5000, ..plain },
        Sampling { top_p: 0.99, ..penalized },
        Sampling { temperature: 0.0, ..penalized },
    ];
    // Rounding makes many tokens equal.
    let logits: Vec<f32> =
        Case::new(Form::Step, 3).values(301).iter().map(|value| (40.0 * value).round() / 2.0).collect();
    for sampling in all {
        assert!(picks(&logits, sampling, 200).iter().collect::<HashSet<_>>().len() > 2, "{sampling:?}");
    }
    picks(&logits, Sampling { top_p: 0.0, ..plain }, 20);
}
