//! OpenAI's chat completion request.

use std::collections::{BTreeMap, HashSet};

use ocellus_formats::json;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::spellings::{self, Fields};
use crate::tool::is_name_character;
use crate::{Detail, Error, Message, Part, Result, Role, Tool, ToolChoice};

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
    /// Further tokens that end the answer.
    pub stop_token_ids: Option<Vec<u32>>,
    /// Nothing ends the answer before it has so many tokens.
    pub min_tokens: Option<u32>,
    /// Whether the answer goes on past the model's own stop tokens.
    pub ignore_eos: Option<bool>,
    /// Whether the answer goes on from the text of the last message, rather than starting a turn.
    pub continue_final_message: Option<bool>,
    /// Whether the prompt ends by starting the assistant's turn. True by default.
    pub add_generation_prompt: Option<bool>,
    /// Variables for the chat template.
    #[cfg_attr(test, ts(type = "Record<string, unknown> | null", optional))]
    pub chat_template_kwargs: Option<Map<String, Value>>,
    /// `none` switches thinking off, and any other value on, unless `chat_template_kwargs` has `enable_thinking`.
    pub reasoning_effort: Option<String>,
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
#[non_exhaustive]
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
const OWN_VARIABLES: [&str; 3] = ["messages", "tools", "add_generation_prompt"];
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

impl ChatRequest {
    /// A request with these messages and default settings.
    pub fn new(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }

    /// Whether `reasoning_effort` asks for thoughts, if it is given.
    #[doc(hidden)]
    pub fn wants_thoughts(&self) -> Option<bool> {
        self.reasoning_effort.as_ref().map(|effort| effort != "none")
    }

    /// The variables that it gives the chat template.
    #[doc(hidden)]
    pub fn template_variables(&self) -> Map<String, Value> {
        let mut variables = self.chat_template_kwargs.clone().unwrap_or_default();
        if let Some(wanted) = self.wants_thoughts() {
            variables.entry("enable_thinking").or_insert(wanted.into());
        }
        variables
    }

    /// Reads a request, in OpenAI's spelling or another client's. Unknown fields are ignored, except those that would
    /// change the answer.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        Self::from_json_at(bytes, Detail::High)
    }

    /// The same, with `usual_detail` for the pictures that name none.
    pub fn from_json_at(bytes: &[u8], usual_detail: Detail) -> Result<Self> {
        Self::from_fields(read_fields(bytes)?, usual_detail)
    }

    pub(crate) fn from_fields(mut fields: Fields, usual_detail: Detail) -> Result<Self> {
        spellings::rewrite(&mut fields, usual_detail)?;
        serde_path_to_error::deserialize(Value::Object(fields)).map_err(|error| {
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
        let names: HashSet<&String> = tools.iter().map(|tool| &tool.function.name).collect();
        let is_name = |name: &&String| (1..=64).contains(&name.len()) && name.chars().all(is_name_character);
        let can_choose = match &self.tool_choice {
            Some(ToolChoice::Named(name)) => names.contains(name),
            choice => *choice != Some(ToolChoice::Required) || !tools.is_empty(),
        };
        let has_content = |message: &Message| !message.content.is_empty() || message.role == Role::Assistant;
        let overrides = serde_json::to_vec(&self.mm_processor_kwargs).unwrap_or_default();
        let variables = serde_json::to_vec(&self.chat_template_kwargs).unwrap_or_default();
        let sets_own_variable =
            self.chat_template_kwargs.iter().flatten().any(|(name, _)| OWN_VARIABLES.contains(&name.as_str()));
        let ends_in_text = self.messages.last().is_some_and(|last| {
            last.tool_calls.as_ref().is_none_or(Vec::is_empty)
                && !matches!(last.content.last(), Some(Part::Image(_) | Part::Video(_)))
        });
        let mut parts = self.messages.iter().flat_map(|message| &message.content);
        let has_faulty_video = parts.any(|part| matches!(part, Part::Video(video) if !video.is_valid()));
        let rules = [
            (!has_faulty_video, "a video needs at least one frame, and an fps above 0 and up to 1000"),
            (variables.len() <= MAX_OVERRIDE_BYTES, "chat_template_kwargs must have at most 64 KiB"),
            (!sets_own_variable, "chat_template_kwargs must not set messages, tools or add_generation_prompt"),
            (!self.continues() || ends_in_text, "continue_final_message needs a last message that ends in text"),
            (
                !self.continues() || self.add_generation_prompt != Some(true),
                "continue_final_message and add_generation_prompt cannot both be true",
            ),
            (!(self.continues() && self.wants_json()), "continue_final_message cannot go with a response_format"),
            (
                self.min_tokens.zip(self.token_limit()).is_none_or(|(least, most)| least <= most),
                "min_tokens must be at most max_tokens",
            ),
            (
                self.stop_token_ids.as_ref().is_none_or(|ids| ids.len() <= 1024),
                "stop_token_ids must have at most 1024 ids",
            ),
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

    /// Whether the answer goes on from the last message.
    pub fn continues(&self) -> bool {
        self.continue_final_message == Some(true)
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

/// The top-level fields of a request's JSON.
pub(crate) fn read_fields(bytes: &[u8]) -> Result<Fields> {
    let bytes = json::without_mark(bytes);
    json::limit_values(bytes, json::MOST_VALUES).map_err(|fault| Error::Request(format!("the request {fault}")))?;
    let text =
        str::from_utf8(bytes).map_err(|_| Error::Request("the request is not UTF-8; save it as that".to_owned()))?;
    match serde_json::from_str(text) {
        Ok(Value::Object(fields)) => Ok(fields),
        Ok(_) => Err(Error::Request("the request must be a JSON object".to_owned())),
        Err(error) => Err(Error::Request(format!("the request is not valid JSON: {error}"))),
    }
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
    use crate::{Image, ImageSource};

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
            (json!({"max_tokens": -3}), "max_tokens"),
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
