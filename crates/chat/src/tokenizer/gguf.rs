//! The vocabulary in a GGUF file's metadata.

use std::collections::HashSet;

use serde_json::{Value, json};
use tokenizers::AddedToken;

use super::draft::{Cutting, Leading};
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
        let mut pieces: Vec<Piece> = texts.iter().enumerate().map(piece).collect();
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
            Some("gemma4") => (Self::from_gemma4(&pieces, key("merges"))?, true),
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
                    "the GGUF vocabulary has the type {}, rather than llama, gpt2 or gemma4",
                    key("model")
                )));
            }
        };
        let start = start.filter(|_| key("add_bos_token").as_bool().unwrap_or(adds_start));
        draft.leading = Leading::Known(start.into_iter().collect());
        Ok(draft)
    }

    fn from_gguf_merges(pieces: &[Piece], merges: &Value, rule: Rule) -> Result<Self> {
        let model = Merging { ignore_merges: Some(rule.ignores_merges), ..Merging::default() };
        let vocabulary = merging_vocabulary(pieces, merges, model, &[CONTROL, UNKNOWN])?;
        Ok(Self {
            vocabulary,
            cutting: rule.cutting,
            spelling: Spelling::ByteLevel,
            leading: Leading::Known(Vec::new()),
        })
    }

    /// It merges over whole texts in SentencePiece's spelling. The converter calls some of its control tokens user-defined.
    fn from_gemma4(pieces: &[Piece], merges: &Value) -> Result<Self> {
        let model = Merging { byte_fallback: Some(true), ..Merging::default() };
        let vocabulary = merging_vocabulary(pieces, merges, model, &[CONTROL, UNKNOWN, USER_DEFINED])?;
        let normalizer = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
        let (cutting, spelling) =
            (Cutting { normalizer, ..Cutting::default() }, Spelling::Metaspace { prefixed: false });
        Ok(Self { vocabulary, cutting, spelling, leading: Leading::Known(Vec::new()) })
    }
}

/// A token's text, score and type.
type Piece = (String, f32, u64);

/// The `model` with these pieces and merges. Those of the `special` types are special tokens.
fn merging_vocabulary(pieces: &[Piece], merges: &Value, model: Merging, special: &[u64]) -> Result<Vocabulary> {
    let vocab = pieces.iter().map(|piece| piece.0.clone()).zip(0..).collect();
    let merges = merges.as_array().cloned().ok_or_else(|| broken("the GGUF vocabulary has no merges"))?;
    let mut vocabulary = Vocabulary::new(Merging { vocab, merges, ..model }.build()?);
    let added = pieces.iter().filter(|piece| [CONTROL, UNKNOWN, USER_DEFINED].contains(&piece.2));
    vocabulary.add(added.map(|piece| AddedToken::from(piece.0.clone(), special.contains(&piece.2)).normalized(false)));
    Ok(vocabulary)
}
