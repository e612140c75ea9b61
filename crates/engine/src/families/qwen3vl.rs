//! Qwen3-VL: Qwen2-VL over Qwen3, with a table of positions, and with features from inside the tower (DeepStack).

use serde::Deserialize;
use serde_json::{Value, json};

use super::qwen_vision::gguf::{self, Generation};
use super::qwen_vision::{self, Config, Timing};
use super::{Build, Family, qwen3, qwen35, require_type, unsupported};
use crate::Result;
use crate::base::overlay;
use crate::checkpoint::gguf::{DecoderForm, Projector, ProjectorForm};
use crate::model::{Builder, Decoder, DecoderKind, LayerNames, Model};

pub(super) const FAMILY: Family = Family {
    name: "Qwen3-VL",
    model_types: &["qwen3_vl"],
    classes: &["Qwen3VLForConditionalGeneration"],
    reads: &[],
    sees: true,
    build: Build::Chat(build),
    decoder: None,
    gguf_decoder: Some(DecoderForm::plain("qwen3vl", "qwen3")),
    gguf_projector: Some(ProjectorForm { kind: "qwen3vl_merger", adopt: adopt_projector }),
};

const DECODER: DecoderKind = DecoderKind {
    defaults: || {
        overlay((qwen3::QWEN3.defaults)(), json!({"max_position_embeddings": 128_000, "rope_theta": 5e5}).as_object())
    },
    ..qwen3::QWEN3
};
const NAMES: LayerNames = LayerNames { up: "mlp.linear_fc1", down: "mlp.linear_fc2", ..qwen_vision::NAMES };

#[derive(Deserialize)]
struct Own {
    hidden_size: u32,
    intermediate_size: u32,
    num_position_embeddings: u16,
    deepstack_visual_indexes: Vec<u32>,
}

fn build(builder: &mut Builder<'_>) -> Result<Model> {
    let root = &builder.checkpoint.config;
    require_type(root, "text_config", &["qwen3_vl_text"])?;
    require_type(root, "vision_config", &["qwen3_vl", "qwen3_vl_vision"])?;
    let mut decoder = Decoder::load(builder, root.get("text_config").unwrap_or(root), &DECODER)?;
    // The reference does so whatever the config says.
    decoder.rope.interleaves = true;
    qwen_vision::build(builder, decoder, design(root, &[8, 16, 24])?)
}

/// The tower, with these taps unless its config lists others.
pub(super) fn design(root: &Value, usual_taps: &[u32]) -> Result<qwen_vision::Design> {
    let defaults = json!({
        "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "hidden_act": "gelu_pytorch_tanh", "patch_size": 16,
        "num_position_embeddings": 2304, "deepstack_visual_indexes": usual_taps,
    });
    let config = Config::<Own>::read(root, &defaults)?;
    let entries = config.own.num_position_embeddings;
    if entries == 0 || entries.isqrt().pow(2) != entries {
        return Err(unsupported(&format!("num_position_embeddings {entries}, rather than a square,")));
    }
    let mut design = config.design(NAMES, config.own.hidden_size, config.own.intermediate_size)?;
    design.timing = Timing::Stamped;
    design.pass_order = ocellus_plan::PassOrder::Pillow12;
    design.merger = ["norm", "linear_fc1", "linear_fc2"];
    design.position_side = Some(entries.isqrt().into());
    design.tapped_layers = config.own.deepstack_visual_indexes;
    Ok(design)
}

fn adopt_projector(projector: &mut Projector<'_>) -> Result<Value> {
    // The file numbers a tap's merger by its layer, and the checkpoint by its place among the taps.
    let is_tapped = |layer: &usize| projector.file.rows_of(&format!("v.deepstack.{layer}.fc1.weight")) > 0;
    let tapped: Vec<usize> = (0..projector.layers).filter(is_tapped).collect();
    for (tap, layer) in tapped.iter().enumerate() {
        let start = (&*format!("v.deepstack.{layer}."), &*format!("visual.deepstack_merger_list.{tap}."));
        projector.rename(&[start], &[("fc1", "linear_fc1"), ("fc2", "linear_fc2")]);
    }
    let entries = projector.file.rows_of("v.position_embd.weight");
    let generation = Generation {
        model_type: if projector.text_config["model_type"] == qwen35::TEXT_TYPE { "qwen3_5" } else { "qwen3_vl" },
        parts: &[("position_embd", "pos_embed"), ("ffn_up", "mlp.linear_fc1"), ("ffn_down", "mlp.linear_fc2")],
        starts: &[
            ("v.post_ln.", "visual.merger.norm."),
            ("mm.0.", "visual.merger.linear_fc1."),
            ("mm.2.", "visual.merger.linear_fc2."),
        ],
        pixels: [65_536, 16_777_216],
        vision_config: json!({"num_position_embeddings": entries, "deepstack_visual_indexes": tapped}),
    };
    gguf::adopt(projector, &generation)
}
