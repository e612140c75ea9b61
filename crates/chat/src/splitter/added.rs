//! Finding added tokens in a text.

use daachorse::{DoubleArrayAhoCorasick, DoubleArrayAhoCorasickBuilder, MatchKind};
use tokenizers::normalizer::Range;
use tokenizers::{NormalizedString, Split, Token};

/// Finds the leftmost of some texts, and of those the longest.
pub(super) struct Finder(Option<DoubleArrayAhoCorasick<u32>>);

impl Finder {
    /// For texts, each with the number that it is marked by.
    pub fn new(texts: Vec<(String, u32)>) -> Option<Self> {
        if texts.is_empty() {
            return Some(Self(None));
        }
        let builder = DoubleArrayAhoCorasickBuilder::new().match_kind(MatchKind::LeftmostLongest);
        Some(Self(Some(builder.build_with_values(texts).ok()?)))
    }

    /// The tokens in `text`, and the parts between them.
    pub fn cut(&self, text: &NormalizedString) -> Vec<Split> {
        let part = |range| text.slice(Range::Normalized(range)).unwrap_or_default();
        let mut parts = Vec::new();
        let mut end = 0;
        if let Some(automaton) = &self.0 {
            for found in automaton.leftmost_find_iter(text.get()) {
                if end < found.start() {
                    parts.push(part(end..found.start()).into());
                }
                let token = Token::new(found.value(), String::new(), (0, 0));
                parts.push((part(found.start()..found.end()), Some(vec![token])).into());
                end = found.end();
            }
        }
        if end < text.len() {
            parts.push(part(end..text.len()).into());
        }
        parts
    }
}
