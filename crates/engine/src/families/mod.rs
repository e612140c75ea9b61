//! The supported architectures. A family is one file or folder, and one line of [`FAMILIES`].

#[cfg(test)]
pub(crate) mod catalog;
mod foreign;
mod gemma;
mod gemma3;
mod gemma4;
mod grids;
mod internlm2;
mod internvl;
mod lfm2;
mod lfm2vl;
mod llama;
mod llava;
mod minicpmv;
mod mllama;
#[cfg(test)]
pub(crate) mod published;
mod qwen2;
mod qwen25vl;
mod qwen2vl;
mod qwen3;
mod qwen35;
mod qwen3vl;
mod qwen_vision;
mod siglip;
mod smolvlm;

use serde::Deserialize;
use serde_json::Value;

use crate::base::read_config;
use crate::checkpoint::gguf::{DecoderForm, Forms, ProjectorForm};
use crate::model::{Builder, DecoderKind, EmbeddingModel, Layer, Model};
use crate::{Error, ErrorCode, Result};

pub(crate) struct Family {
    pub name: &'static str,
    /// The values of `model_type` in `config.json`.
    model_types: &'static [&'static str],
    /// The reference's classes that it is written against. A checkpoint may bring its own copy of those.
    classes: &'static [&'static str],
    /// The keys that it reads, of those that [other families refuse](foreign).
    reads: &'static [&'static str],
    /// Whether it takes pictures.
    pub sees: bool,
    pub build: Build,
    /// Its decoder, if the text config of a vision model may name it.
    decoder: Option<&'static DecoderKind>,
    gguf_decoder: Option<DecoderForm>,
    gguf_projector: Option<ProjectorForm>,
}

/// What declares a family's weights and records its programs.
pub(crate) enum Build {
    Chat(fn(&mut Builder<'_>) -> Result<Model>),
    Embedding(fn(&mut Builder<'_>) -> Result<EmbeddingModel>),
}

const FAMILIES: &[Family] = &[
    llama::FAMILY,
    qwen2::FAMILY,
    qwen3::FAMILY,
    internlm2::FAMILY,
    llava::FAMILY,
    internvl::FAMILY,
    internvl::transformers::FAMILY,
    mllama::FAMILY,
    minicpmv::FAMILY,
    qwen2vl::FAMILY,
    qwen25vl::FAMILY,
    qwen3vl::FAMILY,
    qwen35::FAMILY,
    qwen35::TEXT_FAMILY,
    gemma3::FAMILY,
    gemma3::TEXT_FAMILY,
    gemma4::FAMILY,
    gemma4::TEXT_FAMILY,
    lfm2::FAMILY,
    lfm2vl::FAMILY,
    smolvlm::FAMILY,
    siglip::FAMILY,
];

/// How the families are written as GGUF.
pub(crate) fn gguf_forms() -> Forms {
    Forms {
        decoders: FAMILIES.iter().filter_map(|family| family.gguf_decoder.as_ref()).collect(),
        projectors: FAMILIES.iter().filter_map(|family| family.gguf_projector.as_ref()).collect(),
    }
}

/// The family that a config describes, with nothing added to it.
pub(crate) fn find(config: &Value) -> Result<&'static Family> {
    let family = of_type(config["model_type"].as_str().unwrap_or("(none)"))?;
    foreign::refuse(config, family)?;
    Ok(family)
}

fn of_type(model_type: &str) -> Result<&'static Family> {
    FAMILIES.iter().find(|family| family.model_types.contains(&model_type)).ok_or_else(|| {
        let known: Vec<String> =
            FAMILIES.iter().map(|family| format!("{} ({})", family.name, family.model_types.join(", "))).collect();
        let message = format!("the model_type {model_type:?} is not supported. Supported: {}", known.join(", "));
        ErrorCode::UnsupportedModel.with(message)
    })
}

/// The decoder that a vision model's text config names. Without a name it is Llama.
fn decoder_kind(text_config: &Value) -> Result<&'static DecoderKind> {
    let name = text_config["model_type"].as_str().unwrap_or("llama");
    let kind = of_type(name).ok().and_then(|family| family.decoder);
    kind.ok_or_else(|| unsupported(&format!("a decoder of the type {name:?},")))
}

/// Takes `layer_types` out of a decoder's whole config, and says for each layer whether it has the second of the two
/// `types`. Without that key, `usual` says so.
fn layer_types(config: &mut Value, types: [&str; 2], usual: impl Fn(u32) -> bool) -> Result<Vec<bool>> {
    #[derive(Deserialize)]
    struct Layers {
        num_hidden_layers: u32,
        layer_types: Option<Vec<String>>,
    }
    let Layers { num_hidden_layers: count, layer_types } = read_config("config.json", config)?;
    config["layer_types"] = Value::Null;
    let Some(listed) = layer_types else { return Ok((0..count.min(Layer::MAX_LAYERS)).map(usual).collect()) };
    if let Some(other) = listed.iter().find(|name| !types.contains(&name.as_str())) {
        return Err(unsupported(&format!("a layer of the type {other:.100?},")));
    }
    if listed.len() != count as usize || count > Layer::MAX_LAYERS {
        return Err(Error::in_file("config.json", format!("has {} layer_types for {count} layers", listed.len())));
    }
    Ok(listed.iter().map(|name| name == types[1]).collect())
}

/// Whether two values are equal as in Python, where 1 is 1.0 and 0 is false.
fn is_same(a: &Value, b: &Value) -> bool {
    let number = |value: &Value| value.as_f64().or(value.as_bool().map(f64::from));
    a == b || number(a).is_some_and(|a| Some(a) == number(b))
}

/// Refuses a config in which a key has another value than the one that is supported. An omitted key passes.
fn require(config: &Value, supported: &Value) -> Result<()> {
    let mut keys = supported.as_object().into_iter().flatten();
    match keys.find(|(key, value)| !config[key].is_null() && !is_same(&config[key], value)) {
        Some((key, value)) => Err(unsupported(&format!("{key} {}, rather than {value},", config[key]))),
        None => Ok(()),
    }
}

/// Refuses a config whose `part` has another `model_type` than these. An omitted one passes.
fn require_type(config: &Value, part: &str, known: &[&str]) -> Result<()> {
    match &config[part]["model_type"] {
        Value::Null => Ok(()),
        Value::String(name) if known.contains(&name.as_str()) => Ok(()),
        other => Err(unsupported(&format!("the model_type {other} in its {part},"))),
    }
}

fn unsupported(what: &str) -> crate::Error {
    ErrorCode::UnsupportedModel.with(format!("this checkpoint has {what} which is not supported"))
}
