//! Telling a model's thoughts from its answer, token by token.

use crate::{Template, Tokenizer};

/// What a thought stands between, in most models.
pub(crate) const MARKERS: [&str; 2] = ["<think>", "</think>"];
/// Gemma 4's thoughts are a channel, whose first line is its name.
const CHANNEL_MARKERS: [&str; 2] = ["<|channel>", "<channel|>"];
pub(crate) const CHANNEL_NAME: &str = "thought\n";

/// How a model writes its thoughts.
#[derive(Clone, Copy, Debug)]
pub struct ThoughtFormat {
    open: u32,
    close: u32,
    is_channel: bool,
    /// The token that usually follows `close`.
    blank_line: Option<u32>,
    /// Whether its chat template knows thoughts. Some models have the tokens and never use them.
    is_expected: bool,
}

impl ThoughtFormat {
    /// That of a model whose tokenizer has the markers.
    pub fn of(tokenizer: &Tokenizer, template: &Template) -> Option<Self> {
        let blank_line = tokenizer.encode("\n\n", &Default::default()).ok().filter(|ids| ids.len() == 1);
        let markers = [CHANNEL_MARKERS, MARKERS].into_iter().find(|markers| tokenizer.id(markers[0]).is_some())?;
        Some(Self {
            open: tokenizer.id(markers[0])?,
            close: tokenizer.id(markers[1])?,
            is_channel: markers == CHANNEL_MARKERS,
            blank_line: blank_line.map(|ids| ids[0]),
            is_expected: template.mentions(markers[1]),
        })
    }

    /// Whether the model thinks, at least when it is asked to.
    pub fn is_expected(&self) -> bool {
        self.is_expected
    }
}

/// What a token of an answer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// It opens or closes a thought, or is the empty line after one.
    Marker,
    /// It opens a channel, whose name comes next.
    Channel,
    /// It is part of a thought.
    Thought,
    /// It is part of what the model says.
    Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    /// Nothing has come yet, and the model may choose to think first.
    Start,
    Thinking,
    /// A thought has just ended.
    Closed,
    Answering,
}

/// Follows one answer.
#[derive(Clone, Copy, Debug)]
pub struct Thinking {
    format: Option<ThoughtFormat>,
    phase: Phase,
    /// Whether a grammar holds the answer. A marker within that is then its text, as in a string of JSON.
    is_constrained: bool,
}

impl Thinking {
    /// For the answer to a `prompt`, which may end inside a thought, or after one that the template has left empty.
    pub fn after(format: Option<ThoughtFormat>, tokenizer: &Tokenizer, prompt: &[u32], is_constrained: bool) -> Self {
        let phase = format.map_or(Phase::Answering, |ThoughtFormat { open, close, is_expected, .. }| {
            // A marker before the last special token belongs to an earlier turn.
            match prompt.iter().rfind(|&&id| id == open || id == close || tokenizer.is_special(id)) {
                Some(&id) if id == open => Phase::Thinking,
                Some(&id) if id == close => Phase::Answering,
                _ if is_expected => Phase::Start,
                _ => Phase::Answering,
            }
        });
        Self { format, phase, is_constrained }
    }

    /// Whether the next token is inside a thought, where no grammar applies.
    pub fn is_inside(&self) -> bool {
        self.phase == Phase::Thinking
    }

    /// The token that may come next besides those that a grammar allows, if there is one.
    pub fn further_token(&self) -> Option<u32> {
        match self.phase {
            Phase::Start => self.format.map(|format| format.open),
            Phase::Closed => self.format?.blank_line,
            Phase::Thinking | Phase::Answering => None,
        }
    }

    /// Takes the next token.
    pub fn push(&mut self, token: u32) -> Meaning {
        let Some(ThoughtFormat { open, close, blank_line, is_channel, .. }) = self.format else {
            return Meaning::Answer;
        };
        let meaning;
        (self.phase, meaning) = match self.phase {
            Phase::Thinking if token == close => (Phase::Closed, Meaning::Marker),
            Phase::Thinking => (Phase::Thinking, Meaning::Thought),
            Phase::Closed if Some(token) == blank_line => (Phase::Answering, Meaning::Marker),
            phase if token == open && (phase == Phase::Start || !self.is_constrained) => {
                (Phase::Thinking, if is_channel { Meaning::Channel } else { Meaning::Marker })
            }
            _ => (Phase::Answering, Meaning::Answer),
        };
        meaning
    }
}

#[cfg(test)]
mod tests {
    use super::Meaning::{Answer, Marker, Thought};
    use super::*;

    const OPEN: u32 = 1;
    const CLOSE: u32 = 2;
    const BLANK: u32 = 3;

    fn start(is_constrained: bool) -> Thinking {
        let format =
            ThoughtFormat { open: OPEN, close: CLOSE, is_channel: false, blank_line: Some(BLANK), is_expected: true };
        Thinking { format: Some(format), phase: Phase::Start, is_constrained }
    }

    #[test]
    fn a_grammar_starts_after_a_thought_and_its_empty_line() {
        let mut thinking = start(true);
        let steps = [OPEN, 9, BLANK, CLOSE, BLANK, 9].map(|token| (thinking.further_token(), thinking.push(token)));
        let expected = [
            (Some(OPEN), Marker),
            (None, Thought),
            (None, Thought),
            (None, Marker),
            (Some(BLANK), Marker),
            (None, Answer),
        ];
        assert_eq!(steps, expected);
    }

    #[test]
    fn a_later_marker_starts_a_thought_only_outside_a_grammar() {
        let meanings = |mut thinking: Thinking| [9, CLOSE, OPEN, 9].map(|token| thinking.push(token));
        assert_eq!(meanings(start(false)), [Answer, Answer, Marker, Thought]);
        assert_eq!(meanings(start(true)), [Answer; 4]);
    }
}
