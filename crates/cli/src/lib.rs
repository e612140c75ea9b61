//! Runs vision-language and text models on your own GPU or CPU, straight from the published checkpoint.
//!
//! The calls are `async`, and work with any executor. Diagnostics go to the `log` crate.
//!
//! ```no_run
//! use ocellus::chat::{ChatRequest, Detail, Image, ImageSource, Message, Part, Role};
//! use ocellus::{Cancel, Engine, LoadOptions};
//!
//! # pollster::block_on(async {
//! let platform = ocellus::platform("HuggingFaceTB/SmolVLM-256M-Instruct")?;
//! let engine = Engine::load(&platform, &LoadOptions::default(), &|_| {}).await?;
//! let image = Image { source: ImageSource::Bytes(std::fs::read("cat.png")?), detail: Detail::Low };
//! let question = Message::new(Role::User, [Part::Image(image), Part::Text("What is this?".into())]);
//! let answer = engine.chat(&ChatRequest::new(vec![question]), &Cancel::default(), |_| {}).await?;
//! println!("{}", answer.choices[0].message.text());
//! # Ok::<(), Box<dyn std::error::Error>>(()) });
//! ```

/// Compiles the example in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

mod call;
mod engine;
mod platform;

pub use engine::{Engine, inspect};
pub use ocellus_engine::{
    AdapterReport, Cancel, Error, ErrorCode, Event, Inspection, Limits, LoadOptions, MemoryReport, PictureReport,
    Progress, PromptReport, Quant, Result, Stage, TileReport, VideoSampling,
};
pub use ocellus_plan::DeviceKind as Device;
pub use platform::{Platform, platform};

/// Requests and answers, in the shapes of OpenAI's APIs.
pub mod chat {
    pub use ocellus_engine::chat::{
        BoundingBox, ChatChunk, ChatCompletion, ChatRequest, Choice, ChunkChoice, CompletionTokensDetails, Delta,
        Detail, Embedding, EmbeddingInput, EmbeddingRequest, EmbeddingUsage, Embeddings, FinishReason, FunctionCall,
        FunctionDefinition, FunctionDelta, Image, ImageSource, JsonSchema, Logprob, Logprobs, Message, Part,
        PromptTokensDetails, Reply, ResponseFormat, Role, StreamOptions, Timings, TokenLogprob, Tool, ToolCall,
        ToolCallDelta, ToolChoice, ToolKind, Usage, Video, parse_boxes, parse_scaled_boxes,
    };
}
