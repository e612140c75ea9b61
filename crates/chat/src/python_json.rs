//! JSON as Python writes it, which is what models have seen in their training.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;
use serde_json::{Serializer, Value};

use crate::bounded::Bounded;

/// The options of `json.dumps`. By default they are those of transformers' `tojson`.
#[derive(Default)]
pub(crate) struct Style {
    /// What indents each level. With it, each item has a line.
    pub indent: Option<String>,
    /// What follows an item, and what follows a key.
    pub separators: Option<[String; 2]>,
    pub ensure_ascii: bool,
    pub sort_keys: bool,
}

struct Writer<'a> {
    style: &'a Style,
    depth: usize,
    /// Whether the list or object that is open has an item.
    has_item: bool,
}

impl Writer<'_> {
    fn new_line<W: ?Sized + Write>(&self, out: &mut W) -> io::Result<()> {
        let Some(indent) = &self.style.indent else { return Ok(()) };
        out.write_all(b"\n")?;
        (0..self.depth).try_for_each(|_| out.write_all(indent.as_bytes()))
    }

    fn open<W: ?Sized + Write>(&mut self, out: &mut W, bracket: u8) -> io::Result<()> {
        (self.depth, self.has_item) = (self.depth + 1, false);
        out.write_all(&[bracket])
    }

    fn close<W: ?Sized + Write>(&mut self, out: &mut W, bracket: u8) -> io::Result<()> {
        self.depth -= 1;
        // What closes is itself an item of what holds it.
        if std::mem::replace(&mut self.has_item, true) {
            self.new_line(out)?;
        }
        out.write_all(&[bracket])
    }
}

impl Formatter for Writer<'_> {
    fn begin_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'[')
    }

    fn end_array<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b']')
    }

    fn begin_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.open(out, b'{')
    }

    fn end_object<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        self.close(out, b'}')
    }

    fn begin_array_value<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        let usual = if self.style.indent.is_some() { "," } else { ", " };
        let separator = self.style.separators.as_ref().map_or(usual, |[after_item, _]| after_item);
        out.write_all(if first { b"" } else { separator.as_bytes() })?;
        self.has_item = true;
        self.new_line(out)
    }

    fn begin_object_key<W: ?Sized + Write>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.begin_array_value(out, first)
    }

    fn begin_object_value<W: ?Sized + Write>(&mut self, out: &mut W) -> io::Result<()> {
        out.write_all(self.style.separators.as_ref().map_or(": ", |[_, after_key]| after_key).as_bytes())
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> io::Result<()> {
        if !self.style.ensure_ascii {
            return out.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|character| match character {
            // A shield's marker must reach the tokenizer as it is.
            '\0'..='~' | '\u{f0000}'.. => write!(out, "{character}"),
            _ => character.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(out, "\\u{unit:04x}")),
        })
    }
}

/// `json.dumps(value)` in this style, unless that is longer than `most_bytes`.
pub(crate) fn python_json(value: &impl Serialize, style: &Style, most_bytes: usize) -> Option<String> {
    // The value may share its parts, and be far larger written out. So it is first written within the limit.
    let mut compact = Bounded::new(most_bytes);
    serde_json::to_writer(&mut compact, value).ok()?;
    let mut value: Value = serde_json::from_str(&compact.into_string()).ok()?;
    if style.sort_keys {
        value.sort_all_objects();
    }
    let mut text = Bounded::new(most_bytes);
    value.serialize(&mut Serializer::with_formatter(&mut text, Writer { style, depth: 0, has_item: false })).ok()?;
    Some(text.into_string())
}
