//! A model that turns pictures and texts into vectors of one space.

use ocellus_plan::{BufferId, ProgramId};
use serde_json::Value;

use super::Vision;

pub(crate) struct EmbeddingModel {
    /// The values in a vector.
    pub width: u32,
    /// Its plans give one row for a picture, which is the vector.
    pub vision: Box<dyn Vision>,
    /// What a picture counts as in an answer's usage.
    pub picture_tokens: u32,
    pub text: TextTower,
}

/// A transformer over texts that are all cut or padded to one length. The rows of a text all see each other.
pub(crate) struct TextTower {
    /// That length, with the token that ends a text.
    pub length: u32,
    /// The most texts in a run.
    pub batch: u32,
    /// The least id that it has no embedding for.
    pub vocabulary: u32,
    /// What the reference does to a text before its tokenizer's own steps, given `tokenizer_config.json`.
    pub prepare: fn(&str, &Value) -> String,
    /// Each row's token.
    pub ids: BufferId,
    /// Each row's place in its text.
    pub positions: BufferId,
    pub program: ProgramId,
    /// The last row of a text is its vector.
    pub output: BufferId,
}
