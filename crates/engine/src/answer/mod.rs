//! Answering a chat request.

mod bans;
mod choice;
mod defaults;
mod generation_config;
mod logprobs;

use ocellus_chat::{ChatChunk, ChatCompletion, ChatRequest, PromptTokensDetails, Timings, Usage};

use crate::engine::Loaded;
use crate::panics::contain_future;
use crate::storage::Stamp;
use crate::{Cancel, Clock, Engine, ErrorCode, Result};
use choice::Chooser;
pub(crate) use defaults::Defaults;
pub(crate) use generation_config::GenerationConfig;

/// What is settled about an answer before any work on it.
struct Order {
    /// Its chunk without content.
    blank: ChatChunk,
    /// A number that no other answer has.
    unique: u64,
    /// Whether the completion has the log probabilities too, beside the chunks.
    keeps_logprobs: bool,
}

impl Engine {
    /// Answers a request. `on_chunk` gets the answer piece by piece, and none before the first token,
    /// so a refusal comes before any chunk. After an error the engine takes further requests.
    pub async fn chat(
        &mut self,
        request: &ChatRequest,
        cancel: &Cancel,
        mut on_chunk: impl FnMut(ChatChunk),
    ) -> Result<ChatCompletion> {
        self.answer(request, true, cancel, &mut on_chunk).await
    }

    /// The same as [`Engine::chat`], for a caller that only wants the chunks. Their log probabilities are not kept.
    pub async fn stream(
        &mut self,
        request: &ChatRequest,
        cancel: &Cancel,
        mut on_chunk: impl FnMut(ChatChunk),
    ) -> Result<()> {
        self.answer(request, false, cancel, &mut on_chunk).await.map(drop)
    }

    async fn answer(
        &mut self,
        request: &ChatRequest,
        keeps_logprobs: bool,
        cancel: &Cancel,
        on_chunk: &mut dyn FnMut(ChatChunk),
    ) -> Result<ChatCompletion> {
        request.validate()?;
        cancel.check()?;
        self.answers += 1;
        let (clock, model) = (self.platform.clock.clone(), self.info().model.clone());
        let unique = Stamp::default().with_numbers([clock.now().to_bits(), self.answers]).value();
        let (id, created) = (format!("chatcmpl-{unique:016x}"), (clock.now() / 1000.0) as u64);
        let blank =
            ChatChunk { id, created, model, choices: Vec::new(), usage: None, timings: None, warnings: Vec::new() };

        let loaded = self.ready(cancel).await?;
        let order = Order { blank, unique, keeps_logprobs };
        let outcome = contain_future(loaded.answer(request, order, &*clock, cancel, on_chunk)).await;
        let spoils_caches = |code| matches!(code, ErrorCode::GpuFailure | ErrorCode::OutOfMemory | ErrorCode::Internal);
        if outcome.as_ref().is_err_and(|error| spoils_caches(error.code)) {
            loaded.runner.forget();
            // Commands that were queued behind the failure fail too, and must not be blamed on the next request.
            _ = loaded.runner.gpu.flush().await;
        }
        outcome
    }
}

impl Loaded {
    async fn answer(
        &self,
        request: &ChatRequest,
        order: Order,
        clock: &dyn Clock,
        cancel: &Cancel,
        on_chunk: &mut dyn FnMut(ChatChunk),
    ) -> Result<ChatCompletion> {
        let runner = &self.runner;
        let prompt = self.prompter.prompt(&runner.model, request, runner.plan.context)?;
        runner.check_room(&prompt.pictures)?;
        let mut chooser = Chooser::new(self, request, &prompt.ids, &order)?;
        let (blank, warnings) = (order.blank, [&prompt.warnings, chooser.warnings()].concat());

        let (resume, start) = (runner.resume(&prompt.ids, &prompt.pictures), clock.now());
        let embeddings = runner.encode(&prompt.pictures, &resume.wanted, cancel).await?;
        let encoded = clock.now();
        let span = runner.prefill(&prompt.ids, &prompt.pictures, &embeddings, chooser.limit, cancel).await?;
        drop(embeddings);

        let (mut choices, mut completion_tokens, mut first_token) = (Vec::new(), 0, None);
        for index in 0..request.n.unwrap_or(1) {
            let mut send = |choice| {
                let warnings = if first_token.is_none() { warnings.clone() } else { Vec::new() };
                first_token.get_or_insert_with(|| clock.now());
                on_chunk(ChatChunk { choices: vec![choice], warnings, ..blank.clone() });
            };
            let (choice, tokens) = chooser.generate(index, span, cancel, &mut send).await?;
            choices.push(choice);
            completion_tokens += tokens;
        }

        let (prompt_tokens, first_token) = (prompt.ids.len() as u32, first_token.unwrap_or(encoded));
        let usage = Usage {
            prompt_tokens,
            completion_tokens,
            total_tokens: prompt_tokens + completion_tokens,
            prompt_tokens_details: PromptTokensDetails { cached_tokens: resume.start },
        };
        let timings = Timings {
            picture_ms: encoded - start,
            prefill_ms: first_token - encoded,
            decode_ms: clock.now() - first_token,
        };
        if request.stream_options.is_some_and(|options| options.include_usage == Some(true)) {
            on_chunk(ChatChunk { usage: Some(usage), timings: Some(timings), ..blank.clone() });
        }
        let ChatChunk { id, created, model, .. } = blank;
        Ok(ChatCompletion { id, created, model, choices, usage, timings, warnings })
    }
}
