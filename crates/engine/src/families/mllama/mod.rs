//! Llama-3.2-Vision: up to four tiles as one sequence, which the decoder reads through cross-attention.
//!
//! The tower's rows are each tile's patches and then its class token, for all tiles, and then the rows
//! that pad each tile to a multiple of 8. So the real rows are one span, and all the padding is another.

mod cross;

use ocellus_chat::Detail;
use ocellus_plan::{BufferId, Command, Epilogue, Linear, Size, Spans};
use serde::Deserialize;
use serde_json::{Value, json};

use super::llama::LLAMA;
use super::{Build, Family, require_type, unsupported};
use crate::Result;
use crate::base::{overlay, read_config};
use crate::model::{
    Biases, Builder, Decoder, DecoderKind, Item, LayerNames, LayerSite, Model, OutputGains, PictureOp, PictureOptions,
    PicturePlan, PixelConfig, PlacedPicture, Precision, Style, Tower, TowerConfig, Vision,
};

pub(super) const FAMILY: Family = Family {
    name: "Llama-3.2-Vision",
    model_types: &["mllama"],
    classes: &["MllamaForConditionalGeneration"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: None,
};

const IMAGE: &str = "<|image|>";
/// For the first published template, which refuses a system message beside a picture.
const TEMPLATE: &str = "\
{% macro header(role) %}{{ '<|start_header_id|>' ~ role ~ '<|end_header_id|>\n\n' }}{% endmacro %}\
{% set system = messages[0].role == 'system' %}{{ bos_token }}\
{% if system or messages | map(attribute='content') | reject('string') | list == [] %}\
{{ header('system') ~ 'Cutting Knowledge Date: December 2023\nToday Date: ' ~ DATE ~ '\n\n' }}\
{{ messages[0].content | trim if system else '' }}<|eot_id|>{% endif %}\
{% for turn in messages[1 if system else 0:] %}{{ header(turn.role) }}{% if turn.content is string %}{{ turn.content }}\
{% else %}{% for part in turn.content %}{{ '<|image|>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}\
<|eot_id|>{% endfor %}{{ header('assistant') }}";

const DECODER: DecoderKind = DecoderKind {
    biases: |_| Biases::default(),
    defaults: || {
        json!({
            "intermediate_size": 14336, "num_hidden_layers": 40, "num_key_value_heads": 8, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
            "max_position_embeddings": 131072, "vocab_size": 128256,
        })
    },
    ..LLAMA
};
const NAMES: LayerNames = LayerNames {
    attention_norm: "input_layernorm",
    attention_output: "self_attn.o_proj",
    mlp_norm: "post_attention_layernorm",
    ..TowerConfig::CLIP_NAMES
};

#[derive(Deserialize)]
struct TextConfig {
    cross_attention_layers: Vec<u32>,
}

#[derive(Deserialize)]
struct Config {
    num_global_layers: u32,
    max_num_tiles: u32,
    /// The layers whose inputs the projector reads too.
    intermediate_layers_indices: Vec<u32>,
    /// Rows and columns of tiles.
    supported_aspect_ratios: Vec<[u32; 2]>,
}

#[derive(Deserialize)]
struct Preprocessor {
    max_image_tiles: u32,
    #[serde(flatten)]
    pixels: PixelConfig,
}

struct Mllama {
    config: TowerConfig,
    tiling: Config,
    tower: Tower,
    /// The stream at the stage where the padding joins it.
    stem_output: BufferId,
    /// Ids for the tables before and after the local layers, the class token, and the two position tables.
    ids: [BufferId; 5],
    output: BufferId,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &["mllama_text_model"])?;
    require_type(root, "vision_config", &["mllama_vision_model"])?;
    let decoder = load_decoder(builder, &root["text_config"])?;
    let defaults = json!({
        "hidden_size": 1280, "intermediate_size": 5120, "num_hidden_layers": 32, "attention_heads": 16, "image_size": 448,
        "patch_size": 14, "hidden_act": "gelu", "norm_eps": 1e-5, "num_global_layers": 8, "max_num_tiles": 4,
        "intermediate_layers_indices": [3, 7, 15, 23, 30],
        "supported_aspect_ratios": [[1, 1], [1, 2], [1, 3], [1, 4], [2, 1], [2, 2], [3, 1], [4, 1]],
    });
    let vision = overlay(defaults, root["vision_config"].as_object());
    let config = TowerConfig::read(
        &vision,
        json!({"num_attention_heads": vision["attention_heads"], "layer_norm_eps": vision["norm_eps"]}),
    )?;
    let tiling: Config = read_config("config.json", &vision)?;
    let (tiles, taps, shapes) =
        (tiling.max_num_tiles, &tiling.intermediate_layers_indices, &tiling.supported_aspect_ratios);
    let in_order = taps.is_sorted_by(|a, b| a < b) && taps.iter().all(|&tap| tap <= config.num_hidden_layers);
    let within = |&[rows, columns]: &[u32; 2]| (1..=tiles).contains(&rows.saturating_mul(columns));
    if !(1..=16).contains(&tiles)
        || !in_order
        || taps.len() > 64
        || shapes.len() > 64
        || !shapes.iter().all(within)
        || decoder.picture_slots().is_none()
    {
        return Err(unsupported("a layout of tiles, taps or cross-attention layers"));
    }

    let spec = config.spec(NAMES)?;
    let tile_rows = config.side().pow(2) + 1;
    let width = spec.width;
    let prefix = builder.prefix("layernorm_pre.weight");
    let name = |part: &str| format!("{prefix}{part}");
    let gated = |builder: &mut Builder<'_>, tower: &Tower, (module, table), [count, group]: [u32; 2], function| {
        let gain = builder.gate(&name(&format!("{module}.gate")), width, function)?;
        let table = builder.table(&name(&format!("{module}.{table}")), count * group, group, width)?;
        Ok::<_, crate::Error>(tower.add_entries(builder, &table, Some(gain)))
    };
    // Such a table's tensor has a row for each shape of canvas, with the entries of all its tiles side by side.
    let by_shape = |tile_entries: u32| [shapes.len() as u32 + 1, tiles * tile_entries];
    let rows = tiles * tile_rows.next_multiple_of(8);
    let mut tower = Tower::new(builder, spec, config.patch_width(), rows, rows);
    builder.expect_bias(&name("patch_embedding"), false)?;
    tower.convolve(builder, &name("patch_embedding"), &config.patch_shape())?;
    let before = gated(builder, &tower, ("pre_tile_positional_embedding", "embedding.weight"), by_shape(1), f32::tanh)?;
    let class_rows = tower.class_token(builder, &name("class_embedding"))?;
    let shared =
        gated(builder, &tower, ("gated_positional_embedding", "embedding"), [tile_rows, 1], |gate| 1.0 - gate.tanh())?;
    let by_tile = gated(
        builder,
        &tower,
        ("gated_positional_embedding", "tile_embedding.weight"),
        by_shape(tile_rows),
        f32::tanh,
    )?;
    tower.norm(builder, &name("layernorm_pre"))?;
    let stem_output = tower.scratch.stream;

    // The projector reads the final stream and the taps, interleaved. Each part's columns are applied when
    // the stream has that value, since the parts side by side would not fit one buffer.
    let (count, projector) =
        (taps.len() as u32, format!("{}multi_modal_projector", builder.prefix("multi_modal_projector.weight")));
    let weights = builder.floats(&format!("{projector}.weight"), decoder.spec.width, (count + 1) * width)?;
    let mut bias = Some(builder.vector(builder.rows(&format!("{projector}.bias"), decoder.spec.width, 1)?));
    let output = builder.plan.rows("tile embeddings", tower.rows, decoder.spec.width);
    let mut project = |builder: &mut Builder<'_>, tower: &Tower, first, stride| -> Result<()> {
        let epilogue = if bias.is_some() { Epilogue::write(output) } else { Epilogue::add(output) };
        let part = Linear {
            matrix: builder.matrix(weights.clone().columns(first, stride, width), Precision::High)?,
            bias: bias.take(),
        };
        tower.record(builder).linear(tower.scratch.stream, &part, epilogue);
        Ok(())
    };
    // The padding joins here.
    tower.change_rows(builder);
    let mut done = 0;
    for (index, &tap) in (0..).zip(taps) {
        tower.layers(builder, &name("transformer.layers."), std::mem::replace(&mut done, tap)..tap)?;
        project(builder, &tower, width + index, count)?;
    }
    tower.layers(builder, &name("transformer.layers."), done..config.num_hidden_layers)?;
    tower.norm(builder, &name("layernorm_post"))?;
    let after = gated(builder, &tower, ("post_tile_positional_embedding", "embedding.weight"), by_shape(1), f32::tanh)?;
    tower.spec.names.gains = OutputGains::Gates { attention: "gate_attn", mlp: "gate_ffn" };
    tower.layers(builder, &name("global_transformer.layers."), 0..tiling.num_global_layers)?;
    project(builder, &tower, 0, 1)?;

    let style = Style { template, ..Style::with_picture(IMAGE) };
    let vision =
        Mllama { config, tiling, tower, stem_output, ids: [before, after, class_rows, shared, by_tile], output };
    Ok(Model { decoder, vision: Some(Box::new(vision)), style })
}

fn load_decoder(builder: &mut Builder<'_>, config: &Value) -> Result<Decoder> {
    let defaults = json!({"cross_attention_layers": [3, 8, 13, 18, 23, 28, 33, 38]});
    let TextConfig { cross_attention_layers } = read_config("config.json", &overlay(defaults, config.as_object()))?;
    let load_layer =
        |builder: &mut Builder<'_>, site: &LayerSite<'_>| match cross_attention_layers.contains(&site.index) {
            true => cross::load_layer(builder, site),
            false => site.usual_layer(builder),
        };
    Decoder::load_with(builder, config, &DECODER, &load_layer)
}

/// [`TEMPLATE`] has the date that the published one would give.
fn template(published: Option<&str>) -> Option<String> {
    Some(match published {
        Some(source) if !source.contains("incompatible with system") => source.to_owned(),
        Some(source) if source.contains("strftime_now") => TEMPLATE.replace("DATE", "strftime_now('%d %b %Y')"),
        _ => TEMPLATE.replace("DATE", "'26 Jul 2024'"),
    })
}

impl Vision for Mllama {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    /// From its token on, the text sees a picture until the next one comes. Adjacent pictures are seen together.
    fn place(&self, items: &mut [Item], pictures: &[PlacedPicture<'_>]) {
        let start_of = |picture: usize| pictures.get(picture).map(|placed| placed.token_indices[0] as usize);
        let mut first_seen = 0;
        for (picture, placed) in pictures.iter().enumerate() {
            let start = placed.token_indices[0] as usize;
            let end = start_of(picture + 1).unwrap_or(items.len());
            items[start..end].iter_mut().for_each(|item| item.sees = first_seen..picture + 1);
            if end > start + 1 {
                first_seen = picture + 1;
            }
        }
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        let (tiles, tile) = (self.tiling.max_num_tiles, self.config.image_size);
        options.require("size", &[json!({"height": tile, "width": tile})])?;
        options.require("do_resize", &[json!(true)])?;
        options.require("do_pad", &[json!(true)])?;
        let settings: Preprocessor = options.read(json!({
            "max_image_tiles": tiles, "resample": 2, "image_mean": PixelConfig::CLIP_MEAN, "image_std": PixelConfig::CLIP_STD,
        }))?;
        let most = if options.detail == Detail::Low { 1 } else { settings.max_image_tiles };
        let shapes =
            (1..).zip(&self.tiling.supported_aspect_ratios).map(|(id, &[height, width])| (id, Size { width, height }));
        let (shape, grid): (u32, Size) =
            best_canvas(shapes.filter(|(_, grid)| grid.area() <= most.into()), source, tile)
                .ok_or_else(|| options.fault("max_image_tiles allows none of the model's aspect ratios"))?;
        let patches = settings.pixels.patches(Size::square(self.config.side()), self.config.patch_size, 1);
        let (tile_rows, rows) = (self.config.side().pow(2) + 1, self.tower.rows);
        let (real, unpadded) = (grid.area() as u32 * tile_rows, tiles * tile_rows);

        let mut plan = PicturePlan::new(source);
        let picture = plan.resize(0, fit(source, grid, tile), settings.pixels.filter(options)?);
        let clear_from = |buffer: BufferId, first_row: u32, width: u32| {
            let bytes = |rows: u32| 4 * u64::from(rows) * u64::from(width);
            Command::Clear(buffer.at(bytes(first_row)), bytes(rows - first_row))
        };
        plan.ops.push(PictureOp::Submit(vec![clear_from(self.tower.patches, 0, self.config.patch_width())]));
        for (first_row, origin) in (0..).step_by(tile_rows as usize).zip(PicturePlan::origins(grid, Size::square(tile)))
        {
            plan.cut_tile((picture, origin), patches, self.tower.patches, first_row);
        }
        let tile_id = move |row: u32| {
            shape * tiles + row.checked_sub(unpadded).map_or(row / tile_rows, |pad| pad * tiles / (rows - unpadded))
        };
        let position = move |row: u32| (row + 1) % tile_rows;
        let [before, after, class_rows, shared, by_tile] = self.ids;
        for (tiles, positions) in [(before, class_rows), (after, shared)] {
            plan.write(tiles, move || (0..rows).map(tile_id).collect());
            plan.write(positions, move || (0..rows).map(position).collect());
        }
        plan.write(by_tile, move || (0..unpadded).map(|row| tile_id(row) * tile_rows + position(row)).collect());
        // The rows of unused tiles are padding too. Padding sees only the real rows, and those see all.
        let lists = vec![Spans::plain(unpadded), Spans::seeing(0, real, 0..rows).then(rows - real, 0..real)];
        let zero_padding = clear_from(self.stem_output, unpadded, self.tower.spec.width);
        plan.ops.push(PictureOp::Submit(vec![zero_padding, Command::Run(self.tower.program, lists)]));
        plan.ops.push(PictureOp::Emit { buffer: self.output, rows: real });
        plan.text = IMAGE.to_owned();
        Ok(plan)
    }
}

/// The canvas that enlarges the picture least, or else shrinks it least. Of equals, the smaller.
fn best_canvas(shapes: impl Iterator<Item = (u32, Size)>, source: Size, tile: u32) -> Option<(u32, Size)> {
    let key = |grid: Size| {
        let scale = (f64::from(grid.height * tile) / f64::from(source.height))
            .min(f64::from(grid.width * tile) / f64::from(source.width));
        (scale < 1.0, if scale < 1.0 { -scale } else { scale }, grid.area())
    };
    shapes.reduce(|best, shape| if key(shape.1) < key(best.1) { shape } else { best })
}

/// The picture's size on its canvas: its sides are clamped between a tile and the canvas, and it fits that box.
fn fit(source: Size, grid: Size, tile: u32) -> Size {
    let (width, height) = (source.width.clamp(tile, grid.width * tile), source.height.clamp(tile, grid.height * tile));
    let (across, down) = (f64::from(width) / f64::from(source.width), f64::from(height) / f64::from(source.height));
    let scaled = |side: u32, scale: f64, most: u32| ((f64::from(side) * scale) as u32).clamp(1, most);
    if across < down {
        Size { width, height: scaled(source.height, across, height) }
    } else {
        Size { width: scaled(source.width, down, width), height }
    }
}
