//! GGUF files from llama.cpp's converters, in `tests/fixtures/gguf`.

use std::fs;

use ocellus_engine::{Engine, Platform, Quant};
use ocellus_formats::gguf::parse_header;
use ocellus_native::Settings;
use pollster::block_on;
use serde_json::json;

use crate::command::{fails, ocellus, succeeds};
use crate::conformance::{cases, check};
use crate::families::report;
use crate::host::Host;
use crate::support::*;

const SPLIT: &str = "gguf/llama2-00001-of-00002.gguf";

#[test]
fn each_type_decodes_to_the_values_of_the_gguf_package() {
    let file = fs::read(fixture("gguf/types.gguf")).unwrap();
    let tensors = parse_header(&file, Some(file.len() as u64)).unwrap().tensors;
    let values = |name: &str| {
        let (tensor, mut values) = (&tensors[name], Vec::new());
        let bytes = &file[tensor.bytes.start as usize..tensor.bytes.end as usize];
        tensor.dtype.clone().unwrap().decode(bytes, &mut values);
        values
    };
    for name in "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q4_K Q5_K Q6_K".split(' ') {
        assert!(values(name).len() == 5 * 512 && values(name) == values(&format!("{name} values")), "{name}");
    }
    assert_eq!(tensors["Q2_K"].dtype, Err("Q2_K".to_owned()));
}

fn with_projector(model: &str, projector: &str) -> Platform {
    Settings { projector: Some(projector.to_owned()), ..Settings::new(model) }.open().unwrap()
}

fn check_family(name: &str) {
    let [model, mmproj] = ["", "mmproj-"].map(|prefix| format!("../../tests/fixtures/gguf/{prefix}{name}.gguf"));
    let platform = Platform { store: None, ..with_projector(&model, &mmproj) };
    let mut engine = block_on(Engine::load(&platform, &options(Quant::None), &without_fallback)).unwrap();
    for mut case in cases(name) {
        // GGUF does not keep these settings of the tiny checkpoints.
        let mut settings = match name {
            "qwen2vl" => json!({"max_pixels": 78_400}),
            "qwen25vl" => json!({"max_pixels": 94_080}),
            "qwen3vl" | "qwen35" | "qwen35-grouped" => json!({"min_pixels": 16_384, "max_pixels": 122_880}),
            "gemma4" => json!({"max_soft_tokens": 70}),
            "lfm2vl" => json!({"min_image_tokens": 16, "max_image_tokens": 64}),
            _ => json!({}),
        };
        settings
            .as_object_mut()
            .unwrap()
            .extend(case["request"]["mm_processor_kwargs"].as_object().cloned().unwrap_or_default());
        case["request"]["mm_processor_kwargs"] = settings;
        check(&mut engine, &case, 0.05);
    }
}

macro_rules! families {
    ($($test:ident: $name:literal,)*) => { $(#[test] fn $test() { check_family($name); })* };
}

families! {
    llava15: "llava15",
    internvl2: "internvl2",
    internvl2_internlm2: "internvl2-internlm2",
    minicpmv26: "minicpmv26",
    qwen2vl: "qwen2vl",
    qwen25vl: "qwen25vl",
    qwen3vl: "qwen3vl",
    qwen35: "qwen35",
    qwen35_grouped: "qwen35-grouped",
    internvl3: "internvl3",
    gemma3: "gemma3",
    gemma4: "gemma4",
    lfm2vl: "lfm2vl",
}

#[test]
fn a_decoder_without_its_projector_answers_about_text() {
    for name in ["qwen3", "qwen35", "gemma3", "gemma4", "lfm2vl"] {
        let mut engine = load(format!("gguf/{name}.gguf"), &options(Quant::None)).unwrap();
        let texts: Vec<_> =
            cases(name).into_iter().filter(|case| !case["request"].to_string().contains("image_url")).collect();
        assert!(!texts.is_empty());
        texts.iter().for_each(|case| check(&mut engine, case, 0.05));
    }
}

#[test]
fn a_split_file_gives_the_reference_answers_whatever_quant_says() {
    let mut engine = load(SPLIT, &options(Quant::Q4)).unwrap();
    cases("llama2").iter().for_each(|case| check(&mut engine, case, 0.05));
}

#[test]
fn llama_3_has_its_rope_tensor_and_its_way_to_split_text() {
    let case: serde_json::Value = serde_json::from_slice(&fs::read(fixture("gguf/llama3.json")).unwrap()).unwrap();
    let request = question(json!(""), json!({"messages": case["messages"], "logprobs": true, "top_logprobs": 5}));
    assert_eq!(json!(report("gguf/llama3.gguf", &request).ids), case["ids"]);
    let answer = ask(&mut load("gguf/llama3.gguf", &options(Quant::None)).unwrap(), &request).unwrap();
    let (actual, expected) = (&top_logprobs(&answer)[0], case["logprobs"].as_array().unwrap());
    assert_eq!(actual.len(), expected.len());
    for (actual, expected) in actual.iter().zip(expected) {
        assert!((f64::from(*actual) - expected.as_f64().unwrap()).abs() < 0.01, "{actual} {expected}");
    }
}

#[test]
fn a_url_names_a_file_which_is_then_cached() {
    let (host, cache) = (Host::start(&fixture("gguf")), tempfile::tempdir().unwrap());
    let run = |model: &str| ocellus(cache.path(), &["run", model, "--temperature", "0", "Say a few words. (3)"]);
    let url = format!("{}/llama2-00001-of-00002.gguf", host.url);
    assert_eq!(succeeds(&mut run(&url)), "ke follow images\n");
    assert!(fails(&mut run(&format!("{}/other.gguf", host.url))).contains("has no file other.gguf"));
    host.behaviour().status = Some(503);
    assert_eq!(succeeds(&mut run(&url)), "ke follow images\n");
}

#[test]
fn what_cannot_be_loaded_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let refused = |bytes: &[u8], code: &str, mention: &str| {
        fs::write(folder.path().join("a.gguf"), bytes).unwrap();
        assert_refused(load(folder.path().join("a.gguf"), &options(Quant::Q8)), code, mention);
    };
    let file = fs::read(fixture("gguf/llava15.gguf")).unwrap();
    let changed = |after: &[u8], skip: usize, new: &[u8]| {
        let at = file.windows(after.len()).position(|window| window == after).unwrap() + after.len() + skip;
        [&file[..at], new, &file[at + new.len()..]].concat()
    };
    // The rank and two dimensions come before a tensor's type, and the type and length before a text.
    refused(&changed(b"blk.1.ffn_down.weight", 20, &[10]), "unsupported_model", "the type Q2_K");
    refused(&changed(b"general.architecture", 12, b"mamba"), "unsupported_model", "mamba");
    refused(&file[..file.len() / 2], "invalid_checkpoint", "truncated");
    refused(&fs::read(fixture(SPLIT)).unwrap(), "invalid_checkpoint", "one part of a split file");
    refused(b"<!doctype html>", "invalid_checkpoint", "HTML");
    assert_refused(load("gguf", &options(Quant::Q8)), "not_found", "several GGUF files");
}
