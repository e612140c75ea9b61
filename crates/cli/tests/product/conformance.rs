//! The reference implementations' answers, from `tests/fixtures/cases`.

use ocellus::{Engine, Quant, Tuning};
use serde_json::{Value, json};

use crate::support::*;

/// A suite's cases, with their pictures as data URLs.
pub fn cases(suite: &str) -> Vec<Value> {
    let lines = std::fs::read_to_string(fixture(&format!("cases/{suite}.jsonl"))).unwrap();
    let mut cases: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let messages = cases.iter_mut().flat_map(|case| case["request"]["messages"].as_array_mut().unwrap());
    for part in messages.filter_map(|message| message["content"].as_array_mut()).flatten() {
        if let Some(url) = part.pointer_mut("/image_url/url") {
            *url = data_url(&std::fs::read(fixture(url.as_str().unwrap())).unwrap()).into();
        }
    }
    assert!(!cases.is_empty());
    cases
}

fn distance(step: &Value, actual: &[f32]) -> f64 {
    assert_eq!(actual.len(), 5);
    let expected = step["top"].as_array().unwrap().iter().map(|entry| entry[1].as_f64().unwrap());
    expected.zip(actual).map(|(expected, &actual)| (expected - f64::from(actual)).abs()).fold(0.0, f64::max)
}

pub fn check(engine: &mut Engine, case: &Value, tolerance: f64) {
    let (name, expect) = (&case["name"], &case["expect"]);
    let completion = ask(engine, &case["request"]).unwrap();
    assert_eq!(completion.usage.prompt_tokens, expect["prompt_tokens"], "{name}");
    let (steps, actual) = (expect["steps"].as_array().unwrap(), top_logprobs(&completion));
    assert_eq!(actual.len(), steps.len(), "{name}");
    for (index, (step, actual)) in steps.iter().zip(actual).enumerate() {
        let off = distance(step, &actual);
        assert!(off <= tolerance, "{name}: step {index} is off by {off}");
    }
    assert_eq!(completion.choices[0].message.content, expect["text"], "{name}");
    assert_eq!(json!(completion.choices[0].finish_reason), expect["finish_reason"], "{name}");
}

fn check_tiny(suite: &str) {
    let cases = cases(suite);
    let model = cases[0]["model"].as_str().unwrap();
    for tuning in Tuning::ALL {
        let mut options = options(Quant::None);
        options.tuning = Some(tuning);
        let mut engine = load(model, &options).unwrap();
        cases.iter().for_each(|case| check(&mut engine, case, 0.05));
    }
    // Random weights stand quantizing badly, so these bounds only tell rounding from a wrong layout.
    for (quant, tolerance) in [(Quant::Q8, 0.1), (Quant::Q4, 0.8)] {
        let mut engine = load(model, &options(quant)).unwrap();
        let first_step = |case: &Value| {
            distance(&case["expect"]["steps"][0], &top_logprobs(&ask(&mut engine, &case["request"]).unwrap())[0])
        };
        let mean = cases.iter().map(first_step).sum::<f64>() / cases.len() as f64;
        assert!(mean > 0.0 && mean <= tolerance, "{suite} at {quant:?} is off by {mean}");
    }
}

#[test]
fn llama2() {
    check_tiny("llama2");
}

#[test]
fn smolvlm() {
    check_tiny("smolvlm-tiny");
}

#[test]
fn matrices_split_by_a_small_binding_limit_give_the_same_answers() {
    let mut options = options(Quant::None);
    (options.binding_limit, options.context) = (Some(140_000), Some(512));
    let mut engine = load("models/llama2", &options).unwrap();
    cases("llama2").iter().for_each(|case| check(&mut engine, case, 0.05));
}
