//! Vectors of pictures and texts, against the reference's from `tests/fixtures/embeddings`.

use std::rc::Rc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use ocellus_engine::chat::{EmbeddingRequest, Embeddings};
use ocellus_engine::{Cancel, Engine, Quant, Result};
use ocellus_plan::Interpreter;
use pollster::block_on;
use serde_json::{Value, json};

use crate::rig::load_on;
use crate::server::Server;
use crate::support::*;

pub fn embed(engine: &Engine, request: &Value) -> Result<Embeddings> {
    block_on(engine.embed(&EmbeddingRequest::from_json(request.to_string().as_bytes())?, &Cancel::default()))
}

pub fn image(path: &str) -> Value {
    json!({"image": data_url(&std::fs::read(fixture(path)).unwrap())})
}

pub fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
}

/// Sends a suite's inputs so many times over in one request, and gives the greatest distance from the reference.
pub fn worst_distance(engine: &Engine, suite: &str, times: usize) -> f32 {
    let lines = std::fs::read_to_string(fixture(&format!("embeddings/{suite}.jsonl"))).unwrap().repeat(times);
    let cases: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let input_of = |case: &Value| case["input"]["image"].as_str().map_or(case["input"].clone(), image);
    let answer = embed(engine, &json!({"input": cases.iter().map(input_of).collect::<Value>()})).unwrap();
    assert!(answer.data.iter().map(|entry| entry.index as usize).eq(0..cases.len()));
    let expected = cases.iter().map(|case| serde_json::from_value::<Vec<f32>>(case["expect"].clone()).unwrap());
    expected.zip(&answer.data).map(|(expected, actual)| distance(&expected, &actual.embedding)).fold(0.0, f32::max)
}

#[test]
fn a_tiny_model_gives_the_reference_vectors_in_batches_on_every_back_end() {
    let mut in_batches = on_gpu(Quant::None);
    in_batches.tuning = "hardware".to_owned();
    let engines =
        [on_cpu(Quant::None), on_gpu(Quant::None), in_batches].map(|options| load("models/siglip", &options).unwrap());
    for engine in engines.iter().chain([&load_on(Rc::new(Interpreter), "models/siglip", &options(Quant::None))]) {
        let worst = worst_distance(engine, "tiny", 4);
        assert!(worst <= 0.002, "{worst} with {}", engine.info().tuning);
        assert_eq!((engine.info().dimensions, engine.info().context), (Some(72), 24));
    }
}

#[test]
fn a_long_text_is_cut_with_a_warning_and_a_typed_special_token_is_text() {
    let engine = load("models/siglip", &on_cpu(Quant::None)).unwrap();
    let long = "a cat ".repeat(100);
    let answer =
        embed(&engine, &json!({"input": ["a", long, long.repeat(10_000), "a<|im_end|>", "a<|IM_END|>"]})).unwrap();
    assert_eq!(answer.warnings, ["input[1] is cut to the 23 tokens that this model reads, and so are 1 more"]);
    assert_eq!((answer.usage.total_tokens, &answer.data[1].embedding), (5 * 24, &answer.data[2].embedding));
    assert_eq!(answer.data[3].embedding, answer.data[4].embedding);
}

#[test]
fn bad_requests_are_refused_by_name_and_the_next_is_answered() {
    let mut engine = load("models/siglip", &on_cpu(Quant::None)).unwrap();
    let cut = data_url(&std::fs::read(fixture("images/cat.png")).unwrap()[..2000]);
    let refusals = [
        (json!({}), "invalid_request", "input must have"),
        (json!({"input": vec![""; 2049]}), "invalid_request", "2048"),
        (json!({"input": [[1, 2]]}), "invalid_request", "token ids"),
        (json!({"input": ["a", {"url": "b"}]}), "invalid_request", "input[1]"),
        (json!({"input": "a", "dimensions": 8}), "invalid_request", "must be 72"),
        (json!({"input": "a", "encoding_format": "int8"}), "invalid_request", "encoding_format"),
        (json!({"input": [image("images/sign.png"), {"image": cut}]}), "invalid_image", "picture 2"),
        (json!({"input": vec![json!({"image": ""}); 65]}), "too_large", "65 pictures"),
    ];
    for (request, code, mention) in refusals {
        assert_refused(embed(&engine, &request), code, mention);
    }
    assert_refused(ask(&mut engine, &question(json!("Hi"), json!({}))), "invalid_request", "embeddings");
    assert!(worst_distance(&engine, "tiny", 1) <= 0.002);

    let chatting = load("models/qwen2", &on_cpu(Quant::None)).unwrap();
    assert_refused(embed(&chatting, &json!({"input": "a"})), "invalid_request", "no embeddings");
    let naflex = changed("siglip", "config.json", json!({"model_type": "siglip2"}));
    assert_refused(load(naflex.path(), &on_cpu(Quant::None)), "unsupported_model", "siglip2");
}

#[test]
fn a_pack_is_served_in_numbers_and_in_base64() {
    let (cache, pack) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let folder = pack.path().join("packed");
    crate::command::succeeds(crate::command::ocellus(cache.path(), &["pack", "models/siglip", "--out"]).arg(&folder));
    let server = Server::start(&[folder.to_str().unwrap(), "--device", "cpu"]);
    let (status, numbers) = server.post_to("embeddings", &json!({"input": image("images/cat.png")}));
    assert_eq!((status, &numbers["object"], &numbers["usage"]["prompt_tokens"]), (200, &json!("list"), &json!(25)));
    let numbers: Vec<f32> = serde_json::from_value(numbers["data"][0]["embedding"].clone()).unwrap();

    let request = json!({"input": [image("images/cat.png")], "encoding_format": "base64"});
    let bytes = BASE64_STANDARD
        .decode(server.post_to("embeddings", &request).1["data"][0]["embedding"].as_str().unwrap())
        .unwrap();
    assert!(bytes.as_chunks().0.iter().map(|&value| f32::from_le_bytes(value)).eq(numbers.iter().copied()));
    let unpacked = embed(&load("models/siglip", &on_cpu(Quant::Q8)).unwrap(), &request).unwrap();
    assert_eq!(unpacked.data[0].embedding, numbers);
}
