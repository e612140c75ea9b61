//! Rotary position embeddings, as tables of angles for the kernels.

use std::f32::consts::TAU;

use serde::Deserialize;
use serde_json::Value;

use crate::load::read_config;
use crate::{Error, ErrorCode, Result};

/// `rope_scaling`, or its newer spelling `rope_parameters`.
#[derive(Deserialize)]
struct Parameters {
    rope_type: Option<String>,
    r#type: Option<String>,
    rope_theta: Option<f32>,
    factor: Option<f32>,
    low_freq_factor: Option<f32>,
    high_freq_factor: Option<f32>,
    original_max_position_embeddings: Option<f32>,
}

pub(crate) struct Rope {
    /// Radians a position, for each pair of dimensions.
    frequencies: Vec<f32>,
}

impl Rope {
    /// `theta` is the base where the config gives none.
    pub fn new(config: &Value, head_size: u32, theta: f32) -> Result<Self> {
        let given = [&config["rope_parameters"], &config["rope_scaling"]].into_iter().find(|value| !value.is_null());
        let parameters: Parameters = read_config("config.json", given.unwrap_or(&Value::Null))?;
        let theta = parameters.rope_theta.or(config["rope_theta"].as_f64().map(|theta| theta as f32)).unwrap_or(theta);
        let factor = parameters.factor.unwrap_or(1.0);
        let plain = (0..head_size / 2).map(|pair| 1.0 / theta.powf((2 * pair) as f32 / head_size as f32));
        let frequencies: Vec<f32> = match parameters.rope_type.as_deref().or(parameters.r#type.as_deref()) {
            None | Some("default") => plain.collect(),
            Some("linear") => plain.map(|frequency| frequency / factor).collect(),
            Some("llama3") => {
                let (low, high) =
                    (parameters.low_freq_factor.unwrap_or(1.0), parameters.high_freq_factor.unwrap_or(4.0));
                let trained = parameters.original_max_position_embeddings.unwrap_or(8192.0);
                // Waves that fit the trained context often stay, those that hardly fit are slowed, and the rest blend.
                let blend = |frequency: f32| ((trained * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                plain
                    .map(|frequency| (1.0 - blend(frequency)) * frequency / factor + blend(frequency) * frequency)
                    .collect()
            }
            Some(other) => {
                return Err(
                    ErrorCode::UnsupportedModel.with(format!("RoPE scaling of the type {other:?} is not supported"))
                );
            }
        };
        if !frequencies.iter().all(|frequency| frequency.is_finite()) {
            return Err(Error::in_file("config.json", "has RoPE settings that give no finite frequencies"));
        }
        Ok(Self { frequencies })
    }

    /// The cosine and sine of each pair at each of the first `count` positions. The host computes
    /// them because WGSL's `cos` is only accurate up to pi. The angle is an `f32`, as the reference's is.
    pub fn table(&self, count: u32) -> Vec<[f32; 2]> {
        let angles =
            (0..count).flat_map(|position| self.frequencies.iter().map(move |frequency| position as f32 * frequency));
        angles.map(|angle| [angle.cos(), angle.sin()]).collect()
    }
}
