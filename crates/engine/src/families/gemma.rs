//! What Gemma 3 and 4 share: a norm on each side of a branch, windows in most layers, and tokens that average patches.

use ocellus_plan::{BufferId, Columns, Combine, Epilogue, Function, Linear, Norm};
use serde::Deserialize;
use serde_json::{Value, json};

use super::qwen3::QWEN3;
use super::{layer_types, require, unsupported};
use crate::base::{overlay, read_config};
use crate::checkpoint::gguf::Gguf;
use crate::model::{Builder, Decoder, DecoderKind, LayerNames, Rope, Scratch, Tower};
use crate::{Error, Result};

pub(super) const LAYER_TYPES: [&str; 2] = ["sliding_attention", "full_attention"];

pub(super) const DECODER: DecoderKind = DecoderKind {
    layer: LayerNames {
        mlp_norm: "pre_feedforward_layernorm",
        output_norms: Some(["post_attention_layernorm", "post_feedforward_layernorm"]),
        ..QWEN3.layer
    },
    defaults: || {
        json!({
            "hidden_size": 2304, "intermediate_size": 9216, "num_attention_heads": 8, "num_key_value_heads": 4,
            "head_dim": 256, "hidden_activation": "gelu_pytorch_tanh", "max_position_embeddings": 131_072,
            "tie_word_embeddings": true, "sliding_window_pattern": 6, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
        })
    },
    ..QWEN3
};

pub(super) const GGUF_PARTS: &[(&str, &str)] = &[
    ("ffn_norm", DECODER.layer.mlp_norm),
    ("post_attention_norm", "post_attention_layernorm"),
    ("post_ffw_norm", "post_feedforward_layernorm"),
    ("inp_gate", "per_layer_input_gate"),
    ("proj", "per_layer_projection"),
    ("post_norm", "post_per_layer_input_norm"),
    ("layer_output_scale", "layer_scalar"),
];

#[derive(Deserialize)]
struct Config {
    head_dim: u32,
    max_position_embeddings: u32,
    sliding_window: std::num::NonZeroU32,
    sliding_window_pattern: std::num::NonZeroU32,
    final_logit_softcapping: Option<f32>,
}

/// What a config says beyond what every decoder's does.
pub(super) struct Design {
    /// For each layer, whether it sees all tokens.
    pub is_global: Vec<bool>,
    pub window: u32,
    window_rope: Rope,
    logit_cap: Option<f32>,
}

impl Design {
    /// Takes it out of a `whole` config. What is left has the RoPE settings of the global layers.
    pub fn take(whole: &mut Value) -> Result<Self> {
        require(whole, &json!({"use_bidirectional_attention": false}))?;
        let config: Config = read_config("config.json", whole)?;
        if let Some(cap) = config.final_logit_softcapping.filter(|cap| !(1e-3..=1e6).contains(cap)) {
            return Err(unsupported(&format!("final_logit_softcapping {cap},")));
        }
        let is_global = layer_types(whole, LAYER_TYPES, |layer| (layer + 1) % config.sliding_window_pattern == 0)?;
        whole["hidden_act"] = whole["hidden_activation"].take();

        let by_type = whole["rope_parameters"].take();
        if !by_type.is_null()
            && !by_type.as_object().is_some_and(|all| all.keys().all(|key| LAYER_TYPES.contains(&&**key)))
        {
            return Err(Error::in_file("config.json", "has rope_parameters that are not given by the type of layer"));
        }
        whole["rope_parameters"] = overlay(json!({}), by_type["full_attention"].as_object());
        let local =
            json!({"rope_theta": whole["rope_local_base_freq"], "rope_parameters": by_type["sliding_attention"]});
        let window_rope = Rope::new(&local, config.head_dim, config.max_position_embeddings)?;
        Ok(Self {
            is_global,
            window: config.sliding_window.get(),
            window_rope,
            logit_cap: config.final_logit_softcapping,
        })
    }

    /// The window of a layer, if it has one.
    pub fn window_of(&self, layer: u32) -> Option<u32> {
        (!self.is_global[layer as usize]).then_some(self.window.min(1 << 24))
    }

    /// Gives a loaded decoder the rest.
    pub fn finish(self, mut decoder: Decoder) -> Decoder {
        decoder.embedding_factor = (decoder.spec.width as f32).sqrt();
        decoder.window_rope = Some(self.window_rope);
        decoder.logit_cap = self.logit_cap;
        decoder
    }
}

/// Has a tower make a token of the mean of each `group` of its stream's rows, and returns their buffer.
pub(super) fn pool(builder: &mut Builder<'_>, tower: &Tower, group: u32, norm: &Norm, projection: &Linear) -> BufferId {
    let (width, Scratch { stream, narrow, .. }) = (tower.spec.width, tower.scratch);
    let output = tower.tokens(builder, tower.rows / group, projection.matrix.rows);
    tower.change_rows(builder);
    let program = tower.record(builder);
    program.map(
        width,
        Columns::of(stream, group * width),
        Function::Mean(group),
        Combine::Replace,
        Columns::of(narrow, width),
    );
    program.norm(norm, width, narrow, stream);
    program.linear(stream, projection, Epilogue::write(output));
    output
}

/// Adds what both generations' GGUF files have to their config.
pub(super) fn adapt_gguf(file: &Gguf, config: &mut Value) {
    config["rope_local_base_freq"] = file.setting("rope.freq_base_swa");
    config["final_logit_softcapping"] =
        json!(file.setting("final_logit_softcapping").as_f64().filter(|&cap| cap != 0.0));
    config["sliding_window"] = file.setting("attention.sliding_window");
    match file.setting("attention.sliding_window_pattern") {
        Value::Array(slides) => {
            config["layer_types"] = slides.iter().map(|slides| LAYER_TYPES[usize::from(*slides == false)]).collect();
        }
        _ if config["sliding_window"].is_null() => config["sliding_window_pattern"] = 1.into(),
        period => config["sliding_window_pattern"] = period,
    }
}
