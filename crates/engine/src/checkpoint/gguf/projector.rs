//! An mmproj file's vision tower and projector.

use serde_json::Value;

use super::{Gguf, unsupported};
use crate::checkpoint::tensors::{Stored, Tensors};
use crate::{Error, Result};

type Names = &'static [(&'static str, &'static str)];

const KEYS: Names = &[
    ("hidden_size", "embedding_length"),
    ("num_attention_heads", "attention.head_count"),
    ("image_size", "image_size"),
    ("patch_size", "patch_size"),
    ("layer_norm_eps", "attention.layer_norm_epsilon"),
];
const PICTURE_KEYS: Names =
    &[("image_mean", "image_mean"), ("image_std", "image_std"), ("norm_mean", "image_mean"), ("norm_std", "image_std")];
/// The words of a tower's tensor names in GGUF, each with that of transformers.
pub(crate) const CLIP_PARTS: Names = &[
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

/// The same for towers that have one tensor for queries, keys and values.
pub(crate) fn stacked_parts() -> Vec<(&'static str, &'static str)> {
    [&[("ln1", "norm1"), ("ln2", "norm2"), ("attn_qkv", "attn.qkv"), ("attn_out", "attn.proj")], CLIP_PARTS].concat()
}

/// How the converter writes one family's mmproj file.
pub(crate) struct ProjectorForm {
    /// Its `clip.projector_type`.
    pub kind: &'static str,
    /// Gives every tensor its name in the checkpoint, and returns the whole model's config.
    pub adopt: fn(&mut Projector<'_>) -> Result<Value>,
}

/// An mmproj file on its way to being a part of a checkpoint.
pub(crate) struct Projector<'a> {
    pub file: Gguf,
    /// The tower's config, under the keys that transformers has for CLIP.
    pub vision_config: Value,
    pub layers: usize,
    pub preprocessor: Value,
    /// The decoder's config.
    pub text_config: Value,
    /// The metadata of the decoder's file, which has the chat template.
    pub text_metadata: &'a mut Value,
    /// The checkpoint's tensors.
    pub tensors: &'a mut Tensors,
}

impl<'a> Projector<'a> {
    pub(super) fn new(
        mut file: Gguf,
        text_config: Value,
        text_metadata: &'a mut Value,
        tensors: &'a mut Tensors,
    ) -> Result<Self> {
        if file.metadata["general.architecture"] != "clip" {
            return Err(Error::in_file(&file.file, "is not an mmproj file"));
        }
        let (vision_config, layers) = file.tower();
        if file.tensors.is_empty() {
            return Err(Error::in_file(
                &file.file,
                "has no tensors: its converter did not know the checkpoint's names for them",
            ));
        }
        let preprocessor = file.config("clip.vision.", PICTURE_KEYS);
        Ok(Self { file, vision_config, layers, preprocessor, text_config, text_metadata, tensors })
    }

    /// Has the file's family adopt it, and returns the whole model's config.
    pub(super) fn adopt(&mut self, forms: &[&ProjectorForm]) -> Result<Value> {
        // The oldest files name no type, and those with audio have one for each tower.
        let mut kinds = ["clip.projector_type", "clip.vision.projector_type"].into_iter();
        let kind = kinds.find_map(|key| self.file.metadata[key].as_str()).unwrap_or("mlp");
        let form = forms.iter().find(|form| form.kind == kind);
        let form = form.ok_or_else(|| unsupported(format!("a projector of the type {kind:?}")))?;
        let config = (form.adopt)(self)?;
        match self.file.tensors.keys().next() {
            Some(name) => Err(unsupported(format!("the tensor {name}"))),
            None => Ok(config),
        }
    }

    /// The value of the metadata's key `clip.vision.KEY`, or null.
    pub fn setting(&self, key: &str) -> Value {
        self.file.metadata[format!("clip.vision.{key}")].clone()
    }

    /// Moves the tensors whose names start with one of `starts` to the checkpoint. Both that and `parts` are pairs of
    /// GGUF's spelling and the checkpoint's.
    pub fn rename(&mut self, starts: &[(&str, &str)], parts: &[(&str, &str)]) {
        self.file.rename(starts, parts, self.tensors);
    }

    /// Joins the queries, keys and values of each layer into one tensor, `attn_qkv`.
    pub fn stack_layers(&mut self) -> Result<()> {
        for layer in 0..self.layers {
            for kind in ["weight", "bias"] {
                self.file.stack(&format!("v.blk.{layer}.attn_*.{kind}"), &format!("v.blk.{layer}.attn_qkv.{kind}"))?;
            }
        }
        Ok(())
    }
}

impl Gguf {
    /// Makes the tensor `whole` of three, unless they are absent. `*` in `parts` stands for q, k and v.
    pub fn stack(&mut self, parts: &str, whole: &str) -> Result<()> {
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

    pub fn rows_of(&self, name: &str) -> u64 {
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
