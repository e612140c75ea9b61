//! A tokenizer's tokens: those of its model, and those that are added to it.

use std::collections::{BTreeMap, HashMap};

use tokenizers::{AddedToken, Model, ModelWrapper};

use super::scored::Scored;
use crate::Result;
use crate::splitter::broken;

pub(super) struct Vocabulary {
    model: ModelWrapper,
    /// Encodes in the place of `model`, which then only looks up ids.
    pub scored: Option<Scored>,
    pub added: BTreeMap<u32, AddedToken>,
    added_ids: HashMap<String, u32>,
}

impl Vocabulary {
    pub fn new(model: ModelWrapper) -> Self {
        Self { model, scored: None, added: BTreeMap::new(), added_ids: HashMap::new() }
    }

    /// Numbers them as `tokenizers` does: a text that has an id keeps it, and each other gets the next free one.
    pub fn add(&mut self, tokens: impl IntoIterator<Item = AddedToken>) {
        let past_added = self.added.last_key_value().map_or(0, |(id, _)| id.wrapping_add(1));
        let mut next_id = past_added.max(self.model.get_vocab_size() as u32);
        for token in tokens.into_iter().filter(|token| !token.content.is_empty()) {
            let known_id = self.id(&token.content);
            let id = known_id.unwrap_or(next_id);
            if known_id.is_none() {
                next_id = next_id.wrapping_add(1);
            }
            self.added_ids.insert(token.content.clone(), id);
            self.added.insert(id, token);
        }
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.added_ids.get(token).copied().or_else(|| self.model.token_to_id(token))
    }

    /// One of the model's own tokens, in the model's spelling.
    pub fn piece(&self, id: u32) -> Option<String> {
        self.model.id_to_token(id)
    }

    pub fn encode(&self, word: &str) -> Result<Vec<u32>> {
        match &self.scored {
            Some(scored) => Ok(scored.encode(word)),
            None => Ok(self.model.tokenize(word).map_err(broken)?.iter().map(|token| token.id).collect()),
        }
    }
}
