//! OpenAI's chat completion, whole and in chunks.

use serde::Serialize;

use crate::{ToolCall, ToolCallDelta};

/// A whole answer.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(tag = "object", rename = "chat.completion")]
#[non_exhaustive]
pub struct ChatCompletion {
    /// Identifies the answer.
    pub id: String,
    /// When it was started, in seconds since 1970.
    pub created: u64,
    /// The model, as it was named for loading.
    pub model: String,
    /// The answer's text and how it ended.
    pub choices: Vec<Choice>,
    /// Token counts.
    pub usage: Usage,
    /// How long each phase took. This is an addition to OpenAI's format.
    pub timings: Timings,
    /// What was done otherwise than the request asked. JSON has the list only if it is not empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(test, ts(as = "Option<Vec<String>>", optional))]
    pub warnings: Vec<String>,
}

/// One answer to a request.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Choice {
    /// Its place among the choices.
    pub index: u32,
    /// What the model said.
    #[cfg_attr(test, ts(type = "Reply"))]
    pub message: Reply,
    /// Present if they were asked for.
    pub logprobs: Option<Logprobs>,
    /// Why it ended.
    pub finish_reason: FinishReason,
}

/// The model's message.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(tag = "role", rename = "assistant")]
#[non_exhaustive]
pub struct Reply {
    /// Its text. A message of calls alone has none.
    pub content: Option<String>,
    /// What the model thought before it spoke, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub reasoning_content: Option<String>,
    /// The tools that it calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub tool_calls: Option<Vec<ToolCall>>,
}

impl Reply {
    /// Its text, which may be empty.
    pub fn text(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }
}

/// A piece of a streamed answer.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[serde(tag = "object", rename = "chat.completion.chunk")]
#[non_exhaustive]
pub struct ChatChunk {
    /// The same in every chunk of an answer.
    pub id: String,
    /// When the answer was started, in seconds since 1970.
    pub created: u64,
    /// The model, as it was named for loading.
    pub model: String,
    /// Empty in the chunk that reports usage.
    pub choices: Vec<ChunkChoice>,
    /// Present in the last chunk if `stream_options.include_usage` is set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<Usage>,
    /// Present with `usage`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timings: Option<Timings>,
    /// In the first chunk, what was done otherwise than the request asked. JSON has the list only if it is not empty.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(test, ts(as = "Option<Vec<String>>", optional))]
    pub warnings: Vec<String>,
}

/// What a chunk adds to a choice.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct ChunkChoice {
    /// The choice's place.
    pub index: u32,
    /// The new text.
    pub delta: Delta,
    /// Those of the new tokens, if they were asked for.
    pub logprobs: Option<Logprobs>,
    /// Present in the choice's last chunk.
    pub finish_reason: Option<FinishReason>,
}

/// New parts of the model's message.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS), ts(optional_fields))]
#[non_exhaustive]
pub struct Delta {
    /// `assistant`, in the first chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(type = r#""assistant""#, optional))]
    pub role: Option<&'static str>,
    /// Text to append. It never ends inside a character.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<String>,
    /// Text to append to the model's thoughts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reasoning_content: Option<String>,
    /// New parts of calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<Vec<ToolCallDelta>>,
}

/// Why an answer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FinishReason {
    /// The model gave a stop token, or a stop string appeared.
    Stop,
    /// `max_tokens` or the context was reached.
    Length,
    /// The model called tools.
    ToolCalls,
}

/// The model's own distribution, before temperature and filters.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Logprobs {
    /// An entry for each generated token, a final stop token included.
    pub content: Vec<TokenLogprob>,
}

/// A generated token, and the most likely tokens in its place.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct TokenLogprob {
    /// The token that was generated.
    #[serde(flatten)]
    pub chosen: Logprob,
    /// The most likely tokens, best first.
    pub top_logprobs: Vec<Logprob>,
}

/// A token's log probability.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Logprob {
    /// Its text, with U+FFFD for a part of a character.
    pub token: String,
    /// The natural logarithm of its probability.
    pub logprob: f32,
    /// Its exact bytes.
    pub bytes: Vec<u8>,
}

/// Token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Usage {
    /// Tokens in the prompt, those of pictures included.
    pub prompt_tokens: u32,
    /// Tokens generated for all choices, a final stop token included.
    pub completion_tokens: u32,
    /// Their sum.
    pub total_tokens: u32,
    /// What the prompt's tokens cost.
    pub prompt_tokens_details: PromptTokensDetails,
    /// Present if the model has thought.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub completion_tokens_details: Option<CompletionTokensDetails>,
}

/// A part of [`Usage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct CompletionTokensDetails {
    /// The generated tokens that were thoughts, or their markers.
    pub reasoning_tokens: u32,
}

/// A part of [`Usage`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct PromptTokensDetails {
    /// Tokens at the prompt's start that the previous request had left in the cache.
    pub cached_tokens: u32,
}

/// Wall-clock milliseconds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Timings {
    /// Decoding, resizing and encoding the pictures.
    pub picture_ms: f64,
    /// From then until the first token.
    pub prefill_ms: f64,
    /// From the first token to the last.
    pub decode_ms: f64,
}
