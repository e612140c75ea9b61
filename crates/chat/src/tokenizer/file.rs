//! `tokenizer.json`. The `tokenizers` crate's own reader is several times slower, panics on some merges, and gives
//! each model a cache of words that outlives it.

use ocellus_formats::json::limit_values;
use serde::Deserialize;
use serde_json::Value;
use tokenizers::models::bpe::{BPE, Vocab};
use tokenizers::models::unigram::Unigram;
use tokenizers::{AddedToken, ModelWrapper, PostProcessorWrapper};

use super::broken;
use crate::Result;

/// The largest published vocabularies have under two million.
pub(super) const MOST_VALUES: usize = 1 << 22;

/// All of the file but its model.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Steps {
    pub added_tokens: Option<Vec<AddedToken>>,
    pub normalizer: Value,
    pub pre_tokenizer: Value,
    pub post_processor: Option<PostProcessorWrapper>,
    pub decoder: Value,
}

#[derive(Default, Deserialize)]
pub(super) struct Merging {
    pub vocab: Vocab,
    /// Each is a pair of pieces, or both with a space between.
    pub merges: Vec<Value>,
    pub ignore_merges: Option<bool>,
    pub unk_token: Option<String>,
    pub fuse_unk: Option<bool>,
    pub byte_fallback: Option<bool>,
    pub continuing_subword_prefix: Option<String>,
    pub end_of_word_suffix: Option<String>,
}

impl Merging {
    pub fn build(self) -> Result<ModelWrapper> {
        if [self.continuing_subword_prefix, self.end_of_word_suffix].iter().flatten().any(|mark| !mark.is_empty()) {
            return Err(broken("it marks the parts of words, which is not supported"));
        }
        let longest = self.vocab.keys().map(String::len).max().unwrap_or(0);
        let pair = |merge: &Value| {
            let pair = merge.as_str().map_or(merge[0].as_str().zip(merge[1].as_str()), |both| both.split_once(' '));
            let pair = pair.filter(|(a, b)| a.len() + b.len() <= longest).map(|(a, b)| (a.to_owned(), b.to_owned()));
            pair.ok_or_else(|| broken(format!("the merge {:.80} gives no token", merge.to_string())))
        };
        let lines = self.merges.iter().filter(|merge| !merge.as_str().is_some_and(|line| line.starts_with("#version")));
        let merges = lines.map(pair).collect::<Result<_>>()?;
        let mut builder = BPE::builder()
            .vocab_and_merges(self.vocab, merges)
            .cache_capacity(0)
            .ignore_merges(self.ignore_merges == Some(true))
            .fuse_unk(self.fuse_unk == Some(true))
            .byte_fallback(self.byte_fallback == Some(true));
        if let Some(token) = self.unk_token {
            builder = builder.unk_token(token);
        }
        Ok(builder.build().map_err(broken)?.into())
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<(Steps, ModelWrapper)> {
    #[derive(Deserialize)]
    struct With<T> {
        model: T,
    }
    limit_values(bytes, MOST_VALUES).map_err(|fault| crate::Error::Checkpoint(format!("tokenizer.json {fault}")))?;
    let unreadable = |error| crate::Error::Checkpoint(format!("tokenizer.json cannot be read: {error}"));
    let model = match serde_json::from_slice::<With<Merging>>(bytes) {
        Ok(file) => file.model.build()?,
        Err(error) => serde_json::from_slice::<With<Unigram>>(bytes).map_err(|_| unreadable(error))?.model.into(),
    };
    Ok((serde_json::from_slice(bytes).map_err(unreadable)?, model))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::TokenizerDraft;

    fn encode(model: serde_json::Value) -> crate::Result<Vec<u32>> {
        let file = json!({"model": model, "decoder": {"type": "ByteLevel"}}).to_string();
        TokenizerDraft::from_json(file.as_bytes(), &json!({}))?.finish()?.encode("aba", &Default::default())
    }

    #[test]
    fn both_forms_of_merges_and_unigram_models_are_read_and_a_wrong_merge_is_named() {
        let merging = |merges| encode(json!({"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": merges}));
        assert_eq!([json!(["a b"]), json!([["a", "b"]])].map(|merges| merging(merges).unwrap()), [[2, 0]; 2]);
        assert!(merging(json!(["ab ab"])).unwrap_err().to_string().contains("ab ab"));
        let scores = json!([["a", -1.0], ["b", -1.0], ["ba", -1.5]]);
        assert_eq!(encode(json!({"type": "Unigram", "vocab": scores})).unwrap(), [0, 2]);
    }
}
