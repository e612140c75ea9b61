//! MiniCPM-V 2.6: an overview and slices, each at its own shape through SigLIP and resampled to a few tokens.

use std::fmt::Write;

use ocellus_chat::Detail;
use ocellus_plan::{Attention, BufferId, Epilogue, Heads, Linear, NormFirst, Role, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Build, Family, qwen2, require_type, unsupported};
use crate::Result;
use crate::base::overlay;
use crate::checkpoint::gguf::{self, Projector, ProjectorForm};
use crate::model::{
    Builder, Content, Decoder, Model, PictureOptions, PicturePlan, PixelConfig, Precision, Rope, Style, TileShape,
    Tower, TowerConfig, Vision, rotation,
};

pub(super) const FAMILY: Family = Family {
    name: "MiniCPM-V 2.6",
    model_types: &["minicpmv"],
    classes: &["MiniCPMV"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: Some(ProjectorForm { kind: "resampler", adopt: adopt_projector }),
};

const PICTURE_TOKEN: &str = "<unk>";
const MAX_SLICES: u32 = 64;
/// The preprocessor's keys for the tokens of a picture's text.
const MARKERS: [(&str, &str); 7] = [
    ("im_start", "<image>"),
    ("im_end", "</image>"),
    ("slice_start", "<slice>"),
    ("slice_end", "</slice>"),
    ("im_id_start", "<image_id>"),
    ("im_id_end", "</image_id>"),
    ("unk", PICTURE_TOKEN),
];

#[derive(Deserialize)]
struct Preprocessor {
    scale_resolution: u32,
    max_slice_nums: u32,
    slice_mode: bool,
    use_image_id: bool,
    norm_mean: [f64; 3],
    norm_std: [f64; 3],
    #[serde(flatten)]
    pixels: PixelConfig,
}

struct MiniCpmV {
    /// Its `image_size` is that of the position table.
    config: TowerConfig,
    resolution: u32,
    queries: u32,
    width: u32,
    /// The most patches in a tile.
    largest: u32,
    tower: Tower,
    positions: BufferId,
    resampler: Resampler,
}

/// The buffers that the resampler reads and writes.
struct Resampler {
    /// Sines and cosines, a row for each patch.
    waves: BufferId,
    query_ids: BufferId,
    output: BufferId,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    if root["version"] != 2.6 && root["version"] != "2.6" {
        return Err(unsupported(&format!("MiniCPM-V's version {}, rather than 2.6,", root["version"])));
    }
    require_type(root, "vision_config", &["siglip", "siglip_vision_model"])?;
    let decoder = Decoder::load(builder, root, &qwen2::QWEN2)?;
    let defaults = json!({
        "hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27, "num_attention_heads": 16,
        "image_size": 980, "patch_size": 14, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
    });
    let config = TowerConfig::read(&root["vision_config"], defaults)?;
    let resolution =
        builder.checkpoint.preprocessor["scale_resolution"].as_u64().or(root["image_size"].as_u64()).unwrap_or(448);
    let (queries, width) = (root["query_num"].as_u64().unwrap_or(64), decoder.spec.width);
    if !(1..=128).contains(&(resolution / u64::from(config.patch_size)))
        || !(1..=1024).contains(&queries)
        || width % 128 != 0
    {
        return Err(unsupported("a resolution, a number of queries or a width"));
    }
    let (resolution, queries) = (resolution as u32, queries as u32);

    let area = (resolution / config.patch_size).pow(2);
    // Rounding to whole patches adds a little to a usual tile. It can double a thin one, or more if that is very thin.
    let (largest, usual) = ((2 * area).max(1280), area + area / 8);
    let spec = config.spec(TowerConfig::CLIP_NAMES)?;
    let rows = largest.max(usual * Tower::batch_size(builder, usual, spec.mlp_width.max(width)));
    let layers = config.num_hidden_layers.saturating_sub((root["drop_vision_last_layer"] != false).into());
    let mut tower = Tower::new(builder, spec, config.patch_width(), rows, rows);
    tower.convolve(builder, "vpm.embeddings.patch_embedding", &config.patch_shape())?;
    let positions = tower.add_table(builder, "vpm.embeddings.position_embedding.weight", config.side().pow(2))?;
    tower.layers(builder, "vpm.encoder.layers.", 0..layers)?;
    config.do_without_later_layers(builder, "vpm.encoder.layers.", layers);
    builder.do_without("resampler.pos_embed");
    tower.norm(builder, "vpm.post_layernorm")?;
    let resampler = resampler(builder, &tower, queries, width)?;

    let style = Style {
        content: Content::Joined { between: "\n", after_picture: "" },
        picture_token: PICTURE_TOKEN,
        stops: qwen2::STOPS,
        grounding: &["<ref>", "</ref>", "<box>", "</box>", "<quad>", "</quad>", "<point>", "</point>"],
        ..Style::with_picture("(<image>./</image>)")
    };
    let vision = MiniCpmV { config, resolution, queries, width, largest, tower, positions, resampler };
    Ok(Model { decoder, vision: Some(Box::new(vision)), style })
}

/// Learned queries attend to the patches.
fn resampler(builder: &mut Builder<'_>, tower: &Tower, queries: u32, width: u32) -> Result<Resampler> {
    let heads = Heads { query: width / 128, kv: width / 128, size: 128 };
    let [kv_norm, query_norm, post_norm] =
        ["kv", "q", "post"].map(|name| builder.layer_norm(&format!("resampler.ln_{name}"), width, 1e-6));
    let [query, key, value] = [0, width, 2 * width].map(|first| -> Result<Linear> {
        let weights = builder.rows("resampler.attn.in_proj_weight", 3 * width, width)?.slice(first, width);
        let bias = builder.rows("resampler.attn.in_proj_bias", 3 * width, 1)?.slice(first, width);
        Ok(Linear { matrix: builder.matrix(weights, Precision::High)?, bias: Some(builder.vector(bias)) })
    });
    let widen = builder.linear("resampler.kv_proj", width, tower.spec.width, Precision::High)?;
    let attention_output = builder.linear("resampler.attn.out_proj", width, width, Precision::High)?;
    let last = builder
        .rows("resampler.proj.weight", width, width)
        .or_else(|_| builder.floats("resampler.proj", width, width).map(|rows| rows.transpose()));
    let last = Linear { matrix: builder.matrix(last?, Precision::High)?, bias: None };
    let learned = builder.table("resampler.query", queries, 1, width)?;
    let query_ids = builder.plan.rows("query ids", tower.rows, 1);
    let [waves, first, second] =
        ["patch waves", "resampler input", "resampler output"].map(|label| builder.plan.rows(label, tower.rows, width));
    let (cache, features) = (builder.plan.kv_cache(Role::Scratch, heads, tower.rows), tower.scratch.stream);
    let write = Epilogue::write;

    let program = tower.record(builder);
    program.linear(features, &widen, write(first));
    program.norm(&kv_norm?, width, first, second);
    program.linear(second, &value?, Epilogue::Values(heads, cache));
    program.add(width, waves, second);
    program.linear(second, &key?, Epilogue::Keys(heads, cache));

    // From here on the rows are the queries of each tile.
    program.list = Tower::LATE_ROWS;
    program.embed(&learned, query_ids, waves);
    program.norm_linear(waves, NormFirst { norm: query_norm?, scratch: second }, &query?, write(first));
    program.attend(Attention { heads, queries: first, cache }, second);
    program.linear(second, &attention_output, write(first));
    program.norm_linear(first, NormFirst { norm: post_norm?, scratch: waves }, &last, write(second));
    Ok(Resampler { waves, query_ids, output: second })
}

impl Vision for MiniCpmV {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        options.require("patch_size", &[json!(self.config.patch_size)])?;
        options.require("image_feature_size", &[json!(self.queries)])?;
        for (key, token) in MARKERS {
            options.require(key, &[json!(token)])?;
        }
        let half = [0.5; 3];
        let mut settings: Preprocessor = options.read(json!({
            "scale_resolution": self.resolution, "max_slice_nums": 9, "slice_mode": true, "use_image_id": true, "resample": 3,
            "norm_mean": half, "norm_std": half, "image_mean": half, "image_std": half,
        }))?;
        (settings.pixels.image_mean, settings.pixels.image_std) = (settings.norm_mean, settings.norm_std);
        let (resolution, most) = (settings.scale_resolution, settings.max_slice_nums);
        if !(1..=self.resolution).contains(&resolution) || !(1..=MAX_SLICES).contains(&most) {
            return Err(options.fault(format!(
                "scale_resolution must be 1 to {}, and max_slice_nums 1 to {MAX_SLICES}",
                self.resolution
            )));
        }
        let (filter, tokens) = (settings.pixels.filter(options)?, PICTURE_TOKEN.repeat(self.queries as usize));
        let patches = |shape: Size| settings.pixels.patches(self.fit(shape, resolution), self.config.patch_size, 1);

        let mut plan = PicturePlan::new(source);
        if settings.use_image_id {
            _ = write!(plan.text, "<image_id>{}</image_id>", options.index);
        }
        _ = write!(plan.text, "<image>{tokens}</image>");
        let mut grids = vec![(Size::square(1), patches(source))];
        let count = source.area().div_ceil(u64::from(resolution).pow(2)).min(most.into()) as u32;
        if count > 1 && settings.slice_mode && options.detail == Detail::High {
            let grid = closest_grid(source, count, most);
            let share = |side: u32, parts: u32| ((f64::from(side) / f64::from(parts)).round_ties_even() as u32).max(1);
            grids.push((
                grid,
                patches(Size { width: share(source.width, grid.width), height: share(source.height, grid.height) }),
            ));
            plan.text +=
                &vec![format!("<slice>{tokens}</slice>").repeat(grid.width as usize); grid.height as usize].join("\n");
        }
        for (grid, patches) in grids {
            let (tile, shape, side, width) = (patches.tile_size(), patches.grid, self.config.side(), self.width);
            let picture =
                plan.resize(0, Size { width: grid.width * tile.width, height: grid.height * tile.height }, filter);
            let places = move || PicturePlan::origins(shape, Size::square(1));
            let positions =
                move || places().map(|[x, y]| side * y / shape.height * side + side * x / shape.width).collect();
            let (tile_shape, queries) =
                (TileShape::unpadded(shape.area() as u32, self.queries, self.resampler.output), self.queries);
            for origin in PicturePlan::origins(grid, tile) {
                self.tower.enqueue_in(&mut plan, tile_shape, (picture, origin), patches, |plan| {
                    plan.write(self.positions, positions);
                    plan.write(self.resampler.waves, move || waves(shape, width));
                    plan.write(self.resampler.query_ids, move || (0..queries).collect());
                });
            }
        }
        Ok(plan)
    }
}

impl MiniCpmV {
    /// The patches across and down that keep `shape` at an area of about `resolution` squared.
    fn fit(&self, shape: Size, resolution: u32) -> Size {
        let ratio = f64::from(shape.width) / f64::from(shape.height);
        let height = (f64::from(resolution) / ratio.sqrt()).floor();
        let patches = |pixels: f64| ((pixels / f64::from(self.config.patch_size)).round_ties_even() as u32).max(1);
        let (width, height) = (patches((height * ratio).floor()), patches(height));
        let longest = self.largest / width.min(height);
        Size { width: width.min(longest), height: height.min(longest) }
    }
}

/// Of the grids with about `count` slices, the first that is nearest in shape.
fn closest_grid(source: Size, count: u32, most: u32) -> Size {
    let shape = |size: Size| (f64::from(size.width) / f64::from(size.height)).ln();
    let grids = ((count - 1).max(2)..=most.min(count + 1)).flat_map(|count| {
        (1..=count).filter(move |width| count % width == 0).map(move |width| Size { width, height: count / width })
    });
    let distance = |grid: &Size| (shape(source) - shape(*grid)).abs();
    grids.min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(Size::square(1))
}

/// For each patch, `width` values: the sines and cosines of its column, then those of its row.
fn waves(grid: Size, width: u32) -> Vec<u32> {
    let frequencies: Vec<f32> = Rope::plain(10_000.0, width / 2).collect();
    let wave = |place| {
        [1, 0]
            .map(|part| {
                frequencies.iter().map(|&frequency| rotation(place, frequency)[part].to_bits()).collect::<Vec<_>>()
            })
            .concat()
    };
    let table: Vec<Vec<u32>> = (0..grid.width.max(grid.height)).map(wave).collect();
    PicturePlan::origins(grid, Size::square(1)).flatten().flat_map(|place| &table[place as usize]).copied().collect()
}

/// Reads an mmproj file as the checkpoint that it was converted from.
fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    // The config's size is that of the table of positions, and the file's is that of a slice.
    let patch = projector.setting("patch_size").as_u64().unwrap_or(14);
    let file = &mut projector.file;
    projector.vision_config["image_size"] = json!(file.rows_of("v.position_embd.weight").isqrt().saturating_mul(patch));
    let queries = file.rows_of("resampler.query");
    file.tensors.remove("resampler.pos_embed_k");
    for kind in ["weight", "bias"] {
        file.stack(&format!("resampler.attn.*.{kind}"), &format!("resampler.attn.in_proj_{kind}"))?;
    }
    // llama.cpp numbers the versions in its own way.
    let number = &file.metadata["clip.minicpmv_version"];
    let version = if number == 3 { json!(2.6) } else { json!(format!("number {number}")) };

    let parts = [&[("out", "out_proj"), ("kv", "kv_proj")], gguf::CLIP_PARTS].concat();
    projector.rename(&[("v.", "vpm."), ("resampler.", "resampler.")], &parts);
    let own = json!({
        "model_type": "minicpmv", "version": version, "vision_config": projector.vision_config,
        "drop_vision_last_layer": false, "image_size": projector.setting("image_size"), "query_num": queries,
    });
    Ok(overlay(projector.text_config.clone(), own.as_object()))
}
