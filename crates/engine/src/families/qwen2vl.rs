//! Qwen2-VL: the plainest of the Qwen vision models.

use serde::Deserialize;
use serde_json::{Value, json};

use super::qwen_vision::gguf::{self, Generation};
use super::qwen_vision::{self, Config, NAMES};
use super::{Build, Family, qwen2, require_type, unsupported};
use crate::Result;
use crate::checkpoint::gguf::{DecoderForm, Projector, ProjectorForm};
use crate::model::{Builder, Decoder, DecoderKind, Model};

pub(super) const FAMILY: Family = Family {
    name: "Qwen2-VL",
    model_types: &["qwen2_vl"],
    classes: &["Qwen2VLForConditionalGeneration"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: Some(DecoderForm::plain("qwen2vl", "qwen2")),
    gguf_projector: Some(ProjectorForm { kind: "qwen2vl_merger", adopt: adopt_projector }),
};

const DECODER: DecoderKind = DecoderKind {
    defaults: || {
        json!({
            "hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80, "num_attention_heads": 64,
            "num_key_value_heads": 8, "max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
            "vocab_size": 152064, "sliding_window": 4096,
        })
    },
    ..qwen2::QWEN2
};

#[derive(Deserialize)]
struct Widths {
    embed_dim: u32,
    mlp_ratio: f64,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &["qwen2_vl_text", "qwen2_vl"])?;
    require_type(root, "vision_config", &["qwen2_vl", "qwen2_vl_vision"])?;
    let decoder = load_decoder(builder)?;
    let config = Config::<Widths>::read(root, &json!({"embed_dim": 1280, "mlp_ratio": 4, "hidden_act": "quick_gelu"}))?;
    let Widths { embed_dim, mlp_ratio } = config.own;
    let design = config.design(NAMES, embed_dim, (f64::from(embed_dim) * mlp_ratio) as u32)?;
    qwen_vision::build(builder, decoder, design)
}

pub(super) fn load_decoder(builder: &mut Builder<'_>) -> Result<Decoder> {
    let root = &builder.checkpoint.config;
    let decoder = Decoder::load(builder, root.get("text_config").unwrap_or(root), &DECODER)?;
    if decoder.rope.interleaves { Err(unsupported("mrope_interleaved in its RoPE settings,")) } else { Ok(decoder) }
}

/// What its mmproj files have in common with Qwen2.5-VL's.
pub(super) const GENERATION: Generation<'static> = Generation {
    model_type: "qwen2_vl",
    parts: &[],
    starts: &[("v.post_ln.", "visual.merger.ln_q."), ("mm.", "visual.merger.mlp.")],
    pixels: [3136, 12_845_056],
    vision_config: Value::Null,
};

fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    let tower = &projector.vision_config;
    let widths = tower["intermediate_size"].as_f64().zip(tower["hidden_size"].as_f64());
    // The half keeps the inner width from being rounded down when it is worked out again.
    let mlp_ratio = widths.map(|(inner, width)| (inner + 0.5) / width);
    let vision_config = json!({"embed_dim": tower["hidden_size"], "mlp_ratio": mlp_ratio});
    gguf::adopt(projector, &Generation { vision_config, ..GENERATION })
}
