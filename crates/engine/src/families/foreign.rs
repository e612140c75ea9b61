//! What a config may ask for beyond its `model_type`. Without it the weights would load, and answer wrongly.

use serde_json::{Value, json};

use super::{Family, is_same, of_type, unsupported};
use crate::{ErrorCode, Result};

/// The parts of a config that describe a model of their own.
const PARTS: [&str; 3] = ["text_config", "llm_config", "vision_config"];

/// The keys by which related architectures differ from ours, each with the value that changes nothing.
fn foreign_keys() -> Value {
    json!({
        "scale_emb": 1, "scale_depth": null, "dim_model_base": null, "embedding_multiplier": 1, "residual_multiplier": 1,
        "attention_multiplier": null, "query_pre_attn_scalar": null, "logits_scaling": 1, "logit_scale": 1,
        "attn_logit_softcapping": null, "final_logit_softcapping": null, "clip_qkv": null, "qk_layernorm": false,
        "use_qk_norm": false, "partial_rotary_factor": 1, "rotary_pct": 1, "rope_interleaved": false,
        "rope_traditional": false, "no_rope_layers": null, "num_local_experts": 0, "num_experts": 0,
        "dual_chunk_attention_config": null,
    })
}

/// Refuses a config that asks for other code, other arithmetic or quantized weights.
pub(super) fn refuse(config: &Value, family: &Family) -> Result<()> {
    refuse_own_code(config, family)?;
    for part in PARTS.map(|name| &config[name]) {
        if let Some(family) = part["model_type"].as_str().and_then(|name| of_type(name).ok()) {
            refuse_own_code(part, family)?;
        }
    }
    let keys = foreign_keys();
    for part in [config].into_iter().chain(PARTS.map(|name| &config[name])) {
        refuse_quantized(part)?;
        let mut keys = keys.as_object().into_iter().flatten().filter(|(key, _)| !family.reads.contains(&key.as_str()));
        if let Some((key, _)) = keys.find(|(key, neutral)| !part[key].is_null() && !is_same(&part[key], neutral)) {
            return Err(unsupported(&format!("{key} {:.100} in its config.json,", part[key].to_string())));
        }
    }
    Ok(())
}

/// An entry of `auto_map` names a class in the checkpoint's own code, as `[repository--]file.Class`.
fn refuse_own_code(config: &Value, family: &Family) -> Result<()> {
    let entries = config["auto_map"].as_object().into_iter().flatten();
    // The classes for other tasks, such as classifying, are not used to answer.
    let answers = |key: &str| key == "AutoModel" || ["LM", "2Seq", "ToText"].iter().any(|task| key.ends_with(task));
    let mut classes = entries.filter(|(key, _)| answers(key)).filter_map(|(_, path)| path.as_str()?.rsplit('.').next());
    match classes.find(|class| !family.classes.contains(class)) {
        Some(class) => Err(ErrorCode::UnsupportedModel.with(format!(
            "this checkpoint's auto_map names its own class {class:.100}, whose code cannot be run; only a plain {} is supported",
            family.name
        ))),
        None => Ok(()),
    }
}

fn refuse_quantized(config: &Value) -> Result<()> {
    let is_set = |key: &&str| config[*key].as_object().is_some_and(|settings| !settings.is_empty());
    let method = match ["quantization", "quantization_config", "compression_config"].into_iter().find(is_set) {
        None => return Ok(()),
        Some("quantization") => "MLX",
        Some(key) => config[key]["quant_method"].as_str().unwrap_or(key),
    };
    let message =
        format!("this checkpoint is quantized with {method:.100}; load the unquantized one, with quant set to q4");
    Err(ErrorCode::UnsupportedModel.with(message))
}
