//! How each syntax writes keys, brackets and plain values.

use ocellus_chat::Syntax;
use serde_json::{Value, json};

/// Where a value stands in a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Place {
    /// It is the object of all arguments, whose opening bracket has been written.
    Arguments,
    /// It is one argument.
    Argument,
    /// It is inside one.
    Inner,
}

#[derive(Clone, Copy)]
pub(super) struct Spelling {
    pub syntax: Syntax,
    pub place: Place,
}

/// The Lark literal for a text. An empty text has none.
pub(super) fn quote(text: &str) -> String {
    if text.is_empty() { String::new() } else { json!(text).to_string() }
}

impl Spelling {
    pub fn inner_place(self) -> Place {
        if self.place == Place::Arguments { Place::Argument } else { Place::Inner }
    }

    fn inner(self) -> Self {
        Self { place: self.inner_place(), ..self }
    }

    /// What follows a value.
    pub fn value_end(self) -> &'static str {
        if (self.syntax, self.place) == (Syntax::Tags, Place::Argument) { Syntax::VALUE_END } else { "" }
    }

    /// What stands around a string that is written as it is, and what such a string cannot hold. Others are as in JSON.
    pub fn bare_string(self) -> Option<([&'static str; 2], &'static str)> {
        match (self.syntax, self.place) {
            (Syntax::Gemma, _) => Some(([Syntax::GEMMA_QUOTE; 2], "<|\"|")),
            (Syntax::Tags, Place::Argument) => Some((["", Syntax::VALUE_END], Syntax::VALUE_END.trim())),
            _ => None,
        }
    }

    /// Those of an object.
    pub fn brackets(self) -> [&'static str; 2] {
        match (self.syntax, self.place) {
            (Syntax::Tags, Place::Arguments) => ["", Syntax::TAGS_END],
            (Syntax::Python, Place::Arguments) => ["", ")"],
            (_, Place::Arguments) => ["", "}"],
            _ => ["{", "}"],
        }
    }

    pub fn between_items(self) -> &'static str {
        if self.syntax == Syntax::Gemma { "," } else { ", " }
    }

    pub fn between_members(self) -> &'static str {
        if (self.syntax, self.place) == (Syntax::Tags, Place::Arguments) { "" } else { self.between_items() }
    }

    /// What stands around a key of an object that has no quotes, and the characters that such a key cannot have.
    fn bare_key(self) -> Option<([&'static str; 2], &'static str)> {
        match (self.syntax, self.place) {
            (Syntax::Gemma, _) => Some((["", ":"], ":}")),
            (Syntax::Tags, Place::Arguments) => Some((Syntax::KEY_TAG, ">")),
            (Syntax::Python, Place::Arguments) => Some((["", "="], "=) ")),
            _ => None,
        }
    }

    /// All that stands before a member's value, if the key can be written.
    pub fn key(self, key: &str) -> Option<String> {
        match self.bare_key() {
            Some(([before, after], banned)) => {
                (!key.contains(|own| banned.contains(own))).then(|| [before, key, after].concat())
            }
            None => Some(format!("{}: ", json!(key))),
        }
    }

    /// The same for any plain name, as a Lark terminal.
    pub fn any_key(self) -> String {
        let [before, after] = self.bare_key().map_or(["\"", "\": "], |(around, _)| around).map(quote);
        format!("{before} /[A-Za-z_][A-Za-z0-9_.-]*/ {after}")
    }

    /// The Lark literals for the ways to write a value, with what follows it.
    pub fn literals(self, value: &Value) -> Vec<String> {
        let is_python = self.syntax == Syntax::Python || (self.syntax, self.place) == (Syntax::Tags, Place::Argument);
        let as_python = match value {
            Value::Null => Some("None".to_owned()),
            Value::Bool(is_true) => Some(if *is_true { "True" } else { "False" }.to_owned()),
            Value::String(text)
                if self.place == Place::Inner && !text.contains(|own: char| own < ' ' || "'\\".contains(own)) =>
            {
                Some(format!("'{text}'"))
            }
            _ => None,
        };
        let texts = self.write(value).into_iter().chain(as_python.filter(|_| is_python));
        texts.map(|text| quote(&(text + self.value_end()))).collect()
    }

    /// A value's text, if it can be written.
    fn write(self, value: &Value) -> Option<String> {
        match value {
            Value::String(text) if let Some(([before, _], banned)) = self.bare_string() => {
                (!text.contains(banned)).then(|| [before, text, before].concat())
            }
            Value::Array(items) => {
                let items: Option<Vec<String>> = items.iter().map(|item| self.inner().write(item)).collect();
                Some(format!("[{}]", items?.join(self.between_items())))
            }
            Value::Object(members) => {
                let member = |(key, value): (&String, &Value)| {
                    Some(self.key(key)? + &self.inner().write(value)? + self.inner().value_end())
                };
                let members: Option<Vec<String>> = members.iter().map(member).collect();
                Some([self.brackets()[0], &members?.join(self.between_members()), self.brackets()[1]].concat())
            }
            other => Some(other.to_string()),
        }
    }
}
