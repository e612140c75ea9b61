//! The vocabulary in a GGUF file's metadata.

use std::collections::HashSet;

use serde_json::Value;

use super::draft::Leading;
use super::file::Merging;
use super::scored::{CONTROL, UNKNOWN, UNUSED, USER_DEFINED};
use super::splitting::{Rule, rule};
use super::{Spelling, TokenizerDraft, Vocabulary, broken};
use crate::Result;

impl TokenizerDraft {
    /// `needed` is a control token to add if it is not there, as LLaVA's `<image>` may not be.
    pub fn from_gguf(metadata: &Value, needed: &str) -> Result<Self> {
        let key = |name: &str| &metadata[format!("tokenizer.ggml.{name}")];
        let (kinds, scores) = (key("token_type"), key("scores"));
        let texts = key("tokens").as_array().ok_or_else(|| broken("the GGUF file has no vocabulary"))?;
        let piece = |(id, text): (usize, &Value)| {
            (
                text.as_str().unwrap_or_default().to_owned(),
                scores[id].as_f64().unwrap_or(0.0) as f32,
                kinds[id].as_u64().unwrap_or(1),
            )
        };
        let mut pieces: Vec<(String, f32, u64)> = texts.iter().enumerate().map(piece).collect();
        // The converter for InternLM2 repeats the added tokens, past the end of the embedding.
        let mut added = HashSet::new();
        for (id, piece) in pieces.iter_mut().enumerate() {
            if [CONTROL, USER_DEFINED].contains(&piece.2) && !added.insert(piece.0.clone()) {
                *piece = (format!("[REPEATED {id}]"), 0.0, UNUSED);
            }
        }
        match pieces.iter_mut().find(|piece| piece.0 == needed) {
            Some(piece) => piece.2 = CONTROL,
            None => pieces.extend((!needed.is_empty()).then(|| (needed.to_owned(), 0.0, CONTROL))),
        }
        let start = key("bos_token_id")
            .as_u64()
            .and_then(|id| u32::try_from(id).ok())
            .filter(|&id| (id as usize) < pieces.len());

        let (mut draft, adds_start) = match key("model").as_str() {
            Some("llama") => (Self::from_pieces(pieces, *key("add_space_prefix") != false, &Value::Null)?, true),
            Some("gpt2") => {
                let name = key("pre").as_str().unwrap_or_default();
                let unknown = || {
                    broken(format!("the GGUF vocabulary splits text by the rule {name:.100?}, which is not supported"))
                };
                let rule = rule(name).ok_or_else(unknown)?;
                let adds_start = rule.adds_start;
                (Self::from_gguf_merges(&pieces, key("merges"), rule)?, adds_start)
            }
            _ => {
                return Err(broken(format!(
                    "the GGUF vocabulary has the type {}, rather than llama or gpt2",
                    key("model")
                )));
            }
        };
        let start = start.filter(|_| key("add_bos_token").as_bool().unwrap_or(adds_start));
        draft.leading = Leading::Known(start.into_iter().collect());
        Ok(draft)
    }

    fn from_gguf_merges(pieces: &[(String, f32, u64)], merges: &Value, rule: Rule) -> Result<Self> {
        let model = Merging {
            vocab: pieces.iter().map(|piece| piece.0.clone()).zip(0..).collect(),
            merges: merges.as_array().cloned().ok_or_else(|| broken("the GGUF vocabulary has no merges"))?,
            ignore_merges: Some(rule.ignores_merges),
            ..Merging::default()
        };
        let mut vocabulary = Vocabulary::new(model.build()?);
        let added = pieces.iter().filter(|piece| [CONTROL, UNKNOWN, USER_DEFINED].contains(&piece.2));
        let added =
            added.map(|piece| tokenizers::AddedToken::from(piece.0.clone(), piece.2 != USER_DEFINED).normalized(false));
        vocabulary.add(added);
        Ok(Self {
            vocabulary,
            cutting: rule.cutting,
            spelling: Spelling::ByteLevel,
            leading: Leading::Known(Vec::new()),
        })
    }
}
