//! The tower: a picture at a fixed area, through layers of the decoder's form, averaged down to tokens.

use ocellus_chat::Detail;
use ocellus_plan::{BufferId, Heads, Norm, PassOrder, Patches, Size};
use serde::Deserialize;
use serde_json::{Value, json};

use super::STOPS;
use super::clipped::Loader;
use crate::base::{overlay, read_config};
use crate::checkpoint::gguf::Projector;
use crate::families::{gemma, require, unsupported};
use crate::model::{
    AttentionForm, Builder, Decoder, Layer, LayerSpec, Model, PictureOptions, PicturePlan, PixelConfig, Precision,
    Rope, Rotary, Style, TileShape, Tower, Vision, Widths,
};
use crate::{ErrorCode, Result};

const PICTURE_TOKEN: &str = "<|image|>";
/// What `max_soft_tokens` may be.
const BUDGETS: [u32; 5] = [70, 140, 280, 560, 1120];

#[derive(Deserialize)]
struct Config {
    hidden_size: u32,
    intermediate_size: u32,
    num_hidden_layers: u32,
    num_attention_heads: u32,
    num_key_value_heads: u32,
    head_dim: u32,
    hidden_activation: String,
    rms_norm_eps: f32,
    patch_size: std::num::NonZeroU8,
    pooling_kernel_size: std::num::NonZeroU8,
    position_embedding_size: u16,
    use_clipped_linears: bool,
}

impl Config {
    fn read(config: &Value) -> Result<Self> {
        require(config, &json!({"standardize": false, "attention_bias": false}))?;
        let defaults = json!({
            "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "num_attention_heads": 12,
            "num_key_value_heads": 12, "head_dim": 64, "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6,
            "patch_size": 16, "pooling_kernel_size": 3, "position_embedding_size": 10240, "use_clipped_linears": false,
        });
        read_config("config.json", &overlay(defaults, config.as_object()))
    }

    fn spec(&self) -> Result<LayerSpec> {
        let query_factor = (self.head_dim as f32).sqrt();
        LayerSpec {
            names: gemma::DECODER.layer,
            width: self.hidden_size,
            mlp_width: self.intermediate_size,
            heads: Heads { query: self.num_attention_heads, kv: self.num_key_value_heads, size: self.head_dim },
            activation: LayerSpec::activation_named(&self.hidden_activation)?,
            layer_norm: false,
            epsilon: self.rms_norm_eps,
            norms_add_one: false,
            rotary: Rotary::Halves,
            attention: AttentionForm { query_factor, normalizes_values: true, ..AttentionForm::PLAIN },
            precision: Precision::High,
        }
        .validate()
    }
}

#[derive(Deserialize)]
struct Preprocessor {
    max_soft_tokens: u32,
    #[serde(flatten)]
    pixels: PixelConfig,
}

struct Gemma4 {
    tower: Tower,
    patch_size: u32,
    /// Patches along a side of the group that becomes one token.
    merge: u32,
    channels_last: bool,
    theta: f32,
    /// The entries that the table of positions has for columns. As many for rows follow.
    entries: u32,
    /// The buffers for the ids of a patch's column and of its row.
    positions: [BufferId; 2],
    output: BufferId,
}

pub(super) fn build(builder: &mut Builder<'_>, decoder: Decoder) -> Result<Model> {
    let given = &builder.checkpoint.config["vision_config"];
    let config = Config::read(given)?;
    let (spec, entries) = (config.spec()?, u32::from(config.position_embedding_size));
    let [patch_size, merge] = [config.patch_size, config.pooling_kernel_size].map(|size| u32::from(size.get()));
    let (patch_width, group) = (3 * patch_size.pow(2), merge * merge);
    if merge > 7 || entries == 0 {
        return Err(unsupported("a pooling_kernel_size above 7, or a position_embedding_size of 0,"));
    }
    let widths = spec.widths().or(Widths { spare: spec.mlp_width, ..Widths::default() });
    let fitting = builder.plan.rows_in_a_buffer(4 * u64::from(widths.widest().max(patch_width))) / group;
    let room = u64::from(fitting.min(decoder.context)).min(builder.limits.picture_tokens);
    let rows = group * BUDGETS.into_iter().rfind(|&tokens| u64::from(tokens) <= room).unwrap_or(BUDGETS[0]);
    let tower = Tower::with_widths(builder, spec, widths, patch_width, [rows, rows]);

    let prefix = builder.prefix("patch_embedder.input_proj.weight");
    let name = |part: &str| format!("{prefix}{part}");
    let channels_last = !builder.checkpoint.is_gguf();
    let shape = if channels_last { vec![patch_width] } else { vec![3, patch_size, patch_size] };
    tower.convolve(builder, &name("patch_embedder.input_proj"), &shape)?;
    let table = builder.shaped(&name("patch_embedder.position_embedding_table"), &[2, entries, spec.width])?;
    let table = builder.matrix(table.reshape(spec.width), Precision::Exact)?;
    let positions = [(); 2].map(|()| tower.add_entries(builder, &table, None));

    let between = builder.plan.rows("clamped activations", rows, widths.narrow);
    let loader = Loader { tower: &tower, has_bounds: config.use_clipped_linears, between };
    for number in 0..config.num_hidden_layers.min(Layer::MAX_LAYERS) {
        let layer = loader.layer(builder, &name(&format!("encoder.layers.{number}.")))?;
        layer.record(tower.record(builder), &tower.scratch);
    }
    let output = project(builder, &tower, prefix, group, decoder.spec.width)?;

    let theta = given["rope_parameters"]["rope_theta"].as_f64().unwrap_or(100.0) as f32;
    let vision = Gemma4 { tower, patch_size, merge, channels_last, theta, entries, positions, output };
    Ok(Model {
        decoder,
        vision: Some(Box::new(vision)),
        style: Style { stops: STOPS, ..Style::with_picture(PICTURE_TOKEN) },
    })
}

/// Makes a token of the mean of each `group` of the stream's rows, and returns their buffer.
fn project(builder: &mut Builder<'_>, tower: &Tower, prefix: &str, group: u32, token_width: u32) -> Result<BufferId> {
    let width = tower.spec.width;
    // The norm has no weights, so those of another are read as ones.
    let ones = builder.rows(&format!("{prefix}encoder.layers.0.input_layernorm.weight"), width, 1)?.mapped(|_| 1.0);
    // The means should be multiplied by the root of the width. Under a norm, that shows only here.
    let norm = Norm { gain: builder.vector(ones), bias: None, epsilon: tower.spec.epsilon / width as f32 };
    let name =
        format!("{}embed_vision.embedding_projection", builder.prefix("embed_vision.embedding_projection.weight"));
    let projection = builder.linear(&name, token_width, width, Precision::High)?;
    Ok(gemma::pool(builder, tower, group, &norm, &projection))
}

/// The largest grid of at most `budget` tokens that has about the picture's shape.
fn token_grid(source: Size, unit: u32, budget: u32) -> Size {
    let scale = (f64::from(budget) * f64::from(unit * unit) / source.area() as f64).sqrt();
    let [width, height] = [source.width, source.height].map(|side| (f64::from(side) * scale / f64::from(unit)) as u32);
    match (width, height) {
        (_, 0) => Size { width: (source.width / source.height).clamp(1, budget), height: 1 },
        (0, _) => Size { width: 1, height: (source.height / source.width).clamp(1, budget) },
        _ => Size { width, height },
    }
}

impl Vision for Gemma4 {
    fn tower(&self) -> &Tower {
        &self.tower
    }

    fn plan(&self, source: Size, options: &PictureOptions<'_>) -> Result<PicturePlan> {
        let Self { patch_size, merge, channels_last, theta, entries, .. } = *self;
        options.require("do_resize", &[json!(true)])?;
        options.require("patch_size", &[json!(patch_size)])?;
        options.require("pooling_kernel_size", &[json!(merge)])?;
        let defaults = json!({"max_soft_tokens": 280, "resample": 3, "image_mean": [0, 0, 0], "image_std": [1, 1, 1]});
        let Preprocessor { max_soft_tokens, pixels } = options.read(defaults)?;
        if !BUDGETS.contains(&max_soft_tokens) {
            return Err(options.fault(format!("max_soft_tokens must be one of {BUDGETS:?}, not {max_soft_tokens}")));
        }
        let asked = if options.detail == Detail::Low { BUDGETS[0] } else { max_soft_tokens };
        let budget = asked.min(self.tower.rows / merge.pow(2));
        let tokens = token_grid(source, patch_size * merge, budget);
        let grid = Size { width: tokens.width * merge, height: tokens.height * merge };
        if grid.width.max(grid.height) > entries {
            let fault = format!(
                "picture {} would be more than the {entries} patches long that this model takes",
                options.index + 1
            );
            return Err(ErrorCode::InvalidImage.with(format!("{fault}; crop it, or lower max_soft_tokens")));
        }
        // The model itself takes 0..1 to -1..1.
        let plain = pixels.patches(grid, patch_size, merge);
        let (scale, offset) = (plain.scale.map(|scale| 2.0 * scale), plain.offset.map(|offset| 2.0 * offset - 1.0));
        let patches = Patches { channels_last, scale, offset, ..plain };

        let mut plan = PicturePlan::with_order(source, PassOrder::Pillow12);
        let picture = plan.resize(0, patches.tile_size(), pixels.filter(options)?);
        let places = move || patches.order().into_iter().map(move |patch| [patch % grid.width, patch / grid.width]);
        let tile_shape = TileShape::unpadded(grid.area() as u32, tokens.area() as u32, self.output);
        self.tower.enqueue_in(&mut plan, tile_shape, (picture, [0, 0]), patches, |plan| {
            plan.write(self.positions[0], move || places().map(|[column, _]| column).collect());
            plan.write(self.positions[1], move || places().map(|[_, row]| entries + row).collect());
            if let Some(rotations) = self.tower.scratch.rotations {
                let head_size = self.tower.spec.heads.size;
                plan.write(rotations, move || Rope::of_patches(places(), theta, head_size));
            }
        });
        plan.text = format!("<|image>{}<image|>", PICTURE_TOKEN.repeat(tokens.area() as usize));
        plan.warning = (budget < asked).then(|| {
            let sizes = format!("picture {} gets at most {budget} tokens in place of {asked}", options.index + 1);
            format!("{sizes}, to fit the context, the limit on a picture's tokens and this device's buffers")
        });
        Ok(plan)
    }
}

/// Reads an mmproj file as the checkpoint that it was converted from.
pub(super) fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    let file = &mut projector.file;
    file.tensors.retain(|name, _| !name.starts_with("a.") && !name.starts_with("mm.a."));
    let tower = &projector.vision_config;
    let entries = file.tensors.get("v.position_embd.weight").and_then(|table| table.shape.get(1).copied());
    let head_size = file.rows_of("v.blk.0.attn_q_norm.weight");
    let own = json!({
        "head_dim": head_size, "num_key_value_heads": file.rows_of("v.blk.0.attn_k.weight").checked_div(head_size),
        "rms_norm_eps": tower["layer_norm_eps"], "position_embedding_size": entries,
        "use_clipped_linears": file.tensors.contains_key("v.blk.0.attn_q.input_max"),
    });
    let vision_config = overlay(tower.clone(), own.as_object());
    let starts = [
        ("v.position_embd.weight", "vision_tower.patch_embedder.position_embedding_table"),
        ("v.", "vision_tower."),
        ("mm.input_projection.", "embed_vision.embedding_projection."),
    ];
    let parts = [
        ("patch_embd", "patch_embedder.input_proj"),
        ("blk", "encoder.layers"),
        ("ln1", "input_layernorm"),
        ("attn_q", "self_attn.q_proj"),
        ("attn_k", "self_attn.k_proj"),
        ("attn_v", "self_attn.v_proj"),
        ("attn_q_norm", "self_attn.q_norm"),
        ("attn_k_norm", "self_attn.k_norm"),
        ("attn_out", "self_attn.o_proj"),
        ("attn_post_norm", "post_attention_layernorm"),
        ("ln2", "pre_feedforward_layernorm"),
        ("ffn_gate", "mlp.gate_proj"),
        ("ffn_up", "mlp.up_proj"),
        ("ffn_down", "mlp.down_proj"),
        ("ffn_post_norm", "post_feedforward_layernorm"),
    ];
    projector.rename(&starts, &parts);
    Ok(json!({"model_type": "gemma4", "text_config": projector.text_config, "vision_config": vision_config}))
}
