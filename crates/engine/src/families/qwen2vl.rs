//! Qwen2-VL: a picture at about its own size, with rotary positions in two dimensions in tower and decoder.

use ocellus_chat::Detail;
use ocellus_gpu::{Activation, BufferId, Patches, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use super::llama::LLAMA;
use super::{qwen2, unsupported};
use crate::Result;
use crate::load::{Builder, overlay, read_config};
use crate::model::{
    BlockNames, BlockSpec, Decoder, DecoderKind, Layout, Model, PictureOptions, PixelConfig, Qkv, Rope, Slot, Tower,
    TowerConfig, Vision, rotation,
};
use crate::prompt::Style;

const SLOT: &str = "<|image_pad|>";
/// What `detail: "low"` gives, since there are no tiles: 448x448 pixels in the published models.
const LOW_DETAIL_TOKENS: u32 = 256;

const DECODER: DecoderKind = DecoderKind {
    defaults: || {
        json!({
            "hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80, "num_attention_heads": 64,
            "num_key_value_heads": 8, "max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
            "vocab_size": 152064, "sliding_window": 4096,
        })
    },
    ..LLAMA
};
const NAMES: BlockNames = BlockNames {
    attention_norm: "norm1",
    qkv: Qkv::Stacked("attn.qkv"),
    attention_output: "attn.proj",
    mlp_norm: "norm2",
    ..TowerConfig::CLIP_NAMES
};

#[derive(Deserialize)]
struct Config {
    depth: u32,
    embed_dim: u32,
    mlp_ratio: f64,
    num_heads: u32,
    patch_size: u8,
    hidden_act: String,
    spatial_merge_size: u8,
    temporal_patch_size: u8,
}

#[derive(Deserialize)]
struct Preprocessor {
    min_pixels: Option<u64>,
    max_pixels: Option<u64>,
    /// The newer spelling has them as `shortest_edge` and `longest_edge`.
    size: Value,
    #[serde(flatten)]
    pixels: PixelConfig,
}

impl Preprocessor {
    fn read(options: &PictureOptions<'_>) -> Result<(PixelConfig, [u64; 2])> {
        let defaults = json!({"size": {}, "resample": 3, "image_mean": PixelConfig::CLIP_MEAN, "image_std": PixelConfig::CLIP_STD});
        let Self { min_pixels, max_pixels, size, pixels } = options.read(defaults)?;
        let least = min_pixels.or(size["shortest_edge"].as_u64()).or(size["min_pixels"].as_u64()).unwrap_or(3136);
        let most = max_pixels.or(size["longest_edge"].as_u64()).or(size["max_pixels"].as_u64()).unwrap_or(1_003_520);
        Ok((pixels, [least, most]))
    }
}

struct Qwen2Vl {
    patch_size: u32,
    merge: u32,
    frames: u32,
    tower: Tower,
    output: BufferId,
}

pub(super) fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    let decoder = Decoder::load(builder, root.get("text_config").unwrap_or(root), &DECODER)?;
    let defaults = json!({
        "depth": 32, "embed_dim": 1280, "mlp_ratio": 4, "num_heads": 16, "patch_size": 14, "hidden_act": "quick_gelu",
        "spatial_merge_size": 2, "temporal_patch_size": 2,
    });
    let config: Config = read_config("config.json", &overlay(defaults, root["vision_config"].as_object()))?;
    let [patch_size, merge, frames] =
        [config.patch_size, config.spatial_merge_size, config.temporal_patch_size].map(u32::from);
    if patch_size == 0 || !(1..=8).contains(&merge) || frames == 0 {
        return Err(unsupported("a patch or merge size"));
    }
    let plain = TowerConfig {
        hidden_size: config.embed_dim,
        intermediate_size: (f64::from(config.embed_dim) * config.mlp_ratio) as u32,
        num_hidden_layers: config.depth,
        num_attention_heads: config.num_heads,
        image_size: patch_size,
        patch_size,
        hidden_act: config.hidden_act,
        layer_norm_eps: 1e-6,
    };
    let spec = BlockSpec { rotary: true, ..plain.spec(NAMES)? };

    // Scratch space is planned for the largest picture, so there must be one.
    let (block, tokens) =
        (merge * merge, builder.limits.picture_tokens.clamp(1, u64::from(65_535 / merge / merge)) as u32);
    let options = PictureOptions {
        detail: Detail::High,
        index: 0,
        preprocessor: &builder.checkpoint.preprocessor,
        overrides: None,
    };
    let ([_, most], largest) =
        (Preprocessor::read(&options)?.1, u64::from(tokens) * u64::from(patch_size * merge).pow(2));
    if most > largest {
        let limit = format!(
            "pictures are scaled down to {largest} pixels ({tokens} tokens), where the checkpoint allows {most}"
        );
        builder.warnings.push(format!("{limit}; the limit on picture tokens can be raised"));
    }

    let prefix = builder.prefix("patch_embed.proj.weight");
    let name = |part: &str| format!("{prefix}{part}");
    let mut tower = Tower::batched_by_size(builder, spec, frames * plain.patch_width(), tokens * block);
    tower.convolve(builder, &name("patch_embed.proj"))?;
    tower.layers(builder, &name("blocks."), 0..config.depth)?;
    tower.norm(builder, &name("merger.ln_q"))?;
    let (features, joined) = ((tower.scratch.stream, tokens), block * spec.width);
    tower.next_program(builder);
    let names = [&*name("merger.mlp.0"), &*name("merger.mlp.2")];
    let output = tower.project(builder, features, names, [joined, joined, decoder.spec.width], Activation::Gelu)?;

    let style = Style {
        typed: "<|vision_start|><|image_pad|><|vision_end|>",
        stops: qwen2::STOPS,
        grounding: &[
            "<|object_ref_start|>",
            "<|object_ref_end|>",
            "<|box_start|>",
            "<|box_end|>",
            "<|quad_start|>",
            "<|quad_end|>",
        ],
        ..Style::with_picture(SLOT)
    };
    Ok(Model { decoder, vision: Some(Box::new(Qwen2Vl { patch_size, merge, frames, tower, output })), style })
}

impl Vision for Qwen2Vl {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn layout(&self, source: Size, options: &PictureOptions<'_>) -> Result<Layout> {
        let (pixels, [least, most]) = Preprocessor::read(options)?;
        let (unit, block) = (self.patch_size * self.merge, self.merge * self.merge);
        let room =
            if options.detail == Detail::Low { LOW_DETAIL_TOKENS } else { u32::MAX }.min(self.tower.rows / block);
        let most = most.min(u64::from(room) * u64::from(unit).pow(2));
        let tokens = token_grid(source, unit, [least.min(most), most], room);
        let grid = Size { width: tokens.width * self.merge, height: tokens.height * self.merge };
        let patches = Patches { frames: self.frames, ..pixels.patches(grid, self.patch_size, self.merge) };

        let mut layout = Layout::new(source);
        let picture = layout.resize(0, patches.tile_size(), pixels.filter(options)?);
        // The first half of a head's pairs turns with the patch's row, and the second with its column.
        let frequencies: Vec<f32> = Rope::plain(10_000.0, self.tower.spec.heads.size / 2).collect();
        let angles = move || {
            let places = patches.order().into_iter().flat_map(|patch| [patch / grid.width, patch % grid.width]);
            places
                .flat_map(|place| frequencies.iter().flat_map(move |&frequency| rotation(place, frequency)))
                .map(f32::to_bits)
                .collect()
        };
        let count = tokens.area() as u32;
        let slot = Slot::unpadded(count * block, count, self.output);
        self.tower.enqueue_in(&mut layout, slot, (picture, [0, 0]), patches, |layout| {
            if let Some(rotations) = self.tower.rotations {
                layout.write(rotations, angles);
            }
        });
        (layout.text, layout.grid) = (SLOT.repeat(count as usize), Some(tokens));
        Ok(layout)
    }
}

/// The picture's size in tokens of `unit` pixels a side, scaled to an area between `least` and `most` pixels.
fn token_grid(source: Size, unit: u32, [least, most]: [u64; 2], room: u32) -> Size {
    let (unit, area) = (f64::from(unit), source.area() as f64);
    let sides = |rule: &dyn Fn(f64) -> f64| [source.width, source.height].map(|side| rule(side.into()));
    let rounded = sides(&|side| (side / unit).round_ties_even());
    let [width, height] = match rounded[0] * rounded[1] * unit * unit {
        pixels if pixels > most as f64 => sides(&|side| (side / (area / most as f64).sqrt() / unit).floor()),
        pixels if pixels < least as f64 => sides(&|side| (side * (least as f64 / area).sqrt() / unit).ceil()),
        _ => rounded,
    };
    // The reference refuses very thin pictures. Here a side keeps one token, and the other what fits.
    let (width, height) = ((width as u32).max(1), (height as u32).max(1));
    let short = width.min(height).min(room.isqrt());
    let long = width.max(height).min(room / short);
    if width >= height { Size { width: long, height: short } } else { Size { width: short, height: long } }
}
