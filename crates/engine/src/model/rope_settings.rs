//! A config's RoPE settings. Each has its effect, or is refused by name.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::base::read_config;
use crate::{Error, ErrorCode, Result};

/// The keys of `rope_scaling`, or of its newer spelling `rope_parameters`.
#[derive(Deserialize)]
struct Parameters {
    rope_type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
    mrope_section: Option<[u16; 3]>,
    #[serde(default)]
    mrope_interleaved: bool,
    /// GGUF's form of `llama3`: what each pair's frequency is divided by.
    #[serde(default)]
    factors: Vec<f32>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scaling {
    None,
    Linear,
    /// Past the trained length, the base grows with the sequence.
    Dynamic,
    /// Waves that fit `trained` positions more than `high` times stay, those that fit less than `low` times
    /// are slowed, and the rest blend.
    Banded {
        low: f32,
        high: f32,
        trained: f32,
    },
}

pub(super) struct Settings {
    pub theta: f32,
    pub scaling: Scaling,
    pub factor: f32,
    pub divisors: Vec<f32>,
    pub sections: Option<[u16; 3]>,
    pub interleaves: bool,
}

impl Settings {
    pub fn read(config: &Value) -> Result<Self> {
        let mut given = gather(config)?;
        if !config["rope_theta"].is_null() {
            given.entry("rope_theta").or_insert_with(|| config["rope_theta"].clone());
        }
        let parameters: Parameters = read_config("config.json", &given.clone().into())?;
        let kind = parameters.rope_type.as_deref().unwrap_or("default");
        let needed = |value: Option<f32>, key: &str| {
            value.ok_or_else(|| {
                Error::in_file("config.json", format!("lacks {key}, which RoPE of the type {kind:?} needs"))
            })
        };
        let (scaling, own_keys): (_, &[&str]) = match kind {
            "default" => (Scaling::None, &[]),
            "factors" => (Scaling::None, &["factors"]),
            "linear" => (Scaling::Linear, &["factor"]),
            "dynamic" => (Scaling::Dynamic, &["factor"]),
            "llama3" => {
                let keys = &["low_freq_factor", "high_freq_factor", "original_max_position_embeddings", "factor"];
                let low = needed(parameters.low_freq_factor, keys[0])?;
                let high = needed(parameters.high_freq_factor, keys[1])?;
                let trained = needed(parameters.original_max_position_embeddings, keys[2])?;
                (Scaling::Banded { low, high, trained }, keys)
            }
            _ => return Err(unsupported(&format!("RoPE scaling of the type {kind:.100?}"))),
        };
        let changes_nothing = |key: &str, value: &Value| match key {
            "factor" | "partial_rotary_factor" | "attention_factor" => value.as_f64() == Some(1.0),
            "original_max_position_embeddings" => *value == config["max_position_embeddings"],
            _ => false,
        };
        let is_used = |key: &str| {
            ["rope_type", "rope_theta", "mrope_section", "mrope_interleaved"].contains(&key) || own_keys.contains(&key)
        };
        if let Some((key, _)) = given.iter().find(|(key, value)| !is_used(key) && !changes_nothing(key, value)) {
            return Err(unsupported(&format!("the setting {key:.100} for RoPE of the type {kind:?}")));
        }
        Ok(Self {
            theta: parameters.rope_theta.unwrap_or(10_000.0),
            scaling,
            factor: if scaling == Scaling::None { 1.0 } else { needed(parameters.factor, "factor")? },
            divisors: parameters.factors,
            sections: parameters.mrope_section,
            interleaves: parameters.mrope_interleaved,
        })
    }
}

/// The keys under all of their spellings, which must agree.
fn gather(config: &Value) -> Result<Map<String, Value>> {
    let mut all = Map::new();
    for name in ["rope_parameters", "rope_scaling"] {
        let given: Map<String, Value> = read_config(&format!("config.json's {name}"), &config[name])?;
        for (key, value) in given.into_iter().filter(|(_, value)| !value.is_null()) {
            let key = if key == "type" { "rope_type".to_owned() } else { key };
            // Qwen2-VL's name for the default type.
            let value = if value == "mrope" { "default".into() } else { value };
            let earlier = all.insert(key.clone(), value.clone());
            if earlier.is_some_and(|earlier| {
                earlier != value && (earlier.as_f64().is_none() || earlier.as_f64() != value.as_f64())
            }) {
                return Err(Error::in_file(
                    "config.json",
                    format!("gives RoPE's {key:.100} twice, with different values"),
                ));
            }
        }
    }
    Ok(all)
}

fn unsupported(what: &str) -> Error {
    ErrorCode::UnsupportedModel.with(format!("{what} is not supported"))
}
