//! Packed models, and what released versions stored.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::rc::Rc;

use ocellus_engine::{Engine, ErrorCode, FileInfo, Platform, Quant, Result, Source};
use ocellus_native::DiskStore;
use pollster::block_on;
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

#[test]
fn the_divergence_is_zero_unquantized_and_grows_with_fewer_bits() {
    let (model, text) = (platform("models/llama2"), fs::read_to_string("../../LICENSE-APACHE").unwrap());
    let compare = |quant, text| block_on(ocellus_engine::compare([&model; 2], &options(quant), text, 1, &|_| {}));
    let [none, q8, q4] = [Quant::None, Quant::Q8, Quant::Q4].map(|quant| compare(quant, &text).unwrap());
    assert_eq!((none.tokens, none.kl_divergence, none.same_top_token), (255, 0.0, 1.0));
    assert!(0.0 < q8.kl_divergence && q8.kl_divergence < q4.kl_divergence && q4.weight_bytes < q8.weight_bytes);
    assert_refused(compare(Quant::Q8, "Hi"), "invalid_request", "512 tokens");
}

/// Holds a model from `tests/fixtures/stored` to the answer of the version that stored it.
fn check_stored(platform: &Platform) {
    let expected: Value = serde_json::from_slice(&fs::read(fixture("stored/answer.json")).unwrap()).unwrap();
    let mut engine = block_on(Engine::load(platform, &options(Quant::Q4), &without_fallback)).unwrap();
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

/// The hub id that the cache was filled from, when there is no network.
struct Unreachable;

#[async_trait::async_trait(?Send)]
impl Source for Unreachable {
    fn name(&self) -> &str {
        "owner/name"
    }

    fn is_local(&self) -> bool {
        false
    }

    async fn info(&self, _: &str) -> Result<Option<FileInfo>> {
        Err(ErrorCode::DownloadFailed.with("there is no network"))
    }

    async fn read_range(&self, file: &str, _: Range<u64>) -> Result<Vec<u8>> {
        panic!("{file} is not whole in the cache")
    }
}

#[test]
fn a_cache_of_format_1_opens_whole() {
    let cache = copy_of("stored/cache-v1");
    let store = Rc::new(DiskStore::new(cache.path()));
    check_stored(&Platform { source: Rc::new(Unreachable), store: Some(store), ..platform("stored") });
}
