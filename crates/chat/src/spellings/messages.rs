//! The forms in which clients write a chat's messages and their parts.

use serde_json::{Value, json};

use super::{Fields, is_empty, set, take, unsupported};
use crate::{Detail, Error, Result};

/// Keys of a message that hold something which the model would not get.
const UNSUPPORTED: [&str; 9] =
    ["audio", "audios", "video", "videos", "image", "files", "attachments", "experimental_attachments", "parts"];
/// Keys of a picture by which Qwen's own tools size it. Here `mm_processor_kwargs` does that.
const SIZING: [&str; 5] = ["min_pixels", "max_pixels", "resized_width", "resized_height", "max_dynamic_patch"];

pub(super) fn rewrite(fields: &mut Fields, usual_detail: Detail) -> Result<()> {
    let system = take(fields, "system").filter(|system| !is_empty(system));
    let Some(Value::Array(messages)) = fields.get_mut("messages") else { return Ok(()) };
    let (last, mut continues) = (messages.len().saturating_sub(1), None);
    for (index, message) in messages.iter_mut().enumerate() {
        let Some(message) = message.as_object_mut() else { continue };
        let place = format!("messages[{index}]");
        for key in ["prefix", "partial"] {
            match take(message, key) {
                Some(Value::Bool(true)) if index == last => continues = Some(key),
                Some(Value::Bool(true)) => {
                    return Err(Error::Request(format!("{place}: only the last message may have `{key}`")));
                }
                _ => {}
            }
        }
        rewrite_message(message, &place)?;
        let parts = message.get_mut("content").and_then(Value::as_array_mut).into_iter().flatten();
        for part in parts.filter_map(Value::as_object_mut) {
            rewrite_part(part, usual_detail, &place)?;
        }
    }
    messages.splice(..0, system.map(|content| json!({"role": "system", "content": content})));
    continues.map_or(Ok(()), |key| set(fields, "continue_final_message", json!(true), key))
}

fn rewrite_message(message: &mut Fields, place: &str) -> Result<()> {
    if let Some(key) = UNSUPPORTED.into_iter().find(|&key| !message.get(key).is_none_or(is_empty)) {
        return Err(unsupported(format!("{place}.{key}")));
    }
    for (alias, name) in [("tool_name", "name"), ("reasoning", "reasoning_content"), ("thinking", "reasoning_content")]
    {
        take(message, alias).map_or(Ok(()), |value| set(message, name, value, alias))?;
    }
    let mut content = take(message, "content").filter(|content| content != &json!([]));
    if message.get("role").is_some_and(|role| role == "function" || role == "tool") {
        message["role"] = json!("tool");
        content.get_or_insert_with(|| json!(""));
    }
    let mut content = content.or_else(|| take(message, "refusal"));
    if let Some(images) = take(message, "images").filter(|images| !is_empty(images)) {
        let not_a_list = || Error::Request(format!("{place}.images must be a list of pictures in base64"));
        let mut parts: Vec<Value> = images.as_array().ok_or_else(not_a_list)?.iter().map(picture_of_base64).collect();
        match content {
            Some(Value::Array(rest)) => parts.extend(rest),
            text => parts.extend(text.map(|text| json!({"type": "text", "text": text}))),
        }
        content = Some(parts.into());
    }
    message.extend(content.map(|content| ("content".to_owned(), content)));

    if let Some(function) = take(message, "function_call").filter(|_| message.get("tool_calls").is_none_or(is_empty)) {
        message.insert("tool_calls".to_owned(), json!([{"function": function}]));
    }
    let calls = message.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten();
    calls.filter_map(Value::as_object_mut).for_each(rewrite_call);
    Ok(())
}

/// Ollama's pictures are bare base64, which has no colon, and so are some clients' files.
fn picture_of_base64(picture: &Value) -> Value {
    let url = match picture.as_str() {
        Some(base64) if !base64.contains(':') => json!(format!("data:;base64,{base64}")),
        _ => picture.clone(),
    };
    json!({"type": "image_url", "image_url": url})
}

/// Leaves the arguments as the text of a JSON value.
fn rewrite_call(call: &mut Fields) {
    call.retain(|_, value| !value.is_null());
    let Some(Value::Object(function)) = call.get_mut("function") else { return };
    let arguments = match take(function, "arguments") {
        Some(Value::String(text)) if !["", "null"].contains(&text.trim()) => text,
        Some(Value::String(_)) | None => "{}".to_owned(),
        Some(value) => value.to_string(),
    };
    function.insert("arguments".to_owned(), arguments.into());
}

/// Whether it is a data URL whose file starts with "%PDF-".
fn holds_pdf(url: &str) -> bool {
    url.starts_with("data:") && url.split_once(',').is_some_and(|(_, base64)| base64.starts_with("JVBERi"))
}

fn rewrite_picture(part: &mut Fields, usual_detail: Detail, place: &str) -> Result<()> {
    let mut picture = match take(part, "image_url") {
        Some(Value::Object(picture)) => picture,
        url => Fields::from_iter([("url".to_owned(), url.unwrap_or_default())]),
    };
    let is_given = |key: &&str| [&*part, &picture].iter().any(|fields| !fields.get(*key).is_none_or(is_empty));
    if let Some(key) = SIZING.into_iter().chain(["file_id"]).find(is_given) {
        return Err(Error::Unsupported(format!("`{key}` in a picture of {place}")));
    }
    let detail = take(&mut picture, "detail").or_else(|| take(part, "detail")).filter(|detail| detail != "auto");
    let usual = || json!(if usual_detail == Detail::Low { "low" } else { "high" });
    picture.insert("detail".to_owned(), detail.unwrap_or_else(usual));
    part.extend([("type".to_owned(), json!("image_url")), ("image_url".to_owned(), picture.into())]);
    Ok(())
}

fn rewrite_part(part: &mut Fields, usual_detail: Detail, place: &str) -> Result<()> {
    match part.get("type").and_then(Value::as_str) {
        Some("refusal") => {
            let text = take(part, "refusal").unwrap_or_default();
            part.extend([("type".to_owned(), json!("text")), ("text".to_owned(), text)]);
        }
        Some("input_text" | "output_text") => part["type"] = json!("text"),
        Some("file" | "input_file") => {
            // The Responses API has the same fields in the part itself.
            let mut file = if let Some(Value::Object(file)) = take(part, "file") { file } else { std::mem::take(part) };
            let Some(contents) = take(&mut file, "file_data").or_else(|| take(&mut file, "file_url")) else {
                let remedy = "no file is kept under a `file_id`, so send its contents as a data URL";
                return Err(Error::Request(format!("{place} has a file without `file_data`; {remedy}")));
            };
            *part = picture_of_base64(&contents).as_object().cloned().unwrap_or_default();
            part.extend(take(&mut file, "detail").map(|detail| ("detail".to_owned(), detail)));
            rewrite_picture(part, usual_detail, place)?;
        }
        Some("image_url" | "input_image") => {
            rewrite_picture(part, usual_detail, place)?;
            if part["image_url"]["url"].as_str().is_some_and(holds_pdf) {
                let remedy = "send it as a `file` part, or in a browser render its pages with pdf.js";
                return Err(Error::Picture(format!("a picture of {place} is a PDF document; {remedy}")));
            }
        }
        Some("video") => {
            if let Some(key) =
                SIZING.into_iter().chain(["total_pixels"]).find(|key| !part.get(*key).is_none_or(is_empty))
            {
                return Err(Error::Unsupported(format!("`{key}` in a video of {place}")));
            }
            if usual_detail == Detail::Low
                && part.get("detail").is_none_or(|detail| detail.is_null() || detail == "auto")
            {
                part.insert("detail".to_owned(), json!("low"));
            }
        }
        _ => {}
    }
    Ok(())
}
