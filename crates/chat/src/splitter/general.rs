//! Any recipe, as the `tokenizers` crate follows it.

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenizers::models::wordlevel::WordLevel;
use tokenizers::{AddedVocabulary, NormalizerWrapper, PreTokenizedString, PreTokenizer, PreTokenizerWrapper};

use super::{Recipe, Stages, broken};
use crate::{Error, Result};

pub(super) struct General {
    added: AddedVocabulary,
    ids: Vec<u32>,
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
}

impl General {
    pub fn new(recipe: &Recipe) -> Result<Self> {
        let normalizer = read(&recipe.normalizer)?;
        let pre_tokenizer = read(&recipe.pre_tokenizer)?;
        let (ids, tokens): (Vec<_>, Vec<_>) = recipe.added.iter().cloned().unzip();
        // Beside an empty vocabulary, the tokens are numbered from 0.
        let mut added = AddedVocabulary::new();
        added.add_tokens(tokens, &WordLevel::default(), Option::as_ref(&normalizer)).map_err(broken)?;
        Ok(Self { added, ids, normalizer, pre_tokenizer })
    }
}

/// Some of the crate's steps can only be read from text.
fn read<T: DeserializeOwned>(step: &Value) -> Result<Option<T>> {
    serde_json::from_str(&step.to_string()).map_err(|error| {
        // A place in this text would be taken for one in the file.
        let place = format!(" at line {} column {}", error.line(), error.column());
        Error::Checkpoint(format!("tokenizer.json cannot be read: {}", error.to_string().trim_end_matches(&place)))
    })
}

impl Stages for General {
    fn extract(&self, text: &str) -> PreTokenizedString {
        self.added.extract_and_normalize(self.normalizer.as_ref(), text)
    }

    fn id(&self, place: u32) -> u32 {
        self.ids[place as usize]
    }

    fn pre_tokenizers(&self) -> &[impl PreTokenizer] {
        self.pre_tokenizer.as_slice()
    }
}
