//! Everything between an OpenAI chat request and token ids, in both directions. No GPU.
//!
//! This crate is internal to Ocellus, and changes freely. Programs use the `ocellus` crate.

mod answer;
mod assembly;
mod bounded;
mod boxes;
mod calls;
mod embeddings;
mod form;
mod message;
mod python_json;
mod reply;
mod request;
mod response;
mod responses;
mod shield;
mod spellings;
mod splitter;
mod template;
mod thoughts;
mod tokenizer;
mod tool;
#[cfg(test)]
mod typescript;

pub use answer::AnswerText;
pub use boxes::{BoundingBox, parse_boxes, parse_scaled_boxes};
pub use calls::{Syntax, ToolFormat, Turn, TurnPart};
pub use embeddings::{Embedding, EmbeddingInput, EmbeddingRequest, EmbeddingUsage, Embeddings};
pub use form::{AnswerForm, Lexicon, Schema};
pub use message::{Detail, Image, ImageSource, Message, Part, Role, Video};
pub use reply::ReplyBuilder;
pub use request::{ChatRequest, JsonSchema, ResponseFormat, StreamOptions};
pub use response::{
    ChatChunk, ChatCompletion, Choice, ChunkChoice, CompletionTokensDetails, Delta, FinishReason, Logprob, Logprobs,
    PromptTokensDetails, Reply, Timings, TokenLogprob, Usage,
};
pub use responses::{Responder, Responses};
pub use shield::{Shield, Strength};
pub use splitter::{Piece, Recipe, Splitter};
pub use template::Template;
pub use thoughts::{Meaning, Thinking, ThoughtFormat};
pub use tokenizer::{Tokenizer, TokenizerDraft};
pub use tool::{FunctionCall, FunctionDefinition, FunctionDelta, Tool, ToolCall, ToolCallDelta, ToolChoice, ToolKind};

/// Why a request, a template or a tokenizer cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
pub enum Error {
    /// The request is malformed.
    #[error("{0}")]
    Request(String),
    /// The request asks for something that would change the answer and is not supported.
    #[error("{0} is not supported; leave it out")]
    Unsupported(String),
    /// What is given as a picture is none.
    #[error("{0}")]
    Picture(String),
    /// The messages are far longer than any context.
    #[error("{0}")]
    TooLong(String),
    /// A file of the checkpoint is at fault.
    #[error("{0}")]
    Checkpoint(String),
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;
