//! InternLM2: Llama under other names, with queries, keys and values in one tensor.

use serde_json::json;

use super::{Build, Family};
use crate::Result;
use crate::checkpoint::gguf::DecoderForm;
use crate::model::{Biases, Builder, Decoder, DecoderKind, LayerNames, Model, OutputGains, Qkv};

pub(super) const FAMILY: Family = Family {
    name: "InternLM2",
    model_types: &["internlm2"],
    classes: &["InternLM2ForCausalLM", "InternLM2Model"],
    reads: &[],
    sees: false,
    build: Build::Chat(build),
    decoder: Some(&INTERNLM2),
    // The converter gives it the layout of Llama.
    gguf_decoder: Some(DecoderForm { pairs_are_adjacent: true, ..DecoderForm::plain("internlm2", "llama") }),
    gguf_projector: None,
};

pub(super) const INTERNLM2: DecoderKind = DecoderKind {
    embedding: "tok_embeddings",
    head: "output",
    norm: "norm",
    norms_add_one: false,
    layer: LayerNames {
        attention_norm: "attention_norm",
        qkv: Qkv::Grouped("attention.wqkv"),
        head_norms: None,
        attention_output: "attention.wo",
        mlp_norm: "ffn_norm",
        gate: Some("feed_forward.w1"),
        up: "feed_forward.w3",
        down: "feed_forward.w2",
        output_norms: None,
        gains: OutputGains::None,
    },
    biases: |config| {
        let attention = config["bias"] != false;
        Biases { qkv: attention, attention_output: attention, mlp: false }
    },
    defaults: || json!({"vocab_size": 103168}),
};

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let decoder = Decoder::load(builder, &builder.checkpoint.config, &INTERNLM2)?;
    Ok(Model::text(decoder, &["<|im_end|>"]))
}
