//! SentencePiece's `tokenizer.model`, a protocol buffer.

use crate::{Error, Result, impostor};

/// A byte-pair model. A piece's id is its place in `pieces`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Model {
    /// The text, score and type of each piece. The types are SentencePiece's: 1 normal, 2 unknown,
    /// 3 control, 4 user-defined, 5 unused, 6 byte.
    pub pieces: Vec<(String, f32, u64)>,
    /// Whether a space is put before a text.
    pub prefixed: bool,
}

/// Four times the largest published vocabulary. A field takes up to thirty times its bytes once it is read.
const MOST_FIELDS: usize = 1 << 20;

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let length = input.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(input.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

/// The numbers and values of a message's fields.
fn fields(mut input: &[u8]) -> Option<Vec<(u64, Field<'_>)>> {
    let mut fields = Vec::new();
    while !input.is_empty() {
        if fields.len() > MOST_FIELDS {
            return None;
        }
        let key = varint(&mut input)?;
        let length = match key & 7 {
            0 => {
                fields.push((key >> 3, Field::Number(varint(&mut input)?)));
                continue;
            }
            1 => 8,
            2 => varint(&mut input)?.try_into().ok()?,
            5 => 4,
            _ => return None,
        };
        fields.push((key >> 3, Field::Bytes(input.split_off(..length)?)));
    }
    Some(fields)
}

fn piece(message: &[u8]) -> Option<(String, f32, u64)> {
    let (mut text, mut score, mut kind) = (String::new(), 0.0, 1);
    for field in fields(message)? {
        match field {
            (1, Field::Bytes(bytes)) => text = str::from_utf8(bytes).ok()?.to_owned(),
            (2, Field::Bytes(bytes)) => score = f32::from_le_bytes(bytes.try_into().ok()?),
            (3, Field::Number(number)) => kind = number,
            _ => {}
        }
    }
    Some((text, score, kind))
}

/// Reads a model. Only byte-pair models that leave text as it is are supported, as Llama's and InternLM2's do.
pub fn parse(bytes: &[u8]) -> Result<Model> {
    let broken = || impostor(bytes).unwrap_or_else(|| Error("is not a whole SentencePiece model".to_owned()));
    // The format's defaults.
    let mut model = Model { pieces: Vec::new(), prefixed: true };
    let (mut byte_pair, mut rewrites, mut trims) = (false, false, true);
    for (number, field) in fields(bytes).ok_or_else(broken)? {
        let Field::Bytes(message) = field else { continue };
        if number == 1 {
            model.pieces.push(piece(message).ok_or_else(broken)?);
            continue;
        }
        // Message 2 has the trainer's settings, and 3 the normalizer's.
        for (inner, field) in fields(message).ok_or_else(broken)? {
            match (number, inner, field) {
                (2, 3, Field::Number(kind)) => byte_pair = kind == 2,
                (3, 2, Field::Bytes(table)) => rewrites = !table.is_empty(),
                (3, 3, Field::Number(flag)) => model.prefixed = flag != 0,
                (3, 4, Field::Number(flag)) => trims = flag != 0,
                _ => {}
            }
        }
    }
    if model.pieces.is_empty() {
        return Err(broken());
    }
    if !byte_pair || rewrites || trims {
        return Err(Error(
            "is a unigram model, normalizes text, or is cut short; add the model's tokenizer.json".to_owned(),
        ));
    }
    Ok(model)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &[u8] = include_bytes!("../../../tests/fixtures/models/llama2/tokenizer.model");

    #[test]
    fn pieces_and_settings_are_read() {
        let model = parse(FILE).unwrap();
        assert_eq!((model.pieces.len(), model.prefixed), (1024, true));
        assert_eq!([&model.pieces[1], &model.pieces[260]], [&("<s>".to_owned(), 0.0, 3), &("▁a".to_owned(), -1.0, 1)]);
    }

    #[test]
    fn a_file_cut_anywhere_is_refused() {
        assert!((0..FILE.len()).step_by(7).all(|length| parse(&FILE[..length]).is_err()));
    }
}
