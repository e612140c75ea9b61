//! The supported architectures. A family is one file and one line of [`FAMILIES`].

mod llama;
mod smolvlm;

use serde_json::Value;

use crate::load::Builder;
use crate::model::Model;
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
