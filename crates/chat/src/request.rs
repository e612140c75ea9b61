//! OpenAI's chat completion request.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{Error, Message, Result};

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

const MAX_TOP_LOGPROBS: u32 = 20;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

impl ChatRequest {
    /// A request with these messages and default settings.
    pub fn new(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }

    /// Reads a request. Unknown fields are ignored, except those that would change the answer.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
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

    /// Checks that each value is in its range.
    pub fn validate(&self) -> Result<()> {
        let within = |value: Option<f32>, most: f32| value.is_none_or(|value| (0.0..=most).contains(&value));
        let rules = [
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

    /// The most tokens to generate, under either name.
    pub fn token_limit(&self) -> Option<u32> {
        self.max_completion_tokens.or(self.max_tokens)
    }
}

fn refuse_unsupported(request: &Value) -> Result<()> {
    // Each field with the value at which it changes nothing.
    let fields = [
        ("n", json!(1)),
        ("best_of", json!(1)),
        ("presence_penalty", json!(0)),
        ("frequency_penalty", json!(0)),
        ("repetition_penalty", json!(1)),
        ("min_tokens", json!(0)),
        ("ignore_eos", json!(false)),
        ("stop_token_ids", json!([])),
        ("logit_bias", json!({})),
        ("response_format", json!({"type": "text"})),
        ("tools", json!([])),
        ("functions", json!([])),
        ("modalities", json!(["text"])),
        ("audio", Value::Null),
        ("web_search_options", Value::Null),
    ];
    for (name, neutral) in fields {
        let value = &request[name];
        if !(value.is_null() || *value == neutral) {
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
    use super::*;
    use crate::{Detail, Image, ImageSource, Part, Role};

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
