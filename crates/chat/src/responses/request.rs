//! A request of the Responses API as the fields of a chat request. What the two have in common passes as it is.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Recent;
use super::events::THOUGHT_ID;
use crate::spellings::{Fields, is_empty, take, unsupported};
use crate::{Error, Result};

const LOGPROBS: &str = "message.output_text.logprobs";

pub(super) fn as_chat(mut fields: Fields, recent: &Recent) -> Result<Fields> {
    if let Some(name) =
        ["previous_response_id", "conversation"].into_iter().find(|&name| take(&mut fields, name).is_some())
    {
        return Err(Error::Request(format!(
            "`{name}` is not supported, since no conversation is kept; send all of it as `input`"
        )));
    }
    let refused = [("background", json!(true)), ("truncation", json!("auto"))];
    let refused = refused.iter().find(|(name, value)| fields.get(*name) == Some(value)).map(|(name, _)| *name);
    let is_given = |name: &&str| !fields.get(*name).is_none_or(|value| is_empty(value) || value == 1);
    if let Some(name) = refused.or(["messages", "n", "max_tool_calls", "context_management"].into_iter().find(is_given))
    {
        return Err(unsupported(name));
    }
    let includes_logprobs = take(&mut fields, "include")
        .is_some_and(|names| names.as_array().is_some_and(|names| names.contains(&json!(LOGPROBS))));
    if includes_logprobs || fields.get("top_logprobs").and_then(Value::as_u64).is_some_and(|count| count > 0) {
        fields.insert("logprobs".to_owned(), json!(true));
    }
    let messages = match take(&mut fields, "input") {
        Some(Value::String(text)) => vec![json!({"role": "user", "content": text})],
        Some(Value::Array(items)) => messages(items, recent)?,
        _ => return Err(Error::Request("`input` must be a text or a list of items".to_owned())),
    };
    fields.insert("messages".to_owned(), messages.into());
    fields.insert("stream_options".to_owned(), json!({"include_usage": true}));
    Ok(fields)
}

fn messages(items: Vec<Value>, recent: &Recent) -> Result<Vec<Value>> {
    let (mut messages, mut referred_to) = (Vec::<Value>::new(), HashSet::new());
    // It goes with the assistant's next message or call.
    let mut thought = None;
    for (index, item) in items.into_iter().enumerate() {
        let Value::Object(mut item) = item else {
            return Err(Error::Request(format!("input[{index}] must be an object")));
        };
        let usual = if item.contains_key("role") || !item.contains_key("id") { "message" } else { "item_reference" };
        let kind = take(&mut item, "type").unwrap_or_else(|| usual.into());
        let mut field = |name: &str| take(&mut item, name).unwrap_or_default();
        match kind.as_str() {
            Some("message") => messages.push(item.into()),
            Some("function_call") => {
                let call = json!({"id": field("call_id"), "function": {"name": field("name"), "arguments": field("arguments")}});
                // The calls of one answer, and the text before them, are one message.
                match messages.last_mut().filter(|last| last["role"] == "assistant").map(|last| &mut last["tool_calls"])
                {
                    Some(Value::Array(calls)) => calls.push(call),
                    Some(none) => *none = json!([call]),
                    None => messages.push(json!({"role": "assistant", "tool_calls": [call]})),
                }
            }
            Some("function_call_output") => {
                let mut result = json!({"role": "tool", "tool_call_id": field("call_id")});
                result["content"] = field("output");
                messages.push(result);
            }
            Some("reasoning") => {
                let parts = field("content");
                let texts = parts.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str());
                thought = Some(texts.collect::<String>()).filter(|text| !text.is_empty());
                continue;
            }
            Some("item_reference") => {
                let id = field("id").as_str().unwrap_or_default().to_owned();
                // Thoughts are not kept, and templates leave most earlier ones out.
                if id.starts_with(THOUGHT_ID) {
                    continue;
                }
                let remedy = "send the item itself, as the AI SDK does with the provider option `store: false`";
                let unknown = || {
                    Error::Request(format!("input[{index}] refers to {id:.100?}, which is no recent answer; {remedy}"))
                };
                // Each only once, so that a short request cannot stand for a very long one.
                let text = recent.find(&id).filter(|_| referred_to.insert(id.clone())).ok_or_else(unknown)?;
                messages.push(json!({"role": "assistant", "content": text}));
            }
            _ => {
                return Err(Error::Unsupported(format!(
                    "input[{index}], an item of the type {:.100},",
                    kind.to_string()
                )));
            }
        }
        if let Some((text, last)) = thought.take().zip(messages.last_mut().filter(|last| last["role"] == "assistant")) {
            last["reasoning_content"] = text.into();
        }
    }
    Ok(messages)
}
