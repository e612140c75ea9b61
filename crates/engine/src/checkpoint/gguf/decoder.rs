//! A GGUF file's language model.

use serde_json::{Value, json};

use super::{Gguf, unsupported};
use crate::Result;
use crate::checkpoint::tensors::Tensors;

const STARTS: &[(&str, &str)] = &[
    ("token_embd.", "model.embed_tokens."),
    ("output_norm.", "model.norm."),
    ("output.", "lm_head."),
    ("blk.", "model.layers."),
];
const PARTS: &[(&str, &str)] = &[
    ("attn_norm", "input_layernorm"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_q_norm", "self_attn.q_norm"),
    ("attn_k_norm", "self_attn.k_norm"),
    ("attn_output", "self_attn.o_proj"),
    ("ffn_norm", "post_attention_layernorm"),
    ("ffn_gate", "mlp.gate_proj"),
    ("ffn_up", "mlp.up_proj"),
    ("ffn_down", "mlp.down_proj"),
];
const KEYS: &[(&str, &str)] = &[
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_hidden_layers", "block_count"),
    ("num_attention_heads", "attention.head_count"),
    ("num_key_value_heads", "attention.head_count_kv"),
    ("head_dim", "attention.key_length"),
    ("max_position_embeddings", "context_length"),
    ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    ("rope_theta", "rope.freq_base"),
];

/// How the converter writes one architecture.
pub(crate) struct DecoderForm {
    /// Its `general.architecture`.
    pub architecture: &'static str,
    /// The `model_type` whose layout the tensors have once they are renamed.
    pub model_type: &'static str,
    /// Whether the rows of queries and keys are reordered, so that each dimension lies beside its rotary partner.
    pub pairs_are_adjacent: bool,
    /// Its own starts of tensors' names, each with that in the checkpoint.
    pub starts: &'static [(&'static str, &'static str)],
    /// The same for words within a layer's names. They go before the usual ones.
    pub parts: &'static [(&'static str, &'static str)],
    /// Adds its own keys to the config.
    pub adapt: fn(&mut Gguf, &mut Value),
}

impl DecoderForm {
    /// One with nothing of its own.
    pub const fn plain(architecture: &'static str, model_type: &'static str) -> Self {
        Self { architecture, model_type, pairs_are_adjacent: false, starts: &[], parts: &[], adapt: |_, _| {} }
    }
}

fn form_of<'a>(gguf: &Gguf, forms: &[&'a DecoderForm]) -> Result<&'a DecoderForm> {
    let architecture = gguf.metadata["general.architecture"].as_str().unwrap_or("(none)");
    if architecture == "clip" {
        return Err(crate::Error::in_file(&gguf.file, "is a vision projector; give it as mmproj, beside its model"));
    }
    forms.iter().copied().find(|form| form.architecture == architecture).ok_or_else(|| {
        let known: Vec<&str> = forms.iter().map(|form| form.architecture).collect();
        unsupported(format!("the architecture {architecture:?}, rather than one of {}", known.join(", ")))
    })
}

/// Moves its tensors to `tensors`, and returns its config.
pub(super) fn adopt(gguf: &mut Gguf, tensors: &mut Tensors, forms: &[&DecoderForm]) -> Result<Value> {
    let &DecoderForm { architecture, model_type, pairs_are_adjacent, starts, parts, adapt } = form_of(gguf, forms)?;
    let (starts, parts) = ([starts, STARTS].concat(), [parts, PARTS].concat());
    let value = |key: &str| gguf.setting(key);
    let mut config = gguf.config(&format!("{architecture}."), KEYS);
    (config["model_type"], config["tie_word_embeddings"]) = (model_type.into(), true.into());
    config["num_key_value_heads"] = config.get("num_key_value_heads").unwrap_or(&config["num_attention_heads"]).clone();
    // In llama.cpp, a factor without a type scales linearly.
    let (kind, factor) = (value("rope.scaling.type"), value("rope.scaling.factor"));
    let kind = kind.as_str().or(factor.as_f64().filter(|&factor| factor > 1.0).map(|_| "linear"));
    if let Some(kind) = kind.filter(|&kind| kind != "none") {
        config["rope_scaling"] = json!({"rope_type": kind, "factor": factor});
    } else if value("rope.scale_linear").as_f64().is_some_and(|factor| factor != 0.0 && factor != 1.0) {
        config["rope_scaling"] = json!({"rope_type": "linear", "factor": value("rope.scale_linear")});
    } else if let Some([time, rows, columns, ..]) = value("rope.dimension_sections").as_array().map(Vec::as_slice) {
        config["rope_scaling"] = json!({"mrope_section": [time, rows, columns]});
    }
    let size = config["head_dim"]
        .as_u64()
        .or_else(|| config["hidden_size"].as_u64()?.checked_div(config["num_attention_heads"].as_u64()?));
    let is_partial = value("rope.dimension_count").as_u64().is_some_and(|turned| Some(turned) != size);
    adapt(gguf, &mut config);
    if is_partial && config["partial_rotary_factor"].is_null() {
        return Err(unsupported("RoPE on a part of each head"));
    }

    let is_known = |name: &&String| {
        !name.starts_with("blk.") || parts.iter().any(|(part, _)| name.split('.').nth(2) == Some(part))
    };
    if let Some(name) = gguf.tensors.keys().find(|name| !is_known(name)) {
        return Err(unsupported(format!("the tensor {name}")));
    }
    if let Some(size) = size.filter(|size| pairs_are_adjacent && (2..=1024).contains(size) && size % 2 == 0) {
        for (_, stored) in
            gguf.tensors.iter_mut().filter(|(name, _)| name.contains(".attn_q.") || name.contains(".attn_k."))
        {
            stored.rows = stored.rows.clone().map(|rows| rows.part_rotary(size as u32));
        }
    }
    gguf.rename(&starts, &parts, tensors);
    Ok(config)
}

/// What `generation_config.json` would say.
pub(super) fn generation(gguf: &Gguf) -> Value {
    let keys = [
        ("temperature", "temp"),
        ("top_k", "top_k"),
        ("top_p", "top_p"),
        ("min_p", "min_p"),
        ("repetition_penalty", "penalty_repeat"),
    ];
    let mut config = gguf.config("general.sampling.", &keys);
    config["do_sample"] = config.get("temperature").is_some().into();
    // A file names one stop token, which for many chat models is not the one that ends a turn.
    let template = gguf.metadata["tokenizer.chat_template"].as_str().unwrap_or_default();
    let tokens = gguf.metadata["tokenizer.ggml.tokens"].as_array().into_iter().flatten().zip(0..);
    let ends_turns = |token: &str| {
        ["<|im_end|>", "<|eot_id|>", "<|eom_id|>", "<end_of_utterance>"].contains(&token) && template.contains(token)
    };
    let ends = tokens.filter(|(token, _)| token.as_str().is_some_and(ends_turns)).map(|(_, id)| id);
    let named = ["eos", "eot", "eom"]
        .into_iter()
        .filter_map(|name| gguf.metadata[format!("tokenizer.ggml.{name}_token_id")].as_u64());
    config["eos_token_id"] = named.chain(ends).collect();
    config
}
