//! The three forms in which checkpoints publish a tokenizer. `config` is `tokenizer_config.json`.

use serde_json::Value;

use super::file::{self, Merging, Steps};
use super::scored::{CONTROL, Scored, UNKNOWN};
use super::{Spelling, Tokenizer, added_tokens, broken, splitting};
use crate::Result;

impl Tokenizer {
    /// Reads `tokenizer.json`.
    pub fn from_json(tokenizer: &[u8], config: &Value) -> Result<Self> {
        let (steps, model) = file::read(tokenizer)?;
        let (spelling, inner) = (Spelling::of(&steps.decoder)?, steps.around(model)?);
        let probe = inner.encode("a", true).map_err(broken)?;
        let marks = probe.get_ids().iter().zip(probe.get_special_tokens_mask());
        let leading = marks.take_while(|(_, added)| **added == 1).map(|(id, _)| *id).collect();
        Self::new(inner, None, spelling, leading, config)
    }

    /// Reads `vocab.json` and `merges.txt`. They lack the rule for splitting text, which the class in `config` implies.
    pub fn from_merges(vocabulary: Value, merges: &str, config: &Value) -> Result<Self> {
        let class = config["tokenizer_class"].as_str().unwrap_or("(none)");
        let rule = [("Qwen2", "qwen2"), ("MiniCPMV", "qwen2"), ("GPT2", "gpt-2")]
            .into_iter()
            .find(|(name, _)| class.starts_with(name));
        let unknown =
            || broken(format!("vocab.json is not enough for the class {class}; add the model's tokenizer.json"));
        let steps = rule.and_then(|(_, rule)| splitting::rule(rule)).ok_or_else(unknown)?.steps;
        if merges.lines().count() > file::MOST_VALUES {
            return Err(broken(format!("merges.txt has more than {} lines", file::MOST_VALUES)));
        }
        let merges = merges.lines().filter(|line| line.contains(' ')).map(Value::from).collect();
        let vocab = serde_json::from_value(vocabulary).map_err(broken)?;
        let inner = steps.around(Merging { vocab, merges, ..Merging::default() }.build()?)?;
        Self::new(inner, None, Spelling::ByteLevel, Vec::new(), config)
    }

    /// Takes the pieces of a SentencePiece model (text, score and type), and whether it puts a space before a text.
    pub fn from_pieces(mut pieces: Vec<(String, f32, u64)>, prefixed: bool, config: &Value) -> Result<Self> {
        // An added token may take over the id of a placeholder piece.
        let added = added_tokens(config);
        for (&id, token) in &added {
            if let Some(piece) = pieces.get_mut(id as usize) {
                *piece = (token.content.clone(), 0.0, CONTROL);
            }
        }
        let scored = Scored::new(&pieces, prefixed);
        // The inner tokenizer only finds added tokens and looks up ids.
        let vocab = pieces.iter().map(|piece| piece.0.clone()).zip(0..).collect();
        let mut inner = Steps::default().around(Merging { vocab, ..Merging::default() }.build()?)?;
        let controls = pieces.iter().filter(|piece| [CONTROL, UNKNOWN].contains(&piece.2));
        inner.add_tokens(controls.map(|piece| tokenizers::AddedToken::from(piece.0.clone(), true))).map_err(broken)?;
        let start = config["bos_token"].as_str().or(config["bos_token"]["content"].as_str()).unwrap_or("<s>");
        let leading = inner.token_to_id(start).filter(|_| config["add_bos_token"] != false).into_iter().collect();
        Self::new(inner, Some(scored), Spelling::Metaspace { prefixed }, leading, config)
    }
}
