//! The three forms in which checkpoints publish a tokenizer. `config` is `tokenizer_config.json`.

use serde_json::Value;

use super::draft::{Cutting, Leading, added_tokens};
use super::file::{self, Merging};
use super::scored::{CONTROL, Scored, UNKNOWN};
use super::{Spelling, TokenizerDraft, Vocabulary, broken, splitting};
use crate::Result;

impl TokenizerDraft {
    /// Reads `tokenizer.json`.
    pub fn from_json(tokenizer: &[u8], config: &Value) -> Result<Self> {
        let (steps, model) = file::read(tokenizer)?;
        let spelling = Spelling::of(&steps.decoder)?;
        let mut vocabulary = Vocabulary::new(model);
        vocabulary.add(steps.added_tokens.unwrap_or_default());
        let cutting = Cutting { normalizer: steps.normalizer, pre_tokenizer: steps.pre_tokenizer };
        Self { vocabulary, cutting, spelling, leading: Leading::Found(steps.post_processor) }.with_config(config)
    }

    /// Reads `vocab.json` and `merges.txt`. They lack the rule for splitting text, which the class in `config` implies.
    pub fn from_merges(vocabulary: Value, merges: &str, config: &Value) -> Result<Self> {
        let class = config["tokenizer_class"].as_str().unwrap_or("(none)");
        let rule = [("Qwen2", "qwen2"), ("MiniCPMV", "qwen2"), ("GPT2", "gpt-2")]
            .into_iter()
            .find(|(name, _)| class.starts_with(name));
        let unknown =
            || broken(format!("vocab.json is not enough for the class {class}; add the model's tokenizer.json"));
        let cutting = rule.and_then(|(_, rule)| splitting::rule(rule)).ok_or_else(unknown)?.cutting;
        if merges.lines().count() > file::MOST_VALUES {
            return Err(broken(format!("merges.txt has more than {} lines", file::MOST_VALUES)));
        }
        let merges = merges.lines().filter(|line| line.contains(' ')).map(Value::from).collect();
        let vocab = serde_json::from_value(vocabulary).map_err(broken)?;
        let vocabulary = Vocabulary::new(Merging { vocab, merges, ..Merging::default() }.build()?);
        Self { vocabulary, cutting, spelling: Spelling::ByteLevel, leading: Leading::Known(Vec::new()) }
            .with_config(config)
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
        let vocab = pieces.iter().map(|piece| piece.0.clone()).zip(0..).collect();
        let mut vocabulary = Vocabulary::new(Merging { vocab, ..Merging::default() }.build()?);
        vocabulary.scored = Some(Scored::new(&pieces, prefixed));
        let controls = pieces.iter().filter(|piece| [CONTROL, UNKNOWN].contains(&piece.2));
        vocabulary.add(controls.map(|piece| tokenizers::AddedToken::from(piece.0.clone(), true)));
        let start = config["bos_token"].as_str().or(config["bos_token"]["content"].as_str()).unwrap_or("<s>");
        let leading = vocabulary.id(start).filter(|_| config["add_bos_token"] != false).into_iter().collect();
        let spelling = Spelling::Metaspace { prefixed };
        Self { vocabulary, cutting: Cutting::default(), spelling, leading: Leading::Known(leading) }.with_config(config)
    }
}
