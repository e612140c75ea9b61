//! Generating one of a request's answers.

use std::cell::{Cell, OnceCell};

use ocellus_chat::{AnswerForm, ChatRequest, Choice, ChunkChoice, Delta, Logprobs, Meaning, ReplyBuilder, Thinking};
use ocellus_plan::{History, Sampling};

use super::bans::Bans;
use super::{Answerer, Order, logprobs};
use crate::base::panics::contain;
use crate::prompt::Prompter;
use crate::run::{Choosing, Masking, Picked, Prefilled, Seat};
use crate::{Cancel, Constraint, Error, ErrorCode, Result};

/// The most log probabilities in a completion, with those of the most likely tokens. Each takes over a hundred bytes.
const MOST_KEPT_LOGPROBS: usize = 1 << 21;

/// What a request's answers have in common.
pub(super) struct Chooser<'a> {
    answerer: &'a Answerer,
    request: &'a ChatRequest,
    sampling: Sampling,
    /// Empty without biases and penalties.
    history: Vec<History>,
    constraint: Option<Box<dyn Constraint>>,
    bans: Bans<'a>,
    thinking: Thinking,
    /// The request's stop strings and the checkpoint's.
    stops: Vec<String>,
    /// The most tokens in an answer.
    limit: u32,
    unique: u64,
    /// How many log probabilities the completion holds so far, if it gets them.
    kept_logprobs: Option<Cell<usize>>,
    /// The tokens of thoughts and their markers, in all answers so far.
    pub reasoning_tokens: Cell<u32>,
    /// Why one of the answers has failed, which ends the others too.
    pub failure: OnceCell<Error>,
}

/// Runs the grammar engine.
fn with_grammar<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let failure = "the grammar engine fails on the schema of response_format or of a tool; simplify it";
    contain(ErrorCode::InvalidRequest.with(failure), work)
}

impl<'a> Chooser<'a> {
    /// Does all that may refuse the request.
    pub async fn new(answerer: &'a Answerer, request: &'a ChatRequest, prompt: &[u32], order: &Order) -> Result<Self> {
        let (vocabulary, defaults) = (answerer.runner.plan.vocabulary, &answerer.defaults);
        let sampling = defaults.sampling(request, order.unique);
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
        let mut constraint = None;
        if request.is_constrained() {
            let grammars = answerer.prompter.grammars(vocabulary, defaults).await?;
            constraint = Some(with_grammar(|| grammars.constraint(AnswerForm::of(request)))?);
        }
        let Prompter { thought_format, tokenizer, .. } = &answerer.prompter;
        Ok(Self {
            thinking: Thinking::after(*thought_format, tokenizer, prompt, constraint.is_some()),
            reasoning_tokens: Cell::new(0),
            failure: OnceCell::new(),
            answerer,
            request,
            sampling,
            history,
            constraint,
            bans: Bans::new(
                &defaults.config,
                defaults.stop_tokens_for(request),
                request.min_tokens,
                vocabulary,
                prompt,
            ),
            stops: [&request.stop[..], &defaults.config.stop_strings].concat(),
            limit: defaults.token_limit(request, prompt.len() as u32),
            unique: order.unique,
            kept_logprobs: (order.keeps_logprobs && request.logprobs == Some(true)).then(Cell::default),
        })
    }

    pub fn warnings(&self) -> &[String] {
        self.constraint.as_ref().map_or(&[], |constraint| constraint.warnings())
    }

    /// A bit for each token that may come next in an answer with a grammar. A thought is free, but cannot end the answer.
    fn allowed(&self, constraint: &mut dyn Constraint, thinking: &Thinking) -> Result<Vec<u32>> {
        let vocabulary = self.answerer.runner.plan.vocabulary;
        if thinking.is_inside() {
            let mut allowed = vec![u32::MAX; vocabulary.div_ceil(32) as usize];
            for &token in self.bans.stop_tokens.iter().filter(|&&token| token < vocabulary) {
                allowed[token as usize / 32] &= !(1 << (token % 32));
            }
            return Ok(allowed);
        }
        let mut allowed = with_grammar(|| constraint.allowed())?;
        if let Some(token) = thinking.further_token().filter(|&token| token < vocabulary) {
            allowed[token as usize / 32] |= 1 << (token % 32);
        }
        Ok(allowed)
    }

    /// The answer `index` to a prompt, and its number of tokens.
    pub async fn generate(
        &self,
        index: u32,
        seat: &Seat<'_>,
        prompt: &Prefilled,
        cancel: &Cancel,
        send: &dyn Fn(ChunkChoice),
    ) -> Result<(Choice, u32)> {
        let (prompter, request) = (&self.answerer.prompter, self.request);
        let mut constraint = self.constraint.as_deref().map(Constraint::fork).transpose()?;
        let mut bans = self.bans.clone();
        let mut thinking = self.thinking;
        let mut all_logprobs = self.kept_logprobs.as_ref().map(|_| Logprobs::default());
        let masking = if constraint.is_some() { Masking::EachStep } else { bans.masking() };
        let choosing = Choosing {
            // Far apart, so that the answers to neighbouring seeds do not overlap.
            sampling: Sampling { seed: self.sampling.seed.wrapping_add(u64::from(index) << 48), ..self.sampling },
            history: &self.history,
            masking,
            with_logits: request.logprobs == Some(true),
        };
        let mut generation = seat.generate(prompt, self.limit, choosing, cancel);
        let call_id = format!("call_{:016x}{index:02x}", self.unique);
        let mut reply = ReplyBuilder::new(&prompter.tokenizer, request, &self.stops, &prompter.tool_format, call_id);
        let send = |delta, logprobs, finish_reason| send(ChunkChoice::new(index, delta, logprobs, finish_reason));

        let (mut tokens, mut ended) = (0, false);
        while !ended && !reply.stopped() {
            self.failure.get().cloned().map_or_else(|| cancel.check(), Err)?;
            if let Some(constraint) = &mut constraint {
                generation.allow(&bans.among(self.allowed(constraint.as_mut(), &thinking)?));
            } else if masking == Masking::EachStep || (masking == Masking::Once && tokens == 0) {
                generation.allow(&bans.allowed());
            }
            let Some(Picked { token, logits }) = generation.next().await? else { break };
            if tokens == 0 {
                // An answer of calls alone has no content, streamed or not.
                let content = request.offered_tools().is_empty().then(String::new);
                send(Delta::first(content), None, None);
            }
            tokens += 1;
            ended = bans.stop_tokens.contains(&token);
            let meaning = (!ended).then(|| thinking.push(token));
            if meaning.is_some_and(|meaning| meaning != Meaning::Answer) {
                self.reasoning_tokens.update(|count| count + 1);
            }
            if let Some(constraint) = constraint.as_mut().filter(|_| meaning == Some(Meaning::Answer)) {
                with_grammar(|| constraint.push(token))?;
            }
            bans.push(token);
            let delta = meaning.map(|meaning| reply.push_as(meaning, token)).unwrap_or_default();
            let top_count = request.top_logprobs.unwrap_or(0) as usize;
            let logprobs = (request.logprobs == Some(true))
                .then(|| logprobs::entry(&prompter.tokenizer, &logits, token, top_count));
            if let (Some(all), Some(new), Some(kept)) = (&mut all_logprobs, &logprobs, &self.kept_logprobs) {
                all.content.extend_from_slice(&new.content);
                kept.update(|count| count + 1 + top_count);
                if kept.get() > MOST_KEPT_LOGPROBS {
                    let message = format!("the answer has more than {MOST_KEPT_LOGPROBS} log probabilities");
                    return Err(ErrorCode::TooLarge.with(format!("{message}; stream it, or set max_tokens")));
                }
            }
            let has_text = delta.content.is_some() || delta.reasoning_content.is_some();
            if has_text || delta.tool_calls.is_some() || logprobs.is_some() {
                send(delta, logprobs, None);
            }
        }
        let (delta, message, finish_reason) = reply.finish(ended);
        send(delta, None, Some(finish_reason));
        Ok((Choice::new(index, message, all_logprobs, finish_reason), tokens))
    }
}
