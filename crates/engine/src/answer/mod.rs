//! Answering a chat request.

mod defaults;
mod logprobs;

use ocellus_chat::{
    AnswerText, ChatChunk, ChatCompletion, ChatRequest, Choice, ChunkChoice, Delta, FinishReason, Logprobs, Reply,
    Timings, Usage,
};

use crate::storage::Stamp;
use crate::{Cancel, Engine, Result};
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
        let (runner, tokenizer, start) = (&self.runner, &self.prompter.tokenizer, self.clock.now());
        let unique = Stamp::default().with_numbers([start.to_bits(), self.answers]).value();
        let (id, created, model) =
            (format!("chatcmpl-{unique:016x}"), (start / 1000.0) as u64, self.info().model.clone());
        let chunk =
            |choices| ChatChunk { id: id.clone(), created, model: model.clone(), choices, usage: None, timings: None };

        let prompt = self.prompter.prompt(&runner.model, request, runner.plan.context)?;
        runner.check_room(&prompt.pictures)?;
        let (prompt_tokens, prepared) = (prompt.ids.len() as u32, self.clock.now());
        let mut pictures = Vec::new();
        for picture in &prompt.pictures {
            pictures.push(runner.encode(picture, cancel).await?);
        }
        let encoded = self.clock.now();
        let limit = request.token_limit().unwrap_or(u32::MAX);
        let last_span = runner.prefill(&prompt.ids, &pictures, limit, cancel).await?;

        let mut all_logprobs = (request.logprobs == Some(true)).then(Logprobs::default);
        let sampling = self.defaults.sampling(request, unique);
        let mut generation = runner.generate(last_span, limit, sampling, all_logprobs.is_some());
        let mut text = AnswerText::new(tokenizer, &request.stop, request.skip_special_tokens != Some(false));
        let (mut content, mut completion_tokens, mut first_token) = (String::new(), 0, encoded);
        let finish_reason = loop {
            cancel.check()?;
            let Some((token, logits)) = generation.next().await? else { break FinishReason::Length };
            if completion_tokens == 0 {
                first_token = self.clock.now();
                let delta = Delta { role: Some("assistant"), content: Some(String::new()) };
                on_chunk(chunk(vec![ChunkChoice { delta, ..Default::default() }]));
            }
            completion_tokens += 1;
            let ends = self.defaults.stop_tokens.contains(&token);
            let piece = if ends { String::new() } else { text.push(token) };
            content.push_str(&piece);
            let logprobs = all_logprobs.as_mut().map(|all| {
                let entry = logprobs::entry(tokenizer, &logits, token, request.top_logprobs.unwrap_or(0) as usize);
                all.content.push(entry.clone());
                Logprobs { content: vec![entry] }
            });
            if !piece.is_empty() || logprobs.is_some() {
                on_chunk(chunk(vec![ChunkChoice {
                    delta: Delta { role: None, content: Some(piece) },
                    logprobs,
                    ..Default::default()
                }]));
            }
            if ends || text.stopped() {
                break FinishReason::Stop;
            }
        };

        let rest = text.finish();
        content.push_str(&rest);
        let delta = Delta { role: None, content: Some(rest).filter(|rest| !rest.is_empty()) };
        on_chunk(chunk(vec![ChunkChoice { delta, finish_reason: Some(finish_reason), ..Default::default() }]));
        let usage = Usage { prompt_tokens, completion_tokens, total_tokens: prompt_tokens + completion_tokens };
        let timings = Timings {
            picture_ms: encoded - prepared,
            prefill_ms: first_token - encoded,
            decode_ms: self.clock.now() - first_token,
        };
        if request.stream_options.is_some_and(|options| options.include_usage == Some(true)) {
            on_chunk(ChatChunk { usage: Some(usage), timings: Some(timings), ..chunk(Vec::new()) });
        }
        let choice = Choice { index: 0, message: Reply { content }, logprobs: all_logprobs, finish_reason };
        Ok(ChatCompletion { id, created, model, choices: vec![choice], usage, timings })
    }
}
