//! An mmproj file's vision tower and projector.

use serde_json::{Value, json};

use super::{Gguf, unsupported};
use crate::load::overlay;
use crate::load::tensors::{Stored, Tensors};
use crate::{Error, Result};

type Names = &'static [(&'static str, &'static str)];

/// The `max_pixels` of the published Qwen2-VL checkpoints, which converters leave out.
const QWEN_PIXELS: u64 = 12_845_056;

const KEYS: Names = &[
    ("hidden_size", "embedding_length"),
    ("num_attention_heads", "attention.head_count"),
    ("image_size", "image_size"),
    ("patch_size", "patch_size"),
    ("layer_norm_eps", "attention.layer_norm_epsilon"),
];
const CLIP_PARTS: Names = &[
    ("class_embd", "embeddings.class_embedding"),
    ("patch_embd", "embeddings.patch_embedding"),
    ("position_embd", "embeddings.position_embedding"),
    ("pre_ln", "pre_layrnorm"),
    ("post_ln", "post_layernorm"),
    ("blk", "encoder.layers"),
    ("ln1", "layer_norm1"),
    ("ln2", "layer_norm2"),
    ("attn_q", "self_attn.q_proj"),
    ("attn_k", "self_attn.k_proj"),
    ("attn_v", "self_attn.v_proj"),
    ("attn_out", "self_attn.out_proj"),
    ("ffn_up", "mlp.fc1"),
    ("ffn_down", "mlp.fc2"),
];
/// Where towers with one tensor for queries, keys and values differ from those.
const STACKED_PARTS: Names = &[("ln1", "norm1"), ("ln2", "norm2"), ("attn_qkv", "attn.qkv"), ("attn_out", "attn.proj")];

impl Gguf {
    /// Makes the tensor `whole` of three, unless they are absent. `*` in `parts` stands for q, k and v.
    fn stack(&mut self, parts: &str, whole: &str) -> Result<()> {
        let names = ["q", "k", "v"].map(|part| parts.replace('*', part));
        if self.tensors.contains_key(&names[0]) {
            let [query, key, value] = [self.take(&names[0])?, self.take(&names[1])?, self.take(&names[2])?];
            if [&key, &value].iter().any(|other| (other.count, other.width) != (query.count, query.width)) {
                return Err(Error::in_file(&self.file, format!("has tensors {parts} of different shapes")));
            }
            self.tensors.insert(whole.to_owned(), Stored::of(query.then(key).then(value)));
        }
        Ok(())
    }

    fn stack_layers(&mut self, layers: usize) -> Result<()> {
        let names = (0..layers).flat_map(|layer| ["weight", "bias"].map(|kind| format!("v.blk.{layer}.attn_*.{kind}")));
        names.into_iter().try_for_each(|parts| self.stack(&parts, &parts.replace('*', "qkv")))
    }

    fn rows_of(&self, name: &str) -> u64 {
        self.tensors.get(name).and_then(|stored| stored.shape.first().copied()).unwrap_or(0)
    }

    /// The tower's config. Its depth and inner width come from the tensors, since converters misstate them.
    fn tower(&mut self) -> (Value, usize) {
        let mut config = self.config("clip.vision.", KEYS);
        // Older converters have the two layers of an MLP under each other's names.
        if config["hidden_size"] == self.rows_of("v.blk.0.ffn_up.weight")
            && config["hidden_size"] != self.rows_of("v.blk.0.ffn_down.weight")
        {
            let mut swapped = Tensors::new();
            self.rename(&[("", "")], &[("ffn_up", "ffn_down"), ("ffn_down", "ffn_up")], &mut swapped);
            self.tensors = swapped;
        }
        let layers =
            (0..).take_while(|layer| self.tensors.contains_key(&format!("v.blk.{layer}.ffn_up.weight"))).count();
        (config["num_hidden_layers"], config["intermediate_size"]) =
            (layers.into(), self.rows_of("v.blk.0.ffn_up.weight").into());
        (config, layers)
    }
}

/// Moves its tensors to `tensors`. Returns the whole model's config, given the decoder's, and the preprocessor config.
pub(super) fn adopt(
    gguf: &mut Gguf,
    text_metadata: &mut Value,
    text: Value,
    tensors: &mut Tensors,
) -> Result<(Value, Value)> {
    if gguf.metadata["general.architecture"] != "clip" {
        return Err(Error::in_file(&gguf.file, "is not an mmproj file"));
    }
    let ((mut vision, layers), metadata) = (gguf.tower(), gguf.metadata.clone());
    let mut pictures = gguf.config(
        "clip.vision.",
        &[
            ("image_mean", "image_mean"),
            ("image_std", "image_std"),
            ("norm_mean", "image_mean"),
            ("norm_std", "image_std"),
        ],
    );
    let (setting, stacked) =
        (|key: &str| &metadata[format!("clip.vision.{key}")], [STACKED_PARTS, CLIP_PARTS].concat());
    let with = |base: &Value, more: Value| overlay(base.clone(), more.as_object());

    let config = match metadata["clip.projector_type"].as_str().unwrap_or("mlp") {
        "idefics3" => {
            let starts = [("v.", "model.vision_model."), ("mm.model.fc.", "model.connector.modality_projection.proj.")];
            gguf.rename(&starts, CLIP_PARTS, tensors);
            if let Some(edge) = setting("preproc_image_size").as_u64() {
                pictures["size"] = json!({"longest_edge": edge});
            }
            let merge = setting("projector.scale_factor");
            json!({"model_type": "idefics3", "text_config": text, "vision_config": vision, "scale_factor": merge})
        }
        "mlp" if setting("image_grid_pinpoints").is_null() => {
            let starts = [
                ("v.", "vision_model."),
                ("mm.0.", "multi_modal_projector.linear_1."),
                ("mm.2.", "multi_modal_projector.linear_2."),
            ];
            gguf.rename(&starts, CLIP_PARTS, tensors);
            vision["hidden_act"] = json!(if metadata["clip.use_gelu"] == true { "gelu" } else { "quick_gelu" });
            // Files of the makers' own checkpoints have Vicuna's template, which knows no pictures.
            if !text_metadata["tokenizer.chat_template"].as_str().is_some_and(|template| template.contains("<image>")) {
                text_metadata["tokenizer.chat_template"] = Value::Null;
            }
            // The layers past the one that LLaVA reads were left out.
            json!({"model_type": "llava", "text_config": text, "vision_config": vision, "vision_feature_layer": -1})
        }
        "internvl" => {
            let name =
                metadata["general.name"].as_str().unwrap_or_default().to_ascii_lowercase().replace([' ', '_', '.'], "");
            if ["internvl25", "internvl3"].iter().any(|later| name.contains(later))
                || gguf.tensors.contains_key("v.blk.0.attn_q_norm.weight")
            {
                return Err(unsupported("a later InternVL than 2, or InternViT-6B"));
            }
            gguf.stack_layers(layers)?;
            let bare = |name: String| {
                if name.contains(".ls") || name.contains("position") { name.replace(".weight", "") } else { name }
            };
            gguf.tensors =
                std::mem::take(&mut gguf.tensors).into_iter().map(|(name, stored)| (bare(name), stored)).collect();
            gguf.rename(&[("v.", "vision_model."), ("mm.model.mlp.", "mlp1.")], &stacked, tensors);
            let tiles = json!({"min_dynamic_patch": setting("preproc_min_tiles"), "max_dynamic_patch": setting("preproc_max_tiles")});
            let usual = json!({"dynamic_image_size": true, "use_thumbnail": true, "max_dynamic_patch": 12});
            with(
                &with(&usual, tiles),
                json!({"model_type": "internvl_chat", "llm_config": text, "vision_config": vision}),
            )
        }
        "resampler" => {
            let positions = gguf
                .rows_of("v.position_embd.weight")
                .isqrt()
                .saturating_mul(setting("patch_size").as_u64().unwrap_or(14));
            vision["image_size"] = positions.into();
            let queries = gguf.rows_of("resampler.query");
            gguf.tensors.remove("resampler.pos_embed_k");
            for kind in ["weight", "bias"] {
                gguf.stack(&format!("resampler.attn.*.{kind}"), &format!("resampler.attn.in_proj_{kind}"))?;
            }
            let parts = [&[("out", "out_proj"), ("kv", "kv_proj")], CLIP_PARTS].concat();
            gguf.rename(&[("v.", "vpm."), ("resampler.", "resampler.")], &parts, tensors);
            let version = if metadata["clip.minicpmv_version"] == 3 {
                json!(2.6)
            } else {
                json!(format!("number {}", metadata["clip.minicpmv_version"]))
            };
            with(
                &text,
                json!({
                    "model_type": "minicpmv", "version": version, "vision_config": vision, "drop_vision_last_layer": false,
                    "image_size": setting("image_size"), "query_num": queries,
                }),
            )
        }
        "qwen2vl_merger" => {
            gguf.stack_layers(layers)?;
            // The convolution is stored as one for each frame.
            let mut shape =
                gguf.tensors.get("v.patch_embd.weight").map(|first| first.shape.clone()).unwrap_or_default();
            shape.insert(shape.len().min(2), 2);
            let frames = [gguf.take("v.patch_embd.weight")?, gguf.take("v.patch_embd.weight.1")?];
            let joined = crate::load::Rows::interleave(frames, 3)
                .ok_or_else(|| Error::in_file(&gguf.file, "has a broken v.patch_embd"))?;
            tensors.insert("visual.patch_embed.proj.weight".to_owned(), Stored { shape, ..Stored::of(joined) });
            let parts = [&[("blk", "blocks"), ("post_ln", "merger.ln_q")], &stacked[..]].concat();
            gguf.rename(&[("v.", "visual."), ("mm.", "visual.merger.mlp.")], &parts, tensors);
            let ratio = vision["intermediate_size"]
                .as_f64()
                .zip(vision["hidden_size"].as_f64())
                .map(|(inner, width)| (inner + 0.5) / width);
            let vision = json!({
                "depth": layers, "embed_dim": vision["hidden_size"], "mlp_ratio": ratio, "num_heads": vision["num_attention_heads"],
                "patch_size": vision["patch_size"],
            });
            (pictures["min_pixels"], pictures["max_pixels"]) = (
                setting("image_min_pixels").clone(),
                setting("image_max_pixels").as_u64().unwrap_or(QWEN_PIXELS).into(),
            );
            with(&text, json!({"model_type": "qwen2_vl", "vision_config": vision}))
        }
        "mlp" => return Err(unsupported("LLaVA-1.6's tiling")),
        other => return Err(unsupported(format!("a projector of the type {other:?}"))),
    };
    gguf.tensors.keys().next().map_or(Ok((config, pictures)), |name| Err(unsupported(format!("the tensor {name}"))))
}
