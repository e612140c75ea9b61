//! Published checkpoints, from the hub. The first run downloads them into the user's cache.

use ocellus_engine::{Engine, LoadOptions, Quant};
use ocellus_plan::DeviceKind;
use serde_json::{Value, json};

use crate::conformance::{cases, check};
use crate::embeddings::worst_distance;
use crate::step_cost::check_step;
use crate::support::*;

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const SMOLVLM: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";
const SMOLVLM2: &str = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct";

#[test]
fn smollm2_gives_the_reference_answers() {
    for device in DEVICES {
        let mut engine = load(SMOLLM2, &options_on(device, Quant::None)).unwrap();
        cases("smollm2").iter().for_each(|case| check(&mut engine, case, 0.1));
    }
}

#[test]
fn a_decode_step_of_smollm2_stays_within_its_counts() {
    check_step(&mut load(SMOLLM2, &on_gpu(Quant::Q4)).unwrap(), "Write a long story.", 154);
}

#[test]
fn smolvlm_reads_a_sign_unquantized_and_by_default() {
    let case = cases("smolvlm").into_iter().find(|case| case["name"] == "ocr_sign").unwrap();
    for device in DEVICES {
        check(&mut load(SMOLVLM, &options_on(device, Quant::None)).unwrap(), &case, 0.1);
        let mut engine = load(SMOLVLM, &options_on(device, Quant::Auto)).unwrap();
        assert_eq!(answer(&mut engine, &case["request"]).trim(), "Platform 7 Closed Today");
    }
}

#[test]
fn smolvlm2_gives_the_reference_answer_about_a_clip() {
    let mut engine = load(SMOLVLM2, &options_on(DeviceKind::Cpu, Quant::None)).unwrap();
    cases("smolvlm2").iter().for_each(|case| check(&mut engine, case, 0.1));
}

/// A distance of 0.1 is a cosine of 0.995.
fn check_siglip(name: &str, devices: &[DeviceKind]) {
    for &device in devices {
        for (quant, most) in [(Quant::None, 0.01), (Quant::Auto, 0.1)] {
            let worst = worst_distance(&load(format!("google/{name}"), &options_on(device, quant)).unwrap(), name, 1);
            println!("{name} on {device:?} at {quant:?}: a cosine of at least {}", 1.0 - worst * worst / 2.0);
            assert!(worst <= most, "{name} on {device:?} at {quant:?} is off by {worst}");
        }
    }
}

#[test]
fn siglip_gives_the_reference_vectors_on_the_cpu() {
    check_siglip("siglip-base-patch16-224", &[DeviceKind::Cpu]);
}

#[test]
#[ignore = "run by scripts/test embedders"]
fn both_embedders_give_the_reference_vectors_on_both_devices() {
    check_siglip("siglip-base-patch16-224", &DEVICES);
    check_siglip("siglip2-base-patch16-224", &DEVICES);
}

fn tuned_smolvlm(quant: Quant, tuning: &str) -> Engine {
    let mut options = options(quant);
    options.tuning = tuning.to_owned();
    load(SMOLVLM, &options).unwrap()
}

/// What a desktop GPU without matrix units gets by default.
#[test]
#[ignore = "run by scripts/test tuned"]
fn tuned_smolvlm_gives_the_reference_answers() {
    let mut engine = tuned_smolvlm(Quant::None, "amd,matrices=0");
    cases("smolvlm").iter().for_each(|case| check(&mut engine, case, 0.1));
}

/// The words are those that each quantization gives with f32 products.
#[test]
#[ignore = "run by scripts/test tuned"]
fn tuned_smolvlm_reads_a_sign_with_int8_products() {
    let sign = cases("smolvlm").into_iter().find(|case| case["name"] == "ocr_sign").unwrap();
    for (quant, words) in
        [(Quant::Q8, "Platform 7 Closed Today"), (Quant::Q4, "The sign says \"Platform 7 Closed Today\".")]
    {
        let mut engine = tuned_smolvlm(quant, "amd,matrices=0");
        assert!(engine.info().tuning.contains("int8=1"));
        assert_eq!(answer(&mut engine, &sign["request"]).trim(), words);
    }
}

/// Lavapipe emulates matrix units slowly, so this has a part of its own.
#[test]
#[ignore = "run by scripts/test matrices"]
fn smolvlm_on_matrix_units_gives_the_reference_answers() {
    let mut engine = tuned_smolvlm(Quant::None, "intel");
    assert!(engine.info().tuning.contains("matrices=1"));
    for case in cases("smolvlm") {
        check(&mut engine, &case, 0.1);
        println!("{} passes", case["name"]);
    }
}

#[test]
fn smolvlm_gives_valid_json_for_a_receipt_and_then_answers_without_looking_again() {
    let mut engine = load(SMOLVLM, &LoadOptions::default()).unwrap();
    let mut receipt = photo("receipt");
    receipt["image_url"]["detail"] = json!("low");
    let properties = json!({"shop": {"type": "string", "maxLength": 40}, "total": {"type": "number"}});
    let schema = json!({"type": "object", "properties": properties, "required": ["shop", "total"], "additionalProperties": false});
    let format =
        json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}, "max_tokens": 60});
    let found = answer(&mut engine, &question(json!([receipt, text("Give the shop and the total as JSON.")]), format));
    let fields: serde_json::Map<String, Value> = serde_json::from_str(&found).unwrap();
    assert!(fields.len() == 2 && fields["shop"].is_string() && fields["total"].is_number(), "{found}");

    let buffers = engine.counters().buffers;
    let usage = ask(&mut engine, &question(json!([receipt, text("What was bought?")]), json!({}))).unwrap().usage;
    assert!(engine.counters().buffers == buffers && usage.prompt_tokens_details.cached_tokens > 64);
}
