//! What a grammar engine is told, as plain data: a model's tokens, and the form that an answer must have.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{ChatRequest, Error, ResponseFormat, Result, Tokenizer, ToolChoice, ToolFormat};

/// What a model can write.
#[derive(Debug, Serialize, Deserialize)]
pub struct Lexicon {
    /// The bytes of each token, by its id. A control token has `None`, and no grammar matches it.
    pub tokens: Vec<Option<Vec<u8>>>,
    /// The tokens that end an answer. There is at least one.
    pub stops: Vec<u32>,
    /// How it writes calls.
    pub format: ToolFormat,
}

impl Lexicon {
    /// For a model with `vocabulary` logits, whose answers end with one of `stop_tokens`.
    pub fn new(tokenizer: &Tokenizer, vocabulary: u32, stop_tokens: &[u32], format: &ToolFormat) -> Result<Self> {
        let stops: Vec<u32> = stop_tokens.iter().copied().filter(|&id| id < vocabulary).collect();
        if stops.is_empty() {
            let fault = "this checkpoint names no stop token, so its answers cannot be held to a schema";
            return Err(Error::Checkpoint(fault.into()));
        }
        let spell = |id: u32| {
            let bytes = tokenizer.bytes(id);
            let is_control =
                stops.contains(&id) || (tokenizer.is_special(id) && !format.uses(&String::from_utf8_lossy(&bytes)));
            (!is_control).then_some(bytes)
        };
        Ok(Self { tokens: (0..vocabulary).map(spell).collect(), stops, format: format.clone() })
    }
}

/// The answers that a request allows.
#[derive(Debug, Serialize, Deserialize)]
pub struct AnswerForm {
    /// An answer may be JSON that follows this.
    pub json: Option<Schema>,
    /// An answer may call these functions, each given by its name and the schema of its arguments.
    pub functions: Vec<(String, Schema)>,
    /// Whether it may make more than one call.
    pub allows_several_calls: bool,
    /// Whether it may be free text, though there are functions.
    pub allows_text: bool,
}

/// A JSON schema, as a request gives it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Schema {
    /// Its keywords.
    pub keywords: Map<String, Value>,
    /// Whether a keyword that cannot be enforced is refused.
    pub is_strict: bool,
}

impl Schema {
    /// The objects that follow `keywords`.
    fn of_objects(mut keywords: Map<String, Value>, is_strict: bool) -> Self {
        keywords.insert("type".to_owned(), json!("object"));
        Self { keywords, is_strict }
    }
}

impl AnswerForm {
    /// That of a request that [is constrained](ChatRequest::is_constrained).
    pub fn of(request: &ChatRequest) -> Self {
        let choice = request.tool_choice.clone().unwrap_or_default();
        let json = match &request.response_format {
            _ if matches!(choice, ToolChoice::Required | ToolChoice::Named(_)) => None,
            Some(ResponseFormat::JsonObject) => Some(Schema::of_objects(Map::new(), false)),
            Some(ResponseFormat::JsonSchema { json_schema }) => Some(Schema {
                keywords: json_schema.schema.clone().unwrap_or_default(),
                is_strict: json_schema.strict == Some(true),
            }),
            _ => None,
        };
        let is_chosen = |name: &String| !matches!(&choice, ToolChoice::Named(wanted) if wanted != name);
        let no_arguments = || Map::from_iter([("additionalProperties".to_owned(), json!(false))]);
        let offered = request.offered_tools().iter().map(|tool| &tool.function);
        let functions = offered.filter(|function| is_chosen(&function.name)).map(|function| {
            let keywords = function.parameters.clone().unwrap_or_else(no_arguments);
            (function.name.clone(), Schema::of_objects(keywords, function.strict == Some(true)))
        });
        Self {
            functions: functions.collect(),
            allows_several_calls: request.parallel_tool_calls != Some(false) && !matches!(choice, ToolChoice::Named(_)),
            allows_text: choice == ToolChoice::Auto && json.is_none(),
            json,
        }
    }
}
