//! Llama, and the models that share its layout, such as SmolLM2.

use crate::Result;
use crate::load::Builder;
use crate::model::{BlockNames, Decoder, DecoderNames, Model};

pub(super) const NAMES: DecoderNames<'static> = DecoderNames {
    body: "model.",
    embedding: "embed_tokens",
    head: "lm_head",
    block: BlockNames {
        attention_norm: "input_layernorm",
        qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        attention_output: "self_attn.o_proj",
        mlp_norm: "post_attention_layernorm",
        gate: Some("mlp.gate_proj"),
        up: "mlp.up_proj",
        down: "mlp.down_proj",
    },
};

pub(super) fn build(builder: &mut Builder<'_>) -> Result<Model> {
    Ok(Model { decoder: Decoder::load(builder, &builder.checkpoint.config, NAMES)?, vision: None })
}
