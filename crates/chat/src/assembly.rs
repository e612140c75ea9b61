//! How the engine puts an answer together. Its types may gain fields, so no other crate can write them as literals.
//!
//! These functions are hidden from the documentation, since programs only read answers.

use crate::{
    ChatChunk, ChatCompletion, Choice, ChunkChoice, CompletionTokensDetails, Delta, FinishReason, Logprob, Logprobs,
    PromptTokensDetails, Reply, Timings, TokenLogprob, Usage,
};

#[doc(hidden)]
impl ChatChunk {
    /// A chunk with nothing in it.
    pub fn blank(id: String, created: u64, model: String) -> Self {
        Self { id, created, model, choices: Vec::new(), usage: None, timings: None, warnings: Vec::new() }
    }

    /// The whole answer that this is a chunk of.
    pub fn complete(
        self,
        choices: Vec<Choice>,
        usage: Usage,
        timings: Timings,
        warnings: Vec<String>,
    ) -> ChatCompletion {
        ChatCompletion { id: self.id, created: self.created, model: self.model, choices, usage, timings, warnings }
    }
}

#[doc(hidden)]
impl Choice {
    pub fn new(index: u32, message: Reply, logprobs: Option<Logprobs>, finish_reason: FinishReason) -> Self {
        Self { index, message, logprobs, finish_reason }
    }
}

#[doc(hidden)]
impl ChunkChoice {
    pub fn new(index: u32, delta: Delta, logprobs: Option<Logprobs>, finish_reason: Option<FinishReason>) -> Self {
        Self { index, delta, logprobs, finish_reason }
    }
}

#[doc(hidden)]
impl Delta {
    /// The start of an answer.
    pub fn first(content: Option<String>) -> Self {
        Self { role: Some("assistant"), content, ..Self::default() }
    }
}

#[doc(hidden)]
impl Logprobs {
    /// Those of one token.
    pub fn one(chosen: Logprob, top_logprobs: Vec<Logprob>) -> Self {
        Self { content: vec![TokenLogprob { chosen, top_logprobs }] }
    }
}

#[doc(hidden)]
impl Logprob {
    pub fn new(bytes: Vec<u8>, logprob: f32) -> Self {
        Self { token: String::from_utf8_lossy(&bytes).into_owned(), logprob, bytes }
    }
}

#[doc(hidden)]
impl Usage {
    pub fn new(prompt_tokens: u32, cached_tokens: u32, completion_tokens: u32, reasoning_tokens: u32) -> Self {
        let total_tokens = prompt_tokens + completion_tokens;
        let prompt_tokens_details = PromptTokensDetails { cached_tokens };
        let completion_tokens_details = (reasoning_tokens > 0).then_some(CompletionTokensDetails { reasoning_tokens });
        Self { prompt_tokens, completion_tokens, total_tokens, prompt_tokens_details, completion_tokens_details }
    }
}

#[doc(hidden)]
impl Timings {
    /// From the times at which the work began, the pictures were encoded, the first token came, and the last.
    pub fn between(start: f64, encoded: f64, first_token: f64, end: f64) -> Self {
        Self { picture_ms: encoded - start, prefill_ms: first_token - encoded, decode_ms: end - first_token }
    }
}
