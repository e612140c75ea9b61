//! SentencePiece's byte-pair encoding, which merges by the score of the result. A list of merges only
//! approximates it: that breaks ties differently, and knows no user-defined pieces.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

const NORMAL: u64 = 1;
pub(super) const UNKNOWN: u64 = 2;
pub(super) const CONTROL: u64 = 3;
pub(super) const USER_DEFINED: u64 = 4;
pub(super) const UNUSED: u64 = 5;
const BYTE: u64 = 6;

pub(super) struct Scored {
    /// The id of each normal piece, and a key that orders as its score does.
    normal: HashMap<String, (u32, i32)>,
    /// Pieces that are taken whole wherever they appear.
    whole: HashMap<String, u32>,
    longest_whole: usize,
    bytes: HashMap<String, u32>,
    unknown: u32,
    prefixed: bool,
}

/// A stretch of the text, in a list linked by index. Its start is that of its first character.
#[derive(Clone, Copy)]
struct Symbol {
    start: usize,
    end: usize,
    previous: Option<usize>,
    next: usize,
    whole: bool,
}

impl Scored {
    pub fn new(pieces: &[(String, f32, u64)], prefixed: bool) -> Self {
        let of_kind = |wanted| (0..).zip(pieces).filter(move |(_, piece)| piece.2 == wanted && !piece.0.is_empty());
        let ids = |kind| of_kind(kind).map(|(id, piece)| (piece.0.clone(), id)).collect::<HashMap<_, _>>();
        let key = |score: f32| {
            let bits = (score + 0.0).to_bits().cast_signed();
            if bits < 0 { bits ^ i32::MAX } else { bits }
        };
        // llama.cpp's converter spells these with plain spaces.
        let whole: HashMap<_, _> =
            ids(USER_DEFINED).into_iter().map(|(text, id)| (text.replace(' ', "▁"), id)).collect();
        Self {
            normal: of_kind(NORMAL).map(|(id, piece)| (piece.0.clone(), (id, key(piece.1)))).collect(),
            longest_whole: whole.keys().map(String::len).max().unwrap_or(0),
            whole,
            bytes: ids(BYTE),
            unknown: of_kind(UNKNOWN).next().map_or(0, |(id, _)| id),
            prefixed,
        }
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        let text = format!("{}{}", if self.prefixed { "▁" } else { "" }, text.replace(' ', "▁"));
        let mut symbols = self.split(&text);
        // The best merge first and, of equals, the leftmost. An entry holds the end that it would give.
        let mut merges = BinaryHeap::new();
        let candidate = |symbols: &[Symbol], index: usize| {
            let (left, right) = (symbols[index], symbols.get(symbols[index].next)?);
            let (_, score) = self.normal.get(&text[left.start..right.end]).filter(|_| !left.whole && !right.whole)?;
            Some((*score, Reverse(index), right.end))
        };
        merges.extend((0..symbols.len()).filter_map(|index| candidate(&symbols, index)));
        while let Some((_, Reverse(index), end)) = merges.pop() {
            let left = symbols[index];
            let Some(&right) = symbols.get(left.next).filter(|right| left.start < left.end && right.end == end) else {
                continue;
            };
            symbols[left.next].end = right.start;
            symbols[index] = Symbol { end, next: right.next, ..left };
            if let Some(after) = symbols.get_mut(right.next) {
                after.previous = Some(index);
            }
            merges.extend(left.previous.into_iter().chain([index]).filter_map(|index| candidate(&symbols, index)));
        }

        let mut ids = Vec::new();
        for piece in symbols.iter().map(|symbol| &text[symbol.start..symbol.end]) {
            match self.whole.get(piece).or(self.normal.get(piece).map(|(id, _)| id)) {
                Some(&id) => ids.push(id),
                None => ids.extend(
                    piece.bytes().map(|byte| *self.bytes.get(&format!("<0x{byte:02X}>")).unwrap_or(&self.unknown)),
                ),
            }
        }
        ids
    }

    /// Characters, except where a user-defined piece starts.
    fn split(&self, text: &str) -> Vec<Symbol> {
        let (mut symbols, mut start) = (Vec::new(), 0);
        while let Some(character) = text[start..].chars().next() {
            let is_whole = |end: &usize| text.get(start..*end).is_some_and(|piece| self.whole.contains_key(piece));
            let whole_end = (start + 1..=start + self.longest_whole).rev().find(is_whole);
            let (end, index) = (whole_end.unwrap_or(start + character.len_utf8()), symbols.len());
            symbols.push(Symbol {
                start,
                end,
                previous: index.checked_sub(1),
                next: index + 1,
                whole: whole_end.is_some(),
            });
            start = end;
        }
        symbols
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_then_position_decide_and_user_defined_pieces_stay_whole() {
        let pieces = [
            ("<unk>", 0.0, UNKNOWN),
            ("a", -9.0, NORMAL),
            ("b", -9.0, NORMAL),
            ("aa", -2.0, NORMAL),
            ("ab", -1.0, NORMAL),
        ];
        let more = [("bb", 0.0, USER_DEFINED), ("<0x21>", 0.0, BYTE), ("abb", 0.0, NORMAL)];
        let pieces: Vec<_> =
            pieces.iter().chain(&more).map(|&(text, score, kind)| (text.to_owned(), score, kind)).collect();
        let encode = |text| Scored::new(&pieces, false).encode(text);
        assert_eq!([encode("aaa"), encode("aab"), encode("abb"), encode("!?")], [[3, 1], [1, 4], [1, 5], [6, 0]]);
    }
}
