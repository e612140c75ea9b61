//! The supported architectures. A family is one file and one line of [`FAMILIES`].

mod internlm2;
mod internvl;
mod llama;
mod llava;
mod minicpmv;
mod mllama;
#[cfg(test)]
pub(crate) mod published;
mod qwen2;
mod qwen2vl;
mod smolvlm;

use serde_json::Value;

use crate::load::Builder;
use crate::model::{DecoderKind, Model};
use crate::{ErrorCode, Result};

pub(crate) struct Family {
    pub name: &'static str,
    /// The values of `model_type` in `config.json`.
    model_types: &'static [&'static str],
    /// Whether it takes pictures.
    pub sees: bool,
    pub build: fn(&mut Builder<'_>) -> Result<Model>,
}

const FAMILIES: &[Family] = &[
    Family { name: "Llama", model_types: &["llama"], sees: false, build: llama::build },
    Family { name: "Qwen2", model_types: &["qwen2"], sees: false, build: qwen2::build },
    Family { name: "InternLM2", model_types: &["internlm2"], sees: false, build: internlm2::build },
    Family { name: "LLaVA", model_types: &["llava"], sees: true, build: llava::build },
    Family { name: "InternVL2", model_types: &["internvl_chat"], sees: true, build: internvl::build },
    Family { name: "Llama-3.2-Vision", model_types: &["mllama"], sees: true, build: mllama::build },
    Family { name: "MiniCPM-V 2.6", model_types: &["minicpmv"], sees: true, build: minicpmv::build },
    Family { name: "Qwen2-VL", model_types: &["qwen2_vl"], sees: true, build: qwen2vl::build },
    Family { name: "SmolVLM", model_types: &["idefics3", "smolvlm"], sees: true, build: smolvlm::build },
];

pub(crate) fn find(config: &Value) -> Result<&'static Family> {
    let model_type = config["model_type"].as_str().unwrap_or("(none)");
    FAMILIES.iter().find(|family| family.model_types.contains(&model_type)).ok_or_else(|| {
        let known: Vec<String> =
            FAMILIES.iter().map(|family| format!("{} ({})", family.name, family.model_types.join(", "))).collect();
        let message = format!("the model_type {model_type:?} is not supported. Supported: {}", known.join(", "));
        ErrorCode::UnsupportedModel.with(message)
    })
}

/// The decoder that a vision model's text config names. Without a name it is Llama.
fn decoder_kind(text_config: &Value) -> Result<&'static DecoderKind> {
    let kinds = [("llama", &llama::LLAMA), ("qwen2", &qwen2::QWEN2), ("internlm2", &internlm2::INTERNLM2)];
    let name = text_config["model_type"].as_str().unwrap_or("llama");
    let kind = kinds.iter().find(|(known, _)| *known == name).map(|(_, kind)| *kind);
    kind.ok_or_else(|| unsupported(&format!("a decoder of the type {name:?},")))
}

/// Refuses a config in which a key has another value than the one that is supported. An omitted key passes.
fn require(config: &Value, supported: &Value) -> Result<()> {
    let mut keys = supported.as_object().into_iter().flatten();
    match keys.find(|(key, value)| !config[key].is_null() && config[key] != **value) {
        Some((key, value)) => Err(unsupported(&format!("{key} {}, rather than {value},", config[key]))),
        None => Ok(()),
    }
}

fn unsupported(what: &str) -> crate::Error {
    ErrorCode::UnsupportedModel.with(format!("this checkpoint has {what} which is not supported"))
}
