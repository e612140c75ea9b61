//! What both layouts compute: a grid of tiles and a thumbnail through InternViT, with 2x2 patches joined into a token.

use std::ops::RangeInclusive;

use ocellus_chat::Detail;
use ocellus_plan::{Activation, BufferId, PassOrder, Size};

use crate::Result;
use crate::families::grids::{MAX_TILES, closest_grid};
use crate::families::unsupported;
use crate::model::{
    Builder, Clip, Decoder, LayerNames, Model, PictureOptions, PicturePlan, PixelConfig, Shot, Style, TileRows, Tower,
    TowerConfig, VideoStyle, Vision,
};

pub(super) const PICTURE_TOKEN: &str = "<IMG_CONTEXT>";
pub(super) const MEAN: [f64; 3] = [0.485, 0.456, 0.406];
pub(super) const SPREAD: [f64; 3] = [0.229, 0.224, 0.225];

/// The names of a layout's tensors.
pub(super) struct Names {
    pub layer: LayerNames,
    /// What stands before a layer's number.
    pub layers: String,
    pub convolution: String,
    pub class_token: String,
    pub positions: String,
    /// The projector's norm, and its two linear layers.
    pub projector: [String; 3],
}

/// How a picture is cut up.
pub(super) struct Tiling {
    pub is_on: bool,
    pub has_thumbnail: bool,
    /// How many tiles there may be, and the names of the two settings that say so.
    pub counts: (RangeInclusive<u32>, &'static str),
    pub pixels: PixelConfig,
    pub pass_order: PassOrder,
}

pub(super) type ReadTiling = Box<dyn Fn(&PictureOptions<'_>) -> Result<Tiling>>;

struct InternVl {
    config: TowerConfig,
    read_tiling: ReadTiling,
    tower: Tower,
    class_rows: BufferId,
    positions: BufferId,
}

/// The tower of one checkpoint.
pub(super) struct Design {
    pub config: TowerConfig,
    /// How many of its layers are run.
    pub layers: u32,
    pub names: Names,
    pub read_tiling: ReadTiling,
}

/// Loads the tower, and joins it to the decoder. `style` says how the chat template is used.
pub(super) fn build(builder: &mut Builder<'_>, decoder: Decoder, design: Design, style: Style) -> Result<Model> {
    let Design { config, layers, names, read_tiling } = design;
    if !config.side().is_multiple_of(2) {
        return Err(unsupported("an odd number of patches a side,"));
    }
    let (spec, patches) = (config.spec(names.layer)?, config.side().pow(2));
    let tile = TileRows { rows: patches + 1, joined: 4, token_width: decoder.spec.width };
    let tower = Tower::batched(builder, spec, &config, tile);
    tower.convolve(builder, &names.convolution, &config.patch_shape())?;
    let class_rows = tower.class_token(builder, &names.class_token)?;
    let positions = tower.add_table(builder, &names.positions, patches + 1)?;
    tower.layers(builder, &names.layers, 0..layers)?;
    config.do_without_later_layers(builder, &names.layers, layers);

    let (joined, width, scratch) = (4 * spec.width, decoder.spec.width, tower.scratch);
    let [norm, first, second] = &names.projector;
    let norm = builder.layer_norm(norm, joined, 1e-5)?;
    tower.change_rows(builder);
    tower.record(builder).norm(&norm, joined, scratch.stream, scratch.narrow);
    tower.project(
        builder,
        (scratch.narrow, tower.rows / 4),
        [first, second],
        [joined, width, width],
        Activation::Gelu,
    )?;

    let style = Style {
        picture_token: PICTURE_TOKEN,
        video: Some(VideoStyle {
            placeholder: "<video>",
            text: Some("<video>\n"),
            token: PICTURE_TOKEN,
            usual_fps: 1.0,
        }),
        stops: &["<|im_end|>"],
        grounding: &["<ref>", "</ref>", "<box>", "</box>", "<quad>", "</quad>"],
        ..style
    };
    let vision = InternVl { config, read_tiling, tower, class_rows, positions };
    Ok(Model { decoder, vision: Some(Box::new(vision)), style })
}

impl Vision for InternVl {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn plan_clip(&self, clip: Clip, options: &PictureOptions<'_>) -> Result<Vec<Shot>> {
        let text =
            |frame: u32, tokens: &str| format!("{}Frame{}: {tokens}", if frame == 0 { "" } else { "\n" }, frame + 1);
        clip.frame_by_frame(options, |options| self.plan(clip.size, options), text)
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        let settings = (self.read_tiling)(options)?;
        let (counts, keys) = settings.counts;
        let (least, most) = counts.into_inner();
        if least == 0 || least > most || most > MAX_TILES {
            return Err(options.fault(format!("{keys} must be in order, from 1 to {MAX_TILES}")));
        }
        let (tile, filter) = (Size::square(self.config.image_size), settings.pixels.filter(options)?);
        let tiled = settings.is_on && options.detail == Detail::High;
        let grid = if tiled { closest_grid(source, tile, least, most) } else { Size::square(1) };
        let patches = settings.pixels.patches(Size::square(self.config.side()), self.config.patch_size, 2);

        let mut plan = PicturePlan::with_order(source, settings.pass_order);
        let canvas = plan.resize(0, Size { width: grid.width * tile.width, height: grid.height * tile.height }, filter);
        let mut tiles: Vec<_> = PicturePlan::origins(grid, tile).map(|origin| (canvas, origin)).collect();
        if settings.has_thumbnail && tiles.len() > 1 {
            tiles.push((plan.resize(0, tile, filter), [0, 0]));
        }
        for tile in tiles {
            self.tower.enqueue(&mut plan, tile, patches, &[self.class_rows, self.positions], Tower::class_token_last);
        }
        plan.text = format!("<img>{}</img>", PICTURE_TOKEN.repeat(plan.rows() as usize));
        Ok(plan)
    }
}
