//! InternVL2: a grid of tiles and a thumbnail through InternViT, with 2x2 patches joined into a token.

use ocellus_chat::Detail;
use ocellus_plan::{Activation, BufferId, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Family, decoder_kind, require, require_type, unsupported};
use crate::Result;
use crate::base::overlay;
use crate::checkpoint::Origin;
use crate::checkpoint::gguf::{self, Projector, ProjectorForm};
use crate::model::{
    Builder, Content, Decoder, Layer, LayerNames, Model, OutputGains, PictureOptions, PicturePlan, PixelConfig, Qkv,
    Style, TileRows, Tower, TowerConfig, Vision,
};

pub(super) const FAMILY: Family = Family {
    name: "InternVL2",
    model_types: &["internvl_chat"],
    classes: &["InternVLChatModel"],
    sees: true,
    build,
    decoder: None,
    gguf_decoder: None,
    gguf_projector: Some(ProjectorForm { kind: "internvl", adopt: adopt_projector }),
};

const PICTURE_TOKEN: &str = "<IMG_CONTEXT>";
const LAYERS: &str = "vision_model.encoder.layers.";
const MAX_TILES: u32 = 64;
const SYSTEM: &str =
    "你是由上海人工智能实验室联合商汤科技开发的书生多模态大模型，英文名叫InternVL, 是一个有用无害的人工智能助手。";
/// The makers' format: ChatML with no newline after a turn. The published template is the decoder's, and differs.
const TEMPLATE: &str = "\
{% if messages[0].role != 'system' %}{{ '<|im_start|>system\n' ~ SYSTEM ~ '<|im_end|>' }}{% endif %}\
{% for turn in messages %}{{ '<|im_start|>' ~ turn.role ~ '\n' ~ turn.content ~ '<|im_end|>' }}{% endfor %}\
{{ '<|im_start|>assistant\n' }}";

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

struct InternVl {
    config: TowerConfig,
    defaults: Value,
    tower: Tower,
    class_rows: BufferId,
    positions: BufferId,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    let defaults = json!({
        "hidden_size": 3200, "intermediate_size": 12800, "num_hidden_layers": 48, "num_attention_heads": 25,
        "image_size": 224, "patch_size": 14, "hidden_act": "gelu", "layer_norm_eps": 1e-6,
    });
    let config = TowerConfig::read(&root["vision_config"], defaults)?;
    check_variant(builder, &config)?;
    if let Some(name) = root["template"].as_str().filter(|name| !["Hermes-2", "internlm2-chat"].contains(name)) {
        return Err(unsupported(&format!("the prompt format {name:?},")));
    }
    let layers = config
        .layers_up_to(root["select_layer"].as_i64().unwrap_or(-1))
        .ok_or_else(|| unsupported("a select_layer"))?;
    if !config.side().is_multiple_of(2) {
        return Err(unsupported("an odd number of patches a side,"));
    }
    let decoder = Decoder::load(builder, &root["llm_config"], decoder_kind(&root["llm_config"])?)?;

    let (spec, patches) = (config.spec(NAMES)?, config.side().pow(2));
    let tile = TileRows { rows: patches + 1, joined: 4, token_width: decoder.spec.width };
    let tower = Tower::batched(builder, spec, &config, tile);
    tower.convolve(builder, "vision_model.embeddings.patch_embedding", &config.patch_shape())?;
    let class_rows = tower.class_token(builder, "vision_model.embeddings.class_embedding")?;
    let positions = tower.add_table(builder, "vision_model.embeddings.position_embedding", patches + 1)?;
    for layer in 0..layers.min(Layer::MAX_LAYERS) {
        builder.expect_bias(&format!("{LAYERS}{layer}.attn.qkv"), root["vision_config"]["qkv_bias"] == true)?;
    }
    tower.layers(builder, LAYERS, 0..layers)?;
    config.do_without_later_layers(builder, LAYERS, layers);

    let (joined, width, scratch) = (4 * spec.width, decoder.spec.width, tower.scratch);
    let norm = builder.layer_norm("mlp1.0", joined, 1e-5)?;
    tower.change_rows(builder);
    tower.record(builder).norm(&norm, joined, scratch.stream, scratch.narrow);
    tower.project(
        builder,
        (scratch.narrow, tower.rows / 4),
        ["mlp1.1", "mlp1.3"],
        [joined, width, width],
        Activation::Gelu,
    )?;

    let defaults = json!({
        "dynamic_image_size": false, "use_thumbnail": false, "min_dynamic_patch": 1, "max_dynamic_patch": 6,
        "resample": 3, "image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225],
    });
    let style = Style {
        content: Content::Joined { between: "", after_picture: "\n" },
        template: |_| Some(TEMPLATE.replace("SYSTEM", &json!(SYSTEM).to_string())),
        leading_tokens: true,
        picture_token: PICTURE_TOKEN,
        stops: &["<|im_end|>"],
        grounding: &["<ref>", "</ref>", "<box>", "</box>", "<quad>", "</quad>"],
        ..Style::with_picture("<image>")
    };
    let vision = InternVl { config, defaults: overlay(defaults, root.as_object()), tower, class_rows, positions };
    Ok(Model { decoder, vision: Some(Box::new(vision)), style })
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

impl Vision for InternVl {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        let settings: Preprocessor = options.read(self.defaults.clone())?;
        let (least, most) = (settings.min_dynamic_patch, settings.max_dynamic_patch);
        if least == 0 || least > most || most > MAX_TILES {
            return Err(options
                .fault(format!("min_dynamic_patch and max_dynamic_patch must be in order, from 1 to {MAX_TILES}")));
        }
        let (tile, filter) = (Size::square(self.config.image_size), settings.pixels.filter(options)?);
        let tiled = settings.dynamic_image_size && options.detail == Detail::High;
        let grid = if tiled { closest_grid(source, tile, least, most) } else { Size::square(1) };
        let patches = settings.pixels.patches(Size::square(self.config.side()), self.config.patch_size, 2);

        let mut plan = PicturePlan::new(source);
        let canvas = plan.resize(0, Size { width: grid.width * tile.width, height: grid.height * tile.height }, filter);
        let mut tiles: Vec<_> = PicturePlan::origins(grid, tile).map(|origin| (canvas, origin)).collect();
        if settings.use_thumbnail && tiles.len() > 1 {
            tiles.push((plan.resize(0, tile, filter), [0, 0]));
        }
        for tile in tiles {
            self.tower.enqueue(&mut plan, tile, patches, &[self.class_rows, self.positions], Tower::class_token_last);
        }
        plan.text = format!("<img>{}</img>", PICTURE_TOKEN.repeat(plan.rows() as usize));
        Ok(plan)
    }
}

/// The grid nearest in shape. Of equals, a larger one wins if the picture would fill over half of it.
fn closest_grid(source: Size, tile: Size, least: u32, most: u32) -> Size {
    let ratio = |size: Size| f64::from(size.width) / f64::from(size.height);
    let distance = |grid: Size| (ratio(source) - ratio(grid)).abs();
    let grids = (least..=most).flat_map(|count| {
        (1..=count).filter(move |width| count % width == 0).map(move |width| Size { width, height: count / width })
    });
    let closest = grids.reduce(|best, grid| {
        let fills = 2 * source.area() > tile.area() * grid.area();
        if distance(grid) < distance(best) || (distance(grid) == distance(best) && fills) { grid } else { best }
    });
    closest.unwrap_or(Size::square(1))
}

/// Reads an mmproj file as the checkpoint that it was converted from.
fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    let file = &mut projector.file;
    let name = file.metadata["general.name"].as_str().unwrap_or_default();
    let name = name.to_ascii_lowercase().replace([' ', '_', '.'], "");
    let is_later = ["internvl25", "internvl3"].iter().any(|later| name.contains(later));
    if is_later || file.tensors.contains_key("v.blk.0.attn_q_norm.weight") {
        return Err(gguf::unsupported("a later InternVL than 2, or InternViT-6B"));
    }
    // In the checkpoint, the layers' gains and the positions are bare parameters, with no `.weight`.
    for (name, stored) in std::mem::take(&mut file.tensors) {
        let is_bare = name.contains(".ls") || name.contains("position");
        file.tensors.insert(if is_bare { name.replace(".weight", "") } else { name }, stored);
    }
    projector.stack_layers()?;
    projector.rename(&[("v.", "vision_model."), ("mm.model.mlp.", "mlp1.")], &gguf::stacked_parts());

    let usual = json!({"dynamic_image_size": true, "use_thumbnail": true, "max_dynamic_patch": 12});
    let own = json!({
        "model_type": "internvl_chat", "llm_config": projector.text_config, "vision_config": projector.vision_config,
        "min_dynamic_patch": projector.setting("preproc_min_tiles"),
        "max_dynamic_patch": projector.setting("preproc_max_tiles"),
    });
    Ok(overlay(usual, own.as_object()))
}
