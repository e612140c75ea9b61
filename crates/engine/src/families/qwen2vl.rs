//! Qwen2-VL: a picture at about its own size, with rotary positions in two dimensions in tower and decoder.

use ocellus_chat::Detail;
use ocellus_plan::{Activation, BufferId, Patches, Size, Window};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Family, qwen2, require_type, unsupported};
use crate::base::{overlay, read_config};
use crate::checkpoint::Rows;
use crate::checkpoint::gguf::{self, DecoderForm, Projector, ProjectorForm};
use crate::checkpoint::tensors::Stored;
use crate::model::{
    Builder, Decoder, DecoderKind, Item, LayerNames, LayerSpec, Model, PictureOp, PictureOptions, PicturePlan, Pieces,
    PixelConfig, PlacedPicture, Qkv, Rope, Stages, Style, Tile, TileShape, Tower, TowerConfig, Vision, rotation,
};
use crate::{Error, Result};

pub(super) const FAMILY: Family = Family {
    name: "Qwen2-VL",
    model_types: &["qwen2_vl"],
    classes: &["Qwen2VLForConditionalGeneration"],
    sees: true,
    build,
    decoder: None,
    gguf_decoder: Some(DecoderForm { architecture: "qwen2vl", model_type: "qwen2", pairs_are_adjacent: false }),
    gguf_projector: Some(ProjectorForm { kind: "qwen2vl_merger", adopt: adopt_projector }),
};

const PICTURE_TOKEN: &str = "<|image_pad|>";
/// What `detail: "low"` gives, since there are no tiles: 448x448 pixels in the published models.
const LOW_DETAIL_TOKENS: u32 = 256;

/// The most patches that go through the tower at once. That is the megapixel which the makers recommend.
const PIECE_ROWS: u64 = 5120;

const DECODER: DecoderKind = DecoderKind {
    defaults: || {
        json!({
            "hidden_size": 8192, "intermediate_size": 29568, "num_hidden_layers": 80, "num_attention_heads": 64,
            "num_key_value_heads": 8, "max_position_embeddings": 32768, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
            "vocab_size": 152064, "sliding_window": 4096,
        })
    },
    ..qwen2::QWEN2
};
const NAMES: LayerNames = LayerNames {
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
    /// Present if a picture may have more patches than the tower takes at once.
    pieces: Option<Pieces>,
    ceiling: Ceiling,
    output: BufferId,
}

/// The most tokens for a picture, and what a user can do about that.
#[derive(Clone, Copy)]
struct Ceiling {
    tokens: u32,
    reason: &'static str,
}

const FOR_CONTEXT: &str = "to fit the context; load the model with a larger one";

impl Ceiling {
    /// Memory is planned for the largest picture. `token_bytes` is the most that a token takes of any one buffer.
    fn new(builder: &Builder<'_>, context: u32, token_bytes: u64) -> Self {
        let ceilings = [
            (u64::from(context), FOR_CONTEXT),
            (builder.limits.picture_tokens, "for the limit on a picture's tokens, which can be raised"),
            (builder.plan.capacities.buffer_bytes / token_bytes, "to fit the largest buffer of this device"),
        ];
        let (tokens, reason) = ceilings.into_iter().min_by_key(|(tokens, _)| *tokens).unwrap_or(ceilings[0]);
        Self { tokens: tokens.max(1) as u32, reason }
    }
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &["qwen2_vl_text", "qwen2_vl"])?;
    require_type(root, "vision_config", &["qwen2_vl", "qwen2_vl_vision"])?;
    let decoder = Decoder::load(builder, root.get("text_config").unwrap_or(root), &DECODER)?;
    if !decoder.rope.has_axes() {
        return Err(crate::Error::in_file(
            "config.json",
            "lacks mrope_section in its RoPE settings, which Qwen2-VL needs",
        ));
    }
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
    let spec = LayerSpec { rotary: true, ..plain.spec(NAMES)? };

    let (group, patch_width) = (merge * merge, frames * plain.patch_width());
    // A token's keys, its embedding and its pixels.
    let token_bytes = [2 * group * spec.width, 4 * decoder.spec.width, 4 * group * patch_size.pow(2)];
    let token_bytes = token_bytes.into_iter().fold(1, u32::max).into();
    let ceiling = Ceiling::new(builder, decoder.context, token_bytes);
    let widest = [spec.width, spec.mlp_width, patch_width, decoder.spec.width / group].into_iter().fold(1, u32::max);
    let fitting = builder.plan.capacities.part_bytes / (4 * u64::from(widest));
    let piece_tokens = (fitting.min(PIECE_ROWS) as u32 / group).clamp(1, ceiling.tokens);

    let prefix = builder.prefix("patch_embed.proj.weight");
    let name = |part: &str| format!("{prefix}{part}");
    let mut tower = Tower::new(builder, spec, patch_width, piece_tokens * group, ceiling.tokens * group);
    builder.expect_bias(&name("patch_embed.proj"), false)?;
    let stages = Stages {
        convolution: tower.convolve(builder, &name("patch_embed.proj"), &[3, frames, patch_size, patch_size])?,
        layers: tower.layers(builder, &name("blocks."), 0..config.depth)?,
        norm: tower.norm(builder, &name("merger.ln_q"))?,
    };
    let (features, joined) = ((tower.scratch.stream, piece_tokens), group * spec.width);
    tower.change_rows(builder);
    let names = [&*name("merger.mlp.0"), &*name("merger.mlp.2")];
    let output = tower.project(builder, features, names, [joined, joined, decoder.spec.width], Activation::Gelu)?;
    let pieces = (ceiling.tokens > piece_tokens).then(|| tower.in_pieces(builder, &stages, ceiling.tokens * group));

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
        ..Style::with_picture(PICTURE_TOKEN)
    };
    let vision = Qwen2Vl { patch_size, merge, frames, tower, pieces, ceiling, output };
    Ok(Model { decoder, vision: Some(Box::new(vision)), style })
}

impl Vision for Qwen2Vl {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn scales_to_fit(&self) -> bool {
        true
    }

    /// A picture takes one moment, in which its tokens have a row and a column. Text resumes after its longer side.
    fn place(&self, items: &mut [Item], pictures: &[PlacedPicture<'_>]) {
        Item::fill_with_pictures(items, pictures);
        let mut next = 0;
        for item in items {
            let in_picture = item.picture_row.and_then(|at| Some((at.row, pictures[at.picture].plan.grid?)));
            let Some((row, grid)) = in_picture else {
                item.position = [next; 3];
                next += 1;
                continue;
            };
            item.position = [next, next + row / grid.width, next + row % grid.width];
            if u64::from(row) + 1 == grid.area() {
                next += grid.width.max(grid.height);
            }
        }
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        options.require("do_resize", &[json!(true)])?;
        options.require("patch_size", &[json!(self.patch_size)])?;
        options.require("merge_size", &[json!(self.merge)])?;
        options.require("temporal_patch_size", &[json!(self.frames)])?;
        let (pixels, range) = Preprocessor::read(options)?;
        let (unit, group) = (self.patch_size * self.merge, self.merge * self.merge);
        let (tokens, warning) = self.size_in_tokens(source, unit, range, options);
        let grid = Size { width: tokens.width * self.merge, height: tokens.height * self.merge };
        let patches = Patches { frames: self.frames, ..pixels.patches(grid, self.patch_size, self.merge) };

        let mut plan = PicturePlan::new(source);
        let picture = plan.resize(0, patches.tile_size(), pixels.filter(options)?);
        // The first half of a head's pairs turns with the patch's row, and the second with its column.
        let frequencies: Vec<f32> = Rope::plain(10_000.0, self.tower.spec.heads.size / 2).collect();
        let angles = move || {
            let places = patches.order().into_iter().flat_map(|patch| [patch / grid.width, patch % grid.width]);
            places
                .flat_map(|place| frequencies.iter().flat_map(move |&frequency| rotation(place, frequency)))
                .map(f32::to_bits)
                .collect()
        };
        let write_angles = |plan: &mut PicturePlan, rotations: Option<BufferId>| {
            if let Some(rotations) = rotations {
                plan.write(rotations, angles);
            }
        };
        let count = tokens.area() as u32;
        match self.pieces.as_ref().filter(|_| count * group > self.tower.rows) {
            Some(pieces) => {
                plan.tiles.push(Tile { picture, window: Window::whole(patches.tile_size()) });
                plan.ops.push(PictureOp::FinishBatch);
                write_angles(&mut plan, pieces.rotations);
                pieces.run(&mut plan, picture, patches, self.output);
            }
            None => {
                let tile_shape = TileShape::unpadded(count * group, count, self.output);
                self.tower.enqueue_in(&mut plan, tile_shape, (picture, [0, 0]), patches, |plan| {
                    write_angles(plan, self.tower.scratch.rotations)
                });
            }
        }
        (plan.text, plan.grid, plan.warning) = (PICTURE_TOKEN.repeat(count as usize), Some(tokens), warning);
        Ok(plan)
    }
}

impl Qwen2Vl {
    /// The reference's grid of tokens if there is room for it. Otherwise a smaller one, with a warning.
    fn size_in_tokens(
        &self,
        source: Size,
        unit: u32,
        range: [u64; 2],
        options: &PictureOptions<'_>,
    ) -> (Size, Option<String>) {
        let asked = token_grid(source, unit, range);
        let asked = if options.detail == Detail::Low { within(asked, source, unit, LOW_DETAIL_TOKENS) } else { asked };
        let ceiling = match options.most_tokens {
            Some(tokens) if tokens < self.ceiling.tokens => Ceiling { tokens, reason: FOR_CONTEXT },
            _ => self.ceiling,
        };
        let given = within(asked, source, unit, ceiling.tokens);
        let warning = (given != asked).then(|| {
            let (number, pixels) = (options.index + 1, format!("{}x{}", given.width * unit, given.height * unit));
            let counts = format!("{} tokens in place of {}", given.area(), asked.area());
            format!("picture {number} was scaled down to {pixels} pixels, {counts}, {}", ceiling.reason)
        });
        (given, warning)
    }
}

/// The picture's size in tokens of `unit` pixels a side, scaled to an area between `least` and `most` pixels.
fn token_grid(source: Size, unit: u32, [least, most]: [u64; 2]) -> Size {
    let (unit, area) = (f64::from(unit), source.area() as f64);
    let sides = |rule: &dyn Fn(f64) -> f64| [source.width, source.height].map(|side| rule(side.into()));
    let rounded = sides(&|side| (side / unit).round_ties_even());
    let [width, height] = match rounded[0] * rounded[1] * unit * unit {
        pixels if pixels > most as f64 => sides(&|side| (side / (area / most as f64).sqrt() / unit).floor()),
        pixels if pixels < least as f64 => sides(&|side| (side * (least as f64 / area).sqrt() / unit).ceil()),
        _ => rounded,
    };
    // The reference refuses very thin pictures. Here a side keeps one token.
    Size { width: (width as u32).max(1), height: (height as u32).max(1) }
}

/// `grid` if it has at most `room` tokens, and else the largest of the source's shape that has.
fn within(grid: Size, source: Size, unit: u32, room: u32) -> Size {
    if grid.area() <= room.into() {
        return grid;
    }
    let scale = (f64::from(room) * f64::from(unit).powi(2) / source.area() as f64).sqrt();
    let [width, height] = [source.width, source.height].map(|side| (f64::from(side) * scale / f64::from(unit)) as u32);
    // A thin picture's short side keeps one token, and the other what fits.
    let short = width.min(height).max(1);
    let long = width.max(height).clamp(1, room / short);
    if source.width >= source.height {
        Size { width: long, height: short }
    } else {
        Size { width: short, height: long }
    }
}

/// Reads an mmproj file as the checkpoint that it was converted from.
fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    /// The `max_pixels` of the published checkpoints, which converters leave out.
    const PUBLISHED_PIXELS: u64 = 12_845_056;

    // The convolution is stored as one for each frame.
    let file = &mut projector.file;
    let mut shape = file.tensors.get("v.patch_embd.weight").map(|first| first.shape.clone()).unwrap_or_default();
    shape.insert(shape.len().min(2), 2);
    let frames = [file.take("v.patch_embd.weight")?, file.take("v.patch_embd.weight.1")?];
    let joined = Rows::interleave(frames, 3).ok_or_else(|| Error::in_file(&file.file, "has a broken v.patch_embd"))?;
    projector.tensors.insert("visual.patch_embed.proj.weight".to_owned(), Stored { shape, ..Stored::of(joined) });

    projector.stack_layers()?;
    let parts = [vec![("blk", "blocks"), ("post_ln", "merger.ln_q")], gguf::stacked_parts()].concat();
    projector.rename(&[("v.", "visual."), ("mm.", "visual.merger.mlp.")], &parts);
    projector.preprocessor["min_pixels"] = projector.setting("image_min_pixels");
    projector.preprocessor["max_pixels"] =
        json!(projector.setting("image_max_pixels").as_u64().unwrap_or(PUBLISHED_PIXELS));

    let tower = &projector.vision_config;
    let widths = tower["intermediate_size"].as_f64().zip(tower["hidden_size"].as_f64());
    // The half keeps the inner width from being rounded down when it is worked out again.
    let mlp_ratio = widths.map(|(inner, width)| (inner + 0.5) / width);
    let vision_config = json!({
        "depth": projector.layers, "embed_dim": tower["hidden_size"], "mlp_ratio": mlp_ratio,
        "num_heads": tower["num_attention_heads"], "patch_size": tower["patch_size"],
    });
    let own = json!({"model_type": "qwen2_vl", "vision_config": vision_config});
    Ok(overlay(projector.text_config.clone(), own.as_object()))
}
