//! Follow-up questions, and pictures that were seen before.

use std::slice::from_ref;

use image::ImageFormat;
use ocellus_engine::chat::ChatCompletion;
use ocellus_engine::{Cancel, Engine, Quant};
use ocellus_plan::DeviceKind;
use serde_json::{Value, json};

use crate::families::{REWINDING, VISION_MODELS, report};
use crate::support::*;

pub fn chat(turns: &[Value]) -> Value {
    let messages = turns.iter().zip(["user", "assistant"].iter().cycle());
    let messages: Vec<Value> = messages.map(|(content, role)| json!({"role": role, "content": content})).collect();
    question(json!(""), json!({"messages": messages, "logprobs": true, "top_logprobs": 5}))
}

/// The answer, and whether a picture was encoded for it: nothing else creates a buffer.
pub fn ask_watching(engine: &mut Engine, request: &Value) -> (ChatCompletion, bool) {
    let before = engine.counters().buffers;
    (ask(engine, request).unwrap(), engine.counters().buffers > before)
}

/// Holds answers to that of an engine that has seen nothing yet.
#[track_caller]
pub fn assert_as_cold(model: &str, device: DeviceKind, request: &Value, answers: &[ChatCompletion]) {
    let cold = ask(&mut load(model, &options_on(device, Quant::None)).unwrap(), request).unwrap();
    assert_eq!(cold.usage.prompt_tokens_details.cached_tokens, 0);
    for warm in answers {
        let [cold, warm] = [&cold, warm].map(|completion| top_logprobs(completion).concat());
        let is_close = cold.len() == warm.len() && cold.iter().zip(&warm).all(|(a, b)| (a - b).abs() <= 0.03);
        assert!(is_close, "{model}: {cold:?} {warm:?}");
    }
}

pub fn on_each_device(names: &[&str]) -> Vec<(String, DeviceKind)> {
    names.iter().flat_map(|name| DEVICES.map(|device| (format!("models/{name}"), device))).collect()
}

fn shared_start(model: &str, a: &Value, b: &Value) -> u32 {
    report(model, a).ids.iter().zip(report(model, b).ids).take_while(|(a, b)| *a == b).count() as u32
}

#[test]
fn a_second_question_costs_only_its_new_tokens_and_another_picture_does_not_hit() {
    let mirrored = image::open(fixture("images/cat.png")).unwrap().fliph();
    let (cat, other) = (photo("cat"), picture(&encoded(mirrored, ImageFormat::Png)));
    for (model, device) in on_each_device(&VISION_MODELS[..REWINDING]) {
        let mut engine = load(&model, &options_on(device, Quant::None)).unwrap();
        let first = chat(&[json!([cat, text("What is this?")])]);
        ask(&mut engine, &first).unwrap();

        let second = chat(&[json!([cat, text("What colour is it?")])]);
        let before = engine.counters().multiply_adds;
        let (answer, encoded) = ask_watching(&mut engine, &second);
        let (cached, work) =
            (answer.usage.prompt_tokens_details.cached_tokens, engine.counters().multiply_adds - before);
        assert_eq!((cached, encoded), (shared_start(&model, &first, &second), false), "{model}");
        // A token takes a multiply-add for each weight, and a little attention.
        assert!(work < u64::from(answer.usage.total_tokens - cached + 3) * engine.info().parameters, "{model}");
        assert_as_cold(&model, device, &second, from_ref(&answer));

        let swapped = chat(&[json!([other, text("What colour is it?")])]);
        let (different, encoded) = ask_watching(&mut engine, &swapped);
        let slots = report(&model, &swapped).pictures[0].tokens;
        assert!(encoded && different.usage.prompt_tokens_details.cached_tokens <= cached - slots, "{model}");
        assert_ne!(top_logprobs(&different), top_logprobs(&answer), "{model}");
        assert_as_cold(&model, device, &swapped, from_ref(&different));

        // The first picture's tokens are gone from the cache, but its embeddings are not.
        let (again, encoded) = ask_watching(&mut engine, &second);
        assert!(!encoded && top_logprobs(&again) == top_logprobs(&answer), "{model}");
    }
}

#[test]
fn a_chat_goes_on_from_its_own_answer_and_may_branch_before_a_later_picture() {
    for (model, device) in on_each_device(&["mllama", "qwen2vl", "internvl2"]) {
        let model = &model;
        let mut engine = load(model, &options_on(device, Quant::None)).unwrap();
        let mut turns = vec![json!([photo("sign"), photo("chart"), text("Compare.")])];
        // A token that is a word by itself, so that the answer's text has the answer's tokens.
        let word =
            report(model, &chat(&[json!("the the the")])).ids.windows(2).find(|pair| pair[0] == pair[1]).unwrap()[0];
        let mut request = chat(&turns);
        request["logit_bias"] = json!({word.to_string(): 100});
        let first = ask(&mut engine, &request).unwrap();
        turns.push(json!(first.choices[0].message.text()));

        for (index, next) in [json!([photo("cat"), text("And this?")]), json!("Why?")].into_iter().enumerate() {
            let request = chat(&[&turns[..], &[next]].concat());
            let answer = ask(&mut engine, &request).unwrap();
            // The last token of an answer is never read. Meta's template trims the answer, and so changes its first.
            let least =
                if model.ends_with("mllama") { first.usage.prompt_tokens } else { first.usage.total_tokens - 1 };
            let cached = answer.usage.prompt_tokens_details.cached_tokens;
            assert!(cached >= least && (index == 0 || cached > first.usage.total_tokens), "{model}: {cached}");
            assert_as_cold(model, device, &request, from_ref(&answer));
        }
    }
}

#[test]
fn after_an_answer_that_was_stopped_or_cancelled_the_next_is_that_of_a_fresh_engine() {
    for (model, device) in on_each_device(&["mllama", "qwen2vl"]) {
        let model = &model;
        let mut engine = load(model, &options_on(device, Quant::None)).unwrap();
        let first_turn = json!([photo("sign"), text("What is this?")]);
        let mut endless = chat(from_ref(&first_turn));
        // Token 16 is "1".
        endless["logit_bias"] = json!({"16": 100});
        endless["max_tokens"] = json!(500);
        // It repeats more of that answer than the steps in flight have got to.
        let next = chat(&[first_turn, json!("1".repeat(20)), json!("Why?")]);

        let mut stopped = endless.clone();
        stopped["stop"] = json!("111");
        assert_eq!(ask(&mut engine, &stopped).unwrap().usage.completion_tokens, 3, "{model}");
        assert_as_cold(model, device, &next, &[ask(&mut engine, &next).unwrap()]);

        let (cancel, mut chunks) = (Cancel::default(), 0);
        let outcome = pollster::block_on(engine.chat(&parse(&endless), &cancel, |_| {
            chunks += 1;
            if chunks == 5 {
                cancel.cancel();
            }
        }));
        assert_refused(outcome, "aborted", "cancelled");
        let answer = ask(&mut engine, &next).unwrap();
        assert!(answer.usage.prompt_tokens_details.cached_tokens > 0, "{model}");
        assert_as_cold(model, device, &next, from_ref(&answer));
    }
}

#[test]
fn the_picture_cache_is_bounded_and_tells_preprocessing_apart() {
    let mut options = options(Quant::None);
    let (model, rows) =
        ("models/llava15", u64::from(report("models/llava15", &chat(&[json!([photo("cat")])])).pictures[0].tokens));
    options.limits.picture_cache_bytes = 2 * rows * 128 * 4;
    let mut engine = load(model, &options).unwrap();
    let mut encodes = |name: &str, overrides: Value| {
        let encoded =
            ask_watching(&mut engine, &question(json!([photo(name)]), json!({"mm_processor_kwargs": overrides}))).1;
        assert!(engine.counters().bytes_held <= engine.info().memory.total + options.limits.picture_cache_bytes);
        encoded
    };
    let history = ["cat", "sign", "cat", "chart", "cat", "sign"].map(|name| encodes(name, Value::Null));
    assert_eq!(history, [true, true, false, true, false, true]);
    assert!(encodes("sign", json!({"resample": 2})));
}

#[test]
fn a_prompt_past_the_context_is_refused_with_its_numbers_before_any_gpu_work() {
    let mut options = options(Quant::None);
    options.context = Some(100);
    let mut engine = load("models/internvl2", &options).unwrap();
    let (request, before) = (chat(&[json!([photo("sign")])]), engine.counters());
    let numbers = format!(
        "{} tokens (144 of them for pictures), which leaves no room in the context of 100",
        report("models/internvl2", &request).ids.len()
    );
    assert_refused(ask(&mut engine, &request), "context_length_exceeded", &numbers);
    assert_eq!(engine.counters(), before);
}
