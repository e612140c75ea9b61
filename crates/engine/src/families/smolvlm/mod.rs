//! SmolVLM and Idefics3: square tiles and an overview through SigLIP, groups of patches joined, Llama.

mod video;

use std::fmt::Write;

use ocellus_chat::Detail;
use ocellus_plan::{BufferId, Epilogue, PassOrder, Patches, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Build, Family, decoder_kind, require_type};
use crate::checkpoint::gguf::{self, Projector, ProjectorForm};
use crate::model::{
    Builder, Clip, Content, Decoder, Model, PictureOptions, PicturePlan, PixelConfig, Precision, Shot, Style, Tower,
    TowerConfig, Vision,
};
use crate::{Error, Result};

pub(super) const FAMILY: Family = Family {
    name: "SmolVLM",
    model_types: &["idefics3", "smolvlm"],
    classes: &["Idefics3ForConditionalGeneration", "SmolVLMForConditionalGeneration"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: Some(ProjectorForm { kind: "idefics3", adopt: adopt_projector }),
};

const IMAGE: &str = "<image>";
const AROUND: &str = "<fake_token_around_image>";
const PROJECTOR: &str = "model.connector.modality_projection.proj";
/// The reference never makes a picture larger than this.
const LONGEST_EDGE: u32 = 4096;

#[derive(Deserialize)]
struct Preprocessor {
    do_resize: bool,
    do_image_splitting: bool,
    size: Edge,
    max_image_size: Edge,
    #[serde(flatten)]
    pixels: PixelConfig,
}

#[derive(Deserialize)]
struct Edge {
    longest_edge: u32,
}

struct SmolVlm {
    config: TowerConfig,
    /// Patches along a side of the group that becomes one token.
    merge: u32,
    tower: Tower,
    positions: BufferId,
    pass_order: PassOrder,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "vision_config", &["idefics3", "idefics3_vision", "smolvlm", "smolvlm_vision"])?;
    let decoder = Decoder::load(builder, &root["text_config"], decoder_kind(&root["text_config"])?)?;
    let defaults = json!({
        "hidden_size": 1152, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 16,
        "image_size": 224, "patch_size": 32, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
    });
    let config = TowerConfig::read(&root["vision_config"], defaults)?;
    let merge = root["scale_factor"].as_u64().unwrap_or(2);
    if !(1..=16).contains(&merge) || !config.side().is_multiple_of(merge as u32) {
        return Err(Error::in_file(
            "config.json",
            format!("has a scale_factor of {merge} for {} patches a side", config.side()),
        ));
    }
    let merge = merge as u32;

    let (tower, positions) = Tower::siglip(builder, &config, "model.vision_model.", merge, decoder.spec.width)?;

    // A group's patches are adjacent rows, so the projector reads them as one wide row.
    let (joined, width, features) = (tower.spec.width * merge * merge, decoder.spec.width, tower.scratch.stream);
    builder.expect_bias(PROJECTOR, false)?;
    let projector = builder.linear(PROJECTOR, width, joined, Precision::High)?;
    let output = tower.tokens(builder, tower.rows / (merge * merge), width);
    tower.change_rows(builder);
    tower.record(builder).linear(features, &projector, Epilogue::write(output));

    let is_second_generation = root["model_type"] == "smolvlm";
    let video = is_second_generation.then_some(video::STYLE);
    let pass_order = if is_second_generation { PassOrder::Pillow12 } else { PassOrder::Pillow13 };
    let style = Style { content: Content::Parts, video, ..Style::with_picture(IMAGE) };
    Ok(Model { decoder, vision: Some(Box::new(SmolVlm { config, merge, tower, positions, pass_order })), style })
}

impl Vision for SmolVlm {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn plan_clip(&self, clip: Clip, options: &PictureOptions<'_>) -> Result<Vec<Shot>> {
        clip.frame_by_frame(
            options,
            |options| self.plan(clip.size, options),
            |frame, tokens| video::text(clip, frame, tokens),
        )
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        let tile = self.config.image_size;
        let settings: Preprocessor = options.read(json!({
            "do_resize": true, "do_image_splitting": true, "size": {"longest_edge": 4 * tile},
            "max_image_size": {"longest_edge": tile}, "resample": 1, "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5],
        }))?;
        if settings.max_image_size.longest_edge != tile {
            return Err(options.fault(format!("max_image_size.longest_edge must be the model's tile size, {tile}")));
        }
        if settings.size.longest_edge == 0 {
            return Err(options.fault("size.longest_edge must be at least 1"));
        }
        let filter = settings.pixels.filter(options)?;
        let patches = settings.pixels.patches(Size::square(self.config.side()), self.config.patch_size, self.merge);
        let tokens = IMAGE.repeat((self.config.side() / self.merge).pow(2) as usize);

        let mut plan = PicturePlan::with_order(source, self.pass_order);
        let encode = |plan: &mut PicturePlan, picture, origin| {
            self.tower.enqueue(plan, (picture, origin), patches, &[self.positions], Patches::order)
        };

        let size = if settings.do_resize { scaled(source, settings.size.longest_edge) } else { source };
        let mut picture = plan.resize(0, size, filter);
        if settings.do_image_splitting && options.detail == Detail::High {
            let canvas = with_long_side(size, size.width.max(size.height).next_multiple_of(tile), |short| {
                short.max(1).next_multiple_of(tile)
            });
            picture = plan.resize(picture, canvas, filter);
            if canvas != Size::square(tile) {
                for row in 0..canvas.height / tile {
                    for column in 0..canvas.width / tile {
                        encode(&mut plan, picture, [column * tile, row * tile]);
                        _ = write!(plan.text, "{AROUND}<row_{}_col_{}>{tokens}", row + 1, column + 1);
                    }
                    plan.text.push('\n');
                }
                plan.text.push('\n');
            }
        }
        let overview = plan.resize(picture, Size::square(tile), filter);
        encode(&mut plan, overview, [0, 0]);
        _ = write!(plan.text, "{AROUND}<global-img>{tokens}{AROUND}");
        Ok(plan)
    }
}

/// The first resize, which enlarges too.
fn scaled(source: Size, longest_edge: u32) -> Size {
    let size = with_long_side(source, longest_edge, |short| short.saturating_add(short % 2).max(1));
    if size.width.max(size.height) > LONGEST_EDGE {
        with_long_side(size, LONGEST_EDGE, |short| short.max(1))
    } else {
        size
    }
}

/// Keeps the shape: the short side is truncated, in the reference's arithmetic, and then adjusted.
fn with_long_side(size: Size, long: u32, adjust: impl Fn(u32) -> u32) -> Size {
    let ratio = f64::from(size.width) / f64::from(size.height);
    if size.width >= size.height {
        Size { width: long, height: adjust((f64::from(long) / ratio) as u32) }
    } else {
        Size { width: adjust((f64::from(long) * ratio) as u32), height: long }
    }
}

/// Reads an mmproj file as the checkpoint that it was converted from.
fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    let starts = [("v.", "model.vision_model."), ("mm.model.fc.", "model.connector.modality_projection.proj.")];
    projector.rename(&starts, gguf::CLIP_PARTS);
    if let Some(edge) = projector.setting("preproc_image_size").as_u64() {
        projector.preprocessor["size"] = json!({"longest_edge": edge});
    }
    let name = projector.file.metadata["general.name"].as_str().unwrap_or_default().to_ascii_lowercase();
    Ok(json!({
        "model_type": if name.contains("smolvlm2") { "smolvlm" } else { "idefics3" }, "text_config": projector.text_config, "vision_config": projector.vision_config,
        "scale_factor": projector.setting("projector.scale_factor"),
    }))
}
