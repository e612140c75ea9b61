//! Downloads, the cache, and checkpoints that cannot be loaded.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::rc::Rc;

use ocellus_engine::{Engine, Event, Platform, Progress, Quant, Result, Stage};
use ocellus_native::DiskStore;
use pollster::block_on;
use serde_json::json;

use crate::host::Host;
use crate::support::*;

const SHARD: &str = "model-00001-of-00002.safetensors";

struct Loaded {
    fingerprint: Vec<Vec<f32>>,
    progress: Vec<Progress>,
    warnings: String,
}

fn load_from(host: &Host, cache: &Path) -> Result<Loaded> {
    let platform = Platform { store: Some(Rc::new(DiskStore::new(cache))), ..ocellus_native::platform(&host.url)? };
    let (progress, warnings) = (RefCell::new(Vec::new()), RefCell::new(String::new()));
    let mut engine = block_on(Engine::load(&platform, &options(Quant::Q8), &|event| match event {
        Event::Progress(news) => progress.borrow_mut().push(news),
        Event::Warning(text) => warnings.borrow_mut().push_str(&text),
        _ => {}
    }))?;
    refuse_fallback(&warnings.borrow());
    Ok(Loaded {
        fingerprint: fingerprint(&mut engine, json!("Hi")),
        progress: progress.take(),
        warnings: warnings.take(),
    })
}

#[test]
fn weights_come_in_ranges_once_and_then_from_the_cache_even_offline() {
    for hides_versions in [false, true] {
        let (host, cache) = (Host::start(&fixture("models/llama2")), tempfile::tempdir().unwrap());
        host.behaviour().hides_versions = hides_versions;
        host.behaviour().outages = 2;
        let first = load_from(&host, cache.path()).unwrap();
        assert_eq!(
            first.fingerprint,
            fingerprint(&mut load("models/llama2", &options(Quant::Q8)).unwrap(), json!("Hi"))
        );
        // A host without versions is looked at in each load: its headers, and a few samples.
        let weights_served = || {
            let (looks, weights): (Vec<_>, Vec<_>) =
                host.weights_served().into_iter().partition(|&bytes| hides_versions && bytes <= 4096);
            assert!(looks.iter().sum::<usize>() < 60_000);
            weights
        };
        let (served, last) = (weights_served(), first.progress[first.progress.len() - 1]);
        assert!(served.iter().all(|&bytes| bytes < 300_000) && served.iter().sum::<usize>() < 1_670_000);
        assert!(first.progress.is_sorted_by_key(|progress| progress.loaded) && first.progress.len() > 20);
        assert_eq!((last.stage, last.loaded, last.cached), (Stage::Ready, last.total, 0));

        let second = load_from(&host, cache.path()).unwrap();
        assert_eq!((weights_served(), &second.fingerprint), (vec![], &first.fingerprint));
        assert_eq!(second.progress[second.progress.len() - 1].cached, last.total);

        host.behaviour().status = Some(503);
        let offline = load_from(&host, cache.path()).unwrap();
        assert!(offline.fingerprint == first.fingerprint && offline.warnings.contains("using the cached model"));
    }
}

#[test]
fn a_damaged_entry_or_a_changed_file_is_fetched_again() {
    let (model, cache) = (copy_of("models/llama2"), tempfile::tempdir().unwrap());
    let host = Host::start(model.path());
    let first = load_from(&host, cache.path()).unwrap();
    host.weights_served();

    let folder = cache.path().join("v1").read_dir().unwrap().next().unwrap().unwrap().path();
    let mut entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let chunk = entries.find(|path| (8000..10_000).contains(&path.metadata().unwrap().len())).unwrap();
    let mut bytes = fs::read(&chunk).unwrap();
    bytes[100] ^= 1;
    fs::write(&chunk, bytes).unwrap();
    assert_eq!(load_from(&host, cache.path()).unwrap().fingerprint, first.fingerprint);
    assert_eq!(host.weights_served().iter().sum::<usize>(), 16_384, "one chunk");

    let mut bytes = fs::read(model.path().join(SHARD)).unwrap();
    bytes[400_000..500_000].fill(0);
    fs::write(model.path().join(SHARD), bytes).unwrap();
    assert_ne!(load_from(&host, cache.path()).unwrap().fingerprint, first.fingerprint);
}

#[test]
fn a_load_stops_when_it_is_cancelled_while_it_waits() {
    let (host, options) = (Host::start(&fixture("models/llama2")), options(Quant::Q8));
    let platform = Platform { store: None, ..ocellus_native::platform(&host.url).unwrap() };
    let notify = |event| {
        if matches!(event, Event::Progress(Progress { loaded: 1.., .. }))
            && host.behaviour().status.replace(503).is_none()
        {
            let cancel = options.cancel.clone();
            std::thread::spawn(move || {
                std::thread::sleep(std::time::Duration::from_millis(100));
                cancel.cancel();
            });
        }
    };
    assert_refused(block_on(Engine::load(&platform, &options, &notify)), "aborted", "cancelled");
}

#[test]
fn a_cache_that_cannot_be_written_costs_only_a_warning() {
    let (host, not_a_folder) = (Host::start(&fixture("models/llama2")), tempfile::NamedTempFile::new().unwrap());
    assert_eq!(load_from(&host, not_a_folder.path()).unwrap().warnings.matches("will not be cached").count(), 1);
}

#[test]
fn a_host_that_misbehaves_is_named() {
    let (host, cache) = (Host::start(&fixture("models/llama2")), tempfile::tempdir().unwrap());
    for (status, code, mention) in
        [(403, "access_denied", "403"), (404, "not_found", "config.json"), (500, "download_failed", "500")]
    {
        host.behaviour().status = Some(status);
        assert_refused(load_from(&host, cache.path()), code, mention);
    }
    assert_eq!(block_on(ocellus_engine::cached_models(&DiskStore::new(cache.path()))).unwrap(), []);
    host.behaviour().status = None;
    host.behaviour().ignores_ranges = true;
    assert_refused(load_from(&host, cache.path()), "download_failed", "ignores Range");
}

#[test]
fn an_unknown_architecture_is_refused_before_any_weights_are_fetched() {
    let (model, cache) = (copy_of("models/llama2"), tempfile::tempdir().unwrap());
    edit_json(model.path().join("config.json"), |config| config["model_type"] = json!("mamba"));
    let host = Host::start(model.path());
    assert_refused(load_from(&host, cache.path()), "unsupported_model", "Supported: Llama");
    assert_eq!(host.weights_served(), [0; 0]);
}

#[test]
fn a_broken_checkpoint_is_named() {
    let refused = |damage: &dyn Fn(&Path), mention: &str| {
        let model = copy_of("models/llama2");
        damage(model.path());
        assert_refused(load(model.path(), &options(Quant::Q8)), "invalid_checkpoint", mention);
    };
    refused(&|folder| fs::remove_file(folder.join(SHARD)).unwrap(), "missing");
    refused(
        &|folder| fs::File::options().write(true).open(folder.join(SHARD)).unwrap().set_len(9000).unwrap(),
        "truncated",
    );
    refused(
        &|folder| fs::write(folder.join(SHARD), "version https://git-lfs.github.com/spec/v1\n").unwrap(),
        "git lfs pull",
    );
    refused(&|folder| fs::write(folder.join("config.json"), "{").unwrap(), "config.json is not valid JSON");
    let escape = |index: &mut serde_json::Value| index["weight_map"]["lm_head.weight"] = json!("../other.safetensors");
    refused(&|folder| edit_json(folder.join("model.safetensors.index.json"), escape), "plain file name");
    let configs = [
        ("num_hidden_layers", json!(4_000_000_000_u32), "model.layers.3."),
        ("intermediate_size", json!(324), "has the shape [320, 128]"),
        ("num_key_value_heads", json!(0), "0 kv heads"),
        ("hidden_size", json!("wide"), "hidden_size"),
        ("rope_theta", json!(0), "RoPE"),
    ];
    for (key, value, mention) in configs {
        refused(&|folder| edit_json(folder.join("config.json"), |config| config[key] = value.clone()), mention);
    }
}

#[test]
fn checkpoints_in_other_forms_are_named_with_the_remedy() {
    for method in ["gptq", "awq"] {
        let model = copy_of("models/llama2");
        edit_json(model.path().join("config.json"), |config| {
            config["quantization_config"] = json!({"quant_method": method, "bits": 4});
        });
        assert_refused(load(model.path(), &options(Quant::Q8)), "unsupported_model", &format!("{method}; load the"));
    }
    let model = copy_of("models/smolvlm");
    fs::rename(model.path().join("model.safetensors"), model.path().join("pytorch_model.bin")).unwrap();
    assert_refused(load(model.path(), &options(Quant::Q8)), "unsupported_model", "save_pretrained");
}

#[test]
fn json_as_other_tools_write_it_loads() {
    let model = copy_of("models/llama2");
    for file in ["config.json", "generation_config.json", "tokenizer_config.json", "model.safetensors.index.json"] {
        let text = fs::read_to_string(model.path().join(file)).unwrap().replace('\n', "\r\n");
        let odd = r#"{"a": NaN, "b": -Infinity, "head_dim": null, "sliding_window": null, "top_k": null,"#;
        fs::write(model.path().join(file), format!("\u{feff}{}", text.replacen('{', odd, 1))).unwrap();
    }
    let [odd, usual] = [model.path(), Path::new("models/llama2")]
        .map(|model| fingerprint(&mut load(model, &options(Quant::Q8)).unwrap(), json!("Hi")));
    assert_eq!(odd, usual);
}

#[test]
fn weights_that_are_not_finite_give_an_error_rather_than_text() {
    let model = copy_of("models/llama2");
    let mut bytes = fs::read(model.path().join(SHARD)).unwrap();
    bytes[300_000..800_000].fill(0xff);
    fs::write(model.path().join(SHARD), bytes).unwrap();
    let mut engine = load(model.path(), &options(Quant::Q8)).unwrap();
    assert_refused(ask(&mut engine, &question(json!("Hi"), json!({}))), "gpu_failure", "not finite");
}

#[test]
fn the_context_shrinks_to_the_budget_and_a_model_that_cannot_fit_is_refused() {
    let mut options = options(Quant::Q8);
    options.memory_budget = Some(5_000_000);
    let info = load("models/llama2", &options).unwrap().info().clone();
    assert!((256..4096).contains(&info.context) && (4_990_000..=5_000_000).contains(&info.memory.total));
    options.context = Some(4096);
    assert_refused(
        load("models/llama2", &options),
        "out_of_memory",
        &format!("A context of {} would fit", info.context),
    );
}

#[test]
fn each_advice_for_a_budget_that_is_too_small_works() {
    let problem = |model: &str, quant, budget| {
        let mut options = options(quant);
        options.memory_budget = Some(budget);
        pollster::block_on(ocellus_engine::inspect(&platform(model), &options, &|_| {})).unwrap().problem
    };
    let mut advises_q4 = Vec::new();
    for model in ["models/llama2", "models/qwen2vl"] {
        for budget in [500_000, 1_500_000, 2_000_000, 2_500_000, 3_000_000, 20_000_000] {
            let Some(advice) = problem(model, Quant::None, budget) else { continue };
            let enough = advice.split_once("Raise the budget to ").unwrap().1.split_once(',').unwrap().0;
            assert_eq!(problem(model, Quant::None, ocellus_engine::parse_size(enough).unwrap()), None, "{advice}");
            assert_eq!(advice.contains("quant to q4"), problem(model, Quant::Q4, budget).is_none(), "{advice}");
            advises_q4.push(advice.contains("quant to q4"));
        }
    }
    assert!(advises_q4.contains(&true) && advises_q4.contains(&false));
}
