//! A checkpoint's configs, where each of its tensors lies, and the chunks in which their rows are read.
//!
//! Nothing here knows a family. Safetensors, GGUF files, packs and adapters all end as one [`Checkpoint`].

mod adapter;
pub(crate) mod chunk;
pub(crate) mod gguf;
mod rows;
mod shard;
pub(crate) mod tensors;
mod update;
pub(crate) mod weights;

use serde_json::{Value, json};

use crate::Quant;
use crate::base::overlay;
pub(crate) use adapter::Adapter;
pub(crate) use chunk::Chunk;
pub(crate) use rows::{Place, Rows};
pub(crate) use shard::Shard;
use tensors::{Stored, Tensors};

pub(crate) struct Checkpoint {
    pub config: Value,
    /// `generation_config.json`, or null if there is none.
    pub generation: Value,
    /// The settings for pictures, or null if there are none.
    pub preprocessor: Value,
    /// Those for video, or null if there are none.
    pub video_preprocessor: Value,
    pub shards: Vec<Shard>,
    pub tensors: Tensors,
    pub origin: Origin,
}

pub(crate) enum Origin {
    Safetensors,
    /// With its metadata, which has the tokenizer.
    Gguf(Value),
    /// With what it was quantized to.
    Packed(Quant),
    /// It has only a config, and pretends to have each tensor that a family requires.
    Synthetic,
}

impl Checkpoint {
    pub fn synthetic(config: Value) -> Self {
        Self {
            config,
            generation: Value::Null,
            preprocessor: Value::Null,
            video_preprocessor: Value::Null,
            shards: Vec::new(),
            tensors: Tensors::new(),
            origin: Origin::Synthetic,
        }
    }

    pub fn is_synthetic(&self) -> bool {
        matches!(self.origin, Origin::Synthetic)
    }

    /// The settings for video. Where they say nothing, those for pictures hold.
    pub fn video_settings(&self) -> Value {
        let mut settings = overlay(json!({}), self.preprocessor.as_object());
        // These are older names for what `size` says.
        if self.video_preprocessor["size"].is_object() {
            (settings["min_pixels"], settings["max_pixels"]) = (Value::Null, Value::Null);
        }
        overlay(settings, self.video_preprocessor.as_object())
    }

    pub fn is_gguf(&self) -> bool {
        matches!(self.origin, Origin::Gguf(_))
    }

    /// How many values its tensors hold.
    pub fn parameters(&self) -> u64 {
        self.tensors.values().map(Stored::values).fold(0, u64::saturating_add)
    }
}
