//! LoRA adapters, held to PEFT's answers.

use std::fs;

use ocellus_engine::Quant;
use serde_json::json;

use crate::conformance::{cases, check};
use crate::hub_host::Setup;
use crate::packs::packed;
use crate::support::*;

const FILES: [&str; 2] = ["adapter_config.json", "adapter_model.safetensors"];

fn beside_its_base(name: &str) -> tempfile::TempDir {
    let folder = copy_of(&format!("models/{name}"));
    for file in FILES {
        fs::copy(fixture(&format!("adapters/{name}/{file}")), folder.path().join(file)).unwrap();
    }
    edit_json(folder.path().join(FILES[0]), |config| config["base_model_name_or_path"] = json!("/no/such/folder"));
    folder
}

#[test]
fn an_adapter_gives_the_answer_of_peft_alone_and_beside_its_base() {
    for case in cases("adapters") {
        let alone = case["model"].as_str().unwrap();
        let name = alone.strip_prefix("adapters/").unwrap();
        for model in [alone.as_ref(), beside_its_base(name).path()] {
            let (mut engine, warnings) = load_with_warnings(model, &options(Quant::None)).unwrap();
            assert_eq!(warnings, "");
            check(&mut engine, &case, 0.05);
        }
        let base = ask(&mut load(format!("models/{name}"), &options(Quant::None)).unwrap(), &case["request"]).unwrap();
        assert_ne!(base.choices[0].message.text(), case["expect"]["text"], "the adapter must matter");
    }
}

#[test]
fn a_pack_has_the_adapter_merged() {
    let look = |model: &std::path::Path| {
        fingerprint(&mut load(model, &options(Quant::Q8)).unwrap(), json!([photo("sign"), text("Hi")]))
    };
    let pack = packed("adapters/mllama", "q8");
    assert!(!pack.path().join(FILES[0]).exists());
    assert_eq!(look(pack.path()), look("adapters/mllama".as_ref()));
}

#[test]
fn an_adapter_finds_its_base_on_the_hub_and_a_new_adapter_is_not_taken_for_the_cached_one() {
    let (setup, adapter) = (Setup::new("qwen2"), copy_of("adapters/qwen2"));
    let (path, config) = (adapter.path().to_str().unwrap(), adapter.path().join(FILES[0]));
    edit_json(&config, |config| config["base_model_name_or_path"] = json!("owner/name"));
    let first = setup.ask(path).text;
    assert_eq!(first, setup.ask_uncached("adapters/qwen2"));

    setup.hub.state().is_down = true;
    assert_eq!(setup.ask(path).text, first);
    setup.hub.state().is_down = false;
    edit_json(&config, |config| config["lora_alpha"] = json!(40));
    let second = setup.ask(path).text;
    assert!(second != first && second == setup.ask_uncached(path));
}

#[test]
fn what_is_more_than_a_product_to_add_is_refused_by_name() {
    for (key, value, mention) in [
        ("use_dora", json!(true), "use_dora"),
        ("peft_type", json!("IA3"), "IA3"),
        ("init_lora_weights", json!("pissa"), "pissa"),
        ("alpha_pattern", json!({"(": 1}), "alpha_pattern"),
    ] {
        let folder = beside_its_base("qwen2");
        edit_json(folder.path().join(FILES[0]), |config| config[key] = value);
        assert_refused(load(folder.path(), &options(Quant::Q8)), "unsupported_model", mention);
    }
    let folder = beside_its_base("qwen2");
    fs::copy(fixture("adapters/mllama").join(FILES[1]), folder.path().join(FILES[1])).unwrap();
    assert_refused(load(folder.path(), &options(Quant::Q8)), "invalid_checkpoint", "base model");
    fs::remove_file(folder.path().join("model.safetensors")).unwrap();
    assert_refused(load(folder.path(), &options(Quant::Q8)), "not_found", "is a LoRA adapter");
}
