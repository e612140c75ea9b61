//! Text to token ids and back. Only this module and `splitter` know the `tokenizers` crate.

mod draft;
mod file;
mod gguf;
mod pieces;
mod scored;
mod sources;
mod splitting;
mod vocabulary;

use crate::splitter::broken;
use crate::{Piece, Result, Shield, Splitter};
pub use draft::TokenizerDraft;
use pieces::Spelling;
use vocabulary::Vocabulary;

/// A checkpoint's tokenizer.
pub struct Tokenizer {
    vocabulary: Vocabulary,
    splitter: Box<dyn Splitter>,
    spelling: Spelling,
    leading: Vec<u32>,
}

impl Tokenizer {
    /// The tokens that it puts before a text when asked to add special tokens.
    pub fn leading_tokens(&self) -> &[u32] {
        &self.leading
    }

    /// The id of a whole token.
    pub fn id(&self, token: &str) -> Option<u32> {
        self.vocabulary.id(token)
    }

    /// Whether the token is one that marks structure rather than text.
    pub fn is_special(&self, id: u32) -> bool {
        self.vocabulary.added.get(&id).is_some_and(|token| token.special)
    }

    /// The texts of the special tokens.
    pub fn special_tokens(&self) -> impl Iterator<Item = &str> {
        self.vocabulary.added.values().filter(|token| token.special).map(|token| token.content.as_str())
    }

    /// The ids of the added tokens that encoding `text` would find.
    pub fn added_tokens_in(&self, text: &str) -> Vec<u32> {
        self.splitter.added_tokens_in(text)
    }

    /// The ids of a rendered prompt. No token is added at either end.
    pub fn encode(&self, text: &str, shield: &Shield<'_>) -> Result<Vec<u32>> {
        let mut ids = Vec::new();
        for piece in self.splitter.split(text, shield.marker)? {
            match piece {
                Piece::Token(id) => ids.push(id),
                Piece::Word(word) => ids.extend(self.vocabulary.encode(&word)?),
            }
        }
        Ok(ids)
    }

    /// The bytes that a token stands for. An id outside the vocabulary has none.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        match self.vocabulary.added.get(&id) {
            Some(token) => token.content.clone().into_bytes(),
            None => self.vocabulary.piece(id).map(|piece| self.spelling.bytes(&piece)).unwrap_or_default(),
        }
    }

    /// Whether encoding puts a space before a text, which decoding takes off again.
    pub(crate) fn drops_leading_space(&self) -> bool {
        self.spelling == Spelling::Metaspace { prefixed: true }
    }
}
