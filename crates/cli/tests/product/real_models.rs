//! Published checkpoints, from the hub. The first run downloads them into the user's cache.

use ocellus::{LoadOptions, Quant};

use crate::conformance::{cases, check};
use crate::step_cost::check_step;
use crate::support::*;

const SMOLLM2: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const SMOLVLM: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";

#[test]
fn smollm2_gives_the_reference_answers() {
    let mut engine = load(SMOLLM2, &options(Quant::None)).unwrap();
    cases("smollm2").iter().for_each(|case| check(&mut engine, case, 0.1));
}

#[test]
fn a_decode_step_of_smollm2_stays_within_its_counts() {
    check_step(&mut load(SMOLLM2, &options(Quant::Q4)).unwrap(), "Write a long story.", 154);
}

#[test]
fn smolvlm_reads_a_sign_unquantized_and_by_default() {
    let case = cases("smolvlm").into_iter().find(|case| case["name"] == "ocr_sign").unwrap();
    check(&mut load(SMOLVLM, &options(Quant::None)).unwrap(), &case, 0.1);
    let mut engine = load(SMOLVLM, &LoadOptions::default()).unwrap();
    assert_eq!(answer(&mut engine, &case["request"]).trim(), "Platform 7 Closed Today");
}
