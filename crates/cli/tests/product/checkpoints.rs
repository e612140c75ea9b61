//! Checkpoints whose weights would load, although their family is not what they describe.

use std::cell::RefCell;
use std::path::Path;

use ocellus_engine::{Event, Quant, Result};
use serde_json::json;

use crate::families::{VISION_MODELS, report};
use crate::support::*;
use crate::tensors::edit_tensors;

/// The warnings of a plan, for which no weight is read.
fn plan(model: impl AsRef<Path>) -> Result<Vec<String>> {
    let warnings = RefCell::new(Vec::new());
    let notify = |event| warnings.borrow_mut().extend(if let Event::Warning(text) = event { Some(text) } else { None });
    pollster::block_on(ocellus_engine::inspect(&platform(model), &options(Quant::Q8), &notify))?;
    Ok(warnings.take())
}

#[test]
fn the_published_layouts_have_no_unused_tensor() {
    for model in VISION_MODELS.into_iter().chain(["llama2", "qwen2"]) {
        assert_eq!(plan(format!("models/{model}")).unwrap(), [""; 0], "{model}");
    }
}

#[test]
fn a_convolution_with_its_channels_last_or_a_transposed_table_is_refused_in_every_family() {
    for model in VISION_MODELS.map(|name| format!("models/{name}")) {
        let copy = copy_of(&model);
        edit_tensors(copy.path(), |tensors| {
            tensors.values_mut().filter(|(shape, _)| shape.len() > 3).for_each(|(shape, _)| shape[1..].rotate_left(1));
        });
        // These two take patches through a linear layer.
        if !model.ends_with("gemma4") && !model.ends_with("lfm2vl") {
            assert_refused(plan(copy.path()), "unsupported_model", "MLX");
        }

        let (copy, mut count) = (copy_of(&model), 0);
        edit_tensors(copy.path(), |tensors| {
            for (_, (shape, _)) in tensors.iter_mut().filter(|(name, _)| {
                ["position_embedding", "tile_embedding", "visual.pos_embed"].iter().any(|table| name.contains(table))
            }) {
                shape.reverse();
                count += 1;
            }
        });
        // These two have only rotary positions.
        if !model.ends_with("qwen2vl") && !model.ends_with("qwen25vl") {
            assert_eq!(count, 1, "{model}");
            assert_refused(plan(copy.path()), "invalid_checkpoint", "_embed");
        }
    }
}

#[test]
fn an_unused_tensor_is_named_and_a_bias_counts_only_if_the_config_has_it() {
    let warnings = plan(changed("qwen2", "config.json", json!({"num_hidden_layers": 1})).path()).unwrap();
    assert!(warnings[0].contains("model.layers.1.input_layernorm.weight and 11 more"), "{warnings:?}");

    let copy = copy_of("models/llama2");
    let answer = || {
        let (mut engine, warnings) = load_with_warnings(copy.path(), &options(Quant::None)).unwrap();
        (fingerprint(&mut engine, json!("Hi")), warnings)
    };
    let add = |name: &str| {
        edit_tensors(copy.path(), |tensors| _ = tensors.insert(name.to_owned(), (vec![128], vec![0.5; 128])))
    };
    add("model.layers.0.self_attn.rotary_emb.inv_freq");
    let (plain, warnings) = answer();
    assert_eq!(warnings, "");
    for file in copy.path().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if file.to_str().unwrap().contains("-of-") {
            std::fs::remove_file(file).unwrap();
        }
    }
    add("model.layers.0.self_attn.o_proj.bias");
    let (biased, warnings) = answer();
    assert!(biased == plain && warnings.contains("layers.0.self_attn.o_proj.bias"), "{warnings}");
    edit_json(copy.path().join("config.json"), |config| config["attention_bias"] = json!(true));
    assert_refused(plan(copy.path()), "invalid_checkpoint", "q_proj.bias");
}

#[test]
fn a_key_that_would_change_the_answer_is_refused_by_name() {
    let own_code = json!({"auto_map": {"AutoModelForCausalLM": "modeling_scaled.ScaledLlamaForCausalLM"}});
    let mut cases = vec![
        ("llama2", own_code.clone(), "ScaledLlamaForCausalLM"),
        ("llava15", json!({"text_config": own_code}), "auto_map"),
        ("llama2", json!({"scale_emb": 12}), "scale_emb"),
        ("llama2", json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        ("smolvlm", json!({"text_config": {"final_logit_softcapping": 30}}), "final_logit_softcapping"),
        ("qwen2", json!({"quantization": {"bits": 4}}), "MLX"),
        ("qwen2", json!({"quantization_config": {"load_in_8bit": true}}), "quantized"),
        ("qwen2", json!({"layer_types": ["linear_attention", "full_attention"]}), "linear_attention"),
        ("qwen2", json!({"rope_scaling": {"rope_type": "default", "twist": 4}}), "twist"),
        ("qwen2", json!({"rope_scaling": {"factor": 4}}), "factor"),
        ("qwen2", json!({"rope_scaling": {"type": "linear"}}), "lacks factor"),
        ("qwen2", json!({"rope_scaling": {"type": "llama3", "factor": 8}}), "low_freq_factor"),
        (
            "qwen2",
            json!({"rope_scaling": {"type": "linear", "factor": 2}, "rope_parameters": {"rope_type": "default"}}),
            "twice",
        ),
        ("qwen2", json!({"rope_theta": "1e6"}), "rope_theta"),
        ("qwen2vl", json!({"rope_scaling": {"mrope_interleaved": true}}), "mrope_interleaved"),
        ("qwen2vl", json!({"rope_scaling": null}), "mrope_section"),
        ("internvl2", json!({"ps_version": null}), "ps_version"),
        ("internvl2", json!({"llm_config": {"model_type": "mamba"}}), "mamba"),
    ];
    cases.extend(
        ["smolvlm", "llava15", "mllama", "qwen2vl"]
            .map(|model| (model, json!({"text_config": {"model_type": "mamba"}}), "mamba")),
    );
    cases.extend(VISION_MODELS.map(|model| (model, json!({"vision_config": {"model_type": "convnext"}}), "convnext")));
    for (model, keys, mention) in cases {
        let error =
            plan(changed(model, "config.json", keys).path()).err().unwrap_or_else(|| panic!("{model} takes {mention}"));
        assert!(error.code.status() == 422 && error.message.contains(mention), "{model}: {error}");
    }
    for (model, key, value) in [
        ("llava15", "crop_size", json!(140)),
        ("llava15", "do_resize", json!(false)),
        ("qwen2vl", "merge_size", json!(1)),
        ("mllama", "size", json!({"height": 56})),
        ("minicpmv26", "im_start", json!("<picture>")),
    ] {
        assert_refused(
            plan(changed(model, "preprocessor_config.json", json!({key: value})).path()),
            "invalid_checkpoint",
            key,
        );
    }
}

#[test]
fn keys_at_the_values_that_change_nothing_pass() {
    let keys = json!({
        "partial_rotary_factor": 1.0, "rope_interleaved": false, "layer_types": ["full_attention", "full_attention"],
        "auto_map": {"AutoModelForCausalLM": "owner/name--modeling_qwen.Qwen2ForCausalLM", "AutoModelForSequenceClassification": "a.B"},
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6}, "rope_scaling": {"type": "default", "factor": 1},
    });
    assert_eq!(plan(changed("qwen2", "config.json", keys).path()).unwrap(), [""; 0]);
}

#[test]
fn the_picture_settings_in_the_processors_config_come_first() {
    let newer = json!({"image_processor": {"do_image_splitting": false}});
    let copy = changed("smolvlm", "processor_config.json", newer);
    assert_eq!(report(copy.path(), &question(json!([photo("cat")]), json!({}))).pictures[0].tiles.len(), 1);
}

#[test]
fn a_config_with_millions_of_values_is_refused() {
    let copy = changed("qwen2", "generation_config.json", json!({"suppress_tokens": vec![0; 2 << 20]}));
    assert_refused(plan(copy.path()), "invalid_checkpoint", "values");
}
