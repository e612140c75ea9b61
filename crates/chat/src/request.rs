//! OpenAI's chat completion request.

use std::collections::{BTreeMap, BTreeSet};

use ocellus_formats::json;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::tools::is_name_character;
use crate::{Error, Message, Result, Role, Tool, ToolChoice};

/// A chat completion request. Start from [`ChatRequest::new`] or [`ChatRequest::from_json`].
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
#[non_exhaustive]
pub struct ChatRequest {
    /// The chat so far.
    pub messages: Vec<Message>,
    /// The most tokens to generate. Without it, the answer may fill the context.
    pub max_tokens: Option<u32>,
    /// The newer name of `max_tokens`. It wins if both are given.
    pub max_completion_tokens: Option<u32>,
    /// 0 is greedy.
    pub temperature: Option<f32>,
    /// The share of the probability to draw from.
    pub top_p: Option<f32>,
    /// How many of the best tokens to draw from. 0 or less means all.
    pub top_k: Option<i64>,
    /// The least probability to draw, as a fraction of the best token's.
    pub min_p: Option<f32>,
    /// From -2 to 2. Taken off the logit of each token that the answer has.
    pub presence_penalty: Option<f32>,
    /// From -2 to 2. Taken off it for each time.
    pub frequency_penalty: Option<f32>,
    /// Shrinks the logit of each token that the prompt or the answer has. 1 changes nothing.
    pub repetition_penalty: Option<f32>,
    /// From -100 to 100 for a token's id, added to its logit.
    #[cfg_attr(test, ts(type = "Record<string, number> | null", optional))]
    pub logit_bias: Option<BTreeMap<String, f32>>,
    /// How many answers to give.
    pub n: Option<u32>,
    /// Holds the answer to JSON.
    pub response_format: Option<ResponseFormat>,
    /// The functions that the model may call.
    pub tools: Option<Vec<Tool>>,
    /// Whether it must call one.
    #[cfg_attr(
        test,
        ts(
            type = r#""none" | "auto" | "required" | { type: "function"; function: { name: string } } | null"#,
            optional
        )
    )]
    pub tool_choice: Option<ToolChoice>,
    /// Whether an answer may have several calls. True by default.
    pub parallel_tool_calls: Option<bool>,
    /// Makes draws repeatable on the same adapter.
    pub seed: Option<i64>,
    /// Texts that end the answer and are left out of it. In JSON, one string will do.
    #[serde(default, deserialize_with = "stop")]
    #[cfg_attr(test, ts(type = "string | string[] | null", optional))]
    pub stop: Vec<String>,
    /// Whether to report each generated token's log probability.
    pub logprobs: Option<bool>,
    /// How many of the most likely tokens to report at each step.
    pub top_logprobs: Option<u32>,
    /// Whether the caller wants chunks.
    pub stream: Option<bool>,
    /// Options for chunks.
    pub stream_options: Option<StreamOptions>,
    /// Whether to leave special tokens out of the answer. True by default.
    pub skip_special_tokens: Option<bool>,
    /// Overrides keys of the checkpoint's preprocessor config.
    #[cfg_attr(test, ts(type = "Record<string, unknown> | null", optional))]
    pub mm_processor_kwargs: Option<Map<String, Value>>,
}

/// Options for a streamed answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
pub struct StreamOptions {
    /// Whether a last chunk, with no choices, reports the usage.
    pub include_usage: Option<bool>,
}

/// The form of an answer's text.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ResponseFormat {
    /// Any.
    Text,
    /// A JSON object.
    JsonObject,
    /// JSON that follows a schema.
    JsonSchema {
        /// The schema.
        json_schema: JsonSchema,
    },
}

/// A schema as OpenAI wraps it. Only `schema` and `strict` have an effect.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields = nullable))]
#[serde(deny_unknown_fields)]
pub struct JsonSchema {
    /// The JSON schema. Without one, any JSON will do.
    #[cfg_attr(test, ts(type = "Record<string, unknown>", optional))]
    pub schema: Option<Map<String, Value>>,
    /// Its name.
    pub name: Option<String>,
    /// What it is for.
    pub description: Option<String>,
    /// Whether a keyword that cannot be enforced is refused. Otherwise the answer's `warnings` name it.
    pub strict: Option<bool>,
}

const MAX_TOP_LOGPROBS: u32 = 20;
/// Each picture of a request reads the overrides anew.
const MAX_OVERRIDE_BYTES: usize = 1 << 16;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

impl ChatRequest {
    /// A request with these messages and default settings.
    pub fn new(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }

    /// Reads a request. Unknown fields are ignored, except those that would change the answer.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let bytes = json::without_mark(bytes);
        json::limit_values(bytes, json::MOST_VALUES).map_err(|fault| Error::Request(format!("the request {fault}")))?;
        let mut value: Value = serde_json::from_slice(bytes)
            .map_err(|error| Error::Request(format!("the request is not valid JSON: {error}")))?;
        let Some(fields) = value.as_object_mut() else {
            return Err(Error::Request("the request must be a JSON object with `messages`".to_owned()));
        };
        // Clients that compute a count often send it as `100.0`.
        for field in fields.values_mut() {
            if let Some(whole) = field.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15) {
                *field = (whole as i64).into();
            }
        }
        refuse_unsupported(&value)?;
        serde_path_to_error::deserialize(value).map_err(|error| {
            let place =
                if error.path().iter().len() == 0 { "the request".to_owned() } else { error.path().to_string() };
            Error::Request(format!("{place}: {:.300}", error.inner().to_string()))
        })
    }

    /// About the most memory that a request with this JSON takes once it is read.
    pub fn memory_for(bytes: &[u8]) -> usize {
        bytes.len() + 128 * json::count_values(bytes).min(json::MOST_VALUES)
    }

    /// Checks that each value is in its range.
    pub fn validate(&self) -> Result<()> {
        let within = |value: Option<f32>, most: f32| value.is_none_or(|value| (0.0..=most).contains(&value));
        let penalty = |value: Option<f32>| within(value.map(f32::abs), 2.0);
        let tools = self.tools.as_deref().unwrap_or_default();
        let names: BTreeSet<&String> = tools.iter().map(|tool| &tool.function.name).collect();
        let is_name = |name: &&String| (1..=64).contains(&name.len()) && name.chars().all(is_name_character);
        let can_choose = match &self.tool_choice {
            Some(ToolChoice::Named(name)) => names.contains(name),
            choice => *choice != Some(ToolChoice::Required) || !tools.is_empty(),
        };
        let has_content = |message: &Message| !message.content.is_empty() || message.role == Role::Assistant;
        let overrides = serde_json::to_vec(&self.mm_processor_kwargs).unwrap_or_default();
        let rules = [
            (overrides.len() <= MAX_OVERRIDE_BYTES, "mm_processor_kwargs must have at most 64 KiB"),
            (self.messages.iter().all(has_content), "messages: only one of the assistant's may lack its `content`"),
            (penalty(self.presence_penalty), "presence_penalty must be between -2 and 2"),
            (penalty(self.frequency_penalty), "frequency_penalty must be between -2 and 2"),
            (
                self.repetition_penalty.is_none_or(|factor| (0.01..=100.0).contains(&factor)),
                "repetition_penalty must be between 0.01 and 100",
            ),
            (
                self.logit_bias.iter().flatten().all(|(_, bias)| bias.abs() <= 100.0),
                "logit_bias must be between -100 and 100",
            ),
            (self.n.is_none_or(|n| (1..=128).contains(&n)), "n must be between 1 and 128"),
            (names.iter().all(is_name), "tools: a name must have 1 to 64 letters, digits, `_`, `-` or `.`"),
            (names.len() == tools.len() && tools.len() <= 128, "tools must be at most 128, with different names"),
            (can_choose, "tool_choice asks for a tool that is not in `tools`"),
            (!self.messages.is_empty(), "messages must have at least one message"),
            (self.token_limit() != Some(0), "max_tokens must be at least 1"),
            (within(self.temperature, 2.0), "temperature must be between 0 and 2"),
            (within(self.top_p, 1.0), "top_p must be between 0 and 1"),
            (within(self.min_p, 1.0), "min_p must be between 0 and 1"),
            (self.top_logprobs.unwrap_or(0) <= MAX_TOP_LOGPROBS, "top_logprobs must be at most 20"),
            (self.top_logprobs.unwrap_or(0) == 0 || self.logprobs == Some(true), "top_logprobs needs logprobs: true"),
            (self.stop.len() <= MAX_STOPS, "stop must have at most 64 strings"),
            (self.stop.iter().all(|stop| stop.len() <= MAX_STOP_BYTES), "a stop string must have at most 1024 bytes"),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err(Error::Request((*rule).to_owned())))
    }

    /// The tools that the model is told of.
    pub fn offered_tools(&self) -> &[Tool] {
        self.tools.as_deref().filter(|_| self.tool_choice != Some(ToolChoice::None)).unwrap_or_default()
    }

    pub(crate) fn wants_json(&self) -> bool {
        self.response_format.as_ref().is_some_and(|format| *format != ResponseFormat::Text)
    }

    /// Whether its answers follow a grammar.
    pub fn is_constrained(&self) -> bool {
        self.wants_json() || !self.offered_tools().is_empty()
    }

    /// The most tokens to generate, under either name.
    pub fn token_limit(&self) -> Option<u32> {
        self.max_completion_tokens.or(self.max_tokens)
    }
}

fn refuse_unsupported(request: &Value) -> Result<()> {
    // Fields of OpenAI, vLLM and llama.cpp, each with the value at which it changes nothing.
    const NEUTRAL: &str = r#"{
        "functions": [], "function_call": "none", "modalities": ["text"], "audio": null, "web_search_options": null,
        "reasoning_effort": "none", "verbosity": "medium", "best_of": 1, "use_beam_search": false, "length_penalty": 1,
        "min_tokens": 0, "ignore_eos": false, "stop_token_ids": [], "include_stop_str_in_output": false, "echo": false,
        "bad_words": [], "allowed_token_ids": null, "truncate_prompt_tokens": null, "add_generation_prompt": true,
        "continue_final_message": false, "chat_template": null, "chat_template_kwargs": {}, "guided_json": null,
        "guided_regex": null, "guided_choice": null, "guided_grammar": null, "structured_outputs": null,
        "grammar": "", "json_schema": null, "typical_p": 1, "repeat_penalty": 1, "mirostat": 0
    }"#;
    for (name, neutral) in serde_json::from_str::<Map<String, Value>>(NEUTRAL).into_iter().flatten() {
        if !(request[&name].is_null() || request[&name] == neutral) {
            return Err(Error::Unsupported(format!("`{name}`")));
        }
    }
    Ok(())
}

fn stop<'de, D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Vec<String>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(Vec::new()),
        Value::String(one) => Ok(vec![one]),
        many => serde_json::from_value(many).map_err(serde::de::Error::custom),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Detail, Image, ImageSource, Part};

    fn read(value: Value) -> Result<ChatRequest> {
        let request = ChatRequest::from_json(value.to_string().as_bytes())?;
        request.validate().map(|()| request)
    }

    #[test]
    fn the_usual_spellings_are_read() {
        let parts = json!([{"type": "image_url", "image_url": {"url": "a", "detail": "low"}}, {"type": "image_url", "image_url": "b"}]);
        let messages = json!([{"role": "developer", "content": "Hi"}, {"role": "user", "content": parts}]);
        let request =
            read(json!({"messages": messages, "model": 7, "stop": "x", "n": 1, "presence_penalty": 0.0, "seed": null}))
                .unwrap();
        let image = |url: &str, detail| Part::Image(Image { source: ImageSource::Url(url.to_owned()), detail });
        assert_eq!(request.messages[0], Message::new(Role::System, [Part::Text("Hi".to_owned())]));
        assert_eq!(request.messages[1].content, [image("a", Detail::Low), image("b", Detail::High)]);
        assert_eq!(request.stop, ["x"]);
        assert_eq!(read(json!({"messages": messages, "max_tokens": 100.0})).unwrap().max_tokens, Some(100));
    }

    #[test]
    fn a_fault_is_reported_with_its_field() {
        let faults = [
            (json!({"messages": []}), "at least one"),
            (json!({"messages": [{"role": "robot", "content": ""}]}), "messages[0].role"),
            (json!({"messages": [{"role": "user", "content": [{"type": "audio"}]}]}), "messages[0].content: part 0"),
            (json!({"temperature": "hot"}), "temperature"),
            (json!({"temperature": -1}), "temperature"),
            (json!({"max_tokens": -1}), "max_tokens"),
            (json!({"top_logprobs": 2}), "logprobs: true"),
            (json!({"messages": [{"role": "user"}]}), "`content`"),
            (json!({"n": 0}), "n must be"),
            (json!({"presence_penalty": -3}), "presence_penalty"),
            (json!({"logit_bias": {"5": 101}}), "logit_bias"),
            (json!({"response_format": {"type": "yaml"}}), "response_format"),
            (json!({"response_format": {"type": "json_schema", "json_schema": {"type": "object"}}}), "`schema`"),
            (json!({"tools": [{"type": "custom"}]}), "tools[0].type"),
            (json!({"tools": [{"function": {"name": "a b"}}]}), "a name must"),
            (json!({"tool_choice": "required"}), "tool_choice"),
            (json!({"guided_regex": "a+"}), "`guided_regex` is not supported"),
            (json!({"best_of": 2}), "`best_of` is not supported"),
        ];
        for (fields, expected) in faults {
            let mut request = json!({"messages": [{"role": "user", "content": "Hi"}]});
            request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
            let message = read(request).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
