//! The vision transformer.

use ocellus_plan::{
    Activation, BufferId, Epilogue, Form, Heads, KvCache, Linear, List, Matrix, Norm, Program, ProgramId, Role,
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    AttentionForm, Builder, Layer, LayerNames, LayerSpec, OutputGains, Precision, Qkv, Rotary, Scratch, TileShape,
    Widths,
};
use crate::base::{overlay, read_config};
use crate::{Error, Result};

/// A `vision_config`.
#[derive(Deserialize)]
pub(crate) struct TowerConfig {
    pub hidden_size: u32,
    pub intermediate_size: u32,
    pub num_hidden_layers: u32,
    pub num_attention_heads: u32,
    pub image_size: u32,
    pub patch_size: u32,
    pub hidden_act: String,
    pub layer_norm_eps: f32,
}

impl TowerConfig {
    /// The names that CLIP and SigLIP share.
    pub const CLIP_NAMES: LayerNames = LayerNames {
        attention_norm: "layer_norm1",
        qkv: Qkv::Separate(["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"]),
        head_norms: None,
        attention_output: "self_attn.out_proj",
        mlp_norm: "layer_norm2",
        gate: None,
        up: "mlp.fc1",
        down: "mlp.fc2",
        output_norms: None,
        gains: OutputGains::None,
    };

    /// Those of SigLIP's class.
    pub fn siglip_defaults() -> Value {
        serde_json::json!({
            "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "num_attention_heads": 12,
            "image_size": 224, "patch_size": 16, "hidden_act": "gelu_pytorch_tanh", "layer_norm_eps": 1e-6,
        })
    }

    /// Reads `config`, with omitted keys taken from the family's `defaults`.
    pub fn read(config: &Value, defaults: Value) -> Result<Self> {
        let config: Self = read_config("config.json", &overlay(defaults, config.as_object()))?;
        let (image, patch) = (config.image_size, config.patch_size);
        if !(1..=256).contains(&patch) || !(patch..=patch * 255).contains(&image) {
            return Err(Error::in_file("config.json", format!("has patches of {patch} pixels on tiles of {image}")));
        }
        Ok(config)
    }

    /// Patches along a side of a tile.
    pub fn side(&self) -> u32 {
        self.image_size / self.patch_size
    }

    /// How many layers give entry `index` of the reference's hidden states. A negative one counts from the end.
    pub fn layers_up_to(&self, index: i64) -> Option<u32> {
        let layers = if index < 0 { index + i64::from(self.num_hidden_layers) + 1 } else { index };
        u32::try_from(layers).ok().filter(|layers| *layers <= self.num_hidden_layers)
    }

    /// Accounts for the layers from `first` on, whose output nothing reads. Their names are `prefix` and their number.
    pub fn do_without_later_layers(&self, builder: &Builder<'_>, prefix: &str, first: u32) {
        (first..self.num_hidden_layers.min(Layer::MAX_LAYERS))
            .for_each(|layer| builder.do_without(&format!("{prefix}{layer}.")));
    }

    /// The shape of a patch: channels, rows and columns.
    pub fn patch_shape(&self) -> [u32; 3] {
        [3, self.patch_size, self.patch_size]
    }

    /// Values in a patch.
    pub fn patch_width(&self) -> u32 {
        3 * self.patch_size * self.patch_size
    }

    pub fn spec(&self, names: LayerNames) -> Result<LayerSpec> {
        let (width, count) = (self.hidden_size, self.num_attention_heads);
        LayerSpec {
            names,
            width,
            mlp_width: self.intermediate_size,
            heads: Heads { query: count, kv: count, size: width.checked_div(count).unwrap_or(0) },
            activation: LayerSpec::activation_named(&self.hidden_act)?,
            layer_norm: true,
            epsilon: self.layer_norm_eps,
            norms_add_one: false,
            rotary: Rotary::None,
            attention: AttentionForm::PLAIN,
            precision: Precision::High,
        }
        .validate()
    }
}

/// A vision transformer: its buffers, and the program that a family adds stages to.
pub(crate) struct Tower {
    pub spec: LayerSpec,
    pub scratch: Scratch,
    /// The most rows that it takes.
    pub rows: u32,
    /// A row of pixels for each patch.
    pub patches: BufferId,
    pub program: ProgramId,
    /// Further outputs, from its inner layers. Each has a row for each token.
    pub taps: Vec<BufferId>,
    /// It is present if all tiles have the same size.
    pub(super) tile_shape: Option<TileShape>,
    pub(super) most_tiles: u32,
    /// Keys and values last only for one layer, so all layers share these.
    pub cache: KvCache,
}

impl Tower {
    /// The rows of the stages after [`Tower::change_rows`]. The stages before work on a run's first list.
    pub const LATE_ROWS: List = List(1);
    /// Some kernels have a workgroup for each row.
    pub const MOST_ROWS: u32 = 65_535;

    /// A tower for up to `rows` patches of `patch_width` values, with keys and values for so many `slots`. There are
    /// more slots than rows if a tile may go through it [in pieces](Tower::in_pieces).
    pub fn new(builder: &mut Builder<'_>, spec: LayerSpec, patch_width: u32, rows: u32, slots: u32) -> Self {
        Self::with_widths(builder, spec, spec.widths(), patch_width, [rows, slots])
    }

    /// The same, for layers that need more room than the usual one.
    pub fn with_widths(
        builder: &mut Builder<'_>,
        spec: LayerSpec,
        widths: Widths,
        patch_width: u32,
        [rows, slots]: [u32; 2],
    ) -> Self {
        let plan = &mut builder.plan;
        plan.takes_pictures = true;
        Self {
            spec,
            scratch: Scratch::new(plan, &spec, widths, rows),
            rows,
            patches: plan.rows("patches", rows, patch_width),
            program: plan.program(Program::new(Form::Rows)),
            cache: plan.kv_cache(Role::Scratch, spec.heads, slots),
            taps: Vec::new(),
            tile_shape: None,
            most_tiles: plan.capacities.tile_batch,
        }
    }

    /// The buffer for up to `rows` rows of `width` values that the last stage writes.
    pub fn tokens(&self, builder: &mut Builder<'_>, rows: u32, width: u32) -> BufferId {
        self.tile_shape
            .map_or_else(|| builder.plan.rows("tile embeddings", rows, width), |tile_shape| tile_shape.output)
    }

    /// Its program, to add operations to.
    pub fn record<'a>(&self, builder: &'a mut Builder<'_>) -> &'a mut Program {
        &mut builder.plan[self.program]
    }

    /// Has the stages that follow work on other rows. In a batch of tiles, those are the tiles' tokens.
    pub fn change_rows(&self, builder: &mut Builder<'_>) {
        self.record(builder).list = Self::LATE_ROWS;
    }

    /// Sets the stream to the convolution `name` of each row of `patches`, which holds a patch of this `shape`.
    pub fn convolve(&self, builder: &mut Builder<'_>, name: &str, shape: &[u32]) -> Result<Linear> {
        let convolution = builder.convolution(name, self.spec.width, shape)?;
        self.record(builder).linear(self.patches, &convolution, Epilogue::write(self.scratch.stream));
        Ok(convolution)
    }

    /// Replaces some rows by the class token `name`: those whose id, in the returned buffer, is 0.
    pub fn class_token(&self, builder: &mut Builder<'_>, name: &str) -> Result<BufferId> {
        let token = builder.table(name, 1, 1, self.spec.width)?;
        let ids = builder.plan.rows("class rows", self.rows, 1);
        self.record(builder).embed(&token, ids, self.scratch.stream);
        Ok(ids)
    }

    /// Adds to each row an entry of the table `name`, by its id in the returned buffer.
    pub fn add_table(&self, builder: &mut Builder<'_>, name: &str, entries: u32) -> Result<BufferId> {
        let table = builder.table(name, entries, 1, self.spec.width)?;
        Ok(self.add_entries(builder, &table, None))
    }

    /// The same for any `table`, through a `gain` if there is one.
    pub fn add_entries(&self, builder: &mut Builder<'_>, table: &Matrix, gain: Option<BufferId>) -> BufferId {
        let ids = builder.plan.rows("table ids", self.rows, 1);
        self.record(builder).add_embedding(table, ids, gain, self.scratch.stream);
        ids
    }

    /// Normalizes the stream. The result is in `scratch.stream`, which is another buffer than before.
    pub fn norm(&mut self, builder: &mut Builder<'_>, name: &str) -> Result<Norm> {
        let norm = self.spec.norm(builder, name)?;
        self.record(builder).norm(&norm, self.spec.width, self.scratch.stream, self.scratch.narrow);
        std::mem::swap(&mut self.scratch.stream, &mut self.scratch.narrow);
        Ok(norm)
    }

    /// Runs these layers, whose names are `prefix` and their number.
    pub fn layers(&self, builder: &mut Builder<'_>, prefix: &str, numbers: std::ops::Range<u32>) -> Result<Vec<Layer>> {
        let mut layers = Vec::new();
        for number in numbers.take(Layer::MAX_LAYERS as usize) {
            let layer = Layer::load(builder, &self.spec, &format!("{prefix}{number}."), self.cache)?;
            layer.record(self.record(builder), &self.scratch);
            layers.push(layer);
        }
        Ok(layers)
    }

    /// Passes rows of `input`, `widths[0]` wide, through two linear layers with `activation` between. Returns
    /// the output, for up to `rows` rows. Adjacent rows of the stream may be read as one wide row.
    pub fn project(
        &self,
        builder: &mut Builder<'_>,
        (input, rows): (BufferId, u32),
        names: [&str; 2],
        widths: [u32; 3],
        activation: Activation,
    ) -> Result<BufferId> {
        let first = builder.linear(names[0], widths[1], widths[0], Precision::High)?;
        let second = builder.linear(names[1], widths[2], widths[1], Precision::High)?;
        let inside = builder.plan.rows("the projector", rows, widths[1]);
        let output = self.tokens(builder, rows, widths[2]);
        self.record(builder).linear(input, &first, Epilogue::Write(activation, inside));
        self.record(builder).linear(inside, &second, Epilogue::write(output));
        Ok(output)
    }
}
