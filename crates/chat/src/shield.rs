//! Keeps typed text from becoming control tokens.

use std::collections::HashSet;

use serde_json::Value;

/// Breaks up control tokens in a user's text with a marker character.
///
/// The marker goes through the chat template with the text. [`Tokenizer::encode`](crate::Tokenizer::encode)
/// removes it after it has found the control tokens, so what was typed is tokenized as plain text, in
/// its context, and all else exactly as the reference does.
#[derive(Clone, Debug)]
pub struct Shield<'a> {
    control_tokens: Vec<&'a str>,
    first_characters: HashSet<char>,
    pub(crate) marker: char,
}

impl Default for Shield<'_> {
    /// Guards nothing, for text that no user typed.
    fn default() -> Self {
        Self { control_tokens: Vec::new(), first_characters: HashSet::new(), marker: char::MAX }
    }
}

impl<'a> Shield<'a> {
    /// Guards `control_tokens`, with a marker that none of `texts` has. There is none only if the
    /// texts use every private character of Unicode's last two planes.
    pub fn new<'t>(control_tokens: Vec<&'a str>, texts: impl Iterator<Item = &'t str>) -> Option<Self> {
        let private = '\u{f0000}'..=char::MAX;
        let taken: HashSet<char> = texts.flat_map(str::chars).filter(|character| private.contains(character)).collect();
        let marker = private.rev().find(|character| !taken.contains(character))?;
        let first_characters = control_tokens.iter().filter_map(|token| token.chars().next()).collect();
        Some(Self { control_tokens, first_characters, marker })
    }

    /// `text` with a marker inside each control token, and inside the start of one at its end,
    /// which the next text could complete.
    pub fn protect(&self, text: &str) -> String {
        let mut protected = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            protected.push(character);
            let rest = &text[at..];
            if self.first_characters.contains(&character)
                && self.control_tokens.iter().any(|token| rest.starts_with(token) || token.starts_with(rest))
            {
                protected.push(self.marker);
            }
        }
        protected
    }

    /// `value` with each of its strings and keys protected.
    pub fn protect_json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.protect(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.protect_json(item)).collect(),
            Value::Object(keys) => {
                keys.into_iter().map(|(key, item)| (self.protect(&key), self.protect_json(item))).collect()
            }
            other => other,
        }
    }

    /// `text` without markers.
    pub fn reveal(&self, text: &str) -> String {
        text.replace(self.marker, "")
    }
}
