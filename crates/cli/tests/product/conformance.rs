//! The reference implementations' answers, from `tests/fixtures/cases`.

use std::rc::Rc;

use ocellus_engine::{Engine, Quant};
use ocellus_gpu::Variants;
use ocellus_plan::Interpreter;
use serde_json::{Value, json};

use crate::families::check_prompts;
use crate::rig::{RiggedGpu, load_on};
use crate::support::*;
use crate::tensors::{edit_tensors, snap_to_four_bits};

/// A suite's cases, with their pictures as data URLs.
pub fn cases(suite: &str) -> Vec<Value> {
    let lines = std::fs::read_to_string(fixture(&format!("cases/{suite}.jsonl"))).unwrap();
    let mut cases: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let messages = cases.iter_mut().flat_map(|case| case["request"]["messages"].as_array_mut().unwrap());
    for part in messages.filter_map(|message| message["content"].as_array_mut()).flatten() {
        let urls = match part["type"] == "video" {
            true => part["video"].as_array_mut().unwrap().iter_mut().collect(),
            false => Vec::from_iter(part.pointer_mut("/image_url/url")),
        };
        for url in urls {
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
    // The reference's text is a thought where the prompt has opened one.
    let message = &completion.choices[0].message;
    match &message.reasoning_content {
        Some(thought) => assert_eq!(
            (&**thought, message.text()),
            (expect["text"].as_str().unwrap().trim_matches('\n'), ""),
            "{name}"
        ),
        None => assert_eq!(message.text(), expect["text"], "{name}"),
    }
    assert_eq!(json!(completion.choices[0].finish_reason), expect["finish_reason"], "{name}");
}

/// The best log probabilities of each case's first token.
pub fn first_steps(engine: &mut Engine, cases: &[Value]) -> Vec<f32> {
    let first_step = |case: &Value| {
        let mut request = case["request"].clone();
        request["max_tokens"] = json!(1);
        top_logprobs(&ask(engine, &request).unwrap()).concat()
    };
    cases.iter().flat_map(first_step).collect()
}

pub fn mean_distance(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).sum::<f32>() / a.len() as f32
}

fn check_tiny(suite: &str) {
    let cases = cases(suite);
    let model = cases[0]["model"].as_str().unwrap();
    // On a real GPU, the first is what that GPU gets.
    for tuning in ["measure=0", "hardware"] {
        check_tuning(suite, tuning);
    }
    check_prompts(model, suite);

    // Rounding random weights to 4 bits changes the answers too much to show a fault. So the weights are
    // first moved to values that 4 bits hold exactly, and what is left is the rounding of the q8 matrices.
    let snapped = copy_of(model);
    edit_tensors(snapped.path(), snap_to_four_bits);
    for device in DEVICES {
        let [exact, q8, q4] = [Quant::None, Quant::Q8, Quant::Q4]
            .map(|quant| first_steps(&mut load(snapped.path(), &options_on(device, quant)).unwrap(), &cases));
        for quantized in [q8, q4] {
            let mean = mean_distance(&quantized, &exact);
            assert!(mean > 0.0 && mean <= 0.1, "{suite} is off by {mean} when quantized, on the {device:?}");
        }
    }
}

/// With each instruction set that this processor has.
fn check_cpu(suite: &str) {
    let (cases, mut options) = (cases(suite), on_cpu(Quant::None));
    let model = cases[0]["model"].as_str().unwrap();
    for set in load(model, &options).unwrap().info().adapter.clone().unwrap().variants {
        options.tuning = format!("instructions={set}");
        let mut engine = load(model, &options).unwrap();
        assert_eq!(engine.info().adapter.as_ref().unwrap().driver, set);
        cases.iter().for_each(|case| check(&mut engine, case, 0.05));
    }
}

macro_rules! suites {
    ($($test:ident: $suite:literal,)*) => {
        $(#[test] fn $test() { check_tiny($suite); })*

        mod on_the_cpu {
            $(#[test] fn $test() { super::check_cpu($suite); })*
        }

        mod on_the_interpreter {
            $(#[test] fn $test() { super::check_interpreter($suite); })*
        }

        /// Too slow on a software adapter for every run.
        mod exhaustive {
            $(#[test] #[ignore = "run by scripts/test exhaustive"] fn $test() {
                super::check_split($suite);
                for vendor in ["amd", "apple", "intel", "nvidia"] {
                    super::check_tuning($suite, vendor);
                }
                ocellus_gpu::Variants::NAMES.into_iter().for_each(|variant| super::check_variant($suite, variant));
            })*
        }
    };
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
    qwen3: "qwen3",
    qwen25vl: "qwen25vl",
    qwen3vl: "qwen3vl",
    qwen35: "qwen35",
    qwen35_grouped: "qwen35-grouped",
    internvl3: "internvl3",
    gemma3: "gemma3",
    gemma3_text: "gemma3-text",
    gemma4: "gemma4",
    lfm2vl: "lfm2vl",
}

#[test]
fn clips_give_the_reference_answers_on_both_devices() {
    for suite in ["qwen25vl-video", "qwen3vl-video", "qwen35-video"] {
        check_prompts(cases(suite)[0]["model"].as_str().unwrap(), suite);
        check_tuning(suite, "measure=0");
        check_cpu(suite);
    }
}

/// The interpreter gives the reference's answers. So it can stand for the reference where there is none: at every step
/// of an answer with quantized weights.
fn check_interpreter(suite: &str) {
    let cases = cases(suite);
    let model = cases[0]["model"].as_str().unwrap();
    let mut interpreter = load_on(Rc::new(Interpreter), model, &options(Quant::None));
    assert_eq!(interpreter.info().adapter.as_ref().unwrap().name, "the interpreter");
    cases.iter().for_each(|case| check(&mut interpreter, case, 0.05));

    // That is the last case with a picture or a window, if there is one.
    let is_demanding =
        |case: &&Value| case["request"].to_string().contains("image_url") || case["name"] == "answer_outgrows_window";
    let case = cases.iter().rfind(is_demanding).unwrap_or(&cases[0]);
    for quant in [Quant::Q8, Quant::Q4] {
        check_against_interpreter(model, quant, &case["request"]);
    }
}

/// Holds every step of the GPU's answer, with operands of `f32`, to the interpreter's.
pub fn check_against_interpreter(model: impl AsRef<std::path::Path>, quant: Quant, request: &Value) {
    let mut options = options(quant);
    options.tuning = "int8=0,f16=0,matrices=0".to_owned();
    let [expected, actual] = [load_on(Rc::new(Interpreter), &model, &options), load(&model, &options).unwrap()]
        .map(|mut engine| top_logprobs(&ask(&mut engine, request).unwrap()));
    assert!(expected.len() > 1 && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
    for (step, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        let is_close = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= 0.05);
        assert!(is_close, "{:?} at {quant:?}: step {step} is {actual:?}, not {expected:?}", model.as_ref());
    }
}

fn check_tuning(suite: &str, tuning: &str) {
    let (cases, mut options) = (cases(suite), options(Quant::None));
    options.tuning = tuning.to_owned();
    let mut engine = load(cases[0]["model"].as_str().unwrap(), &options).unwrap();
    cases.iter().for_each(|case| check(&mut engine, case, 0.05));
}

/// At 4 to 7 segments for the largest tensors.
fn check_split(suite: &str) {
    let (cases, options) = (cases(suite), options(Quant::None));
    let model = cases[0]["model"].as_str().unwrap();
    let whole = load(model, &options).unwrap().counters().buffers;
    let mut engine = load_on(RiggedGpu::with_parts_of(64_000), model, &options);
    assert!(engine.counters().buffers > whole + 5, "{suite}");
    cases.iter().for_each(|case| check(&mut engine, case, 0.05));
}

/// int8 applies to quantized weights alone, so it is held to the same weights without it.
fn check_variant(suite: &str, variant: &str) {
    let cases = cases(suite);
    let load = |quant, on: u8| {
        let mut options = options(quant);
        options.tuning = format!("hardware,{variant}={on}");
        let engine = load(cases[0]["model"].as_str().unwrap(), &options).unwrap();
        let software = engine.info().adapter.as_ref().unwrap().software;
        if on == 1 && !engine.info().tuning.contains(variant) {
            assert!(!software, "this software adapter lacks {variant}; use Mesa 26 or later");
            eprintln!("this adapter lacks {variant}, so the baseline is tested");
        }
        engine
    };
    if variant == "int8" {
        let [with, without] = [1, 0].map(|on| first_steps(&mut load(Quant::Q8, on), &cases));
        assert!(mean_distance(&with, &without) <= 0.1, "{suite}");
    } else {
        let mut engine = load(Quant::None, 1);
        cases.iter().for_each(|case| check(&mut engine, case, 0.05));
    }
}

#[test]
fn matrices_split_by_a_small_binding_limit_give_the_same_answers() {
    check_split("llama2");
}

#[test]
fn the_variants_of_a_desktop_gpu_give_the_same_answers_together() {
    check_tuning("smolvlm-tiny", "amd");
}

#[test]
fn each_variant_gives_the_same_answers() {
    Variants::NAMES.into_iter().for_each(|variant| check_variant("qwen2", variant));
}
