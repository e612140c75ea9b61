//! Gemma 4 E2B and E4B: Gemma 3's layers with an input of their own for each token, the last of which borrow their keys.

mod clipped;
mod per_layer;
mod vision;

use std::cell::Cell;

use ocellus_plan::{Heads, KvCache};
use serde::Deserialize;
use serde_json::{Value, json};

use super::gemma::{self, Design};
use super::{Build, Family, require, require_type, unsupported};
use crate::base::{overlay, read_config};
use crate::checkpoint::gguf::{DecoderForm, Gguf, ProjectorForm};
use crate::model::{AttentionForm, Builder, Decoder, DecoderKind, LayerSpec, Model};
use crate::{Error, Result};
use per_layer::PerLayer;

pub(super) const FAMILY: Family = Family {
    name: "Gemma 4",
    model_types: &["gemma4"],
    classes: &["Gemma4ForConditionalGeneration"],
    reads: &["final_logit_softcapping"],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: Some(ProjectorForm { kind: "gemma4v", adopt: vision::adopt_projector }),
};

pub(super) const TEXT_FAMILY: Family = Family {
    name: "Gemma 4 text",
    model_types: &["gemma4_text"],
    classes: &["Gemma4ForCausalLM"],
    sees: false,
    build: Build::Chat(|builder| {
        let decoder = load_decoder(builder, &builder.checkpoint.config)?;
        Ok(Model::text(decoder, STOPS))
    }),
    gguf_decoder: Some(DecoderForm {
        starts: &[
            ("per_layer_token_embd.", "model.embed_tokens_per_layer."),
            ("per_layer_model_proj.", "model.per_layer_model_projection."),
            ("per_layer_proj_norm.", "model.per_layer_projection_norm."),
        ],
        parts: gemma::GGUF_PARTS,
        adapt: adapt_gguf,
        ..DecoderForm::plain("gemma4", "gemma4_text")
    }),
    gguf_projector: None,
    ..FAMILY
};

const STOPS: &[&str] = &["<turn|>", "<|tool_response>"];

const DECODER: DecoderKind = DecoderKind {
    defaults: || {
        let own = json!({
            "num_hidden_layers": 30, "vocab_size": 262_144, "sliding_window": 512, "global_head_dim": 512,
            "hidden_size_per_layer_input": 256, "vocab_size_per_layer_input": 262_144, "num_kv_shared_layers": 0,
            "use_double_wide_mlp": false,
            "rope_parameters": {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}},
        });
        overlay((gemma::DECODER.defaults)(), own.as_object())
    },
    ..gemma::DECODER
};

#[derive(Deserialize)]
struct Config {
    head_dim: u32,
    global_head_dim: u32,
    num_kv_shared_layers: usize,
    use_double_wide_mlp: bool,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &["gemma4_text"])?;
    require_type(root, "vision_config", &["gemma4_vision"])?;
    let decoder = load_decoder(builder, &root["text_config"])?;
    builder.do_without("model.audio_tower.");
    builder.do_without("model.embed_audio.");
    vision::build(builder, decoder)
}

fn load_decoder(builder: &mut Builder<'_>, text_config: &Value) -> Result<Decoder> {
    let mut whole = DECODER.completed(text_config);
    require(&whole, &json!({"enable_moe_block": false, "attention_k_eq_v": false}))?;
    let mut design = Design::take(&mut whole)?;
    // The reference does so whatever the config says.
    if let Some(last) = design.is_global.last_mut() {
        *last = true;
    }
    take_global_head_size(&mut whole, &design)?;
    let config: Config = read_config("config.json", &whole)?;
    whole["head_dim"] = config.global_head_dim.into();
    spell_out_proportional_rope(&mut whole["rope_parameters"], config.global_head_dim);

    let layers = design.is_global.len();
    let first_borrower = layers.saturating_sub(config.num_kv_shared_layers);
    let per_layer = PerLayer::new(&whole, layers as u32)?;
    // Scores are not scaled, since trained gains keep them small. Random gains do not, and make the layers chaotic.
    let is_synthetic = builder.checkpoint.is_synthetic();
    // The cache of the last layer with a window that has one, and that of the last global one.
    let latest_caches: [Cell<Option<KvCache>>; 2] = Default::default();
    let mut decoder = Decoder::load_with(builder, &whole, &DECODER, &|builder, site| {
        let (window, borrows_keys) = (design.window_of(site.index), site.index as usize >= first_borrower);
        let size = if window.is_some() { config.head_dim } else { config.global_head_dim };
        let spec = LayerSpec {
            heads: Heads { size, ..site.spec.heads },
            mlp_width: site.spec.mlp_width << u32::from(borrows_keys && config.use_double_wide_mlp),
            attention: AttentionForm {
                window,
                query_factor: if is_synthetic { 1.0 } else { (size as f32).sqrt() },
                normalizes_values: true,
                borrows_keys,
                is_gated: false,
            },
            ..*site.spec
        }
        .validate()?;
        let latest = &latest_caches[usize::from(window.is_none())];
        if borrows_keys {
            ["k_", "v_"].into_iter().for_each(|part| builder.do_without(&format!("{}self_attn.{part}", site.prefix)));
        } else {
            latest.set(Some(site.cache_for(builder, &spec)));
        }
        let no_keys =
            || Error::in_file("config.json", "has a layer that shares the keys of no earlier layer of its type");
        let mut layer = site.layer(builder, &spec, latest.get().ok_or_else(no_keys)?)?;
        layer.ending = Some(per_layer.load_ending(builder, site)?);
        Ok(layer)
    })?;
    decoder.token_inputs = Some(per_layer.load_inputs(builder, &decoder.spec)?);
    decoder.forgetful_layers = layers - first_borrower;
    if decoder.known_tokens() < decoder.embedding.rows {
        return Err(unsupported("a vocab_size_per_layer_input below its vocab_size,"));
    }
    Ok(design.finish(decoder))
}

/// Current versions of transformers save the size of the global heads for each such layer.
fn take_global_head_size(whole: &mut Value, design: &Design) -> Result<()> {
    let Value::Object(by_layer) = whole["per_layer_config"].take() else { return Ok(()) };
    let size = by_layer.values().next().map_or(&whole["head_dim"], |own| &own["head_dim"]).clone();
    let listed: Vec<Option<usize>> = by_layer.keys().map(|layer| layer.parse().ok()).collect();
    let global = (0..design.is_global.len()).filter(|&layer| design.is_global[layer]).map(Some);
    let are_global = listed.len() == global.clone().count() && global.clone().all(|layer| listed.contains(&layer));
    if !(by_layer.is_empty() || are_global) || by_layer.values().any(|own| *own != json!({"head_dim": size})) {
        return Err(unsupported("a per_layer_config with more than one head_dim for its global layers,"));
    }
    whole["global_head_dim"] = size;
    Ok(())
}

/// In proportional RoPE a head has its usual frequencies, but only its first pairs turn.
fn spell_out_proportional_rope(rope: &mut Value, head_size: u32) {
    if rope["rope_type"] == "proportional" {
        let pairs = head_size.min(Heads::MAX_SIZE) / 2;
        let turning = (rope["partial_rotary_factor"].take().as_f64().unwrap_or(1.0) * f64::from(pairs)) as u32;
        rope["rope_type"] = "factors".into();
        rope["factors"] = (0..pairs).map(|pair| if pair < turning { 1.0 } else { 1e30 }).collect();
    }
}

fn adapt_gguf(file: &mut Gguf, config: &mut Value) {
    gemma::adapt_gguf(file, config);
    config["global_head_dim"] = config["head_dim"].take();
    config["head_dim"] = file.setting("attention.key_length_swa");
    config["num_kv_shared_layers"] = file.setting("attention.shared_kv_layers");
    config["hidden_size_per_layer_input"] = file.setting("embedding_length_per_layer_input");
    // The tensor `rope_freqs` says which pairs turn.
    config["rope_parameters"] = json!({});
    if let Value::Array(widths) = config["intermediate_size"].clone() {
        config["use_double_wide_mlp"] = (widths.first() != widths.last()).into();
        config["intermediate_size"] = json!(widths.first());
    }
}
