//! Functions that the model may call.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The only kind of tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ToolKind {
    /// A function of the application.
    #[default]
    Function,
}

/// A tool that a request offers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Tool {
    /// Always `function`.
    #[serde(default)]
    pub r#type: ToolKind,
    /// What the model is told of it.
    pub function: FunctionDefinition,
}

/// A function's description.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
pub struct FunctionDefinition {
    /// Up to 64 letters, digits, `_`, `-` and `.`.
    pub name: String,
    /// When to call it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    /// The JSON schema that its arguments are held to. Without one, it takes none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(type = "Record<string, unknown>", optional))]
    pub parameters: Option<Map<String, Value>>,
    /// Whether a keyword that cannot be enforced is refused. Otherwise the answer's `warnings` name it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strict: Option<bool>,
}

/// Whether the model must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
#[non_exhaustive]
pub enum ToolChoice {
    /// It must not.
    None,
    /// It decides.
    #[default]
    Auto,
    /// It must call one or more.
    Required,
    /// It must call this one, once.
    Named(String),
}

impl TryFrom<Value> for ToolChoice {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match (value.as_str(), value["function"]["name"].as_str()) {
            (Some("none"), _) => Ok(Self::None),
            (Some("auto"), _) => Ok(Self::Auto),
            (Some("required"), _) => Ok(Self::Required),
            (_, Some(name)) => Ok(Self::Named(name.to_owned())),
            _ => Err(r#"expected "none", "auto", "required" or {"type": "function", "function": {"name": ...}}"#),
        }
    }
}

/// A call that the model made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ToolCall {
    /// The `tool_call_id` of the message with its result.
    #[serde(default)]
    pub id: String,
    /// Always `function`.
    #[serde(default)]
    pub r#type: ToolKind,
    /// The name and the arguments.
    pub function: FunctionCall,
}

/// A function with its arguments.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct FunctionCall {
    /// The function's name.
    pub name: String,
    /// A JSON object, as text.
    pub arguments: String,
}

/// What a chunk adds to a call. The first for a call has its id, type and name.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[non_exhaustive]
pub struct ToolCallDelta {
    /// The call's place in the message.
    pub index: u32,
    /// See [`ToolCall`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Always `function`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r#type: Option<ToolKind>,
    /// The new text.
    pub function: FunctionDelta,
}

/// New parts of a function call.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[non_exhaustive]
pub struct FunctionDelta {
    /// The whole name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Text to append to the arguments.
    pub arguments: String,
}

pub(crate) fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-.".contains(character)
}
