//! Other clients' switches for thinking, rewritten to `reasoning_effort`.

use serde_json::Value;

use super::{Fields, is_empty, take, unsupported};
use crate::Result;

/// Those of Qwen's own service, Ollama, Anthropic, and OpenRouter and the Responses API.
const SWITCHES: [&str; 4] = ["enable_thinking", "think", "thinking", "reasoning"];

pub(super) fn rewrite(fields: &mut Fields) -> Result<()> {
    let mut effort = take(fields, "reasoning_effort").filter(|effort| !is_empty(effort));
    for name in SWITCHES {
        let Some(mut switch) = take(fields, name) else { continue };
        if let Value::Object(mut keys) = switch {
            // A summary would change no token.
            keys.retain(|key, value| !value.is_null() && !key.ends_with("summary"));
            let switches = ["effort", "enabled", "type"].map(|key| take(&mut keys, key));
            if let Some(key) = keys.keys().next() {
                return Err(unsupported(format!("{name}.{key}")));
            }
            switch = switches.into_iter().flatten().next().unwrap_or_default();
        }
        let asked = match switch {
            _ if is_empty(&switch) => None,
            _ if switch == false || switch == "disabled" => Some("none".into()),
            Value::Bool(_) => Some("medium".into()),
            Value::String(_) => Some(switch),
            _ => return Err(unsupported(name)),
        };
        effort = effort.or(asked);
    }
    fields.extend(effort.map(|effort| ("reasoning_effort".to_owned(), effort)));
    Ok(())
}
