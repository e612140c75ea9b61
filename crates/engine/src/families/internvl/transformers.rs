//! InternVL as transformers has it built in, in the checkpoints whose names end in `-hf`.

use serde::Deserialize;
use serde_json::{Value, json};

use super::vision::{self, Design, MEAN, Names, PICTURE_TOKEN, SPREAD, Tiling};
use crate::Result;
use crate::base::overlay;
use crate::checkpoint::gguf::Projector;
use crate::families::{Build, Family, decoder_kind, require, require_type, unsupported};
use crate::model::{
    Builder, Decoder, Layer, LayerNames, Model, OutputGains, PictureOptions, PixelConfig, Qkv, Style, TowerConfig,
};

pub(in crate::families) const FAMILY: Family = Family {
    name: "InternVL3",
    model_types: &["internvl"],
    classes: &["InternVLForConditionalGeneration"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: None,
};

const QKV: [&str; 3] = ["attention.q_proj", "attention.k_proj", "attention.v_proj"];
const NAMES: LayerNames = LayerNames {
    attention_norm: "layernorm_before",
    qkv: Qkv::Separate(QKV),
    attention_output: "attention.projection_layer",
    mlp_norm: "layernorm_after",
    gains: OutputGains::Vectors { attention: "lambda_1", mlp: "lambda_2" },
    ..TowerConfig::CLIP_NAMES
};

#[derive(Deserialize)]
struct Preprocessor {
    min_patches: u32,
    max_patches: u32,
    #[serde(flatten)]
    pixels: PixelConfig,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    let config = tower_config(root)?;
    let supported = json!({
        "downsample_ratio": 0.5, "vision_feature_select_strategy": "default", "projector_hidden_act": "gelu",
        "image_seq_length": config.side().pow(2) / 4,
    });
    require(root, &supported)?;
    let layers = if root["vision_feature_layer"].is_null() { Some(-1) } else { root["vision_feature_layer"].as_i64() };
    let layers =
        layers.and_then(|index| config.layers_up_to(index)).ok_or_else(|| unsupported("a vision_feature_layer"))?;
    let text = overlay(json!({"model_type": "qwen2", "tie_word_embeddings": true}), root["text_config"].as_object());
    let decoder = Decoder::load(builder, &text, decoder_kind(&text)?)?;

    let [tower, projector] = ["embeddings.cls_token", "linear_1.weight"].map(|ending| builder.prefix(ending));
    let names = Names {
        layer: NAMES,
        layers: format!("{tower}encoder.layer."),
        convolution: format!("{tower}embeddings.patch_embeddings.projection"),
        class_token: format!("{tower}embeddings.cls_token"),
        positions: format!("{tower}embeddings.position_embeddings"),
        projector: ["layer_norm", "linear_1", "linear_2"].map(|part| format!("{projector}{part}")),
    };
    for (layer, part) in (0..layers.min(Layer::MAX_LAYERS)).flat_map(|layer| QKV.map(|part| (layer, part))) {
        builder
            .expect_bias(&format!("{}{layer}.{part}", names.layers), root["vision_config"]["attention_bias"] == true)?;
    }
    let side = config.image_size;
    let read_tiling = Box::new(move |options: &PictureOptions<'_>| read_tiling(options, side));
    vision::build(builder, decoder, Design { config, layers, names, read_tiling }, Style::with_picture(PICTURE_TOKEN))
}

fn tower_config(root: &Value) -> Result<TowerConfig> {
    require_type(root, "vision_config", &["internvl_vision"])?;
    let mut tower = overlay(json!({}), root["vision_config"].as_object());
    // Without mean pooling, there is a last norm.
    require(
        &tower,
        &json!({"norm_type": "layer_norm", "use_absolute_position_embeddings": true, "use_mean_pooling": true}),
    )?;
    for key in ["image_size", "patch_size"] {
        match tower[key].as_array().map(Vec::as_slice) {
            Some([height, width]) if height == width => tower[key] = height.clone(),
            Some(_) => {
                return Err(unsupported(&format!("the {key} {:.100}, rather than a square,", tower[key].to_string())));
            }
            None => {}
        }
    }
    let defaults = json!({
        "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
        "image_size": 448, "patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-6,
    });
    TowerConfig::read(&tower, defaults)
}

fn read_tiling(options: &PictureOptions<'_>, side: u32) -> Result<Tiling> {
    options.require("size", &[json!({"height": side, "width": side}), json!(side)])?;
    options.require("do_resize", &[json!(true)])?;
    let defaults = json!({"min_patches": 1, "max_patches": 12, "resample": 3, "image_mean": MEAN, "image_std": SPREAD});
    let Preprocessor { min_patches, max_patches, pixels } = options.read(defaults)?;
    // The reference's processor tiles whatever the checkpoint says, unless its caller says otherwise.
    let is_on = options.overrides.and_then(|overrides| overrides.get("crop_to_patches")) != Some(&json!(false));
    Ok(Tiling {
        is_on,
        has_thumbnail: true,
        counts: (min_patches..=max_patches, "min_patches and max_patches"),
        pixels,
        pass_order: ocellus_plan::PassOrder::Pillow12,
    })
}

/// Reads an mmproj file as a checkpoint of this layout. Its bare parameters have lost their `.weight` already.
pub(super) fn adopt_projector(projector: &mut Projector<'_>) -> Value {
    let starts = [
        ("v.", "vision_tower."),
        ("mm.model.mlp.0.", "multi_modal_projector.layer_norm."),
        ("mm.model.mlp.1.", "multi_modal_projector.linear_1."),
        ("mm.model.mlp.3.", "multi_modal_projector.linear_2."),
    ];
    let parts = [
        ("class_embd", "embeddings.cls_token"),
        ("patch_embd", "embeddings.patch_embeddings.projection"),
        ("position_embd", "embeddings.position_embeddings"),
        ("blk", "encoder.layer"),
        ("ln1", NAMES.attention_norm),
        ("attn_q", QKV[0]),
        ("attn_k", QKV[1]),
        ("attn_v", QKV[2]),
        ("attn_out", NAMES.attention_output),
        ("ls1", "lambda_1"),
        ("ln2", NAMES.mlp_norm),
        ("ffn_up", NAMES.up),
        ("ffn_down", NAMES.down),
        ("ls2", "lambda_2"),
    ];
    projector.rename(&starts, &parts);
    json!({"model_type": "internvl", "text_config": projector.text_config, "vision_config": projector.vision_config})
}
