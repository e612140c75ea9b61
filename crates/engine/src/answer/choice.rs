//! Generating one of a request's answers.

use ocellus_chat::{ChatRequest, Choice, ChunkChoice, Constraint, Delta, Logprobs, ReplyBuilder};
use ocellus_gpu::{History, Sampling, Span};

use super::logprobs;
use crate::engine::Loaded;
use crate::runner::Choosing;
use crate::{Cancel, ErrorCode, Result};

/// What a request's answers have in common.
pub(super) struct Chooser<'a> {
    loaded: &'a Loaded,
    request: &'a ChatRequest,
    sampling: Sampling,
    /// Empty without biases and penalties.
    history: Vec<History>,
    constraint: Option<Constraint>,
    unique: u64,
}

impl<'a> Chooser<'a> {
    /// Does all that may refuse the request.
    pub fn new(loaded: &'a Loaded, request: &'a ChatRequest, prompt: &[u32], unique: u64) -> Result<Self> {
        let (vocabulary, sampling) = (loaded.runner.plan.vocabulary, loaded.defaults.sampling(request, unique));
        let penalties = [sampling.presence_penalty, sampling.frequency_penalty, sampling.repetition_penalty];
        let mut history = Vec::new();
        if penalties != [0.0, 0.0, 1.0] || request.logit_bias.is_some() {
            history.resize(vocabulary as usize, History::default());
            prompt.iter().filter(|&&id| id < vocabulary).for_each(|&id| history[id as usize].seen = 1);
        }
        for (key, bias) in request.logit_bias.iter().flatten() {
            let unknown = || format!("logit_bias: {key:.20?} is no token id; this model's are 0 to {}", vocabulary - 1);
            let entry = key.parse().ok().and_then(|id: usize| history.get_mut(id));
            entry.ok_or_else(|| ErrorCode::InvalidRequest.with(unknown()))?.bias = *bias;
        }
        let constraint =
            request.is_constrained().then(|| loaded.prompter.constraint(request, vocabulary, &loaded.defaults));
        Ok(Self { loaded, request, sampling, history, constraint: constraint.transpose()?, unique })
    }

    /// The answer `index` to a prompt whose prefill ended with `span`, and its number of tokens.
    pub async fn generate(
        &self,
        index: u32,
        span: Span,
        cancel: &Cancel,
        send: &mut dyn FnMut(ChunkChoice),
    ) -> Result<(Choice, u32)> {
        let (Loaded { runner, prompter, defaults, .. }, request) = (self.loaded, self.request);
        let (mut constraint, mut all_logprobs) =
            (self.constraint.clone(), (request.logprobs == Some(true)).then(Logprobs::default));
        let choosing = Choosing {
            // Far apart, so that the answers to neighbouring seeds do not overlap.
            sampling: Sampling { seed: self.sampling.seed.wrapping_add(u64::from(index) << 48), ..self.sampling },
            history: &self.history,
            masked: constraint.is_some(),
            with_logits: all_logprobs.is_some(),
        };
        let mut generation = runner.generate(span, request.token_limit().unwrap_or(u32::MAX), choosing);
        let call_id = format!("call_{:016x}{index:02x}", self.unique);
        let mut reply = ReplyBuilder::new(&prompter.tokenizer, request, &prompter.tool_format, call_id);
        let mut send = |delta, logprobs, finish_reason| send(ChunkChoice { index, delta, logprobs, finish_reason });

        let (mut tokens, mut ended) = (0, false);
        while !ended && !reply.stopped() {
            cancel.check()?;
            if let Some(constraint) = &mut constraint {
                generation.allow(&constraint.allowed()?);
            }
            let Some((token, logits)) = generation.next().await? else { break };
            if tokens == 0 {
                // An answer of calls alone has no content, streamed or not.
                let content = request.offered_tools().is_empty().then(String::new);
                send(Delta { role: Some("assistant"), content, tool_calls: None }, None, None);
            }
            tokens += 1;
            ended = defaults.stop_tokens.contains(&token);
            if let Some(constraint) = constraint.as_mut().filter(|_| !ended) {
                constraint.push(token)?;
            }
            let delta = if ended { Delta::default() } else { reply.push(token) };
            let logprobs = all_logprobs.as_mut().map(|all| {
                let entry =
                    logprobs::entry(&prompter.tokenizer, &logits, token, request.top_logprobs.unwrap_or(0) as usize);
                Logprobs { content: vec![all.content.push_mut(entry).clone()] }
            });
            if delta.content.is_some() || delta.tool_calls.is_some() || logprobs.is_some() {
                send(delta, logprobs, None);
            }
        }
        let (delta, message, finish_reason) = reply.finish(ended);
        send(delta, None, Some(finish_reason));
        Ok((Choice { index, message, logprobs: all_logprobs, finish_reason }, tokens))
    }
}
