//! LFM2-VL and LFM2.5-VL: a picture at about its own size through SigLIP 2, and a large one in tiles too, over LFM2.

use std::fmt::Write;

use ocellus_chat::Detail;
use ocellus_plan::{BufferId, Epilogue, Linear, PassOrder, Patches, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use super::grids::{MAX_TILES, closest_grid, scaled_grid, within};
use super::{Build, Family, lfm2, require, require_type, unsupported};
use crate::Result;
use crate::base::{overlay, read_config};
use crate::checkpoint::gguf::{self, Projector, ProjectorForm};
use crate::model::{
    Builder, LayerSpec, Model, PictureOptions, PicturePlan, PixelConfig, Precision, Style, TileShape, Tower,
    TowerConfig, Vision,
};

pub(super) const FAMILY: Family = Family {
    name: "LFM2-VL",
    model_types: &["lfm2_vl"],
    classes: &["Lfm2VlForConditionalGeneration"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: Some(ProjectorForm { kind: "lfm2", adopt: adopt_projector }),
};

const PICTURE_TOKEN: &str = "<image>";

#[derive(Deserialize)]
struct Config {
    downsample_factor: std::num::NonZeroU8,
    projector_hidden_size: u16,
    projector_hidden_act: String,
    projector_use_layernorm: bool,
}

#[derive(Deserialize)]
struct Preprocessor {
    do_image_splitting: bool,
    min_tiles: u32,
    max_tiles: u32,
    tile_size: u16,
    use_thumbnail: bool,
    min_image_tokens: u16,
    max_image_tokens: u16,
    max_pixels_tolerance: f64,
    #[serde(flatten)]
    pixels: PixelConfig,
}

impl Preprocessor {
    fn read(options: &PictureOptions<'_>) -> Result<Self> {
        options.read(json!({
            "do_image_splitting": true, "min_tiles": 2, "max_tiles": 10, "tile_size": 512, "use_thumbnail": true,
            "min_image_tokens": 64, "max_image_tokens": 256, "max_pixels_tolerance": 2, "resample": 2,
            "image_mean": [0.5, 0.5, 0.5], "image_std": [0.5, 0.5, 0.5],
        }))
    }
}

struct Lfm2Vl {
    tower: Tower,
    patch_size: u32,
    /// Patches along a side of the group that becomes one token.
    merge: u32,
    channels_last: bool,
    /// The most tokens in a view.
    room: u32,
    /// The side of the square table of positions.
    side: u32,
    /// For each patch, the share that each entry of that table has in its position.
    shares: BufferId,
    output: BufferId,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &["lfm2"])?;
    require_type(root, "vision_config", &["siglip2_vision_model"])?;
    require(root, &json!({"use_image_special_tokens": true, "vision_feature_layer": -1}))?;
    let decoder = lfm2::load_decoder(builder, &root["text_config"])?;
    let defaults = json!({"downsample_factor": 2, "projector_hidden_size": 2560, "projector_hidden_act": "gelu", "projector_use_layernorm": true});
    let config: Config = read_config("config.json", &overlay(defaults, root.as_object()))?;
    let tower_config = TowerConfig::read(&root["vision_config"], TowerConfig::siglip_defaults())?;
    let entries = root["vision_config"]["num_patches"].as_u64().unwrap_or(256).min(1 << 14) as u32;
    let (spec, merge, side) =
        (tower_config.spec(TowerConfig::CLIP_NAMES)?, u32::from(config.downsample_factor.get()), entries.isqrt());
    if entries == 0 || side * side != entries || merge > 4 {
        return Err(unsupported(&format!("num_patches {entries} with a downsample_factor of {merge},")));
    }

    let (patch_size, group, token_width) = (tower_config.patch_size, merge * merge, decoder.spec.width);
    let settings = Preprocessor::read(&PictureOptions::usual(&builder.checkpoint.preprocessor))?;
    let tile_tokens = (u32::from(settings.tile_size) / (patch_size * merge)).pow(2);
    // Scaling a thin picture up or down may overshoot the most tokens.
    let room = (tile_tokens.max(settings.max_image_tokens.into()).max(1) * 5 / 4).min(Tower::MOST_ROWS / group);
    let widest = spec.widths().widest().max(tower_config.patch_width()).max(entries);
    let rows = room * group * Tower::batch_size(builder, room * group, widest);
    let mut tower = Tower::new(builder, spec, tower_config.patch_width(), rows, rows);

    let prefix = builder.prefix("embeddings.patch_embedding.weight");
    let name = |part: &str| format!("{prefix}{part}");
    let channels_last = !builder.checkpoint.is_gguf();
    let shape = if channels_last { vec![tower_config.patch_width()] } else { tower_config.patch_shape().into() };
    tower.convolve(builder, &name("embeddings.patch_embedding"), &shape)?;
    let table = builder.floats(&name("embeddings.position_embedding.weight"), entries, spec.width)?.transpose();
    let table = Linear { matrix: builder.matrix(table, Precision::Exact)?, bias: None };
    let shares = builder.plan.rows("table shares", rows, entries);
    tower.record(builder).linear(shares, &table, Epilogue::add(tower.scratch.stream));
    tower.layers(builder, &name("encoder.layers."), 0..tower_config.num_hidden_layers)?;
    tower.norm(builder, &name("post_layernorm"))?;
    let output = project(builder, &tower, &config, token_width)?;

    let vision = Lfm2Vl { tower, patch_size, merge, channels_last, room, side, shares, output };
    Ok(Model {
        decoder,
        vision: Some(Box::new(vision)),
        style: Style { stops: lfm2::STOPS, ..Style::with_picture(PICTURE_TOKEN) },
    })
}

/// Makes a token of each group of the stream's rows, and returns their buffer.
fn project(builder: &mut Builder<'_>, tower: &Tower, config: &Config, token_width: u32) -> Result<BufferId> {
    let group = u32::from(config.downsample_factor.get()).pow(2);
    let (joined, prefix) = (group * tower.spec.width, builder.prefix("linear_1.weight"));
    let [norm, first, second] = ["layer_norm", "linear_1", "linear_2"].map(|part| format!("{prefix}{part}"));
    let mut features = tower.scratch.stream;
    tower.change_rows(builder);
    if config.projector_use_layernorm {
        let norm = builder.layer_norm(&norm, joined, 1e-5)?;
        tower.record(builder).norm(&norm, joined, features, tower.scratch.narrow);
        features = tower.scratch.narrow;
    }
    let widths = [joined, u32::from(config.projector_hidden_size).max(1), token_width];
    let activation = LayerSpec::activation_named(&config.projector_hidden_act)?;
    tower.project(builder, (features, tower.rows / group), [&first, &second], widths, activation)
}

/// The share that each of a table's `entries` along a side has in the patch at `place` of `count`. The filter is a
/// triangle, which is wider where the table shrinks.
fn shares_along(place: u32, count: u32, entries: u32) -> Vec<f64> {
    let scale = f64::from(entries) / f64::from(count);
    let distance = |entry: u32| (f64::from(entry) + 0.5 - (f64::from(place) + 0.5) * scale).abs() / scale.max(1.0);
    let weights: Vec<f64> = (0..entries).map(|entry| (1.0 - distance(entry)).max(0.0)).collect();
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

impl Lfm2Vl {
    /// Takes a view of so many tokens through the tower, and appends those to the plan's text.
    fn encode(&self, plan: &mut PicturePlan, view: (usize, [u32; 2]), tokens: Size, pixels: &PixelConfig) {
        let Self { merge, channels_last, side, .. } = *self;
        let grid = Size { width: tokens.width * merge, height: tokens.height * merge };
        let patches = Patches { channels_last, ..pixels.patches(grid, self.patch_size, merge) };
        let shares = move || {
            let along = |count: u32| (0..count).map(|place| shares_along(place, count, side)).collect::<Vec<_>>();
            let (across, down) = (along(grid.width), along(grid.height));
            let mut words = Vec::new();
            for patch in patches.order() {
                for row_share in &down[(patch / grid.width) as usize] {
                    let column_shares = &across[(patch % grid.width) as usize];
                    words.extend(column_shares.iter().map(|share| ((share * row_share) as f32).to_bits()));
                }
            }
            words
        };
        let tile_shape = TileShape::unpadded(grid.area() as u32, tokens.area() as u32, self.output);
        self.tower.enqueue_in(plan, tile_shape, view, patches, |plan| plan.write(self.shares, shares));
        plan.text += &PICTURE_TOKEN.repeat(tokens.area() as usize);
    }
}

impl Vision for Lfm2Vl {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        options.require("do_resize", &[json!(true)])?;
        options.require("encoder_patch_size", &[json!(self.patch_size)])?;
        options.require("downsample_factor", &[json!(self.merge)])?;
        let settings = Preprocessor::read(options)?;
        let (unit, tile_size) = (self.patch_size * self.merge, u32::from(settings.tile_size));
        let tile_tokens = Size::square(tile_size / unit);
        if !tile_size.is_multiple_of(unit) || !(1..=self.room.into()).contains(&tile_tokens.area()) {
            return Err(
                options.fault(format!("tile_size must be a multiple of {unit}, up to {}", self.room.isqrt() * unit))
            );
        }
        if !(1..=settings.max_tiles).contains(&settings.min_tiles) || settings.max_tiles > MAX_TILES {
            return Err(options.fault(format!("min_tiles and max_tiles must be in order, from 1 to {MAX_TILES}")));
        }
        let range = [settings.min_image_tokens, settings.max_image_tokens]
            .map(|tokens| f64::from(tokens) * f64::from(unit * unit));
        let rounded = [source.width, source.height].map(|side| (f64::from(side) / f64::from(unit)).round_ties_even());
        let rounded_pixels: f64 =
            rounded.iter().map(|side| (side * f64::from(unit)).max(self.patch_size.into())).product();
        let is_large = rounded_pixels > range[1] * settings.max_pixels_tolerance;
        let has_tiles =
            is_large && settings.do_image_splitting && settings.max_tiles > 1 && options.detail == Detail::High;

        let filter = settings.pixels.filter(options)?;
        let mut plan = PicturePlan::with_order(source, PassOrder::Pillow12);
        plan.text += "<|image_start|>";
        if has_tiles {
            let grid = closest_grid(source, Size::square(tile_size), settings.min_tiles, settings.max_tiles);
            let canvas =
                plan.resize(0, Size { width: grid.width * tile_size, height: grid.height * tile_size }, filter);
            for origin in PicturePlan::origins(grid, Size::square(tile_size)) {
                _ = write!(plan.text, "<|img_row_{}_col_{}|>", origin[1] / tile_size + 1, origin[0] / tile_size + 1);
                self.encode(&mut plan, (canvas, origin), tile_tokens, &settings.pixels);
            }
        }
        if !has_tiles || settings.use_thumbnail {
            let asked = scaled_grid(source, rounded.map(|side| side.max(1.0)), unit, range);
            let tokens = within(asked, source, unit, self.room);
            let counts = format!("{} tokens in place of {}", tokens.area(), asked.area());
            plan.warning = (tokens != asked)
                .then(|| format!("picture {} was scaled down to {counts}, to fit the tower", options.index + 1));
            let view = plan.resize(0, Size { width: tokens.width * unit, height: tokens.height * unit }, filter);
            plan.text += if has_tiles { "<|img_thumbnail|>" } else { "" };
            self.encode(&mut plan, (view, [0, 0]), tokens, &settings.pixels);
        }
        plan.text += "<|image_end|>";
        Ok(plan)
    }
}

/// Reads an mmproj file as the checkpoint that it was converted from.
fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    let [entries, inner_width, norm_width] =
        ["v.position_embd", "mm.1", "mm.input_norm"].map(|name| projector.file.rows_of(&format!("{name}.weight")));
    let starts = [
        ("v.", "vision_tower."),
        ("mm.input_norm.", "multi_modal_projector.layer_norm."),
        ("mm.1.", "multi_modal_projector.linear_1."),
        ("mm.2.", "multi_modal_projector.linear_2."),
    ];
    projector.rename(&starts, gguf::CLIP_PARTS);
    for key in ["min_tiles", "max_tiles", "tile_size", "max_pixels_tolerance"] {
        projector.preprocessor[key] = projector.setting(&format!("preproc_{key}"));
    }
    let filter = projector.setting("image_resize_algo");
    projector.preprocessor["resample"] =
        json!(["lanczos", "bilinear", "bicubic"].iter().position(|name| filter == *name).map(|index| index + 1));
    projector.vision_config["num_patches"] = entries.into();
    Ok(json!({
        "model_type": "lfm2_vl", "text_config": projector.text_config, "vision_config": projector.vision_config,
        "downsample_factor": projector.setting("projector.scale_factor"), "projector_hidden_size": inner_width,
        "projector_use_layernorm": norm_width > 0,
    }))
}
