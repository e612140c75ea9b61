//! The vision transformer.

use ocellus_gpu::{Activation, BufferId, Epilogue, Heads, KvCache, Linear, Mask, Matrix, Norm, Program, Role};
use serde::Deserialize;
use serde_json::Value;

use super::{Builder, Layer, LayerNames, LayerSpec, OutputGains, Precision, Qkv, Scratch, TileShape};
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
        attention_output: "self_attn.out_proj",
        mlp_norm: "layer_norm2",
        gate: None,
        up: "mlp.fc1",
        down: "mlp.fc2",
        gains: OutputGains::None,
    };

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
            mask: Mask::Bidirectional,
            activation: LayerSpec::activation_named(&self.hidden_act)?,
            layer_norm: true,
            epsilon: self.layer_norm_eps,
            rotary: false,
            precision: Precision::High,
        }
        .validate()
    }
}

/// A vision transformer under construction: its buffers, and the stages that a family adds to its programs.
pub(crate) struct Tower {
    pub spec: LayerSpec,
    pub scratch: Scratch,
    /// The most rows that it takes.
    pub rows: u32,
    /// A row of pixels for each patch.
    pub patches: BufferId,
    /// Present if queries and keys are rotated. See [`Epilogue::Qkv`].
    pub rotations: Option<BufferId>,
    /// [`PictureOp::Run`](super::PictureOp::Run) counts in these. Stages are added to the last.
    pub programs: Vec<Program>,
    /// Present if all tiles have the same size.
    pub(super) tile_shape: Option<TileShape>,
    pub(super) most_tiles: u32,
    /// The spec's mask, or its form for batches.
    pub(super) mask: Mask,
    /// Keys and values last only for one layer, so all layers share these.
    pub(super) cache: KvCache,
}

impl Tower {
    /// A tower for up to `rows` patches of `patch_width` values.
    pub fn new(builder: &mut Builder<'_>, spec: LayerSpec, patch_width: u32, rows: u32) -> Self {
        Self::with_slots(builder, spec, patch_width, rows, rows)
    }

    /// The same, with keys and values for so many `slots`.
    pub(super) fn with_slots(
        builder: &mut Builder<'_>,
        spec: LayerSpec,
        patch_width: u32,
        rows: u32,
        slots: u32,
    ) -> Self {
        let plan = &mut builder.plan;
        Self {
            spec,
            scratch: Scratch::new(plan, &spec, rows),
            rows,
            patches: plan.rows("patches", rows, patch_width),
            rotations: spec.rotary.then(|| plan.rows("patch rotary angles", slots, spec.heads.size)),
            programs: vec![Program::for_rows(builder.tuning, plan.span())],
            cache: plan.kv_cache(Role::Scratch, spec.heads, slots),
            tile_shape: None,
            most_tiles: builder.tuning.tile_batch,
            mask: spec.mask,
        }
    }

    /// The buffer for up to `rows` rows of `width` values that the last stage writes.
    pub fn tokens(&self, builder: &mut Builder<'_>, rows: u32, width: u32) -> BufferId {
        self.tile_shape
            .map_or_else(|| builder.plan.rows("tile embeddings", rows, width), |tile_shape| tile_shape.output)
    }

    /// The program that stages are being added to.
    pub fn program(&mut self) -> &mut Program {
        let last = self.programs.len() - 1;
        &mut self.programs[last]
    }

    /// Starts another program, which may run over another number of rows.
    pub fn next_program(&mut self, builder: &mut Builder<'_>) -> &mut Program {
        self.programs.push_mut(Program::for_rows(builder.tuning, builder.plan.span()))
    }

    /// Sets the stream to the convolution `name` of each row of `patches`, which holds a patch of this `shape`.
    pub fn convolve(&mut self, builder: &mut Builder<'_>, name: &str, shape: &[u32]) -> Result<Linear> {
        let convolution = builder.convolution(name, self.spec.width, shape)?;
        let (patches, stream) = (self.patches, self.scratch.stream);
        self.program().linear(patches, &convolution, Epilogue::Write(Activation::Identity, stream));
        Ok(convolution)
    }

    /// Replaces some rows by the class token `name`: those whose id, in the returned buffer, is 0.
    pub fn class_token(&mut self, builder: &mut Builder<'_>, name: &str) -> Result<BufferId> {
        let (token, ids, stream) = (
            builder.table(name, 1, 1, self.spec.width)?,
            builder.plan.rows("class rows", self.rows, 1),
            self.scratch.stream,
        );
        self.program().embed(&token, ids, stream);
        Ok(ids)
    }

    /// Adds to each row an entry of the table `name`, by its id in the returned buffer.
    pub fn add_table(&mut self, builder: &mut Builder<'_>, name: &str, entries: u32) -> Result<BufferId> {
        let table = builder.table(name, entries, 1, self.spec.width)?;
        Ok(self.add_entries(builder, &table, None))
    }

    /// The same for any `table`, through a `gain` if there is one.
    pub fn add_entries(&mut self, builder: &mut Builder<'_>, table: &Matrix, gain: Option<BufferId>) -> BufferId {
        let stream = self.scratch.stream;
        let ids = builder.plan.rows("table ids", self.rows, 1);
        self.program().add_embedding(table, ids, gain, stream);
        ids
    }

    /// Normalizes the stream. The result is in `scratch.stream`, which is another buffer than before.
    pub fn norm(&mut self, builder: &mut Builder<'_>, name: &str) -> Result<Norm> {
        let (norm, width, Scratch { stream, narrow, .. }) =
            (self.spec.norm(builder, name)?, self.spec.width, self.scratch);
        self.program().norm(&norm, width, stream, narrow);
        (self.scratch.stream, self.scratch.narrow) = (narrow, stream);
        Ok(norm)
    }

    /// Runs these layers, whose names are `prefix` and their number.
    pub fn layers(
        &mut self,
        builder: &mut Builder<'_>,
        prefix: &str,
        layers: std::ops::Range<u32>,
    ) -> Result<Vec<Layer>> {
        let (spec, scratch, cache, rotations) =
            (LayerSpec { mask: self.mask, ..self.spec }, self.scratch, self.cache, self.rotations);
        let load = |layer| Layer::load(builder, &spec, &format!("{prefix}{layer}."));
        let loaded = layers.take(Layer::MAX_LAYERS as usize).map(load).collect::<Result<Vec<Layer>>>()?;
        for layer in &loaded {
            layer.record(self.program(), &scratch, cache, rotations);
        }
        Ok(loaded)
    }

    /// Passes rows of `input`, `widths[0]` wide, through two linear layers with `activation` between. Returns
    /// the output, for up to `rows` rows. Adjacent rows of the stream may be read as one wide row.
    pub fn project(
        &mut self,
        builder: &mut Builder<'_>,
        (input, rows): (BufferId, u32),
        names: [&str; 2],
        widths: [u32; 3],
        activation: Activation,
    ) -> Result<BufferId> {
        let first = builder.linear(names[0], widths[1], widths[0], Precision::High)?;
        let second = builder.linear(names[1], widths[2], widths[1], Precision::High)?;
        let (inside, output) =
            (builder.plan.rows("the projector", rows, widths[1]), self.tokens(builder, rows, widths[2]));
        self.program().linear(input, &first, Epilogue::Write(activation, inside));
        self.program().linear(inside, &second, Epilogue::Write(Activation::Identity, output));
        Ok(output)
    }
}
