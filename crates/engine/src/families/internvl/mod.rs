//! InternVL 2 to 3.5, as its makers publish it.

pub(super) mod transformers;
mod vision;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Build, Family, decoder_kind, require, require_type, unsupported};
use crate::Result;
use crate::base::overlay;
use crate::checkpoint::Origin;
use crate::checkpoint::gguf::{self, Projector, ProjectorForm};
use crate::model::{
    Builder, Content, Decoder, Layer, LayerNames, Model, OutputGains, PictureOptions, PixelConfig, Qkv, Style,
    TowerConfig,
};
use vision::{Design, MEAN, Names, PICTURE_TOKEN, SPREAD, Tiling};

pub(super) const FAMILY: Family = Family {
    name: "InternVL2",
    model_types: &["internvl_chat"],
    classes: &["InternVLChatModel"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: Some(ProjectorForm { kind: "internvl", adopt: adopt_projector }),
};

const LAYERS: &str = "vision_model.encoder.layers.";
/// The makers' format, which is ChatML with a system turn. The published template is the decoder's, and differs.
const TEMPLATE: &str = "\
{% if messages[0].role != 'system' %}{{ '<|im_start|>system\n' ~ SYSTEM ~ END }}{% endif %}\
{% for turn in messages %}{{ '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ END }}{% endfor %}\
{{ '<|im_start|>assistant\n' }}";
const FIRST_SYSTEM: &str =
    "你是由上海人工智能实验室联合商汤科技开发的书生多模态大模型，英文名叫InternVL, 是一个有用无害的人工智能助手。";
const LATER_SYSTEM: &str =
    "你是书生·万象，英文名是InternVL，是由上海人工智能实验室、清华大学及多家合作单位联合开发的多模态大语言模型。";
/// The name of the prompt format from InternVL2.5 on.
const LATER_FORMAT: &str = "internvl2_5";

fn template(system: &str, end: &str) -> Option<String> {
    Some(TEMPLATE.replace("END", &json!(end).to_string()).replace("SYSTEM", &json!(system).to_string()))
}

const NAMES: LayerNames = LayerNames {
    attention_norm: "norm1",
    qkv: Qkv::Stacked("attn.qkv"),
    attention_output: "attn.proj",
    mlp_norm: "norm2",
    gains: OutputGains::Vectors { attention: "ls1", mlp: "ls2" },
    ..TowerConfig::CLIP_NAMES
};

/// The tiling keys are in `config.json`. The crop in `preprocessor_config.json` is not used.
#[derive(Deserialize)]
struct Preprocessor {
    dynamic_image_size: bool,
    use_thumbnail: bool,
    min_dynamic_patch: u32,
    max_dynamic_patch: u32,
    #[serde(flatten)]
    pixels: PixelConfig,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    let defaults = json!({
        "hidden_size": 3200, "intermediate_size": 12800, "num_hidden_layers": 48, "num_attention_heads": 25,
        "image_size": 224, "patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-6,
    });
    let config = TowerConfig::read(&root["vision_config"], defaults)?;
    check_variant(builder, &config)?;
    let template: fn(Option<&str>) -> Option<String> = match root["template"].as_str() {
        None | Some("Hermes-2" | "internlm2-chat") => |_| template(FIRST_SYSTEM, "<|im_end|>"),
        Some(LATER_FORMAT) => |_| template(LATER_SYSTEM, "<|im_end|>\n"),
        Some(name) => return Err(unsupported(&format!("the prompt format {name:?},"))),
    };
    let layers = config
        .layers_up_to(root["select_layer"].as_i64().unwrap_or(-1))
        .ok_or_else(|| unsupported("a select_layer"))?;
    let decoder = Decoder::load(builder, &root["llm_config"], decoder_kind(&root["llm_config"])?)?;
    for layer in 0..layers.min(Layer::MAX_LAYERS) {
        builder.expect_bias(&format!("{LAYERS}{layer}.attn.qkv"), root["vision_config"]["qkv_bias"] == true)?;
    }

    let names = Names {
        layer: NAMES,
        layers: LAYERS.to_owned(),
        convolution: "vision_model.embeddings.patch_embedding".to_owned(),
        class_token: "vision_model.embeddings.class_embedding".to_owned(),
        positions: "vision_model.embeddings.position_embedding".to_owned(),
        projector: ["mlp1.0", "mlp1.1", "mlp1.3"].map(str::to_owned),
    };
    let defaults = json!({
        "dynamic_image_size": false, "use_thumbnail": false, "min_dynamic_patch": 1, "max_dynamic_patch": 6,
        "resample": 3, "image_mean": MEAN, "image_std": SPREAD,
    });
    let defaults = overlay(defaults, root.as_object());
    let read_tiling = Box::new(move |options: &PictureOptions<'_>| {
        let own: Preprocessor = options.read(defaults.clone())?;
        let counts = (own.min_dynamic_patch..=own.max_dynamic_patch, "min_dynamic_patch and max_dynamic_patch");
        Ok(Tiling {
            is_on: own.dynamic_image_size,
            has_thumbnail: own.use_thumbnail,
            counts,
            pixels: own.pixels,
            pass_order: ocellus_plan::PassOrder::Pillow13,
        })
    });
    let content = Content::Joined { between: "", after_picture: "\n" };
    let style = Style { content, template, leading_tokens: true, ..Style::with_picture("<image>") };
    vision::build(builder, decoder, Design { config, layers, names, read_tiling }, style)
}

/// Refuses the other models that the makers' classes can be.
fn check_variant(builder: &Builder<'_>, config: &TowerConfig) -> Result<()> {
    let root = &builder.checkpoint.config;
    require_type(root, "vision_config", &["intern_vit_6b"])?;
    // Where the makers' config omits these keys, it means their first model.
    let omitted = match builder.checkpoint.origin {
        Origin::Safetensors => json!({"ps_version": "v1", "norm_type": "rms_norm", "qk_normalization": true}),
        _ => json!({}),
    };
    let supported = json!({
        "downsample_ratio": 0.5, "ps_version": "v2", "force_image_size": config.image_size,
        "use_backbone_lora": 0, "use_llm_lora": 0,
    });
    require(&overlay(omitted.clone(), root.as_object()), &supported)?;
    let tower = overlay(omitted, root["vision_config"].as_object());
    require(&tower, &json!({"norm_type": "layer_norm", "qk_normalization": false}))
}

/// Reads an mmproj file as the checkpoint that it was converted from.
fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    let file = &mut projector.file;
    let name = file.metadata["general.name"].as_str().unwrap_or_default();
    let name = name.to_ascii_lowercase().replace([' ', '_', '.'], "");
    let is_later = ["internvl25", "internvl3"].iter().any(|later| name.contains(later))
        || projector.text_config["model_type"] == "qwen3";
    if file.tensors.contains_key("v.blk.0.attn_q_norm.weight") {
        return Err(gguf::unsupported("InternViT-6B"));
    }
    // In the checkpoint, the layers' gains and the positions are bare parameters, with no `.weight`.
    for (name, stored) in std::mem::take(&mut file.tensors) {
        let is_bare = name.contains(".ls") || name.contains("position");
        file.tensors.insert(if is_bare { name.replace(".weight", "") } else { name }, stored);
    }
    // Only transformers' layout has a template that places pictures.
    if projector.text_metadata["tokenizer.chat_template"].as_str().is_some_and(|text| text.contains(PICTURE_TOKEN)) {
        return Ok(transformers::adopt_projector(projector));
    }
    projector.stack_layers()?;
    projector.rename(&[("v.", "vision_model."), ("mm.model.mlp.", "mlp1.")], &gguf::stacked_parts());

    let usual = json!({"dynamic_image_size": true, "use_thumbnail": true, "max_dynamic_patch": 12});
    let own = json!({
        "model_type": "internvl_chat", "llm_config": projector.text_config, "vision_config": projector.vision_config,
        "template": is_later.then_some(LATER_FORMAT),
        "min_dynamic_patch": projector.setting("preproc_min_tiles"),
        "max_dynamic_patch": projector.setting("preproc_max_tiles"),
    });
    Ok(overlay(usual, own.as_object()))
}
