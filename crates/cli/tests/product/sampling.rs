//! Several answers, biases, penalties, and how often each token is drawn.

use ocellus_engine::Quant;
use ocellus_engine::chat::ChatCompletion;
use serde_json::{Value, json};

use crate::support::*;

fn tokens(completion: &ChatCompletion, choice: usize) -> Vec<&[u8]> {
    completion.choices[choice].logprobs.as_ref().unwrap().content.iter().map(|step| &step.chosen.bytes[..]).collect()
}

#[test]
fn first_tokens_come_as_often_as_the_reported_distribution_and_the_filters_say() {
    let mut engine = load("models/qwen2", &options(Quant::None)).unwrap();
    let fields = |seed| {
        json!({
            "n": 128, "max_tokens": 1, "temperature": 1.3, "top_k": 8, "top_p": 1, "repetition_penalty": 1, "seed": seed,
            "logprobs": true, "top_logprobs": 8,
        })
    };
    let runs: Vec<ChatCompletion> =
        (0..12).map(|seed| ask(&mut engine, &question(json!("Hi"), fields(seed))).unwrap()).collect();
    let drawn: Vec<&[u8]> = runs.iter().flat_map(|run| (0..128).map(|choice| tokens(run, choice)[0])).collect();
    let best = &runs[0].choices[0].logprobs.as_ref().unwrap().content[0].top_logprobs;
    let total: f32 = best.iter().map(|rival| (rival.logprob / 1.3).exp()).sum();
    let counts = best.iter().map(|rival| drawn.iter().filter(|&&token| token == rival.bytes).count() as f32);
    let means = best.iter().map(|rival| drawn.len() as f32 * (rival.logprob / 1.3).exp() / total);
    assert_eq!(counts.clone().sum::<f32>(), 1536.0);
    // The 99.9th percentile of chi-squared with 7 degrees of freedom.
    let chi_squared: f32 = counts.zip(means).map(|(count, mean)| (count - mean).powi(2) / mean).sum();
    assert!(chi_squared < 24.32, "{chi_squared}");
    assert_eq!(json!(ask(&mut engine, &question(json!("Hi"), fields(3))).unwrap().choices), json!(runs[3].choices));
}

#[test]
fn choices_differ_and_each_has_its_own_penalties() {
    let mut engine = load("models/llama2", &options(Quant::None)).unwrap();
    let mut run = |fields: Value| ask(&mut engine, &question(json!("Hi"), fields));
    let drawn = run(json!({"n": 3, "temperature": 1.5, "seed": 1, "logprobs": true})).unwrap();
    assert_eq!((drawn.usage.completion_tokens, drawn.choices[2].index), (18, 2));
    assert!(tokens(&drawn, 0) != tokens(&drawn, 1) && tokens(&drawn, 1) != tokens(&drawn, 2));

    // Two tokens stand far above the rest, so the penalty has them take turns.
    let bias = json!({"300": 100, "301": 100});
    let plain = run(json!({"logit_bias": {"300": 100}, "logprobs": true})).unwrap();
    assert!(tokens(&plain, 0).windows(2).all(|pair| pair[0] == pair[1]));
    assert!(
        plain.choices[0].logprobs.as_ref().unwrap().content[0].chosen.logprob < -1.0,
        "logprobs are the model's own"
    );
    let turns =
        run(json!({"n": 2, "max_tokens": 40, "logit_bias": bias, "frequency_penalty": 2, "logprobs": true})).unwrap();
    let share = tokens(&turns, 0).iter().filter(|&&token| token == tokens(&plain, 0)[0]).count();
    assert!((15..=25).contains(&share) && tokens(&turns, 0) == tokens(&turns, 1), "{share}");
    assert_refused(run(json!({"logit_bias": {"1024": 1}})), "invalid_request", "0 to 1023");
}

#[test]
fn the_checkpoints_repetition_penalty_applies_unless_the_temperature_is_zero() {
    let model = copy_of("models/llama2");
    edit_json(model.path().join("generation_config.json"), |config| *config = json!({"repetition_penalty": 50}));
    let mut engine = load(model.path(), &options(Quant::None)).unwrap();
    let mut run = |mut fields: Value| {
        fields["logit_bias"] = json!({"300": 60});
        answer(&mut engine, &question(json!("Hi"), fields))
    };
    let (unset, greedy) = (run(json!({"temperature": null})), run(json!({})));
    assert_ne!(unset, greedy);
    assert_eq!(unset, run(json!({"repetition_penalty": 50})));
    assert_eq!(greedy, run(json!({"temperature": null, "repetition_penalty": 1})));
}
