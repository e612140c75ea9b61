//! A request's messages as its chat template gets them.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

use super::ToolFormat;
use crate::python_json::{Style, python_json};
use crate::{ChatRequest, Part, Role, Shield, Tool, ToolCall};

/// A message without its pictures' contents.
#[derive(Clone, Debug)]
pub struct Turn<'a> {
    /// Who speaks.
    pub role: Role,
    /// Its content.
    pub parts: Vec<TurnPart<'a>>,
    pub(super) calls: &'a [ToolCall],
    /// Its other keys that a template may read, such as `name`.
    pub(super) keys: Vec<(&'static str, &'a str)>,
}

/// A [`Part`] without its pictures' contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TurnPart<'a> {
    /// Text.
    Text(Cow<'a, str>),
    /// A picture.
    Picture,
    /// A clip of so many frames.
    Video(usize),
}

impl TurnPart<'_> {
    /// Its text, if it is that.
    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }
}

impl<'a> Turn<'a> {
    /// A turn of one text.
    pub fn of_text(role: Role, text: Cow<'a, str>) -> Self {
        Self { role, parts: vec![TurnPart::Text(text)], calls: &[], keys: Vec::new() }
    }

    /// All that a user may have typed in it.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let calls = self.calls.iter().flat_map(|call| [&*call.id, &call.function.name, &call.function.arguments]);
        self.parts.iter().filter_map(TurnPart::text).chain(calls).chain(self.keys.iter().map(|(_, text)| *text))
    }

    /// The keys of its message besides the role and the content. As in transformers, arguments are an object.
    pub fn other_fields(&self, shield: &Shield<'_>) -> Map<String, Value> {
        let calls = self.calls.iter().map(|call| {
            let arguments =
                serde_json::from_str(&call.function.arguments).unwrap_or_else(|_| json!(call.function.arguments));
            json!({"id": call.id, "type": "function", "function": {"name": call.function.name, "arguments": arguments}})
        });
        let calls = (!self.calls.is_empty()).then(|| ("tool_calls", calls.collect()));
        let fields = calls.into_iter().chain(self.keys.iter().map(|&(key, text)| (key, text.into())));
        fields.map(|(key, value)| (key.to_owned(), shield.protect_json(value))).collect()
    }

    /// Adds text after a line break, to its last part if that is text.
    fn append(&mut self, text: &str) {
        match self.parts.last_mut() {
            Some(TurnPart::Text(last)) if last.is_empty() => *last = text.to_owned().into(),
            Some(TurnPart::Text(last)) => last.to_mut().extend(["\n", text]),
            _ => self.parts.push(TurnPart::Text(text.to_owned().into())),
        }
    }
}

impl ToolFormat {
    /// The turns and the tools for the template. If it knows no tools, all that concerns them becomes text.
    pub fn turns<'a>(&self, request: &'a ChatRequest) -> (Vec<Turn<'a>>, &'a [Tool]) {
        let given = request.messages.iter().map(|message| {
            let part = |part: &'a Part| match part {
                Part::Text(text) => TurnPart::Text(text.into()),
                Part::Image(_) => TurnPart::Picture,
                Part::Video(video) => TurnPart::Video(video.frames.len()),
            };
            let calls = message.tool_calls.as_deref().unwrap_or_default();
            let keys = [
                ("name", &message.name),
                ("reasoning_content", &message.reasoning_content),
                ("tool_call_id", &message.tool_call_id),
            ];
            let keys = keys.into_iter().filter_map(|(key, text)| Some((key, text.as_deref()?))).collect();
            Turn { role: message.role, parts: message.content.iter().map(part).collect(), calls, keys }
        });
        let tools = request.offered_tools();
        if self.in_template {
            return (given.collect(), tools);
        }

        let (mut turns, mut after_result) = (Vec::<Turn<'a>>::new(), false);
        for mut turn in given {
            let is_result = turn.role == Role::Tool;
            if !turn.calls.is_empty() {
                turn.append(&self.write(turn.calls));
            }
            if is_result {
                let text: String = turn.parts.iter().filter_map(TurnPart::text).collect();
                turn.parts.retain(|part| part.text().is_none());
                turn.append(&format!("<tool_response>\n{text}\n</tool_response>"));
            }
            // Many templates require that the user and the assistant take turns.
            match turns.last_mut().filter(|_| after_result && matches!(turn.role, Role::Tool | Role::User)) {
                Some(last) => {
                    for part in turn.parts {
                        match part {
                            TurnPart::Text(text) => last.append(&text),
                            other => last.parts.push(other),
                        }
                    }
                }
                None => {
                    let (role, keys) = if is_result { (Role::User, Vec::new()) } else { (turn.role, turn.keys) };
                    turns.push(Turn { role, parts: turn.parts, calls: &[], keys });
                }
            }
            after_result = is_result;
        }
        if !tools.is_empty() {
            if turns.first().is_none_or(|first| first.role != Role::System) {
                turns.insert(0, Turn::of_text(Role::System, "".into()));
            }
            turns[0].append(&self.instructions(tools));
        }
        (turns, &[])
    }

    fn instructions(&self, tools: &[Tool]) -> String {
        let list: Vec<String> =
            tools.iter().filter_map(|tool| python_json(&json!(tool.function), &Style::default(), usize::MAX)).collect();
        let Self { open, middle, close, .. } = self;
        format!(
            "You can call these functions:\n{}\nTo call one, write:\n{open}NAME{middle}{{ARGUMENTS}}{close}\n\
             Its result comes back between <tool_response> tags.",
            list.join("\n")
        )
    }
}
