//! A tokenizer whose files have been read, and that still lacks its splitter.

use std::collections::BTreeMap;

use serde_json::Value;
use tokenizers::{AddedToken, Encoding, PostProcessor, PostProcessorWrapper, Token};

use super::Tokenizer;
use super::pieces::Spelling;
use super::vocabulary::Vocabulary;
use crate::splitter::broken;
use crate::{Recipe, Result, Shield, Splitter};

/// All of a tokenizer but its [`Splitter`], whose code may have to be fetched.
pub struct TokenizerDraft {
    pub(super) vocabulary: Vocabulary,
    pub(super) cutting: Cutting,
    pub(super) spelling: Spelling,
    pub(super) leading: Leading,
}

/// The fields of these names in `tokenizer.json`.
#[derive(Default)]
pub(super) struct Cutting {
    pub normalizer: Value,
    pub pre_tokenizer: Value,
}

/// The tokens that go before a text.
pub(super) enum Leading {
    Known(Vec<u32>),
    /// Those that this puts before a sample.
    Found(Option<PostProcessorWrapper>),
}

impl TokenizerDraft {
    /// Adds the tokens that only `tokenizer_config.json` lists.
    pub(super) fn with_config(mut self, config: &Value) -> Result<Self> {
        let listed = added_tokens(config);
        self.vocabulary.add(listed.values().cloned());
        if let Some((id, token)) = listed.iter().find(|(id, token)| self.vocabulary.id(&token.content) != Some(**id)) {
            return Err(broken(format!(
                "tokenizer_config.json gives {} the id {id}, and the vocabulary another",
                token.content
            )));
        }
        Ok(self)
    }

    /// What its splitter has to do.
    pub fn recipe(&self) -> Recipe {
        Recipe {
            normalizer: self.cutting.normalizer.clone(),
            pre_tokenizer: self.cutting.pre_tokenizer.clone(),
            added: self.vocabulary.added.iter().map(|(id, token)| (*id, token.clone())).collect(),
        }
    }

    /// The tokenizer, where the general splitter needs no fetching.
    pub fn finish(self) -> Result<Tokenizer> {
        let recipe = self.recipe();
        self.finish_with(recipe.common_splitter().map_or_else(|| recipe.general_splitter(), Ok)?)
    }

    /// The tokenizer, with a splitter for [its recipe](Self::recipe).
    pub fn finish_with(self, splitter: Box<dyn Splitter>) -> Result<Tokenizer> {
        let Self { vocabulary, spelling, leading, .. } = self;
        let mut tokenizer = Tokenizer { vocabulary, splitter, spelling, leading: Vec::new() };
        tokenizer.leading = match leading {
            Leading::Known(ids) => ids,
            Leading::Found(processor) => put_before(tokenizer.encode("a", &Shield::default())?, processor)?,
        };
        Ok(tokenizer)
    }
}

/// The special tokens that `processor` puts before `ids`.
fn put_before(ids: Vec<u32>, processor: Option<PostProcessorWrapper>) -> Result<Vec<u32>> {
    let Some(processor) = processor else { return Ok(Vec::new()) };
    let tokens = ids.into_iter().map(|id| Token::new(id, String::new(), (0, 0))).collect();
    let sample = processor.process(Encoding::from_tokens(tokens, 0), None, true).map_err(broken)?;
    let marks = sample.get_ids().iter().zip(sample.get_special_tokens_mask());
    Ok(marks.take_while(|(_, added)| **added == 1).map(|(id, _)| *id).collect())
}

/// `added_tokens_decoder` of `tokenizer_config.json`, by id.
pub(super) fn added_tokens(config: &Value) -> BTreeMap<u32, AddedToken> {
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
