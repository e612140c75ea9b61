//! The forms in which clients offer tools, and choose among them.

use serde_json::{Value, json};

use super::{Fields, set, take};
use crate::{Error, Result};

/// The keys of a function, under each of their names.
const KEYS: [(&str, &str); 6] = [
    ("name", "name"),
    ("description", "description"),
    ("strict", "strict"),
    ("parameters", "parameters"),
    ("input_schema", "parameters"),
    ("inputSchema", "parameters"),
];

pub(super) fn rewrite(fields: &mut Fields) -> Result<()> {
    let tools = fields.get_mut("tools").and_then(Value::as_array_mut).into_iter().flatten();
    for tool in tools.filter_map(Value::as_object_mut) {
        let mut given = match take(tool, "function") {
            Some(Value::Object(function)) => function,
            _ => Fields::new(),
        };
        let mut function = Fields::new();
        for (key, name) in KEYS {
            for value in [take(&mut given, key), take(tool, key)].into_iter().flatten() {
                set(&mut function, name, value, key)?;
            }
        }
        tool.insert("function".to_owned(), function.into());
        tool.retain(|_, value| !value.is_null());
    }
    let Some(choice) = take(fields, "tool_choice") else { return Ok(()) };
    let choice = match (choice["type"].as_str().or(choice.as_str()), name_of(&choice)) {
        (Some("allowed_tools"), _) => keep_allowed(fields, choice.get("allowed_tools").unwrap_or(&choice))?,
        (_, Some(name)) => json!({"function": {"name": name}}),
        (Some("any"), _) => json!("required"),
        (Some(mode), _) => json!(mode),
        _ => choice,
    };
    fields.insert("tool_choice".to_owned(), choice);
    Ok(())
}

fn name_of(tool: &Value) -> Option<&str> {
    tool["function"]["name"].as_str().or(tool["name"].as_str())
}

/// Leaves only the allowed tools in the request, and gives the choice among them.
fn keep_allowed(fields: &mut Fields, allowed: &Value) -> Result<Value> {
    let listed = allowed["tools"].as_array().filter(|listed| listed.len() <= 128);
    let names: Option<Vec<&str>> = listed.and_then(|listed| listed.iter().map(name_of).collect());
    let offered = fields.get_mut("tools").and_then(Value::as_array_mut);
    if let (Some(names), Some(offered)) = (names, offered) {
        offered.retain(|tool| name_of(tool).is_some_and(|name| names.contains(&name)));
        if names.iter().all(|&name| offered.iter().any(|tool| name_of(tool) == Some(name))) {
            return Ok(allowed.get("mode").cloned().unwrap_or_else(|| json!("auto")));
        }
    }
    Err(Error::Request("tool_choice: `allowed_tools` must list functions that are in `tools`".to_owned()))
}
