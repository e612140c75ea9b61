//! Streaming, sampling, stopping, and requests that are refused.

use image::{ImageFormat, Rgba, RgbaImage};
use ocellus_engine::chat::FinishReason;
use ocellus_engine::{Cancel, Quant};
use pollster::block_on;
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn chunks_add_up_to_the_whole_answer() {
    let engine = load("models/llama2", &options(Quant::Q8)).unwrap();
    let fields = json!({"max_tokens": 40, "temperature": 1.5, "seed": 3, "logprobs": true, "stream_options": {"include_usage": true}});
    let mut chunks = Vec::new();
    let request = parse(&question(json!("Hi"), fields));
    let whole = json!(block_on(engine.chat(&request, &Cancel::default(), |chunk| chunks.push(json!(chunk)))).unwrap());

    let last = chunks.pop().unwrap();
    assert_eq!((&last["choices"], &last["usage"]), (&json!([]), &whole["usage"]));
    let choices: Vec<&Value> = chunks.iter().map(|chunk| &chunk["choices"][0]).collect();
    let text: String = choices.iter().filter_map(|choice| choice["delta"]["content"].as_str()).collect();
    let logprobs: Vec<&Value> =
        choices.iter().filter_map(|choice| choice["logprobs"]["content"].as_array()).flatten().collect();
    assert_eq!(text, whole["choices"][0]["message"]["content"]);
    assert_eq!(json!(logprobs), whole["choices"][0]["logprobs"]["content"]);
    assert_eq!(logprobs.len(), whole["usage"]["completion_tokens"]);
    assert_eq!(choices[0]["delta"]["role"], "assistant");
    assert_eq!(choices[choices.len() - 1]["finish_reason"], whole["choices"][0]["finish_reason"]);
}

#[test]
fn a_seed_repeats_and_the_checkpoint_sets_unset_sampling() {
    let mut engine = load("models/llama2", &options(Quant::Q8)).unwrap();
    let mut draw = |fields: Value| answer(&mut engine, &question(json!("Hi"), fields));
    let unset = draw(json!({"temperature": null, "seed": 1, "max_tokens": 30}));
    assert_eq!(unset, draw(json!({"temperature": 0.6, "top_p": 0.9, "seed": 1, "max_tokens": 30})));
    assert_ne!(unset, draw(json!({"temperature": null, "seed": 2, "max_tokens": 30})));
    assert_eq!(draw(json!({"temperature": 2, "top_k": 1})), draw(json!({})));
}

#[test]
fn an_answer_ends_at_a_stop_string_or_with_the_context() {
    let mut options = options(Quant::None);
    options.context = Some(30);
    let mut engine = load("models/llama2", &options).unwrap();
    let prompt = json!("What's the meaning of life?");
    let full = ask(&mut engine, &question(prompt.clone(), json!({"max_tokens": null}))).unwrap();
    assert_eq!((full.usage.total_tokens, full.choices[0].finish_reason), (30, FinishReason::Length));
    let cut = ask(&mut engine, &question(prompt, json!({"stop": "me de"}))).unwrap();
    assert_eq!((cut.choices[0].message.text(), cut.choices[0].finish_reason), ("ield sa", FinishReason::Stop));
    assert_refused(
        ask(&mut engine, &question(json!("word ".repeat(30)), json!({}))),
        "context_length_exceeded",
        "context of 30",
    );
    assert_refused(ask(&mut engine, &question(json!([photo("cat")]), json!({}))), "invalid_request", "only text");
}

#[test]
fn after_a_cancelled_or_refused_request_the_next_is_right() {
    let mut engine = load("models/smolvlm", &options(Quant::Q8)).unwrap();
    let good = json!([photo("cat"), text("What is this?")]);
    let expected = fingerprint(&mut engine, good.clone());

    let (cancel, request) = (Cancel::default(), parse(&question(good.clone(), json!({"max_tokens": 500}))));
    assert_refused(block_on(engine.chat(&request, &cancel, |_| cancel.cancel())), "aborted", "cancelled");
    let png = std::fs::read(fixture("images/cat.png")).unwrap();
    let jpeg = std::fs::read(fixture("pictures/orient-long.jpg")).unwrap();
    let remote = json!({"type": "image_url", "image_url": {"url": "file:///picture.png"}});
    let faults = [
        (picture(b""), "picture 2 is empty"),
        (picture(b"<html>"), "picture 2 is an HTML page"),
        (picture(&png[..png.len() / 2]), "picture 2 is truncated"),
        (picture(&jpeg[..jpeg.len() / 2]), "picture 2 is a truncated JPEG"),
        (remote, "picture 2 is not a data URL"),
    ];
    for (part, mention) in faults {
        assert_refused(ask(&mut engine, &question(json!([photo("sign"), part]), json!({}))), "invalid_image", mention);
    }
    assert_refused(
        ask(&mut engine, &question(json!(vec![photo("camera_gray"); 65]), json!({}))),
        "too_large",
        "65 pictures",
    );
    for overrides in [json!({"size": 5}), json!({"size": {"longest_edge": 0}}), json!({"resample": 0})] {
        let request = question(good.clone(), json!({"mm_processor_kwargs": overrides}));
        assert_refused(ask(&mut engine, &request), "invalid_request", "mm_processor_kwargs");
    }
    let request = question(good.clone(), json!({"mm_processor_kwargs": {"image_std": [1, "wide", 1]}}));
    assert_refused(ask(&mut engine, &request), "invalid_request", "image_std[1]");
    assert_eq!(fingerprint(&mut engine, good), expected);
}

#[test]
fn requests_that_would_take_gigabytes_to_read_are_refused_first() {
    let mut engine = load("models/llama2", &options(Quant::Q8)).unwrap();
    let long = question(json!("[\",{ ".repeat(1 << 20)), json!({}));
    assert_refused(ask(&mut engine, &long), "context_length_exceeded", "5242882 bytes");
    let turns = json!({"messages": vec![json!({"role": "user", "content": ""}); 100_000]});
    assert_refused(ask(&mut engine, &turns), "context_length_exceeded", "100000 messages");
    let values = format!("{{\"messages\": [{}]}}", "[],".repeat(1 << 20));
    assert!(
        ocellus_engine::chat::ChatRequest::from_json(values.as_bytes())
            .unwrap_err()
            .to_string()
            .contains("JSON values")
    );
    let cache = tempfile::tempdir().unwrap();
    let words = ["prompt", "models/llama2", "--request", "request.json", "--max-request-bytes", "100"];
    assert!(crate::command::fails(&mut crate::command::ocellus(cache.path(), &words)).contains("too_large"));
}

#[test]
fn transparency_is_white_and_low_detail_is_the_unsplit_picture() {
    let mut engine = load("models/smolvlm", &options(Quant::Q8)).unwrap();
    let striped =
        |other: [u8; 4]| RgbaImage::from_fn(40, 30, |x, _| Rgba(if x % 7 < 3 { [9, 80, 200, 255] } else { other }));
    let [clear, white] = [[1, 2, 3, 0], [255; 4]].map(|other| picture(&encoded(striped(other), ImageFormat::Png)));
    assert_eq!(fingerprint(&mut engine, json!([clear])), fingerprint(&mut engine, json!([white])));

    let mut low = photo("cat");
    low["image_url"]["detail"] = json!("low");
    let unsplit = json!({"logprobs": true, "top_logprobs": 5, "mm_processor_kwargs": {"do_image_splitting": false}});
    let unsplit = top_logprobs(&ask(&mut engine, &question(json!([photo("cat")]), unsplit)).unwrap());
    assert_eq!(fingerprint(&mut engine, json!([low])), unsplit);
}
