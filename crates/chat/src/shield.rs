//! Keeps typed text from becoming control tokens.

use std::collections::HashSet;

use serde_json::Value;

use crate::tool::is_name_character;

/// Breaks up control tokens in a user's text with a marker character.
///
/// The marker goes through the chat template with the text. [`Tokenizer::encode`](crate::Tokenizer::encode)
/// removes it after it has found the control tokens, so what was typed is tokenized as plain text, in
/// its context, and all else exactly as the reference does.
#[derive(Clone, Debug)]
pub struct Shield<'a> {
    /// Sorted. A token that starts with another one is left out, since breaking that breaks it too.
    control_tokens: Vec<&'a str>,
    pub(crate) marker: char,
    /// How much of a text it changes.
    pub strength: Strength,
}

/// How much of a text a [`Shield`] changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strength {
    /// It marks the control tokens that the text has as it was typed.
    Tokens,
    /// It marks every character, so that no token appears however the template changes or joins texts.
    Characters,
    /// It replaces each word by a letter. The control tokens of such a prompt are the template's own.
    Blank,
}

impl Default for Shield<'_> {
    /// Guards nothing, for text that no user typed.
    fn default() -> Self {
        Self { control_tokens: Vec::new(), marker: char::MAX, strength: Strength::Tokens }
    }
}

impl<'a> Shield<'a> {
    /// Guards `control_tokens`, with a marker that none of `texts` has. There is none only if the
    /// texts use every private character of Unicode's last two planes.
    pub fn new<'t>(mut control_tokens: Vec<&'a str>, texts: impl Iterator<Item = &'t str>) -> Option<Self> {
        let private = '\u{f0000}'..=char::MAX;
        let taken: HashSet<char> = texts.flat_map(str::chars).filter(|character| private.contains(character)).collect();
        let marker = private.rev().find(|character| !taken.contains(character))?;
        control_tokens.retain(|token| !token.is_empty());
        control_tokens.sort_unstable();
        control_tokens.dedup_by(|later, earlier| later.starts_with(*earlier));
        Some(Self { control_tokens, marker, strength: Strength::Tokens })
    }

    /// `text` as the template may see it.
    pub fn protect(&self, text: &str) -> String {
        self.protect_with(self.strength, text)
    }

    fn protect_with(&self, strength: Strength, text: &str) -> String {
        let mut protected = String::with_capacity(text.len());
        for (at, character) in text.char_indices() {
            match strength {
                Strength::Tokens if self.may_start_token(&text[at..]) => protected.extend([character, self.marker]),
                // White space stays bare, so that a template still trims it.
                Strength::Characters if !character.is_whitespace() => protected.extend([character, self.marker]),
                Strength::Blank if !character.is_whitespace() => {
                    protected.extend((!protected.ends_with('x')).then_some('x'));
                }
                _ => protected.push(character),
            }
        }
        protected
    }

    /// Whether `rest` starts with a control token, or is the start of one, which the next text could complete.
    fn may_start_token(&self, rest: &str) -> bool {
        let (before, after) = self.control_tokens.split_at(self.control_tokens.partition_point(|token| *token <= rest));
        before.last().is_some_and(|token| rest.starts_with(token))
            || after.first().is_some_and(|token| token.starts_with(rest))
    }

    /// `value` with each of its strings and keys protected.
    pub fn protect_json(&self, value: Value) -> Value {
        match value {
            Value::String(text) => self.protect_name(&text).into(),
            Value::Array(items) => items.into_iter().map(|item| self.protect_json(item)).collect(),
            Value::Object(keys) => {
                keys.into_iter().map(|(key, item)| (self.protect_name(&key), self.protect_json(item))).collect()
            }
            other => other,
        }
    }

    /// Templates look plain names up, and compare them, so those stay as whole as they can.
    fn protect_name(&self, text: &str) -> String {
        let strength = if text.chars().all(is_name_character) { Strength::Tokens } else { self.strength };
        self.protect_with(strength, text)
    }

    /// `text` without markers.
    pub fn reveal(&self, text: &str) -> String {
        text.replace(self.marker, "")
    }
}
