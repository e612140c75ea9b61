//! The text of an answer, as its tokens arrive.

use crate::Tokenizer;

/// Turns tokens into text that is safe to send: whole characters, and nothing of a stop string.
pub struct AnswerText<'a> {
    tokenizer: &'a Tokenizer,
    stops: &'a [String],
    skip_special_tokens: bool,
    drop_space: bool,
    /// The start of a character whose other bytes are still to come.
    unfinished: Vec<u8>,
    /// Text that may yet turn out to start a stop string.
    held: String,
    stopped: bool,
    /// While this is false, no stop string counts.
    pub(crate) may_stop: bool,
}

impl<'a> AnswerText<'a> {
    /// Starts an answer that ends before the first of `stops` to appear.
    pub fn new(tokenizer: &'a Tokenizer, stops: &'a [String], skip_special_tokens: bool) -> Self {
        let drop_space = tokenizer.drops_leading_space();
        Self {
            tokenizer,
            stops,
            skip_special_tokens,
            drop_space,
            unfinished: Vec::new(),
            held: String::new(),
            stopped: false,
            may_stop: true,
        }
    }

    /// Makes it go on from earlier text, so that a space at its start is a real one.
    pub(crate) fn go_on(&mut self) {
        self.drop_space = false;
    }

    /// Takes a token and returns the text that has become final.
    pub fn push(&mut self, id: u32) -> String {
        if self.skip_special_tokens && self.tokenizer.is_special(id) {
            return String::new();
        }
        let bytes = self.tokenizer.bytes(id);
        let dropped = !bytes.is_empty() && std::mem::take(&mut self.drop_space) && bytes[0] == b' ';
        self.unfinished.extend(&bytes[usize::from(dropped)..]);

        let last = self.unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let waiting = if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) { last.len() } else { 0 };
        let ready = self.unfinished.len() - waiting;
        self.held.push_str(&String::from_utf8_lossy(self.unfinished.drain(..ready).as_slice()));
        self.release()
    }

    fn release(&mut self) -> String {
        let stops = || self.stops.iter().filter(|stop| self.may_stop && !stop.is_empty());
        if let Some(at) = stops().filter_map(|stop| self.held.find(stop)).min() {
            self.stopped = true;
            self.unfinished.clear();
            self.held.truncate(at);
            return std::mem::take(&mut self.held);
        }
        let mut starts = self.held.char_indices().map(|(at, _)| at);
        let doubtful = starts.find(|&at| stops().any(|stop| stop.starts_with(&self.held[at..])));
        self.held.drain(..doubtful.unwrap_or(self.held.len())).collect()
    }

    /// Whether a stop string has appeared.
    pub fn stopped(&self) -> bool {
        self.stopped
    }

    /// The text that was still held back.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held) + &String::from_utf8_lossy(&std::mem::take(&mut self.unfinished))
    }
}
