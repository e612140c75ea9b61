//! The recipes of the common models, followed without a regex engine.
//!
//! A step is recognized only in the form in which `tokenizers` writes it. Any other is left to the general splitter,
//! which also finds the words for a faulty one.

use serde_json::Value;
use tokenizers::pre_tokenizers::digits::Digits;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{NormalizedString, PreTokenizedString, PreTokenizer, Result, SplitDelimiterBehavior};

use super::added::Finder;
use super::words::Words;
use super::{Recipe, Stages};

pub(super) struct Common {
    /// Finds the added tokens that are matched before normalizing.
    raw_tokens: Finder,
    normalized_tokens: Finder,
    ids: Vec<u32>,
    edits: Vec<Edit>,
    cuts: Vec<Cut>,
}

/// A normalizer.
enum Edit {
    Compose,
    Prepend(String),
    Replace(char, String),
}

/// A pre-tokenizer.
enum Cut {
    Words(Words),
    Digits(Digits),
    Metaspace(Metaspace),
    /// Spells each byte as a printable character, after cutting the text into words if it has a rule for them.
    Bytes(Option<Words>),
}

impl Common {
    pub fn new(recipe: &Recipe) -> Option<Self> {
        let edits: Vec<Edit> = steps(&recipe.normalizer, "normalizers")?.iter().map(Edit::of).collect::<Option<_>>()?;
        let cuts = steps(&recipe.pre_tokenizer, "pretokenizers")?.iter().map(Cut::of).collect::<Option<_>>()?;
        let mut raw = Vec::new();
        let mut normalized = Vec::new();
        for (place, (_, token)) in (0..).zip(&recipe.added) {
            if token.single_word || token.lstrip || token.rstrip {
                return None;
            }
            if token.normalized {
                let mut text = NormalizedString::from(token.content.as_str());
                normalize(&edits, &mut text).ok()?;
                normalized.push((text.get().to_owned(), place));
            } else {
                raw.push((token.content.clone(), place));
            }
        }
        let ids = recipe.added.iter().map(|(id, _)| *id).collect();
        Some(Self { raw_tokens: Finder::new(raw)?, normalized_tokens: Finder::new(normalized)?, ids, edits, cuts })
    }
}

/// No step, one, or those that a sequence has in its field `list`.
fn steps<'a>(whole: &'a Value, list: &str) -> Option<&'a [Value]> {
    match whole {
        Value::Null => Some(&[]),
        _ if whole["type"] == "Sequence" => whole[list].as_array().map(Vec::as_slice),
        _ => Some(std::slice::from_ref(whole)),
    }
}

fn one_character(value: &Value) -> Option<char> {
    value.as_str()?.parse().ok()
}

/// What a step's `pattern` holds, if that is of this `kind`.
fn pattern<'a>(step: &'a Value, kind: &str) -> Option<&'a Value> {
    step["pattern"].as_object().filter(|pattern| pattern.len() == 1)?.get(kind)
}

impl Edit {
    fn of(step: &Value) -> Option<Self> {
        let text = |field: &str| step[field].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
        match step["type"].as_str()? {
            "NFC" => Some(Self::Compose),
            "Prepend" => Some(Self::Prepend(text("prepend")?)),
            "Replace" => Some(Self::Replace(one_character(pattern(step, "String")?)?, text("content")?)),
            _ => None,
        }
    }
}

fn normalize(edits: &[Edit], text: &mut NormalizedString) -> Result<()> {
    for edit in edits {
        match edit {
            #[cfg(target_arch = "wasm32")]
            Edit::Compose => super::composing::compose(text),
            #[cfg(not(target_arch = "wasm32"))]
            Edit::Compose => _ = text.nfc(),
            Edit::Prepend(_) if text.is_empty() => {}
            Edit::Prepend(start) => _ = text.prepend(start),
            Edit::Replace(old, new) => text.replace(*old, new)?,
        }
    }
    Ok(())
}

impl Cut {
    fn of(step: &Value) -> Option<Self> {
        match step["type"].as_str()? {
            "Split" if step["behavior"] == "Isolated" && step["invert"] == false => {
                Words::of(pattern(step, "Regex")?.as_str()?).map(Self::Words)
            }
            "Digits" => Some(Self::Digits(Digits::new(step["individual_digits"].as_bool()?))),
            "Metaspace" if step["add_prefix_space"].is_null() && step["str_rep"].is_null() => {
                let scheme = match step["prepend_scheme"].as_str()? {
                    "first" => PrependScheme::First,
                    "always" => PrependScheme::Always,
                    "never" => PrependScheme::Never,
                    _ => return None,
                };
                let replacement = one_character(&step["replacement"])?;
                Some(Self::Metaspace(Metaspace::new(replacement, scheme, step["split"].as_bool()?)))
            }
            "ByteLevel" if step["add_prefix_space"] == false && step["trim_offsets"].is_boolean() => {
                Some(Self::Bytes(step["use_regex"].as_bool()?.then_some(Words::Gpt2)))
            }
            _ => None,
        }
    }
}

impl PreTokenizer for Cut {
    fn pre_tokenize(&self, parts: &mut PreTokenizedString) -> Result<()> {
        match self {
            Self::Words(words) => parts.split(|_, part| part.split(*words, SplitDelimiterBehavior::Isolated)),
            Self::Digits(digits) => digits.pre_tokenize(parts),
            Self::Metaspace(metaspace) => metaspace.pre_tokenize(parts),
            Self::Bytes(words) => {
                if let Some(words) = words {
                    Self::Words(*words).pre_tokenize(parts)?;
                }
                parts.normalize(|part| {
                    spell_bytes(part);
                    Ok(())
                })
            }
        }
    }
}

fn spell_bytes(part: &mut NormalizedString) {
    let text = part.get();
    // A character's first byte takes its place, and each further one is an insertion.
    let bytes = text.bytes().enumerate().map(|(at, byte)| (printable(byte), isize::from(!text.is_char_boundary(at))));
    let changes: Vec<_> = bytes.collect();
    part.transform(changes, 0);
}

/// GPT-2's character for a byte. Printable Latin-1 stands for itself, and the other bytes count up from U+0100.
fn printable(byte: u8) -> char {
    let others_before = match byte {
        0..=0x20 => byte,
        0x7f..=0xa0 => byte - 0x7f + 0x21,
        0xad => 0x43,
        _ => return byte.into(),
    };
    char::from_u32(0x100 + u32::from(others_before)).unwrap_or_default()
}

impl Stages for Common {
    fn extract(&self, text: &str) -> PreTokenizedString {
        let mut parts = PreTokenizedString::from(text);
        // These fail only if a pattern does, and one that is a character cannot.
        _ = parts.split(|_, part| Ok(self.raw_tokens.cut(&part)));
        _ = parts.split(|_, mut part| {
            normalize(&self.edits, &mut part)?;
            Ok(self.normalized_tokens.cut(&part))
        });
        parts
    }

    fn id(&self, place: u32) -> u32 {
        self.ids[place as usize]
    }

    fn pre_tokenizers(&self) -> &[impl PreTokenizer] {
        &self.cuts
    }
}
