//! LLaVA-1.5: the middle square of a picture through CLIP, and a token for each patch.

use ocellus_plan::{BufferId, Size, Window};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Build, Family, decoder_kind, require, require_type, unsupported};
use crate::Result;
use crate::checkpoint::gguf::{self, Projector, ProjectorForm};
use crate::model::{
    Builder, Content, Decoder, LayerSpec, Model, PictureOptions, PicturePlan, PixelConfig, Style, TileRows, Tower,
    TowerConfig, Vision,
};

pub(super) const FAMILY: Family = Family {
    name: "LLaVA",
    model_types: &["llava"],
    classes: &["LlavaForConditionalGeneration"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: Some(ProjectorForm { kind: "mlp", adopt: adopt_projector }),
};

const IMAGE: &str = "<image>";
/// For the revisions that were published without a template.
const TEMPLATE: &str = "\
{% for turn in messages %}{{ '' if turn.role == 'system' else turn.role | upper ~ ': ' }}\
{% for part in turn.content if part.type == 'image' %}{{ '<image>\n' }}{% endfor %}\
{% for part in turn.content if part.type == 'text' %}{{ part.text ~ ' ' }}{% endfor %}\
{% endfor %}ASSISTANT:";

#[derive(Deserialize)]
struct Preprocessor {
    size: Edge,
    do_pad: bool,
    do_center_crop: bool,
    #[serde(flatten)]
    pixels: PixelConfig,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a number, or an object with shortest_edge")]
enum Edge {
    Bare(u32),
    Named { shortest_edge: u32 },
}

struct Llava {
    config: TowerConfig,
    tower: Tower,
    class_rows: BufferId,
    positions: BufferId,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require(root, &json!({"vision_feature_select_strategy": "default"}))?;
    require_type(root, "vision_config", &["clip_vision_model"])?;
    let decoder = Decoder::load(builder, &root["text_config"], decoder_kind(&root["text_config"])?)?;
    let large = json!({
        "hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16,
        "image_size": 336, "patch_size": 14,
    });
    let base = json!({
        "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
        "image_size": 224, "patch_size": 32, "hidden_act": "quick_gelu", "layer_norm_eps": 1e-5,
    });
    let config = TowerConfig::read(root.get("vision_config").unwrap_or(&large), base)?;
    let (spec, tokens) = (config.spec(TowerConfig::CLIP_NAMES)?, config.side().pow(2));
    let feature_layer = root.get("vision_feature_layer").map_or(Some(-2), |layer| layer.as_i64());
    let layers = feature_layer
        .and_then(|layer| config.layers_up_to(layer))
        .ok_or_else(|| unsupported("a vision_feature_layer"))?;

    let prefix = builder.prefix("embeddings.class_embedding");
    let name = |part: &str| format!("{prefix}{part}");
    let tile = TileRows { rows: tokens + 1, joined: 1, token_width: decoder.spec.width };
    let mut tower = Tower::batched(builder, spec, &config, tile);
    builder.expect_bias(&name("embeddings.patch_embedding"), false)?;
    tower.convolve(builder, &name("embeddings.patch_embedding"), &config.patch_shape())?;
    let class_rows = tower.class_token(builder, &name("embeddings.class_embedding"))?;
    let positions = tower.add_table(builder, &name("embeddings.position_embedding.weight"), tokens + 1)?;
    tower.norm(builder, &name("pre_layrnorm"))?;
    tower.layers(builder, &name("encoder.layers."), 0..layers)?;
    config.do_without_later_layers(builder, &name("encoder.layers."), layers);
    builder.do_without(&name("post_layernorm."));

    let prefix = builder.prefix("multi_modal_projector.linear_1.weight");
    let [first, second] = [1, 2].map(|layer| format!("{prefix}multi_modal_projector.linear_{layer}"));
    for layer in [&first, &second] {
        builder.expect_bias(layer, root["multimodal_projector_bias"] != false)?;
    }
    let activation = LayerSpec::activation_named(root["projector_hidden_act"].as_str().unwrap_or("gelu"))?;
    let (features, width) = ((tower.scratch.stream, tower.rows), decoder.spec.width);
    tower.change_rows(builder);
    tower.project(builder, features, [&first, &second], [spec.width, width, width], activation)?;

    let template = |published: Option<&str>| Some(published.unwrap_or(TEMPLATE).to_owned());
    let style = Style { content: Content::Parts, template, leading_tokens: true, ..Style::with_picture(IMAGE) };
    Ok(Model { decoder, vision: Some(Box::new(Llava { config, tower, class_rows, positions })), style })
}

impl Vision for Llava {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        let tile = self.config.image_size;
        options.require("do_resize", &[json!(true)])?;
        options.require("crop_size", &[json!({"height": tile, "width": tile}), json!(tile), json!([tile, tile])])?;
        let settings: Preprocessor = options.read(json!({
            "size": tile, "do_pad": false, "do_center_crop": true, "resample": 3,
            "image_mean": PixelConfig::CLIP_MEAN, "image_std": PixelConfig::CLIP_STD,
        }))?;
        let (Edge::Bare(short) | Edge::Named { shortest_edge: short }) = settings.size;
        if !(tile..=4 * tile).contains(&short) || settings.do_pad || !settings.do_center_crop {
            return Err(options.fault(format!(
                "only a centre crop without padding is supported, of a size from {tile} to {}",
                4 * tile
            )));
        }
        let scale =
            |side: u32| (f64::from(short) * f64::from(side) / f64::from(source.width.min(source.height))) as u32;
        let size = Size { width: scale(source.width), height: scale(source.height) };
        let window = Window { origin: [(size.width - tile) / 2, (size.height - tile) / 2], size: Size::square(tile) };
        let patches = settings.pixels.patches(Size::square(self.config.side()), self.config.patch_size, 1);
        let tokens = self.config.side().pow(2);

        let mut plan = PicturePlan::new(source);
        let picture = plan.resize_and_crop(0, size, window, settings.pixels.filter(options)?);
        self.tower.enqueue(
            &mut plan,
            (picture, [0, 0]),
            patches,
            &[self.class_rows, self.positions],
            Tower::class_token_last,
        );
        plan.text = IMAGE.repeat(tokens as usize);
        Ok(plan)
    }
}

/// Reads an mmproj file as the checkpoint that it was converted from.
fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    if !projector.setting("image_grid_pinpoints").is_null() {
        return Err(gguf::unsupported("LLaVA-1.6's tiling"));
    }
    let starts = [
        ("v.", "vision_model."),
        ("mm.0.", "multi_modal_projector.linear_1."),
        ("mm.2.", "multi_modal_projector.linear_2."),
    ];
    projector.rename(&starts, gguf::CLIP_PARTS);
    let uses_gelu = projector.file.metadata["clip.use_gelu"] == true;
    projector.vision_config["hidden_act"] = json!(if uses_gelu { "gelu" } else { "quick_gelu" });
    // Files of the makers' own checkpoints have Vicuna's template, which knows no pictures.
    let template = &mut projector.text_metadata["tokenizer.chat_template"];
    if !template.as_str().is_some_and(|template| template.contains("<image>")) {
        *template = Value::Null;
    }
    // The converter leaves out the layers past the one that LLaVA reads.
    Ok(json!({
        "model_type": "llava", "text_config": projector.text_config, "vision_config": projector.vision_config,
        "vision_feature_layer": -1,
    }))
}
