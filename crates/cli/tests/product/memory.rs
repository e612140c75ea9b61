//! The memory plan against what is allocated, and a device that is lost.

use std::rc::Rc;

use ocellus_engine::{Cancel, Quant};
use ocellus_plan::DeviceKind;
use pollster::block_on;
use serde_json::json;

use crate::families::VISION_MODELS;
use crate::rig::{RiggedGpu, load_on};
use crate::support::*;

#[test]
fn each_family_allocates_exactly_what_inspect_predicts() {
    for model in VISION_MODELS.into_iter().chain(["llama2", "qwen2"]).map(|name| format!("models/{name}")) {
        for (mut options, tuning) in
            [(on_gpu(Quant::Q4), ""), (on_gpu(Quant::None), "hardware,f16=1"), (on_cpu(Quant::Q4), "")]
        {
            options.tuning = tuning.to_owned();
            let predicted =
                block_on(ocellus_engine::inspect(&platform(&model), &options, &|_| {})).unwrap().memory.total;
            assert_eq!(load(&model, &options).unwrap().counters().bytes_held, predicted, "{model}");
        }
    }
}

#[test]
fn memory_is_linear_in_the_context_and_a_prefill_adds_none() {
    DEVICES.into_iter().for_each(check_growth);
}

fn check_growth(device: DeviceKind) {
    let totals = [400, 2200, 4000].map(|context| {
        let mut options = options_on(device, Quant::Q8);
        options.context = Some(context);
        let mut engine = load("models/llama2", &options).unwrap();
        let usage = ask(&mut engine, &question(json!("7".repeat(context as usize - 30)), json!({}))).unwrap().usage;
        assert!(usage.prompt_tokens > context - 30);
        assert_eq!(engine.counters().peak_bytes_held, engine.info().memory.total);
        engine.info().memory.total
    });
    assert!(totals[2] - totals[1] <= totals[1] - totals[0], "{totals:?}");
}

#[test]
fn a_lost_device_fails_the_answer_in_flight_and_the_next_request_loads_again() {
    let gpu = Rc::new(RiggedGpu::default());
    let mut engine = load_on(gpu.clone(), "models/smolvlm", &options(Quant::Q8));
    let content = json!([photo("cat"), text("What is this?")]);
    let expected = fingerprint(&mut engine, content.clone());

    let endless = parse(&question(json!("Hi"), json!({"max_tokens": 500})));
    assert_refused(block_on(engine.chat(&endless, &Cancel::default(), |_| gpu.reset())), "device_lost", "next request");
    assert_eq!(fingerprint(&mut engine, content.clone()), expected);

    // A loss between requests fails none.
    gpu.reset();
    assert_eq!(fingerprint(&mut engine, content), expected);
}
