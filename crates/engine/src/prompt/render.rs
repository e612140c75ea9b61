//! Putting a chat through its template, so that nothing that a user typed becomes a control token.

use std::collections::HashMap;

use ocellus_chat::{Role, Shield, Strength, Template, Tokenizer, Tool, Turn};
use serde_json::{Map, Value, json};

use crate::model::{Content, Style};
use crate::{ErrorCode, Result};

/// A chat as its template gets it.
pub(super) struct Chat<'a> {
    pub template: &'a Template,
    pub style: &'a Style,
    pub turns: &'a [Turn<'a>],
    pub tools: &'a [Tool],
    /// The request's further variables.
    pub variables: Option<&'a Map<String, Value>>,
    pub ending: Ending,
}

/// Where a prompt ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// At the start of the assistant's next turn.
    NextTurn,
    /// After the last turn.
    LastTurn,
    /// Within the last turn, right after its text.
    LastText,
}

/// Marks the end of the last turn's text. Its space shows whether the template trims that text.
const END_MARK: &str = "ENDOFTHEFINALMESSAGE ";

/// A prompt with the markers of a [`Shield`].
pub(super) struct Rendered {
    pub text: String,
    pub warning: Option<String>,
}

impl Chat<'_> {
    pub fn render(&self, shield: &Shield<'_>) -> ocellus_chat::Result<String> {
        let content = if self.template.needs_parts() { Content::Parts } else { self.style.content };
        let mut messages: Vec<Value> =
            self.turns.iter().map(|turn| self.style.for_template(content, turn, shield)).collect();
        let tools: Vec<Value> = self.tools.iter().map(|tool| shield.protect_json(json!(tool))).collect();
        if let Some(last) = messages.last_mut().filter(|_| self.ending == Ending::LastText) {
            let text = match &mut last["content"] {
                Value::Array(parts) => parts.last_mut().map(|part| &mut part["text"]),
                text => Some(text),
            };
            if let Some(Value::String(text)) = text {
                text.push_str(END_MARK);
            }
        }
        let variables = self
            .variables
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.clone(), shield.protect_json(value.clone())));
        let text = self.template.render(&messages, &tools, &variables.collect(), self.ending == Ending::NextTurn)?;
        if self.ending != Ending::LastText {
            return Ok(text);
        }
        let lost = || {
            ocellus_chat::Error::Request("the model's chat template does not show the message to continue".to_owned())
        };
        let (before, after) = text.rsplit_once(END_MARK.trim_end()).ok_or_else(lost)?;
        Ok(if after.starts_with(' ') { before } else { before.trim_end() }.to_owned())
    }

    /// The ends of this chat's `text` that later prompts may not have: what asks for the answer, and what the template
    /// writes otherwise once another question follows. Many drop the thoughts of earlier turns then.
    pub fn passing_endings(&self, text: &str, shield: &Shield<'_>) -> Vec<String> {
        let next_turns = [Role::Assistant, Role::User].map(|role| Turn::of_text(role, "Sample".into()));
        let turns = &[self.turns, &next_turns].concat();
        let others = [Chat { ending: Ending::LastTurn, ..*self }, Chat { turns, ending: Ending::LastTurn, ..*self }];
        let ending = |other: String| {
            let shared = text.bytes().zip(other.bytes()).take_while(|(own, other)| own == other).count();
            text[text.floor_char_boundary(shared)..].to_owned()
        };
        let mut endings: Vec<String> = others.iter().filter_map(|chat| chat.render(shield).ok()).map(ending).collect();
        // The second matters only if it starts before the first.
        endings.dedup_by(|second, first| second.len() <= first.len());
        endings
    }

    /// The shield marks the control tokens that were typed, but a template that trims, replaces or joins texts may
    /// make others of them. So the prompt may have no control token that it lacks when all words are blanked out.
    pub fn render_safely(&self, shield: &Shield<'_>, tokenizer: &Tokenizer, most_bytes: usize) -> Result<Rendered> {
        let render = |strength| -> Result<String> {
            let mut shield = shield.clone();
            shield.strength = strength;
            let text = self.render(&shield)?;
            match shield.reveal(&text).len() {
                bytes if bytes > most_bytes => Err(ErrorCode::ContextLengthExceeded
                    .with(format!("the chat template writes {bytes} bytes, far more than the context holds"))),
                _ => Ok(text),
            }
        };
        let text = render(Strength::Tokens)?;
        // A template that insists on certain words leaves nothing to compare with.
        let Ok(blank) = render(Strength::Blank) else {
            return Ok(instead_of(&text, render(Strength::Characters).unwrap_or_else(|_| text.clone()), shield));
        };
        let own = self.control_tokens(&blank, tokenizer);
        let is_safe = |text: &str| {
            self.control_tokens(text, tokenizer).iter().all(|(id, count)| own.get(id).is_some_and(|own| count <= own))
        };
        if is_safe(&text) {
            return Ok(Rendered { text, warning: None });
        }
        match render(Strength::Characters)? {
            marked if is_safe(&marked) => Ok(instead_of(&text, marked, shield)),
            _ => Err(ErrorCode::InvalidRequest
                .with("the model's chat template would turn a message's text into a control token; reword it")),
        }
    }

    /// How often each control token is in `text`.
    fn control_tokens(&self, text: &str, tokenizer: &Tokenizer) -> HashMap<u32, usize> {
        let typable: Vec<u32> = self.style.grounding.iter().filter_map(|token| tokenizer.id(token)).collect();
        let picture_token = tokenizer.id(self.style.picture_token);
        let mut counts = HashMap::new();
        for id in tokenizer.added_tokens_in(text) {
            if Some(id) == picture_token || (tokenizer.is_special(id) && !typable.contains(&id)) {
                *counts.entry(id).or_default() += 1;
            }
        }
        counts
    }
}

/// The special token with which a template ends the assistant's turn, if it uses one.
pub(super) fn end_of_turn(template: &Template, style: &Style, tokenizer: &Tokenizer) -> Option<u32> {
    let turns = &[Turn::of_text(Role::User, "Hi".into()), Turn::of_text(Role::Assistant, "Sample".into())];
    let chat = Chat { template, style, turns, tools: &[], variables: None, ending: Ending::LastTurn };
    let text = chat.render(&Shield::default()).ok()?;
    let after = text.rsplit_once("Sample")?.1.trim_start();
    let id = *tokenizer.added_tokens_in(after).first()?;
    (tokenizer.is_special(id) && after.as_bytes().starts_with(&tokenizer.bytes(id))).then_some(id)
}

/// The prompt with every typed character `marked`, and a warning if that reads otherwise than the `usual` one.
fn instead_of(usual: &str, marked: String, shield: &Shield<'_>) -> Rendered {
    let warning =
        "the chat template would have made a control token of a message's text, so it got that text unchanged";
    let differs = shield.reveal(usual) != shield.reveal(&marked);
    Rendered { text: marked, warning: differs.then(|| warning.to_owned()) }
}
