//! A chat's chunks as the events of a response, and their sum as the response itself.

use std::hash::{BuildHasher, RandomState};

use serde_json::{Value, json};

use super::Recent;
use crate::spellings::Fields;
use crate::{ChatChunk, ChunkChoice, FinishReason, Usage};

/// The request's fields that a response repeats, each with its value if the request has none.
const ECHOED: &str = r#"{
    "instructions": null, "max_output_tokens": null, "metadata": {}, "parallel_tool_calls": true, "temperature": null,
    "text": {"format": {"type": "text"}}, "tool_choice": "auto", "tools": [], "top_p": null
}"#;

/// What the id of a thought starts with.
pub(super) const THOUGHT_ID: &str = "rs_";

/// Follows one answer.
pub struct Responder {
    /// With the items that are done.
    response: Value,
    open: Option<Item>,
    /// Present unless the request has `store: false`.
    recent: Option<Recent>,
    /// What ends this answer's ids. A message's id gives access to its text, so it cannot be guessed.
    unique: String,
    is_cut: bool,
    events: Vec<Value>,
    sequence_number: u64,
}

#[derive(PartialEq)]
enum Kind {
    Thought,
    Message,
    /// With its own id and its function's name.
    Call([String; 2]),
}

/// A part of the output that is being written.
struct Item {
    id: String,
    index: usize,
    kind: Kind,
    /// Its text, or a call's arguments.
    text: String,
    logprobs: Vec<Value>,
}

impl Item {
    fn part(&self) -> Value {
        match self.kind {
            Kind::Thought => json!({"type": "reasoning_text", "text": self.text}),
            _ => json!({"type": "output_text", "text": self.text, "annotations": [], "logprobs": self.logprobs}),
        }
    }

    fn json(&self, status: &str) -> Value {
        let content = if status == "in_progress" { json!([]) } else { json!([self.part()]) };
        let mut item = match &self.kind {
            Kind::Call([call_id, name]) => {
                json!({"type": "function_call", "call_id": call_id, "name": name, "arguments": self.text})
            }
            Kind::Thought => json!({"type": "reasoning", "summary": [], "content": content}),
            Kind::Message => json!({"type": "message", "role": "assistant", "content": content}),
        };
        (item["id"], item["status"]) = (json!(self.id), json!(status));
        item
    }

    /// `fields` with those that say which item an event is about.
    fn about(&self, mut fields: Value) -> Value {
        (fields["item_id"], fields["output_index"]) = (json!(self.id), json!(self.index));
        if !matches!(self.kind, Kind::Call(_)) {
            fields["content_index"] = json!(0);
        }
        fields
    }
}

impl Responder {
    pub(super) fn new(request: &Fields, recent: Recent) -> Self {
        let mut response = json!({
            "object": "response", "status": "in_progress", "output": [], "usage": null, "error": null,
            "incomplete_details": null, "previous_response_id": null, "store": false,
        });
        for (name, usual) in serde_json::from_str::<Fields>(ECHOED).into_iter().flatten() {
            response[&name] = request.get(&name).filter(|value| !value.is_null()).cloned().unwrap_or(usual);
        }
        let recent = Some(recent).filter(|_| request.get("store") != Some(&json!(false)));
        Self {
            response,
            open: None,
            recent,
            unique: String::new(),
            is_cut: false,
            events: Vec::new(),
            sequence_number: 0,
        }
    }

    /// Takes the chat's next chunk, and gives the events that it makes. Each has its name as its `type`.
    pub fn push(&mut self, chunk: &ChatChunk) -> Vec<Value> {
        if self.sequence_number == 0 {
            self.start(chunk);
        }
        chunk.choices.iter().for_each(|choice| self.add(choice));
        if let Some(usage) = chunk.usage {
            self.finish(usage);
        }
        std::mem::take(&mut self.events)
    }

    /// The response, once it has had the last chunk.
    pub fn into_response(self) -> Value {
        self.response
    }

    fn emit(&mut self, name: &str, mut event: Value) {
        (event["type"], event["sequence_number"]) = (json!(format!("response.{name}")), json!(self.sequence_number));
        self.sequence_number += 1;
        self.events.push(event);
    }

    fn start(&mut self, chunk: &ChatChunk) {
        self.unique = format!("{:016x}", RandomState::new().hash_one(&chunk.id));
        let response = &mut self.response;
        response["id"] = json!(format!("resp_{}", self.unique));
        (response["created_at"], response["model"]) = (json!(chunk.created), json!(chunk.model));
        if !chunk.warnings.is_empty() {
            response["warnings"] = json!(chunk.warnings);
        }
        for name in ["created", "in_progress"] {
            self.emit(name, json!({"response": self.response}));
        }
    }

    fn add(&mut self, choice: &ChunkChoice) {
        if let Some(thought) = &choice.delta.reasoning_content {
            let item = self.item_of(Kind::Thought);
            item.text.push_str(thought);
            let event = item.about(json!({"delta": thought}));
            self.emit("reasoning_text.delta", event);
        }
        let text = choice.delta.content.as_deref().unwrap_or_default();
        if !text.is_empty() {
            self.item_of(Kind::Message);
        }
        if let Some(item) = self.open.as_mut().filter(|item| item.kind == Kind::Message) {
            let logprobs: Vec<Value> =
                choice.logprobs.iter().flat_map(|all| &all.content).map(|entry| json!(entry)).collect();
            let event = item.about(json!({"delta": text, "logprobs": logprobs}));
            let is_news = !text.is_empty() || !logprobs.is_empty();
            item.text.push_str(text);
            item.logprobs.extend(logprobs);
            if is_news {
                self.emit("output_text.delta", event);
            }
        }
        for part in choice.delta.tool_calls.iter().flatten() {
            if let Some((id, name)) = part.id.clone().zip(part.function.name.clone()) {
                self.item_of(Kind::Call([id, name]));
            }
            if let Some(item) = self.open.as_mut().filter(|_| !part.function.arguments.is_empty()) {
                item.text.push_str(&part.function.arguments);
                let event = item.about(json!({"delta": part.function.arguments}));
                self.emit("function_call_arguments.delta", event);
            }
        }
        self.is_cut |= choice.finish_reason == Some(FinishReason::Length);
    }

    /// The open item, which is a new one unless the last is of this kind.
    fn item_of(&mut self, kind: Kind) -> &mut Item {
        if let Some(item) = self.open.take_if(|item| item.kind == kind) {
            return self.open.insert(item);
        }
        self.close_item("completed");
        let index = self.response["output"].as_array().map_or(0, Vec::len);
        let start = match kind {
            Kind::Thought => THOUGHT_ID,
            Kind::Message => "msg_",
            Kind::Call(_) => "fc_",
        };
        let id = format!("{start}{}{index:02x}", self.unique);
        let item = Item { id, index, kind, text: String::new(), logprobs: Vec::new() };
        self.emit("output_item.added", json!({"output_index": index, "item": item.json("in_progress")}));
        if !matches!(item.kind, Kind::Call(_)) {
            self.emit("content_part.added", item.about(json!({"part": item.part()})));
        }
        self.open.insert(item)
    }

    fn close_item(&mut self, status: &str) {
        let Some(item) = self.open.take() else { return };
        match &item.kind {
            Kind::Call([_, name]) => {
                self.emit("function_call_arguments.done", item.about(json!({"name": name, "arguments": item.text})))
            }
            Kind::Thought => {
                self.emit("reasoning_text.done", item.about(json!({"text": item.text})));
                self.emit("content_part.done", item.about(json!({"part": item.part()})));
            }
            Kind::Message => {
                self.emit("output_text.done", item.about(json!({"text": item.text, "logprobs": item.logprobs})));
                self.emit("content_part.done", item.about(json!({"part": item.part()})));
                self.recent.iter().for_each(|recent| recent.keep(&item.id, &item.text));
            }
        }
        self.emit("output_item.done", json!({"output_index": item.index, "item": item.json(status)}));
        self.response["output"].as_array_mut().into_iter().for_each(|output| output.push(item.json(status)));
    }

    fn finish(&mut self, usage: Usage) {
        // An answer without any text is still a message.
        if self.open.is_none() {
            self.item_of(Kind::Message);
        }
        let status = if self.is_cut { "incomplete" } else { "completed" };
        self.close_item(status);
        self.response["status"] = json!(status);
        self.response["incomplete_details"] = json!(self.is_cut.then(|| json!({"reason": "max_output_tokens"})));
        self.response["usage"] = json!({
            "input_tokens": usage.prompt_tokens, "output_tokens": usage.completion_tokens, "total_tokens": usage.total_tokens,
            "input_tokens_details": usage.prompt_tokens_details,
            "output_tokens_details": usage.completion_tokens_details.unwrap_or_default(),
        });
        self.emit(status, json!({"response": self.response}));
    }
}
