//! Follow-up questions in models whose layers are recurrent, or keep only a window.

use ocellus_engine::{Cancel, Quant};
use serde_json::{Value, json};

use crate::families::report;
use crate::reuse::{ask_watching, assert_as_cold, chat, on_each_device};
use crate::support::*;

const MODELS: [&str; 4] = ["qwen35-grouped", "lfm2vl", "gemma3", "gemma4"];

fn low(name: &str) -> Value {
    let mut picture = photo(name);
    picture["image_url"]["detail"] = json!("low");
    picture
}

#[test]
fn a_second_turn_starts_from_a_snapshot_after_an_answer_that_ended_or_was_stopped_or_cancelled() {
    for (model, device) in on_each_device(&MODELS) {
        let mut engine = load(&model, &options_on(device, Quant::None)).unwrap();
        let first_turn = json!([low("sign"), text("What is this?")]);
        let mut first = chat(std::slice::from_ref(&first_turn));
        first["ignore_eos"] = json!(true);
        let length = report(&model, &first).ids.len() as u32;
        let next = chat(&[first_turn, json!("<think>\nHm.\n</think>\n\nA sign."), json!("Why?")]);

        let mut answers = Vec::new();
        for ending in ["length", "stop", "cancel"] {
            // That is longer than a ring.
            first["max_tokens"] = json!(if ending == "length" && device == DEVICES[1] { 700 } else { 20 });
            first["stop"] = json!((ending == "stop").then_some(["e", "t", " "]));
            let (cancel, mut chunks) = (Cancel::default(), 0);
            let outcome = pollster::block_on(engine.chat(&parse(&first), &cancel, |_| {
                chunks += 1;
                if ending == "cancel" && chunks == 5 {
                    cancel.cancel();
                }
            }));
            assert_eq!(outcome.is_err(), ending == "cancel", "{model}");
            let (answer, encoded) = ask_watching(&mut engine, &next);
            let cached = answer.usage.prompt_tokens_details.cached_tokens;
            assert!(!encoded && cached + 14 >= length, "{model} after {ending}: {cached} of {length}");
            answers.push(answer);
        }
        assert_as_cold(&model, device, &next, &answers);
    }
}

#[test]
fn another_question_about_a_picture_starts_after_it_and_further_answers_equal_the_first() {
    for (model, device) in on_each_device(&MODELS) {
        let mut engine = load(&model, &options_on(device, Quant::None)).unwrap();
        ask(&mut engine, &chat(&[json!([low("cat"), text(&"What is this? ".repeat(30))])])).unwrap();
        let mut second = chat(&[json!([low("cat"), text("Which colour?")])]);
        second["n"] = json!(3);
        let (answer, encoded) = ask_watching(&mut engine, &second);
        let cached = answer.usage.prompt_tokens_details.cached_tokens;
        assert!(!encoded && cached > report(&model, &second).pictures[0].tokens, "{model}: {cached}");
        assert!(
            answer.choices.iter().all(|choice| json!(choice.logprobs) == json!(answer.choices[0].logprobs)),
            "{model}"
        );
        assert_as_cold(&model, device, &second, &[answer]);
    }
}

#[test]
fn a_prefill_that_is_cancelled_between_layers_spoils_no_later_answer() {
    for model in MODELS.map(|name| format!("models/{name}")) {
        let mut engine = load(&model, &on_cpu(Quant::None)).unwrap();
        let request = chat(&[json!("Hi"), json!("Hello"), json!("Count the words. ".repeat(400))]);
        for milliseconds in [2, 10, 30] {
            let cancel = Cancel::default();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    std::thread::sleep(std::time::Duration::from_millis(milliseconds));
                    cancel.cancel();
                });
                _ = pollster::block_on(engine.chat(&parse(&request), &cancel, |_| {}));
            });
        }
        assert_as_cold(&model, DEVICES[1], &request, &[ask(&mut engine, &request).unwrap()]);
    }
}

#[test]
fn a_ring_gives_the_answer_of_a_cache_that_holds_everything() {
    let request = chat(&[json!("Count the words. ".repeat(60))]);
    let length = report("models/gemma3-text", &request).ids.len() as u32;
    assert!(length > 256);
    let [(whole, expected), (ring, actual)] = [512, 32].map(|rows| {
        let mut options = on_gpu(Quant::None);
        (options.context, options.tuning) = (Some(512), format!("prefill_rows={rows}"));
        let mut engine = load("models/gemma3-text", &options).unwrap();
        (engine.info().memory.cache, top_logprobs(&ask(&mut engine, &request).unwrap()).concat())
    });
    assert!(ring < whole / 2 && actual.len() == expected.len());
    assert!(actual.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= 0.03), "{actual:?} {expected:?}");
}

#[test]
fn chats_that_share_their_instructions_start_after_those_from_the_third_on() {
    let mut engine = load("models/qwen35", &on_cpu(Quant::None)).unwrap();
    let cached = ["One?", "Two?", "Three?"].map(|question| {
        let request = chat(&[json!(format!("{}{question}", "Be brief. ".repeat(20)))]);
        ask(&mut engine, &request).unwrap().usage.prompt_tokens_details.cached_tokens
    });
    assert!(cached[1] == 0 && cached[2] > 60, "{cached:?}");
}
