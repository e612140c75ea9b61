//! Answering a chat request.

mod choice;
mod defaults;
mod logprobs;

use ocellus_chat::{ChatChunk, ChatCompletion, ChatRequest, PromptTokensDetails, Timings, Usage};

use crate::engine::Loaded;
use crate::storage::Stamp;
use crate::{Cancel, Clock, Engine, ErrorCode, Result};
use choice::Chooser;
pub(crate) use defaults::Defaults;

impl Engine {
    /// Answers a request. `on_chunk` gets the answer piece by piece, and none before the first token,
    /// so a refusal comes before any chunk. After an error the engine takes further requests.
    pub async fn chat(
        &mut self,
        request: &ChatRequest,
        cancel: &Cancel,
        mut on_chunk: impl FnMut(ChatChunk),
    ) -> Result<ChatCompletion> {
        request.validate()?;
        cancel.check()?;
        self.answers += 1;
        let (clock, model) = (self.platform.clock.clone(), self.info().model.clone());
        let unique = Stamp::default().with_numbers([clock.now().to_bits(), self.answers]).value();
        let (id, created) = (format!("chatcmpl-{unique:016x}"), (clock.now() / 1000.0) as u64);
        let blank = ChatChunk { id, created, model, choices: Vec::new(), usage: None, timings: None };

        let loaded = self.ready(cancel).await?;
        let outcome = loaded.answer(request, (blank, unique), &*clock, cancel, &mut on_chunk).await;
        if outcome.as_ref().is_err_and(|error| matches!(error.code, ErrorCode::GpuFailure | ErrorCode::OutOfMemory)) {
            loaded.runner.forget();
            // Commands that were queued behind the failure fail too, and must not be blamed on the next request.
            _ = loaded.runner.gpu.flush().await;
        }
        outcome
    }
}

impl Loaded {
    /// `blank` is the answer's chunk without content, and `unique` a number that no other answer has.
    async fn answer(
        &self,
        request: &ChatRequest,
        (blank, unique): (ChatChunk, u64),
        clock: &dyn Clock,
        cancel: &Cancel,
        on_chunk: &mut dyn FnMut(ChatChunk),
    ) -> Result<ChatCompletion> {
        let runner = &self.runner;
        let prompt = self.prompter.prompt(&runner.model, request, runner.plan.context)?;
        runner.check_room(&prompt.pictures)?;
        let chooser = Chooser::new(self, request, &prompt.ids, unique)?;

        let (resume, start) = (runner.resume(&prompt.ids, &prompt.pictures), clock.now());
        let embeddings = runner.encode(&prompt.pictures, &resume.wanted, cancel).await?;
        let (encoded, limit) = (clock.now(), request.token_limit().unwrap_or(u32::MAX));
        let span = runner.prefill(&prompt.ids, &prompt.pictures, &embeddings, limit, cancel).await?;
        drop(embeddings);

        let (mut choices, mut completion_tokens, mut first_token) = (Vec::new(), 0, None);
        for index in 0..request.n.unwrap_or(1) {
            let mut send = |choice| {
                first_token.get_or_insert_with(|| clock.now());
                on_chunk(ChatChunk { choices: vec![choice], ..blank.clone() });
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
        Ok(ChatCompletion { id: blank.id, created: blank.created, model: blank.model, choices, usage, timings })
    }
}
