//! Answering a chat request, or one for embeddings.

mod bans;
mod choice;
mod embedder;
mod logprobs;
mod several;

use std::cell::{Cell, RefCell};

use futures_util::future::LocalBoxFuture;
use ocellus_chat::{ChatChunk, ChatCompletion, ChatRequest, Timings, Usage};

use crate::prompt::{Defaults, Prompter};
use crate::run::Runner;
use crate::{Cancel, Clock, Result};
use choice::Chooser;
pub(crate) use embedder::Embedder;
use several::Answers;

/// A model on its device, with all that turns a request into its answer.
pub(crate) struct Answerer {
    pub runner: Runner,
    pub prompter: Prompter,
    pub defaults: Defaults,
}

/// What is settled about an answer before any work on it.
pub(crate) struct Order {
    /// Its chunk without content.
    pub blank: ChatChunk,
    /// A number that no other answer has.
    pub unique: u64,
    /// Whether the completion has the log probabilities too, beside the chunks.
    pub keeps_logprobs: bool,
}

impl Answerer {
    /// The future is boxed, or else each crate that awaits an answer would compile all of it again.
    pub fn answer<'a>(
        &'a self,
        request: &'a ChatRequest,
        order: Order,
        clock: &'a dyn Clock,
        cancel: &'a Cancel,
        on_chunk: &'a mut dyn FnMut(ChatChunk),
    ) -> LocalBoxFuture<'a, Result<ChatCompletion>> {
        Box::pin(self.run(request, order, clock, cancel, on_chunk))
    }

    async fn run(
        &self,
        request: &ChatRequest,
        order: Order,
        clock: &dyn Clock,
        cancel: &Cancel,
        on_chunk: &mut dyn FnMut(ChatChunk),
    ) -> Result<ChatCompletion> {
        let runner = &self.runner;
        let (request, page_warnings) = self.prompter.with_pages(request, cancel).await?;
        let request = &*request;
        // The prompt and the chooser may each wait for a module to be fetched.
        let prompt = cancel.guard(self.prompter.prompt(&runner.model, request, runner.plan.context)).await?;
        runner.check_room(&prompt.items, &prompt.pictures)?;
        let chooser = cancel.guard(Chooser::new(self, request, &prompt.ids, &order)).await?;
        let blank = order.blank;
        let warnings = [&page_warnings, &prompt.warnings, chooser.warnings()].concat();

        let (seat, resume) = runner.seat(cancel.wait_for(runner.vacancy()).await?, &prompt).await?;
        let start = clock.now();
        let embeddings = runner.encode(&prompt.pictures, &resume.wanted, cancel).await?;
        let encoded = clock.now();
        let prefilled = seat.prefill(&prompt.items, &prompt.pictures, &embeddings, cancel).await?;
        drop(embeddings);

        let first_token = Cell::new(None);
        let on_chunk = RefCell::new(on_chunk);
        let send = |choice| {
            let mut chunk = blank.clone();
            chunk.choices.push(choice);
            if first_token.get().is_none() {
                chunk.warnings.clone_from(&warnings);
                first_token.set(Some(clock.now()));
            }
            on_chunk.borrow_mut()(chunk);
        };
        let answers = Answers::new(runner, &prompt, &chooser, request.n.unwrap_or(1), cancel, &send);
        let (choices, completion_tokens) = answers.generate(seat, prefilled).await?;

        let usage =
            Usage::new(prompt.ids.len() as u32, resume.start, completion_tokens, chooser.reasoning_tokens.get());
        let timings = Timings::between(start, encoded, first_token.get().unwrap_or(encoded), clock.now());
        if request.stream_options.is_some_and(|options| options.include_usage == Some(true)) {
            let mut last = blank.clone();
            last.usage = Some(usage);
            last.timings = Some(timings);
            on_chunk.borrow_mut()(last);
        }
        Ok(blank.complete(choices, usage, timings, warnings))
    }
}
