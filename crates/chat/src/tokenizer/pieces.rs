//! How a vocabulary spells bytes.

use serde_json::Value;

use super::broken;
use crate::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    /// GPT-2's: each byte is a printable character.
    ByteLevel,
    /// SentencePiece's: `▁` is a space, and `<0xAB>` a byte.
    Metaspace { prefixed: bool },
}

impl Spelling {
    /// Recognizes the `decoder` of a `tokenizer.json`.
    pub fn of(decoder: &Value) -> Result<Self> {
        let steps = decoder["decoders"].as_array().map_or(std::slice::from_ref(decoder), Vec::as_slice);
        let step = |kind: &str| steps.iter().find(|step| step["type"] == kind);
        if step("ByteLevel").is_some() {
            Ok(Self::ByteLevel)
        } else if let Some(metaspace) = step("Metaspace") {
            Ok(Self::Metaspace { prefixed: metaspace["prepend_scheme"] != "never" })
        } else if step("Replace").is_some() {
            Ok(Self::Metaspace { prefixed: step("Strip").is_some() })
        } else {
            Err(broken("its decoder is neither byte-level nor SentencePiece's"))
        }
    }

    pub fn bytes(self, piece: &str) -> Vec<u8> {
        if self == Self::ByteLevel {
            return piece.chars().map(byte_of).collect::<Option<_>>().unwrap_or_else(|| piece.into());
        }
        let digits = piece.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
        match digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) {
            Some(byte) => vec![byte],
            None => piece.replace('▁', " ").into_bytes(),
        }
    }
}

/// Printable Latin-1 characters stand for themselves. The other bytes count up from U+0100.
fn byte_of(character: char) -> Option<u8> {
    let printable = |byte: &u8| matches!(byte, 0x21..=0x7e | 0xa1..=0xac | 0xae..=0xff);
    match u8::try_from(character) {
        Ok(byte) => Some(byte).filter(printable),
        Err(_) => (0..=u8::MAX).filter(|byte| !printable(byte)).nth(character as usize - 0x100),
    }
}
