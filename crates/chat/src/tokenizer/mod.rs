//! Text to token ids and back. Only this module knows the `tokenizers` crate.

mod file;
mod gguf;
mod pieces;
mod scored;
mod sources;
mod splitting;

use std::collections::BTreeMap;

use serde_json::Value;
use tokenizers::{AddedToken, Model, OffsetReferential, OffsetType, PreTokenizer, Token};

use crate::{Error, Result, Shield};
use pieces::Spelling;
use scored::Scored;

/// A checkpoint's tokenizer.
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    added: BTreeMap<u32, AddedToken>,
    /// Encodes in the place of `inner`'s model.
    scored: Option<Scored>,
    spelling: Spelling,
    leading: Vec<u32>,
}

fn broken(error: impl std::fmt::Display) -> Error {
    Error::Checkpoint(format!("the tokenizer cannot be used: {error}"))
}

impl Tokenizer {
    /// Adds the tokens that only `tokenizer_config.json` lists.
    fn new(
        mut inner: tokenizers::Tokenizer,
        scored: Option<Scored>,
        spelling: Spelling,
        leading: Vec<u32>,
        config: &Value,
    ) -> Result<Self> {
        let listed = added_tokens(config);
        inner.add_tokens(listed.values().cloned()).map_err(broken)?;
        if let Some((id, token)) = listed.iter().find(|(id, token)| inner.token_to_id(&token.content) != Some(**id)) {
            return Err(broken(format!(
                "tokenizer_config.json gives {} the id {id}, and the vocabulary another",
                token.content
            )));
        }
        Ok(Self { added: inner.get_added_tokens_decoder().into_iter().collect(), inner, scored, spelling, leading })
    }

    /// The tokens that it puts before a text when asked to add special tokens.
    pub fn leading_tokens(&self) -> &[u32] {
        &self.leading
    }

    /// The id of a whole token.
    pub fn id(&self, token: &str) -> Option<u32> {
        self.inner.token_to_id(token)
    }

    /// Whether the token is one that marks structure rather than text.
    pub fn is_special(&self, id: u32) -> bool {
        self.added.get(&id).is_some_and(|token| token.special)
    }

    /// The texts of the special tokens.
    pub fn special_tokens(&self) -> impl Iterator<Item = &str> {
        self.added.values().filter(|token| token.special).map(|token| token.content.as_str())
    }

    /// The ids of the added tokens that encoding `text` would find.
    pub fn added_tokens_in(&self, text: &str) -> Vec<u32> {
        let pieces = self.inner.get_added_vocabulary().extract_and_normalize(self.inner.get_normalizer(), text);
        let splits = pieces.get_splits(OffsetReferential::Normalized, OffsetType::None);
        splits.iter().flat_map(|(_, _, tokens)| tokens.iter().flatten()).map(|token| token.id).collect()
    }

    /// The ids of a rendered prompt. No token is added at either end.
    pub fn encode(&self, text: &str, shield: &Shield<'_>) -> Result<Vec<u32>> {
        let mut pieces = self.inner.get_added_vocabulary().extract_and_normalize(self.inner.get_normalizer(), text);
        if text.contains(shield.marker) {
            pieces.normalize(|piece| piece.replace(shield.marker, "")).map_err(broken)?;
        }
        if let Some(splitter) = self.inner.get_pre_tokenizer() {
            splitter.pre_tokenize(&mut pieces).map_err(broken)?;
        }
        let tokenize = |text: &str| match &self.scored {
            Some(scored) => {
                Ok(scored.encode(text).into_iter().map(|id| Token::new(id, String::new(), (0, 0))).collect())
            }
            None => self.inner.get_model().tokenize(text),
        };
        pieces.tokenize(|piece| tokenize(piece.get())).map_err(broken)?;
        let splits = pieces.get_splits(OffsetReferential::Normalized, OffsetType::None);
        Ok(splits.iter().flat_map(|(_, _, tokens)| tokens.iter().flatten()).map(|token| token.id).collect())
    }

    /// The bytes that a token stands for. An id outside the vocabulary has none.
    pub fn bytes(&self, id: u32) -> Vec<u8> {
        match self.added.get(&id) {
            Some(token) => token.content.clone().into_bytes(),
            None => self.inner.id_to_token(id).map(|piece| self.spelling.bytes(&piece)).unwrap_or_default(),
        }
    }

    /// Whether encoding puts a space before a text, which decoding takes off again.
    pub(crate) fn drops_leading_space(&self) -> bool {
        self.spelling == Spelling::Metaspace { prefixed: true }
    }
}

/// `added_tokens_decoder` of `tokenizer_config.json`, by id.
fn added_tokens(config: &Value) -> BTreeMap<u32, AddedToken> {
    let entries = config["added_tokens_decoder"].as_object().into_iter().flatten();
    let tokens = entries.filter_map(|(id, entry)| {
        let flag = |name: &str| entry[name] == true;
        let token = AddedToken::from(entry["content"].as_str()?, flag("special"))
            .lstrip(flag("lstrip"))
            .rstrip(flag("rstrip"))
            .single_word(flag("single_word"))
            .normalized(flag("normalized"));
        Some((id.parse().ok()?, token))
    });
    tokens.collect()
}
