//! Cutting a text into added tokens and words, which is all of tokenizing but the vocabulary's own work.
//!
//! The `tokenizers` crate can follow any recipe, but brings two regex engines and most of Unicode's tables. So the
//! recipes of the common models have a splitter that needs neither, and a page fetches the general one only for others.

mod added;
mod common;
#[cfg(target_arch = "wasm32")]
mod composing;
mod general;
#[cfg(all(test, not(target_arch = "wasm32")))]
mod tests;
mod words;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokenizers::{AddedToken, OffsetReferential, OffsetType, PreTokenizedString, PreTokenizer};

use crate::{Error, Result};
pub(crate) use words::GPT2;

/// How a tokenizer cuts text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Recipe {
    /// The field of that name in `tokenizer.json`.
    pub(crate) normalizer: Value,
    /// Likewise.
    pub(crate) pre_tokenizer: Value,
    /// The added tokens with their ids. No two have the same text.
    pub(crate) added: Vec<(u32, AddedToken)>,
}

/// A part of a text.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Piece {
    /// An added token, by its id.
    Token(u32),
    /// Text for the vocabulary to encode, in the vocabulary's spelling.
    Word(String),
}

/// Cuts texts by one [`Recipe`].
pub trait Splitter {
    /// The ids of the added tokens in a text.
    fn added_tokens_in(&self, text: &str) -> Vec<u32>;

    /// All of a text's pieces. `marker` is removed once the added tokens have been found.
    fn split(&self, text: &str, marker: char) -> Result<Vec<Piece>>;
}

impl Recipe {
    /// The small splitter, if it knows every step of this recipe.
    pub fn common_splitter(&self) -> Option<Box<dyn Splitter>> {
        Some(Box::new(common::Common::new(self)?))
    }

    /// The splitter for any recipe.
    pub fn general_splitter(&self) -> Result<Box<dyn Splitter>> {
        Ok(Box::new(general::General::new(self)?))
    }
}

/// The refusal of a tokenizer.
pub(crate) fn broken(error: impl std::fmt::Display) -> Error {
    Error::Checkpoint(format!("the tokenizer cannot be used: {error}"))
}

/// The parts in which the two splitters differ.
trait Stages {
    /// Marks the added tokens, each with its place in the recipe's list, and normalizes the text between them.
    fn extract(&self, text: &str) -> PreTokenizedString;

    /// The id of the added token at this place in the recipe's list.
    fn id(&self, place: u32) -> u32;

    fn pre_tokenizers(&self) -> &[impl PreTokenizer];
}

impl<T: Stages> Splitter for T {
    fn added_tokens_in(&self, text: &str) -> Vec<u32> {
        let parts = self.extract(text);
        let parts = parts.get_splits(OffsetReferential::Normalized, OffsetType::None);
        parts.iter().flat_map(|(_, _, tokens)| tokens.iter().flatten()).map(|token| self.id(token.id)).collect()
    }

    fn split(&self, text: &str, marker: char) -> Result<Vec<Piece>> {
        let mut parts = self.extract(text);
        if text.contains(marker) {
            parts.normalize(|part| part.replace(marker, "")).map_err(broken)?;
        }
        for step in self.pre_tokenizers() {
            step.pre_tokenize(&mut parts).map_err(broken)?;
        }
        let parts = parts.get_splits(OffsetReferential::Normalized, OffsetType::None);
        let pieces = parts.into_iter().map(|(text, _, tokens)| match tokens.as_deref() {
            Some([token]) => Piece::Token(self.id(token.id)),
            _ => Piece::Word(text.to_owned()),
        });
        Ok(pieces.collect())
    }
}
