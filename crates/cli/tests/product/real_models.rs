//! Published checkpoints, from the hub. The first run downloads them into the user's cache.

use ocellus::{Counters, Engine, LoadOptions, Quant, Tuning};
use serde_json::json;

use crate::conformance::{cases, check};
use crate::support::*;

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const SMOLVLM: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";

#[test]
fn smollm2_gives_the_reference_answers() {
    let mut engine = load(SMOLLM2, &options(Quant::None)).unwrap();
    cases("smollm2").iter().for_each(|case| check(&mut engine, case, 0.1));
}

#[test]
fn smolvlm_reads_a_sign_unquantized_and_by_default() {
    let case = cases("smolvlm").into_iter().find(|case| case["name"] == "ocr_sign").unwrap();
    check(&mut load(SMOLVLM, &options(Quant::None)).unwrap(), &case, 0.1);
    let mut engine = load(SMOLVLM, &LoadOptions::default()).unwrap();
    assert_eq!(answer(&mut engine, &case["request"]).trim(), "Platform 7 Closed Today");
}

/// What a request with `tokens` generated tokens asks of the GPU, field by field.
fn cost(engine: &mut Engine, tokens: u32) -> [u64; 5] {
    let fields = |counters: Counters| {
        [counters.dispatches, counters.submits, counters.buffers, counters.bind_groups, counters.bytes_read]
    };
    let before = fields(engine.counters());
    // Long enough that the hardware parameters split the keys, which takes the most dispatches.
    let story = format!("Write a long story about {}", "a cat and ".repeat(36));
    let completion = ask(engine, &question(json!(story), json!({"max_tokens": tokens}))).unwrap();
    assert!(completion.usage.prompt_tokens > 128 && completion.usage.completion_tokens == tokens);
    let after = fields(engine.counters());
    std::array::from_fn(|index| after[index] - before[index])
}

#[test]
fn a_decode_step_of_thirty_layers_is_one_submit_that_creates_nothing() {
    for (tuning, expected_dispatches) in [(Tuning::HARDWARE, 184), (Tuning::SOFTWARE, 154)] {
        let mut options = options(Quant::Q4);
        options.tuning = Some(tuning);
        let mut engine = load(SMOLLM2, &options).unwrap();
        let (short, long) = (cost(&mut engine, 1), cost(&mut engine, 6));
        let [dispatches, submits, buffers, bind_groups, bytes_read] =
            std::array::from_fn(|index| long[index] - short[index]);
        assert_eq!([dispatches, submits, buffers, bind_groups, bytes_read], [5 * expected_dispatches, 5, 0, 0, 5 * 4]);
    }
}
