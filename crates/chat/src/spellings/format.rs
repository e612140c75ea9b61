//! The many ways to ask for JSON, as one `response_format`.

use serde_json::{Value, json};

use super::{Fields, is_empty, set, take, unsupported};
use crate::{Error, Result};

const FIELD: &str = "response_format";

pub(super) fn rewrite(fields: &mut Fields) -> Result<()> {
    let mut asked: Vec<(&str, Value)> = Vec::new();
    for name in [FIELD, "output_format"] {
        asked.extend(take(fields, name).map(|format| (name, format)));
    }
    if let Some(text) = take(fields, "text") {
        let Value::Object(mut text) = text else { return Err(unsupported("text")) };
        asked.extend(take(&mut text, "format").map(|format| ("text.format", format)));
        if let Some((name, _)) = text.iter().find(|(_, value)| !value.is_null() && *value != "medium") {
            return Err(unsupported(format!("text.{name}")));
        }
    }
    let of_schema = |schema: Value| match schema {
        Value::String(word) if word == "json" => json!({"type": "json_object"}),
        schema => json!({"type": "json_schema", "schema": schema}),
    };
    for name in ["format", "json_schema", "guided_json"] {
        asked.extend(take(fields, name).filter(|schema| schema != "").map(|schema| (name, of_schema(schema))));
    }
    if let Some(Value::Object(outputs)) = fields.get_mut("structured_outputs") {
        asked.extend(take(outputs, "json").map(|schema| ("structured_outputs.json", of_schema(schema))));
    }
    for (name, format) in asked {
        let format = standard(name, format)?;
        if format["type"] != "text" {
            set(fields, FIELD, format, name)?;
        }
    }
    Ok(())
}

/// A format with its schema under `json_schema`, wherever it was given.
fn standard(name: &str, format: Value) -> Result<Value> {
    let Value::Object(mut format) = format else {
        return Err(Error::Request(format!("{name} must be an object with a `type`")));
    };
    let kind = take(&mut format, "type").unwrap_or_default();
    let mut wrapper = match take(&mut format, "json_schema") {
        Some(Value::Object(wrapper)) => wrapper,
        Some(_) => return Err(Error::Request(format!("{name}.json_schema must be an object with a `schema`"))),
        None => Fields::new(),
    };
    for key in ["schema", "strict", "name", "description"] {
        take(&mut format, key).map_or(Ok(()), |value| set(&mut wrapper, key, value, &format!("{name}.{key}")))?;
    }
    if let Some((key, _)) = format.iter().find(|(_, value)| !is_empty(value)) {
        return Err(unsupported(format!("{name}.{key}")));
    }
    // WebLLM and vLLM take a schema as text.
    if let Some(Value::String(text)) = wrapper.get("schema") {
        let unreadable = |error| Error::Request(format!("the schema of `{name}` is not valid JSON: {error}"));
        wrapper["schema"] = serde_json::from_str(text).map_err(unreadable)?;
    }
    match kind.as_str() {
        Some("text" | "json_object") if wrapper.is_empty() => Ok(json!({"type": kind})),
        Some("json_object" | "json_schema") if !wrapper.is_empty() => {
            Ok(json!({"type": "json_schema", "json_schema": wrapper}))
        }
        _ => Err(Error::Request(format!(
            "{name} must have the `type` \"text\", \"json_object\", or \"json_schema\" with a `schema`"
        ))),
    }
}
