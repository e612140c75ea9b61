//! The reference implementations' answers, from `tests/fixtures/cases`.

use ocellus::{Engine, Quant, Tuning};
use serde_json::{Value, json};

use crate::families::check_prompts;
use crate::support::*;
use crate::tensors::{edit_tensors, snap_to_four_bits};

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
    check_prompts(model, suite);

    // Rounding random weights to 4 bits changes the answers too much to show a fault. So the weights are
    // first moved to values that 4 bits hold exactly, and what is left is the rounding of the q8 matrices.
    let snapped = copy_of(model);
    edit_tensors(snapped.path(), snap_to_four_bits);
    let [exact, q8, q4] = [Quant::None, Quant::Q8, Quant::Q4].map(|quant| {
        let mut engine = load(snapped.path(), &options(quant)).unwrap();
        let first_step = |case: &Value| {
            let mut request = case["request"].clone();
            request["max_tokens"] = json!(1);
            top_logprobs(&ask(&mut engine, &request).unwrap()).concat()
        };
        cases.iter().flat_map(first_step).collect::<Vec<f32>>()
    });
    for quantized in [q8, q4] {
        let mean = quantized.iter().zip(&exact).map(|(a, b)| (a - b).abs()).sum::<f32>() / exact.len() as f32;
        assert!(mean > 0.0 && mean <= 0.1, "{suite} is off by {mean} when quantized");
    }
}

macro_rules! suites {
    ($($test:ident: $suite:literal,)*) => { $(#[test] fn $test() { check_tiny($suite); })* };
}

suites! {
    llama2: "llama2",
    qwen2: "qwen2",
    smolvlm: "smolvlm-tiny",
    llava15: "llava15",
    internvl2: "internvl2",
    internvl2_internlm2: "internvl2-internlm2",
    mllama: "mllama",
    minicpmv26: "minicpmv26",
    qwen2vl: "qwen2vl",
}

#[test]
fn matrices_split_by_a_small_binding_limit_give_the_same_answers() {
    let mut options = options(Quant::None);
    (options.binding_limit, options.context) = (Some(140_000), Some(512));
    let mut engine = load("models/llama2", &options).unwrap();
    cases("llama2").iter().for_each(|case| check(&mut engine, case, 0.05));
}
