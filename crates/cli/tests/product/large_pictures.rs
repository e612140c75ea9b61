//! Pictures past what a tower takes at once, or what the context holds.

use ocellus_engine::{Cancel, Quant};
use serde_json::json;

use crate::conformance::{cases, check};
use crate::rig::{RiggedGpu, load_on};
use crate::support::*;

fn with_published_pixels() -> tempfile::TempDir {
    changed("qwen2vl", "preprocessor_config.json", json!({"max_pixels": 12_845_056}))
}

#[test]
fn an_a4_scan_gets_the_tokens_and_logprobs_of_the_reference() {
    let mut case = cases("qwen2vl-a4").remove(0);
    case["request"].as_object_mut().unwrap().remove("mm_processor_kwargs");
    for device in DEVICES {
        let (mut engine, warnings) =
            load_with_warnings(with_published_pixels().path(), &options_on(device, Quant::None)).unwrap();
        assert_eq!(warnings, "");
        check(&mut engine, &case, 0.05);
        let report = pollster::block_on(engine.preview(&parse(&case["request"]), false)).unwrap();
        assert_eq!((report.pictures[0].tokens, report.warnings), (4956, vec![]));
    }
}

#[test]
fn a_tower_in_small_pieces_gives_the_same_answers() {
    let mut engine = load_on(RiggedGpu::with_parts_of(200_000), "models/qwen2vl", &options(Quant::None));
    cases("qwen2vl").iter().for_each(|case| check(&mut engine, case, 0.05));
}

#[test]
fn a_picture_that_the_context_does_not_hold_is_scaled_and_the_answer_says_so() {
    let mut options = options(Quant::Q8);
    options.context = Some(256);
    let (mut engine, mut chunks) = (load(with_published_pixels().path(), &options).unwrap(), Vec::new());
    let request = parse(&question(json!([photo("a4"), text("Hi")]), json!({"logit_bias": {"64": 100}})));
    let completion = pollster::block_on(engine.chat(&request, &Cancel::default(), |chunk| chunks.push(chunk))).unwrap();
    assert!(completion.warnings[0].contains("in place of 4956") && completion.usage.completion_tokens == 6);
    assert!(chunks[0].warnings == completion.warnings && chunks[1..].iter().all(|chunk| chunk.warnings.is_empty()));
    assert_eq!(json!(ask(&mut engine, &question(json!("Hi"), json!({}))).unwrap()).get("warnings"), None);
}

#[test]
fn a_tight_budget_keeps_room_for_a_pictures_embeddings() {
    let mut options = options(Quant::Auto);
    options.memory_budget = Some(6_000_000);
    let mut engine = load("models/llava15", &options).unwrap();
    let mut buffers_after = |system: &str| {
        let messages = json!([{"role": "system", "content": system}, {"role": "user", "content": [photo("cat")]}]);
        ask(&mut engine, &question(json!(""), json!({"messages": messages}))).unwrap();
        engine.counters().buffers
    };
    // Encoding a picture makes buffers.
    assert_eq!(buffers_after("Be brief."), buffers_after("Be thorough."));
}
