//! Qwen2: Llama's layout, with biases on queries, keys and values.

use serde_json::json;

use super::llama::LLAMA;
use super::{Build, Family};
use crate::Result;
use crate::checkpoint::gguf::DecoderForm;
use crate::model::{Biases, Builder, Decoder, DecoderKind, Model};

pub(super) const FAMILY: Family = Family {
    name: "Qwen2",
    model_types: &["qwen2"],
    classes: &["Qwen2ForCausalLM", "Qwen2Model"],
    reads: &[],
    sees: false,
    build: Build::Chat(build),
    decoder: Some(&QWEN2),
    gguf_decoder: Some(DecoderForm::plain("qwen2", "qwen2")),
    gguf_projector: None,
};

pub(super) const QWEN2: DecoderKind = DecoderKind {
    biases: |_| Biases { qkv: true, ..Biases::default() },
    defaults: || json!({"intermediate_size": 22016, "max_position_embeddings": 32768, "vocab_size": 151936, "sliding_window": 4096}),
    ..LLAMA
};
pub(super) const STOPS: &[&str] = &["<|im_end|>", "<|endoftext|>"];

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let decoder = Decoder::load(builder, &builder.checkpoint.config, &QWEN2)?;
    Ok(Model::text(decoder, STOPS))
}
