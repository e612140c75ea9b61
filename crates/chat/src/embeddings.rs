//! OpenAI's request for embeddings, in which an input may also be a picture, and its answer.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::request::read_fields;
use crate::spellings::take;
use crate::{Detail, Error, Image, ImageSource, Result};

/// As in OpenAI's API.
const MOST_INPUTS: usize = 2048;

/// What to turn into vectors.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct EmbeddingRequest {
    /// The texts and pictures.
    pub input: Vec<EmbeddingInput>,
    /// The length that the vectors must have. A model whose vectors have another refuses the request.
    pub dimensions: Option<u32>,
    /// Whether the answer's JSON has each vector as little-endian `f32` in base64.
    #[doc(hidden)]
    pub wants_base64: bool,
}

/// What one vector is made of.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum EmbeddingInput {
    /// A text. What the model has no room for is cut off, with a warning.
    Text(String),
    /// A picture. Its `detail` has no effect.
    Image(Image),
}

fn refusal(message: &str) -> Error {
    Error::Request(message.to_owned())
}

impl EmbeddingRequest {
    /// A request for the vectors of these.
    pub fn new(input: impl IntoIterator<Item = EmbeddingInput>) -> Self {
        Self { input: input.into_iter().collect(), ..Self::default() }
    }

    /// Reads a request. Unknown fields are ignored.
    pub fn from_json(bytes: &[u8]) -> Result<Self> {
        let mut fields = read_fields(bytes)?;
        let items = match take(&mut fields, "input") {
            Some(Value::Array(items)) => items,
            item => item.into_iter().collect(),
        };
        let wants_base64 = match take(&mut fields, "encoding_format") {
            Some(format) if format != "float" && format != "base64" => {
                return Err(refusal(r#"encoding_format must be "float" or "base64""#));
            }
            format => format.is_some_and(|format| format == "base64"),
        };
        let whole = |given: Value| given.as_u64().and_then(|number| u32::try_from(number).ok());
        let dimensions = take(&mut fields, "dimensions").map(whole);
        let dimensions = dimensions.map(|whole| whole.ok_or_else(|| refusal("dimensions must be a whole number")));
        let input = (0..).zip(items).map(|(index, item)| EmbeddingInput::read(index, item)).collect::<Result<_>>()?;
        Ok(Self { input, dimensions: dimensions.transpose()?, wants_base64 })
    }

    /// Checks the number of inputs.
    pub fn validate(&self) -> Result<()> {
        match self.input.len() {
            1..=MOST_INPUTS => Ok(()),
            count => Err(Error::Request(format!("input must have 1 to {MOST_INPUTS} texts or pictures, not {count}"))),
        }
    }

    /// Its pictures.
    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.input.iter().filter_map(|input| if let EmbeddingInput::Image(image) = input { Some(image) } else { None })
    }

    /// The same, to put their contents in the place of their addresses.
    pub fn images_mut(&mut self) -> impl Iterator<Item = &mut Image> {
        self.input
            .iter_mut()
            .filter_map(|input| if let EmbeddingInput::Image(image) = input { Some(image) } else { None })
    }
}

impl EmbeddingInput {
    fn read(index: usize, item: Value) -> Result<Self> {
        let fault = match item {
            Value::String(text) => return Ok(Self::Text(text)),
            Value::Object(mut fields) => match (take(&mut fields, "image"), take(&mut fields, "text")) {
                (Some(Value::String(url)), None) => {
                    return Ok(Self::Image(Image { source: ImageSource::Url(url), detail: Detail::High }));
                }
                (None, Some(Value::String(text))) => return Ok(Self::Text(text)),
                _ => r#"must be a text, or {"image": URL}"#,
            },
            Value::Array(_) | Value::Number(_) => {
                "is token ids, which would be another model's; send the text (in LangChain, set check_embedding_ctx_length=False)"
            }
            _ => r#"must be a text, or {"image": URL}"#,
        };
        Err(Error::Request(format!("input[{index}] {fault}")))
    }
}

/// The vectors for a request. Those of texts and of pictures share one space, so a dot product compares any two.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Embeddings {
    /// Always `list`.
    #[cfg_attr(test, ts(type = r#""list""#))]
    pub object: &'static str,
    /// The model's name.
    pub model: String,
    /// One for each input, in their order.
    pub data: Vec<Embedding>,
    /// The work that they took.
    pub usage: EmbeddingUsage,
    /// What was done otherwise than the request asked. JSON has the list only if it is not empty.
    #[cfg_attr(test, ts(as = "Option<Vec<String>>", optional))]
    pub warnings: Vec<String>,
}

/// The vector for one input.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct Embedding {
    /// Always `embedding`.
    #[cfg_attr(test, ts(type = r#""embedding""#))]
    pub object: &'static str,
    /// The input's place in the request.
    pub index: u32,
    /// Its values. It has the length 1.
    pub embedding: Vec<f32>,
}

/// The rows that went through the model: each text's with its padding, and each picture's patches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct EmbeddingUsage {
    /// Their number.
    pub prompt_tokens: u32,
    /// The same.
    pub total_tokens: u32,
}

impl Embeddings {
    #[doc(hidden)]
    pub fn new(model: String, vectors: Vec<Vec<f32>>, tokens: u32, warnings: Vec<String>) -> Self {
        let data = (0..).zip(vectors).map(|(index, embedding)| Embedding { object: "embedding", index, embedding });
        let usage = EmbeddingUsage { prompt_tokens: tokens, total_tokens: tokens };
        Self { object: "list", model, data: data.collect(), usage, warnings }
    }

    /// OpenAI's JSON for it, in the encoding that its request asked for.
    pub fn to_json(&self, request: &EmbeddingRequest) -> Value {
        let entry = |Embedding { object, index, embedding }: &Embedding| {
            let embedding: Value = match request.wants_base64 {
                true => BASE64_STANDARD
                    .encode(embedding.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<u8>>())
                    .into(),
                false => embedding.iter().copied().collect(),
            };
            json!({"object": object, "index": index, "embedding": embedding})
        };
        let usage = json!({"prompt_tokens": self.usage.prompt_tokens, "total_tokens": self.usage.total_tokens});
        let mut all = json!({"object": self.object, "model": self.model, "usage": usage});
        all["data"] = self.data.iter().map(entry).collect();
        if !self.warnings.is_empty() {
            all["warnings"] = self.warnings.clone().into();
        }
        all
    }
}
