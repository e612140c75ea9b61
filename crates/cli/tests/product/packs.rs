//! Packed models, and what released versions stored.

use std::fs;
use std::path::Path;
use std::process::Command;

use ocellus::Quant;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{fails, ocellus, succeeds};
use crate::families::VISION_MODELS;
use crate::host::Host;
use crate::support::*;

pub fn packed(model: &str, quant: &str) -> TempDir {
    let out = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ocellus"));
    succeeds(command.current_dir(fixture("")).args(["pack", model, "--quant", quant, "--out"]).arg(out.path()));
    out
}

fn look(model: impl AsRef<Path>, quant: Quant) -> Vec<Vec<f32>> {
    let mut picture = photo("sign");
    picture["image_url"]["detail"] = json!("low");
    fingerprint(&mut load(model, &options(quant)).unwrap(), json!([picture, text("Read it.")]))
}

#[test]
fn a_pack_gives_exactly_the_logprobs_of_quantizing_on_load() {
    for model in VISION_MODELS.map(|name| format!("models/{name}")) {
        assert_eq!(look(packed(&model, "q4").path(), Quant::Auto), look(&model, Quant::Q4), "{model}");
    }
    assert_eq!(look(packed("models/smolvlm", "q8").path(), Quant::Auto), look("models/smolvlm", Quant::Q8));
}

#[test]
fn a_host_needs_no_ranges_and_a_flipped_byte_is_caught_and_not_kept() {
    let (pack, cache) = (packed("models/llama2", "q4"), tempfile::tempdir().unwrap());
    let host = Host::start(pack.path());
    host.behaviour().ignores_ranges = true;
    let run = |model: &str| {
        ocellus(cache.path(), &["run", model, "--quant", "q4", "--temperature", "0", "--max-tokens", "8", "Hi"])
    };
    let mut files = pack.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let part = files.find(|path| path.to_str().unwrap().contains("weights-0001")).unwrap();
    let flip = || {
        let mut bytes = fs::read(&part).unwrap();
        bytes[1000] ^= 1;
        fs::write(&part, bytes).unwrap();
    };
    flip();
    for model in [&host.url, pack.path().to_str().unwrap()] {
        let error = fails(&mut run(model));
        assert!(error.contains("weights-0001") && error.contains("damaged"), "{error}");
    }
    flip();
    let expected = succeeds(&mut run("models/llama2"));
    assert_eq!(succeeds(&mut run(&host.url)), expected);
    host.behaviour().status = Some(503);
    assert_eq!(succeeds(&mut run(&host.url)), expected, "from the cache");
}

#[test]
fn a_later_format_and_a_folder_in_use_are_refused() {
    let (pack, cache) = (packed("models/llama2", "q8"), tempfile::tempdir().unwrap());
    assert!(fails(ocellus(cache.path(), &["pack", "models/llama2", "--out"]).arg(pack.path())).contains("not empty"));
    edit_json(pack.path().join("manifest.json"), |manifest| manifest["version"] = json!(2));
    assert_refused(load(pack.path(), &options(Quant::Auto)), "unsupported_model", "needs a later Ocellus");
}

/// Holds a model from `tests/fixtures/stored` to the answer of the version that stored it.
fn check_stored(platform: &ocellus::Platform) {
    let expected: Value = serde_json::from_slice(&fs::read(fixture("stored/answer.json")).unwrap()).unwrap();
    let mut engine = pollster::block_on(ocellus::Engine::load(platform, &options(Quant::Q4), &|_| {})).unwrap();
    let completion = ask(&mut engine, &expected["request"]).unwrap();
    assert_eq!(completion.choices[0].message.text(), expected["text"]);
    for (step, expected) in top_logprobs(&completion).iter().zip(expected["logprobs"].as_array().unwrap()) {
        assert!((f64::from(step[0]) - expected.as_f64().unwrap()).abs() <= 0.05);
    }
}

#[test]
fn a_pack_of_format_1_opens() {
    check_stored(&platform("stored/pack-v1"));
}

#[test]
fn a_cache_of_format_1_opens_whole_without_its_hub() {
    let (hub, cache) = (Host::start(&fixture("")), tempfile::tempdir().unwrap());
    hub.behaviour().status = Some(503);
    let stored = fixture("stored/cache-v1/v1").read_dir().unwrap().next().unwrap().unwrap();
    fs::create_dir(cache.path().join("v1")).unwrap();
    fs::rename(
        copy_of(stored.path().strip_prefix(fixture("")).unwrap().to_str().unwrap()),
        cache.path().join("v1").join(stored.file_name()),
    )
    .unwrap();
    let expected: Value = serde_json::from_slice(&fs::read(fixture("stored/answer.json")).unwrap()).unwrap();
    let mut run =
        ocellus(cache.path(), &["run", "owner/name", "--quant", "q4", "--temperature", "0", "--max-tokens", "6"]);
    let prompt = expected["request"]["messages"][0]["content"].as_str().unwrap();
    let answer = succeeds(run.arg(prompt).env("HF_ENDPOINT", &hub.url).env("HF_HOME", cache.path()));
    assert_eq!(answer.trim(), expected["text"].as_str().unwrap().trim());
}
