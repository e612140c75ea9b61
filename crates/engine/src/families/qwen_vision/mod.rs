//! What the Qwen vision models share: a picture at about its own size, with rotary positions in two dimensions in tower
//! and decoder.

pub(super) mod gguf;
mod places;
mod sizing;
mod video;

use ocellus_plan::{Activation, BufferId, List, PassOrder, Patches, Size, Window};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{qwen2, unsupported};
use crate::base::{overlay, read_config};
use crate::model::{
    Builder, Clip, Decoder, Item, Layer, LayerNames, LayerSpec, Model, PictureOp, PictureOptions, PicturePlan, Pieces,
    PixelConfig, PlacedPicture, Qkv, Rotary, Shot, Stage, Stages, Style, Tile, TileShape, Tower, TowerConfig, Vision,
    cut_up,
};
use crate::{Error, Result};
use places::PositionTable;
use sizing::{Ceiling, Preprocessor};
pub(super) use video::Timing;

const PICTURE_TOKEN: &str = "<|image_pad|>";

pub(super) const NAMES: LayerNames = LayerNames {
    attention_norm: "norm1",
    qkv: Qkv::Stacked("attn.qkv"),
    attention_output: "attn.proj",
    mlp_norm: "norm2",
    ..TowerConfig::CLIP_NAMES
};

/// The keys that each generation's `vision_config` has, and in `own` its others.
#[derive(Deserialize)]
pub(super) struct Config<Own> {
    depth: u32,
    num_heads: u32,
    patch_size: u8,
    hidden_act: String,
    spatial_merge_size: u8,
    temporal_patch_size: u8,
    #[serde(flatten)]
    pub own: Own,
}

impl<Own: serde::de::DeserializeOwned> Config<Own> {
    /// Reads that of the model's config, with omitted keys taken from the generation's `defaults`.
    pub fn read(root: &Value, defaults: &Value) -> Result<Self> {
        let usual =
            json!({"depth": 32, "num_heads": 16, "patch_size": 14, "spatial_merge_size": 2, "temporal_patch_size": 2});
        let whole = overlay(usual, [defaults, &root["vision_config"]].into_iter().filter_map(Value::as_object));
        // Read on its own first, because an error in a flattened field does not name its key.
        read_config::<Own>("config.json", &whole)?;
        let config: Self = read_config("config.json", &whole)?;
        if config.patch_size == 0 || !(1..=8).contains(&config.spatial_merge_size) || config.temporal_patch_size == 0 {
            return Err(unsupported("a patch or merge size"));
        }
        Ok(config)
    }

    /// The pixels along a side of a token.
    pub fn token_side(&self) -> u32 {
        u32::from(self.patch_size) * u32::from(self.spatial_merge_size)
    }

    /// A tower of these widths, with what Qwen2-VL's has.
    pub fn design(&self, names: LayerNames, width: u32, mlp_width: u32) -> Result<Design> {
        let patch_size = self.patch_size.into();
        let plain = TowerConfig {
            hidden_size: width,
            intermediate_size: mlp_width,
            num_hidden_layers: self.depth,
            num_attention_heads: self.num_heads,
            image_size: patch_size,
            patch_size,
            hidden_act: self.hidden_act.clone(),
            layer_norm_eps: 1e-6,
        };
        Ok(Design {
            spec: LayerSpec { rotary: Rotary::Whole, ..plain.spec(names)? },
            depth: self.depth.min(Layer::MAX_LAYERS),
            patch_size,
            merge: self.spatial_merge_size.into(),
            frames: self.temporal_patch_size.into(),
            merger: ["ln_q", "mlp.0", "mlp.2"],
            position_side: None,
            tapped_layers: Vec::new(),
            windows: None,
            timing: Timing::Counted,
            pass_order: PassOrder::Pillow13,
            has_boxes_in_pixels: false,
            // That is the megapixel which the makers recommend.
            piece_rows: 5120,
            leaves_room_to_think: false,
        })
    }
}

/// A tower, in all that the generations differ by.
pub(super) struct Design {
    pub spec: LayerSpec,
    depth: u32,
    patch_size: u32,
    /// Patches along a side of the group that becomes one token.
    merge: u32,
    frames: u32,
    /// The names of a merger's norm and of its two linear layers.
    pub merger: [&'static str; 3],
    /// The side of the square table of positions, if there is one. The patch convolution has a bias then.
    pub position_side: Option<u32>,
    /// The layers whose outputs reach the decoder too, each through a merger of its own.
    pub tapped_layers: Vec<u32>,
    pub windows: Option<Windows>,
    pub timing: Timing,
    pub pass_order: PassOrder,
    /// Whether the model's boxes are in pixels of the resized picture.
    pub has_boxes_in_pixels: bool,
    /// The most patches that go through the tower at once.
    pub piece_rows: u64,
    /// Whether a picture takes at most half of a long context.
    pub leaves_room_to_think: bool,
}

/// The squares within which most layers attend.
pub(super) struct Windows {
    /// The tokens along a side.
    pub side: u32,
    /// The layers that attend to the whole picture.
    pub full_layers: Vec<u32>,
}

struct QwenVision {
    design: Design,
    tower: Tower,
    positions: Option<PositionTable>,
    /// Present if some pictures cannot go through the tower in one run.
    pieces: Option<Pieces>,
    ceiling: Ceiling,
    output: BufferId,
}

/// Loads the tower, and joins it to the decoder.
pub(super) fn build(builder: &mut Builder<'_>, mut decoder: Decoder, design: Design) -> Result<Model> {
    if !decoder.rope.has_axes() {
        return Err(Error::in_file("config.json", "lacks mrope_section in its RoPE settings, which this model needs"));
    }
    let vision = QwenVision::load(builder, &decoder, design)?;
    decoder.take_taps(&vision.tower)?;
    let style = Style {
        typed: "<|vision_start|><|image_pad|><|vision_end|>",
        video: Some(video::STYLE),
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
    Ok(Model { decoder, vision: Some(Box::new(vision)), style })
}

impl QwenVision {
    fn load(builder: &mut Builder<'_>, decoder: &Decoder, design: Design) -> Result<Self> {
        let Design { spec, patch_size, merge, frames, .. } = design;
        let (group, token_width) = (merge * merge, decoder.spec.width);
        let patch_width = frames * 3 * patch_size.pow(2);
        // A token's keys, its embeddings and its pixels.
        let embeddings = token_width.saturating_mul(4 * (1 + design.tapped_layers.len().min(1 << 10) as u32));
        let token_bytes =
            [2 * group * spec.width, embeddings, 4 * group * patch_size.pow(2)].into_iter().fold(1, u32::max);
        let ceiling = Ceiling::new(builder, decoder.context, design.leaves_room_to_think, token_bytes.into());
        let widest = spec.widths().widest().max(patch_width).max(token_width / group);
        let fitting =
            (builder.plan.capacities.part_bytes / (4 * u64::from(widest))).min(design.piece_rows) as u32 / group;
        let window_tokens = design.windows.as_ref().map_or(1, |windows| windows.side.pow(2));
        let piece_tokens = fitting.max(window_tokens).min(ceiling.tokens);

        let prefix = builder.prefix("patch_embed.proj.weight");
        let name = |part: &str| format!("{prefix}{part}");
        let mut tower = Tower::new(builder, spec, patch_width, piece_tokens * group, ceiling.tokens * group);
        let mut stages = Stages::default();
        builder.expect_bias(&name("patch_embed.proj"), design.position_side.is_some())?;
        tower.convolve(builder, &name("patch_embed.proj"), &[3, frames, patch_size, patch_size])?;
        let add_positions = |side| PositionTable::add(builder, &tower, &name("pos_embed.weight"), side);
        let positions = design.position_side.map(add_positions).transpose()?;
        stages.note(builder, &tower, Stage::Start);

        for number in 0..design.depth {
            let is_windowed = design.windows.as_ref().is_some_and(|windows| !windows.full_layers.contains(&number));
            let layer = tower.layers(builder, &name("blocks."), number..number + 1)?.remove(0);
            stages.note(builder, &tower, if is_windowed { Stage::WindowedLayer } else { Stage::Layer(layer) });
            if let Some(index) = design.tapped_layers.iter().position(|&tapped| tapped == number) {
                let merger = name(&format!("deepstack_merger_list.{index}."));
                let output = design.record_merger(builder, &tower, &merger, group, token_width)?;
                stages.note(builder, &tower, Stage::Tap(tower.taps.len()));
                tower.taps.push(output);
            }
        }
        let output = design.record_merger(builder, &tower, &name("merger."), 1, token_width)?;
        stages.note(builder, &tower, Stage::End(output));

        let has_pieces = ceiling.tokens > piece_tokens || design.windows.is_some();
        let pieces = has_pieces.then(|| tower.in_pieces(builder, stages, ceiling.tokens * group));
        Ok(Self { design, tower, positions, pieces, ceiling, output })
    }
}

impl Design {
    /// Makes a token of each group of the stream's rows, and returns their buffer. Its norm takes either one row at a
    /// time or a whole group, as `normalized_rows` says.
    fn record_merger(
        &self,
        builder: &mut Builder<'_>,
        tower: &Tower,
        prefix: &str,
        normalized_rows: u32,
        token_width: u32,
    ) -> Result<BufferId> {
        let [norm, first, second] = self.merger.map(|part| format!("{prefix}{part}"));
        let (group, scratch) = (self.merge.pow(2), tower.scratch);
        let (norm_width, joined) = (normalized_rows * self.spec.width, group * self.spec.width);
        let norm = LayerSpec { width: norm_width, ..self.spec }.norm(builder, &norm)?;
        if normalized_rows > 1 {
            tower.change_rows(builder);
        }
        tower.record(builder).norm(&norm, norm_width, scratch.stream, scratch.narrow);
        tower.change_rows(builder);
        let features = (scratch.narrow, tower.rows / group);
        let output =
            tower.project(builder, features, [&first, &second], [joined, joined, token_width], Activation::Gelu);
        tower.record(builder).list = List::default();
        output
    }
}

impl Vision for QwenVision {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn scales_to_fit(&self) -> bool {
        true
    }

    fn place(&self, items: &mut [Item], pictures: &[PlacedPicture<'_>]) {
        places::in_prompt(items, pictures, self.design.windows.as_ref().map(|windows| windows.side));
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        let (pixels, range) = Preprocessor::read(options)?;
        let (tokens, warning) =
            self.ceiling.size_in_tokens(source, self.design.patch_size * self.design.merge, range, options);
        let mut plan = self.plan_at(source, tokens, &pixels, options)?;
        (plan.text, plan.warning) = (PICTURE_TOKEN.repeat(tokens.area() as usize), warning);
        Ok(plan)
    }

    fn plan_clip(&self, clip: Clip, options: &PictureOptions<'_>) -> Result<Vec<Shot>> {
        self.shots(clip, options)
    }
}

impl QwenVision {
    /// The plan that makes so many `tokens` of a picture, without its text.
    fn plan_at(
        &self,
        source: Size,
        tokens: Size,
        pixels: &PixelConfig,
        options: &PictureOptions<'_>,
    ) -> Result<PicturePlan> {
        let Design { patch_size, merge, frames, .. } = self.design;
        options.require("do_resize", &[json!(true)])?;
        options.require("patch_size", &[json!(patch_size)])?;
        options.require("merge_size", &[json!(merge)])?;
        options.require("temporal_patch_size", &[json!(frames)])?;
        let grid = Size { width: tokens.width * merge, height: tokens.height * merge };
        let patches = Patches { frames, ..pixels.patches(grid, patch_size, merge) };

        let mut plan = PicturePlan::with_order(source, self.design.pass_order);
        let size = patches.tile_size();
        let picture = plan.resize(0, size, pixels.filter(options)?);
        self.encode(&mut plan, picture, patches);
        plan.grid = Some(tokens);
        if self.design.has_boxes_in_pixels {
            plan.box_scale = [size.width, size.height];
        }
        Ok(plan)
    }

    fn encode(&self, plan: &mut PicturePlan, picture: usize, patches: Patches) {
        let write_angles = |plan: &mut PicturePlan, rotations: Option<BufferId>, parts: Vec<Window>| {
            let head_size = self.tower.spec.heads.size;
            if let Some(rotations) = rotations {
                plan.write(rotations, move || places::angles(&patches, &parts, head_size));
            }
        };
        let write_positions = |plan: &mut PicturePlan, part: Window| {
            if let Some(table) = &self.positions {
                table.write(plan, patches, part);
            }
        };
        let Patches { grid, merge, .. } = patches;
        let rows = grid.area() as u32;
        let windows = self.design.windows.as_ref().map(|windows| cut_up(grid, Size::square(windows.side * merge)));
        let windows = windows.filter(|windows| windows.len() > 1);
        match self.pieces.as_ref().filter(|_| rows > self.tower.rows || windows.is_some()) {
            Some(pieces) => {
                let parts = windows.unwrap_or_else(|| pieces.bands(&patches));
                plan.tiles.push(Tile { picture, window: Window::whole(patches.tile_size()) });
                plan.ops.push(PictureOp::FinishBatch);
                write_angles(plan, pieces.rotations, parts.clone());
                pieces.run(plan, (picture, patches), &parts, write_positions);
            }
            None => {
                let tile_shape = TileShape::unpadded(rows, rows / merge.pow(2), self.output);
                self.tower.enqueue_in(plan, tile_shape, (picture, [0, 0]), patches, |plan| {
                    write_angles(plan, self.tower.scratch.rotations, vec![Window::whole(grid)]);
                    write_positions(plan, Window::whole(grid));
                });
            }
        }
    }
}
