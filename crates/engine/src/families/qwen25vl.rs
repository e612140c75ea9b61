//! Qwen2.5-VL: Qwen2-VL with RMS norms and gated MLPs in its tower, most of whose layers attend within windows.

use serde::Deserialize;
use serde_json::{Value, json};

use super::qwen_vision::gguf::{self, Generation};
use super::qwen_vision::{self, Config, Timing, Windows};
use super::{Build, Family, qwen2vl, require_type, unsupported};
use crate::checkpoint::gguf::{Projector, ProjectorForm};
use crate::model::{Builder, LayerNames, Model};
use crate::{Error, Result};

pub(super) const FAMILY: Family = Family {
    name: "Qwen2.5-VL",
    model_types: &["qwen2_5_vl"],
    classes: &["Qwen2_5_VLForConditionalGeneration"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: None,
    gguf_projector: Some(ProjectorForm { kind: "qwen2.5vl_merger", adopt: adopt_projector }),
};

const NAMES: LayerNames =
    LayerNames { gate: Some("mlp.gate_proj"), up: "mlp.up_proj", down: "mlp.down_proj", ..qwen_vision::NAMES };
/// The most tokens along a window's side. The published models have 4.
const WIDEST_WINDOW: u32 = 32;

#[derive(Deserialize)]
struct Own {
    hidden_size: u32,
    intermediate_size: u32,
    /// In pixels.
    window_size: u32,
    fullatt_block_indexes: Vec<u32>,
    tokens_per_second: f64,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &["qwen2_5_vl_text", "qwen2_5_vl"])?;
    require_type(root, "vision_config", &["qwen2_5_vl", "qwen2_5_vl_vision"])?;
    let decoder = qwen2vl::load_decoder(builder)?;
    let defaults = json!({
        "hidden_size": 3584, "intermediate_size": 3420, "hidden_act": "silu", "window_size": 112,
        "fullatt_block_indexes": [7, 15, 23, 31], "tokens_per_second": 4,
    });
    let config = Config::<Own>::read(root, &defaults)?;
    let side = config.own.window_size / config.token_side();
    if !(1..=WIDEST_WINDOW).contains(&side) {
        return Err(unsupported(&format!("a window_size of {},", config.own.window_size)));
    }
    let mut design = config.design(NAMES, config.own.hidden_size, config.own.intermediate_size)?;
    design.spec.layer_norm = false;
    design.timing = Timing::PerSecond(config.own.tokens_per_second);
    design.pass_order = ocellus_plan::PassOrder::Pillow12;
    design.has_boxes_in_pixels = true;
    design.windows = Some(Windows { side, full_layers: config.own.fullatt_block_indexes });
    qwen_vision::build(builder, decoder, design)
}

fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    let period = projector.setting("n_wa_pattern").as_u64().filter(|&period| period > 0);
    let period = period.ok_or_else(|| Error::in_file(&projector.file.file, "lacks clip.vision.n_wa_pattern"))?;
    let full_layers: Vec<u64> = (0..projector.layers as u64).filter(|layer| (layer + 1) % period == 0).collect();
    let generation = Generation {
        model_type: "qwen2_5_vl",
        parts: &[("ffn_gate", "mlp.gate_proj"), ("ffn_up", "mlp.up_proj"), ("ffn_down", "mlp.down_proj")],
        vision_config: json!({"fullatt_block_indexes": full_layers, "window_size": projector.setting("window_size"), "tokens_per_second": 2}),
        ..qwen2vl::GENERATION
    };
    gguf::adopt(projector, &generation)
}
