//! Qwen3.5: Qwen3-VL's tower over a decoder in which most layers follow the gated delta rule, and the others attend.

mod delta;

use serde::Deserialize;
use serde_json::{Value, json};

use super::qwen3::QWEN3;
use super::{Build, Family, layer_types, qwen2, qwen3vl, require, require_type};
use crate::Result;
use crate::base::{overlay, read_config};
use crate::checkpoint::gguf::{DecoderForm, Gguf};
use crate::model::{AttentionForm, Builder, Decoder, DecoderKind, Layer, LayerSpec, Model};
use delta::DeltaNet;

pub(super) const FAMILY: Family = Family {
    name: "Qwen3.5",
    model_types: &["qwen3_5"],
    classes: &["Qwen3_5ForConditionalGeneration"],
    reads: &["partial_rotary_factor"],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: None,
};

pub(super) const TEXT_FAMILY: Family = Family {
    name: "Qwen3.5 text",
    model_types: &[TEXT_TYPE],
    classes: &["Qwen3_5ForCausalLM"],
    sees: false,
    build: Build::Chat(|builder| Ok(Model::text(load_decoder(builder)?, qwen2::STOPS))),
    gguf_decoder: Some(DecoderForm { parts: GGUF_PARTS, adapt: adapt_gguf, ..DecoderForm::plain("qwen35", TEXT_TYPE) }),
    ..FAMILY
};

pub(super) const TEXT_TYPE: &str = "qwen3_5_text";
const LAYER_TYPES: [&str; 2] = ["linear_attention", "full_attention"];

const DECODER: DecoderKind = DecoderKind {
    norms_add_one: true,
    defaults: || {
        json!({
            "intermediate_size": 12288, "num_attention_heads": 16, "num_key_value_heads": 4, "head_dim": 256,
            "max_position_embeddings": 32768, "vocab_size": 248_320, "partial_rotary_factor": 0.25,
            "full_attention_interval": 4, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,
            "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,
        })
    },
    ..QWEN3
};

#[derive(Deserialize)]
struct Config {
    full_attention_interval: std::num::NonZeroU32,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &[TEXT_TYPE])?;
    require_type(root, "vision_config", &["qwen3_5", "qwen3_5_vision"])?;
    require(&root["vision_config"], &json!({"deepstack_visual_indexes": []}))?;
    let decoder = load_decoder(builder)?;
    let mut design = qwen3vl::design(root, &[])?;
    // Memory is planned for the largest picture. With these two, the smallest model takes less than 1 GB.
    (design.piece_rows, design.leaves_room_to_think) = (2560, true);
    super::qwen_vision::build(builder, decoder, design)
}

fn load_decoder(builder: &mut Builder<'_>) -> Result<Decoder> {
    let root = &builder.checkpoint.config;
    let mut whole = DECODER.completed(root.get("text_config").unwrap_or(root));
    require(&whole, &json!({"attn_output_gate": true}))?;
    let interval = read_config::<Config>("config.json", &whole)?.full_attention_interval;
    let attends = layer_types(&mut whole, LAYER_TYPES, |layer| (layer + 1) % interval == 0)?;
    let shape = delta::Shape::read(&whole)?;

    let key = if whole["rope_scaling"].is_object() { "rope_scaling" } else { "rope_parameters" };
    let mut rope = overlay(json!({"mrope_section": [11, 11, 10]}), whole[key].as_object());
    if let Some(factor) = rope.get_mut("partial_rotary_factor") {
        whole["partial_rotary_factor"] = factor.take();
    }
    whole[key] = rope;

    let mut decoder = Decoder::load_with(builder, &whole, &DECODER, &|builder, site| {
        if attends[site.index as usize] {
            let spec = LayerSpec { attention: AttentionForm { is_gated: true, ..AttentionForm::PLAIN }, ..*site.spec };
            let cache = site.cache_for(builder, &spec);
            return site.layer(builder, &spec, cache);
        }
        let prefix = format!("{}linear_attn.", site.prefix);
        Layer::around(builder, site.spec, &site.prefix, |builder| {
            Ok(Box::new(DeltaNet::load(builder, site.spec, shape, &prefix)?))
        })
    })?;
    // The reference does so whatever the config says.
    decoder.rope.interleaves = true;
    // These predict a further token, for speculative decoding.
    builder.do_without("mtp.");
    Ok(decoder)
}

const GGUF_PARTS: &[(&str, &str)] = &[
    ("post_attention_norm", "post_attention_layernorm"),
    ("attn_qkv", "linear_attn.in_proj_qkv"),
    ("attn_gate", "linear_attn.in_proj_z"),
    ("ssm_alpha", "linear_attn.in_proj_a"),
    ("ssm_beta", "linear_attn.in_proj_b"),
    ("ssm_conv1d", "linear_attn.conv1d"),
    ("ssm_dt", "linear_attn.dt"),
    ("ssm_a", "linear_attn.rates"),
    ("ssm_norm", "linear_attn.norm"),
    ("ssm_out", "linear_attn.out_proj"),
];

fn adapt_gguf(file: &mut Gguf, config: &mut Value) {
    let keys = [
        ("linear_conv_kernel_dim", "ssm.conv_kernel"),
        ("linear_key_head_dim", "ssm.state_size"),
        ("linear_num_key_heads", "ssm.group_count"),
        ("linear_num_value_heads", "ssm.time_step_rank"),
    ];
    keys.into_iter().for_each(|(key, name)| config[key] = file.setting(name));
    let ratio = |above: Value, below: &Value| Some(above.as_f64()? / below.as_f64()?);
    let value_size = ratio(file.setting("ssm.inner_size"), &config["linear_num_value_heads"]);
    config["linear_value_head_dim"] = json!(value_size.map(|size| size as u32));
    config["partial_rotary_factor"] = json!(ratio(file.setting("rope.dimension_count"), &config["head_dim"]));

    // The last blocks may be those for speculative decoding.
    let [blocks, drafts] = ["block_count", "nextn_predict_layers"].map(|key| file.setting(key).as_u64().unwrap_or(0));
    let layers = blocks.saturating_sub(drafts).min(Layer::MAX_LAYERS.into());
    let block_of = |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse::<u64>().ok();
    file.tensors.retain(|name, _| block_of(name).is_none_or(|block| block < layers));
    // Later converters join the layers that have the same input.
    for (whole, parts, key) in [
        ("attn_qkv_gate", ["attn_qkv", "attn_gate"], "ssm.inner_size"),
        ("ssm_beta_alpha", ["ssm_beta", "ssm_alpha"], "ssm.time_step_rank"),
    ] {
        for layer in 0..layers {
            let name = |part: &str| format!("blk.{layer}.{part}.weight");
            file.part(&name(whole), parts.map(name), file.setting(key).as_u64().unwrap_or(0));
        }
    }
    let attends = |layer| file.rows_of(&format!("blk.{layer}.attn_q.weight")) > 0;
    config["layer_types"] = (0..layers).map(|layer| LAYER_TYPES[usize::from(attends(layer))]).collect();
    config["num_hidden_layers"] = layers.into();
}
