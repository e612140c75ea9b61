//! Llama 2 and 3, and the models that share their layout, such as SmolLM2.

use serde_json::json;

use crate::Result;
use crate::load::Builder;
use crate::model::{Biases, BlockNames, Decoder, DecoderKind, Model, OutputGains, Qkv};
use crate::prompt::Style;

pub(super) const LLAMA: DecoderKind = DecoderKind {
    embedding: "embed_tokens",
    head: "lm_head",
    block: BlockNames {
        attention_norm: "input_layernorm",
        qkv: Qkv::Separate(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
        attention_output: "self_attn.o_proj",
        mlp_norm: "post_attention_layernorm",
        gate: Some("mlp.gate_proj"),
        up: "mlp.up_proj",
        down: "mlp.down_proj",
        gains: OutputGains::None,
    },
    biases: |config| {
        let attention = config["attention_bias"] == true;
        Biases { qkv: attention, attention_output: attention, mlp: config["mlp_bias"] == true }
    },
    defaults: || json!({}),
};

pub(super) fn build(builder: &mut Builder<'_>) -> Result<Model> {
    Ok(Model {
        decoder: Decoder::load(builder, &builder.checkpoint.config, &LLAMA)?,
        vision: None,
        style: Style::text(),
    })
}
