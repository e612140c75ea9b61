//! Llama 2 and 3, and the models that share their layout, such as SmolLM2.

use serde_json::json;

use super::{Build, Family};
use crate::Result;
use crate::checkpoint::gguf::DecoderForm;
use crate::model::{Biases, Builder, Decoder, DecoderKind, LayerNames, Model, OutputGains, Qkv, Style};

pub(super) const FAMILY: Family = Family {
    name: "Llama",
    model_types: &["llama"],
    classes: &["LlamaForCausalLM", "LlamaModel"],
    reads: &[],
    sees: false,
    build: Build::Chat(build),
    decoder: Some(&LLAMA),
    gguf_decoder: Some(DecoderForm { pairs_are_adjacent: true, ..DecoderForm::plain("llama", "llama") }),
    gguf_projector: None,
};

pub(super) const LLAMA: DecoderKind = DecoderKind {
    embedding: "embed_tokens",
    head: "lm_head",
    norm: "norm",
    norms_add_one: false,
    layer: LayerNames {
        attention_norm: "input_layernorm",
        qkv: Qkv::Separate(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
        head_norms: None,
        attention_output: "self_attn.o_proj",
        mlp_norm: "post_attention_layernorm",
        gate: Some("mlp.gate_proj"),
        up: "mlp.up_proj",
        down: "mlp.down_proj",
        output_norms: None,
        gains: OutputGains::None,
    },
    biases: |config| {
        let attention = config["attention_bias"] == true;
        Biases { qkv: attention, attention_output: attention, mlp: config["mlp_bias"] == true }
    },
    defaults: || json!({}),
};

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    Ok(Model {
        decoder: Decoder::load(builder, &builder.checkpoint.config, &LLAMA)?,
        vision: None,
        style: Style::text(),
    })
}
