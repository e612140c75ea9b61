//! Qwen3: Llama's layout, with an RMS norm on each head of the queries and of the keys.

use serde_json::json;

use super::llama::LLAMA;
use super::{Build, Family, qwen2};
use crate::Result;
use crate::checkpoint::gguf::DecoderForm;
use crate::model::{Biases, Builder, Decoder, DecoderKind, LayerNames, Model};

pub(super) const FAMILY: Family = Family {
    name: "Qwen3",
    model_types: &["qwen3"],
    classes: &["Qwen3ForCausalLM", "Qwen3Model"],
    reads: &[],
    sees: false,
    build: Build::Chat(build),
    decoder: Some(&QWEN3),
    gguf_decoder: Some(DecoderForm::plain("qwen3", "qwen3")),
    gguf_projector: None,
};

pub(super) const QWEN3: DecoderKind = DecoderKind {
    layer: LayerNames { head_norms: Some(["self_attn.q_norm", "self_attn.k_norm"]), ..LLAMA.layer },
    biases: |config| Biases { mlp: false, ..(LLAMA.biases)(config) },
    defaults: || {
        json!({
            "intermediate_size": 22016, "head_dim": 128, "max_position_embeddings": 32768, "vocab_size": 151936,
            "sliding_window": 4096,
        })
    },
    ..LLAMA
};

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let decoder = Decoder::load(builder, &builder.checkpoint.config, &QWEN3)?;
    Ok(Model::text(decoder, qwen2::STOPS))
}
