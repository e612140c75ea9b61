//! The vision transformer.

use ocellus_gpu::{BufferId, Heads, KvCache, Linear, Mask, Matrix, Program, Role, Store};
use serde::Deserialize;
use serde_json::Value;

use super::{Block, BlockNames, BlockSpec, Scratch};
use crate::load::{Builder, Precision, read_config};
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
    pub const CLIP_NAMES: BlockNames = BlockNames {
        attention_norm: "layer_norm1",
        qkv: ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        attention_output: "self_attn.out_proj",
        mlp_norm: "layer_norm2",
        gate: None,
        up: "mlp.fc1",
        down: "mlp.fc2",
    };

    /// Reads `config`, with omitted keys taken from the family's `defaults`.
    pub fn read(config: &Value, mut defaults: Value) -> Result<Self> {
        for (key, value) in config.as_object().into_iter().flatten() {
            defaults[key] = value.clone();
        }
        let config: Self = read_config("config.json", &defaults)?;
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

    pub fn spec(&self, names: BlockNames) -> Result<BlockSpec> {
        let (width, count) = (self.hidden_size, self.num_attention_heads);
        BlockSpec {
            names,
            width,
            mlp_width: self.intermediate_size,
            heads: Heads { query: count, kv: count, size: width.checked_div(count).unwrap_or(0) },
            mask: Mask::Bidirectional,
            activation: BlockSpec::activation_named(&self.hidden_act)?,
            layer_norm: true,
            epsilon: self.layer_norm_eps,
            rotary: false,
            precision: Precision::High,
        }
        .validate()
    }
}

/// The buffers of a tower, and the stages that a family assembles its programs from.
pub(crate) struct Tower {
    pub spec: BlockSpec,
    pub scratch: Scratch,
    /// A row of pixels for each patch.
    pub patches: BufferId,
    /// For each row, its entry of the position table.
    pub position_ids: BufferId,
    /// Keys and values last only for one layer, so all layers share these.
    cache: KvCache,
    patch_width: u32,
}

impl Tower {
    /// A tower for up to `rows` patches of `patch_size` pixels a side.
    pub fn new(builder: &mut Builder<'_>, spec: BlockSpec, patch_size: u32, rows: u32) -> Self {
        let (plan, patch_width) = (&mut builder.plan, 3 * patch_size * patch_size);
        Self {
            spec,
            scratch: Scratch::new(plan, &spec, rows),
            patches: plan.rows("patches", rows, patch_width),
            position_ids: plan.rows("patch positions", rows, 1),
            cache: plan.kv_cache(Role::Scratch, spec.heads, rows),
            patch_width,
        }
    }

    /// A program with a span of its own.
    pub fn program(builder: &mut Builder<'_>) -> Program {
        Program::for_rows(builder.tuning, builder.plan.span())
    }

    /// Sets the stream to each row's entry of `positions`, plus the convolution `name` of its patch.
    pub fn embed(
        &self,
        builder: &mut Builder<'_>,
        program: &mut Program,
        positions: &Matrix,
        name: &str,
    ) -> Result<()> {
        let convolution: Linear = builder.linear(name, self.spec.width, self.patch_width, Precision::Exact)?;
        program.embed(positions, self.position_ids, self.scratch.stream);
        program.linear(self.patches, &convolution, Store::Add(self.scratch.stream));
        Ok(())
    }

    /// Runs the first `count` layers under `prefix`.
    pub fn layers(&self, builder: &mut Builder<'_>, program: &mut Program, prefix: &str, count: u32) -> Result<()> {
        for layer in 0..count {
            Block::load(builder, &self.spec, &format!("{prefix}{layer}."))?.record(
                program,
                &self.scratch,
                self.cache,
                None,
            );
        }
        Ok(())
    }
}
