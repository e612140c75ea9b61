//! Decode steps.

use std::collections::VecDeque;

use ocellus_gpu::{Commands, History, Reading, Runnable, Sampling, Span};

use super::Runner;
use crate::{ErrorCode, Result};

/// Tokens as the GPU picks them. Each step feeds the next on the GPU, so several are in flight.
pub(crate) struct Generation<'a> {
    runner: &'a Runner,
    picker: &'a Runnable,
    /// The prefill's last span.
    prompt: Span,
    limit: u32,
    with_logits: bool,
    /// The most steps in flight.
    depth: usize,
    submitted: u32,
    in_flight: VecDeque<Reading<'a>>,
    /// The token that was given out last.
    last: Option<u32>,
}

/// How tokens are picked.
pub(crate) struct Choosing<'a> {
    pub sampling: Sampling,
    /// An entry for each token, or none without biases and penalties.
    pub history: &'a [History],
    pub masking: Masking,
    pub with_logits: bool,
}

/// When [`Generation::allow`] is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Masking {
    Never,
    /// Before the first token.
    Once,
    /// Before each token. Then no step can start before the last is read.
    EachStep,
}

impl Runner {
    /// Starts generating at most `limit` tokens after a prefill that ended with the span `prompt`. This may be
    /// done several times for one prefill.
    pub fn generate(&self, prompt: Span, limit: u32, choosing: Choosing<'_>) -> Generation<'_> {
        let (Choosing { mut sampling, history, masking, with_logits }, plan) = (choosing, &self.plan);
        if !history.is_empty() {
            sampling.flags |= Sampling::USES_HISTORY;
            self.gpu.write(&self.memory[plan.sampler.history], 0, history);
        }
        sampling.flags |= if masking == Masking::Never { 0 } else { Sampling::USES_ALLOWED };
        self.gpu.write(&self.memory[plan.sampler.settings], 0, &[sampling]);
        self.gpu.write(&self.memory[plan.span], 0, &[prompt]);
        let length = prompt.position + prompt.rows;
        self.held.borrow_mut().ids.truncate(length as usize);
        let limit = limit.min(plan.context - length);
        let depth = if masking == Masking::EachStep { 1 } else { plan.readbacks.len() };
        Generation {
            runner: self,
            picker: &self.pickers[sampling.draw() as usize],
            prompt,
            limit,
            with_logits,
            depth,
            submitted: 0,
            in_flight: VecDeque::new(),
            last: None,
        }
    }
}

/// The sampling kernel gives a number past the vocabulary when no logit is finite.
fn picked_token(word: u32, vocabulary: u32) -> Option<u32> {
    (word < vocabulary).then_some(word)
}

fn not_finite() -> crate::Error {
    let causes = "its weights are damaged, or the GPU driver computes wrongly";
    ErrorCode::GpuFailure.with(format!("the model's output is not finite: {causes}"))
}

impl Generation<'_> {
    /// Says which tokens the next may be, with a bit for each.
    pub fn allow(&self, tokens: &[u32]) {
        self.runner.gpu.write(&self.runner.memory[self.runner.plan.sampler.allowed], 0, tokens);
    }

    /// The next token with its logits, if those were asked for. `None` means that the limit is reached.
    pub async fn next(&mut self) -> Result<Option<(u32, Vec<f32>)>> {
        while self.submitted < self.limit && self.in_flight.len() < self.depth {
            self.submit();
        }
        let Some(reading) = self.in_flight.pop_front() else { return Ok(None) };
        let words: Vec<u32> = reading.take(&self.runner.gpu).await?;
        let token = picked_token(words[0], self.runner.plan.vocabulary).ok_or_else(not_finite)?;
        // The step that gave this token has put the one before into the cache.
        self.runner.held.borrow_mut().ids.extend(self.last.replace(token));
        Ok(Some((token, bytemuck::cast_slice(&words[1..]).to_vec())))
    }

    fn submit(&mut self) {
        let Runner { gpu, memory, plan, first_token, .. } = self.runner;
        let span =
            Span { rows: 1, position: self.prompt.position + self.prompt.rows + self.submitted - 1, ..self.prompt };
        let step = if self.submitted == 0 { first_token } else { &self.runner.text(span)[1] };
        // The step of a large model on a slow GPU has several parts. The result is read after the last.
        let send_earlier = |earlier: Commands<'_>, later| {
            earlier.send();
            later
        };
        let parts = step.in_parts(gpu, span).then(self.picker);
        let mut commands = parts.reduce(send_earlier).unwrap_or_else(|| Commands::new(gpu));

        let readback = &memory[plan.readbacks[self.submitted as usize % plan.readbacks.len()]];
        let logit_bytes = if self.with_logits { 4 * u64::from(plan.vocabulary) } else { 0 };
        commands.copy(&memory[plan.ids], 0, readback, 0, 4);
        if self.with_logits {
            commands.copy(&memory[plan.logits], 0, readback, 4, logit_bytes);
        }
        self.in_flight.push_back(commands.submit_and_read(readback, 4 + logit_bytes));
        self.submitted += 1;
    }
}
