//! Decode steps.

use std::collections::VecDeque;

use ocellus_gpu::{Commands, Reading, Sampling, Span};

use super::Runner;
use crate::{ErrorCode, Result};

/// Tokens as the GPU picks them. Each step feeds the next on the GPU, so several are in flight.
pub(crate) struct Generation<'a> {
    runner: &'a Runner,
    /// The prefill's last span.
    prompt: Span,
    limit: u32,
    with_logits: bool,
    submitted: u32,
    in_flight: VecDeque<Reading<'a>>,
}

impl Runner {
    /// Starts generating at most `limit` tokens after a prefill that ended with the span `prompt`.
    pub fn generate(&self, prompt: Span, limit: u32, sampling: Sampling, with_logits: bool) -> Generation<'_> {
        self.gpu.write(&self.memory[self.plan.sampler.settings], 0, &[sampling]);
        let limit = limit.min(self.plan.context - prompt.position - prompt.rows);
        Generation { runner: self, prompt, limit, with_logits, submitted: 0, in_flight: VecDeque::new() }
    }
}

impl Generation<'_> {
    /// The next token with its logits, if those were asked for. `None` means that the limit is reached.
    pub async fn next(&mut self) -> Result<Option<(u32, Vec<f32>)>> {
        while self.submitted < self.limit && self.in_flight.len() < self.runner.plan.readbacks.len() {
            self.submit();
        }
        let Some(reading) = self.in_flight.pop_front() else { return Ok(None) };
        let words: Vec<u32> = reading.take(&self.runner.gpu).await?;
        if words[0] >= self.runner.plan.vocabulary {
            let message =
                "the model's output is not finite: its weights are damaged, or the GPU driver computes wrongly";
            return Err(ErrorCode::GpuFailure.with(message));
        }
        Ok(Some((words[0], bytemuck::cast_slice(&words[1..]).to_vec())))
    }

    fn submit(&mut self) {
        let Runner { gpu, memory, plan, first_token, .. } = self.runner;
        let mut commands = Commands::new(gpu);
        let span =
            Span { rows: 1, position: self.prompt.position + self.prompt.rows + self.submitted - 1, ..self.prompt };
        if self.submitted == 0 { first_token } else { &self.runner.text(span)[1] }.record(&mut commands, span);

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
