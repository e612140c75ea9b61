//! Decode steps.

use std::collections::VecDeque;

use ocellus_plan::{Command, History, ProgramId, Sampling, Ticket};

use super::{Prefilled, Runner, text_lists};
use crate::model::Item;
use crate::{Cancel, ErrorCode, Result};

/// Tokens as the device picks them. Each step feeds its token to the next on the device, so several are in flight.
pub(crate) struct Generation<'a> {
    runner: &'a Runner,
    picker: ProgramId,
    prompt: &'a Prefilled,
    limit: u32,
    with_logits: bool,
    most_in_flight: usize,
    submitted: u32,
    in_flight: VecDeque<Ticket<'a>>,
    /// The token that was given out last.
    last: Option<u32>,
}

/// The result of a step.
pub(crate) struct Picked {
    pub token: u32,
    /// They are empty unless they were asked for.
    pub logits: Vec<f32>,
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
    /// Starts generating at most `limit` tokens after a prompt. This may be done several times for one prefill,
    /// while the runner [can go back](Runner::can_answer_again).
    pub fn generate<'a>(&'a self, prompt: &'a Prefilled, limit: u32, choosing: Choosing<'_>) -> Generation<'a> {
        let Choosing { mut sampling, history, masking, with_logits } = choosing;
        let plan = &self.plan;
        if !history.is_empty() {
            sampling.flags |= Sampling::USES_HISTORY;
            self.backend.write(plan.sampler.history.at(0), history);
        }
        if masking != Masking::Never {
            sampling.flags |= Sampling::USES_ALLOWED;
        }
        self.backend.write(plan.sampler.settings.at(0), &[sampling]);
        self.sequence.borrow_mut().rewind(prompt.end.length);
        // The host must know a token before the step that takes it.
        let waits_for_tokens = masking == Masking::EachStep || self.model.decoder.token_inputs.is_some();
        Generation {
            runner: self,
            picker: plan.pickers[sampling.draw() as usize],
            prompt,
            limit: limit.min(plan.context - prompt.end.length),
            with_logits,
            most_in_flight: if waits_for_tokens { 1 } else { plan.steps_in_flight as usize },
            submitted: 0,
            in_flight: VecDeque::new(),
            last: None,
        }
    }

    /// Whether the caches still hold the end of a prompt after an answer to it. If not, it must be prefilled again.
    pub fn can_answer_again(&self, prompt: &Prefilled) -> bool {
        self.sequence.borrow().snapshots.is_at(prompt.end.length, self.plan.carried.slack)
    }
}

impl Picked {
    /// Reads a step's result. In place of a token, it has a number past the vocabulary if a logit is not finite.
    fn read(result: &[u8], vocabulary: u32) -> Option<Self> {
        let (token, logits) = result.split_first_chunk()?;
        let token = u32::from_le_bytes(*token);
        (token < vocabulary).then(|| Self { token, logits: bytemuck::pod_collect_to_vec(logits) })
    }
}

fn not_finite() -> crate::Error {
    let causes = "its weights are damaged, or the device computes wrongly";
    ErrorCode::GpuFailure.with(format!("the model's output is not finite: {causes}"))
}

impl<'a> Generation<'a> {
    /// Says which tokens the next may be, with a bit for each.
    pub fn allow(&self, tokens: &[u32]) {
        self.runner.backend.write(self.runner.plan.sampler.allowed.at(0), tokens);
    }

    /// The next token. `None` means that the limit is reached.
    pub async fn next(&mut self, cancel: &Cancel) -> Result<Option<Picked>> {
        while self.submitted < self.limit && self.in_flight.len() < self.most_in_flight {
            self.in_flight.push_back(self.submit_step(cancel).await?);
            self.submitted += 1;
        }
        let Some(ticket) = self.in_flight.pop_front() else { return Ok(None) };
        let picked = Picked::read(&ticket.await?, self.runner.plan.vocabulary).ok_or_else(not_finite)?;
        // The step that gave this token has put the one before into the caches.
        if let Some(before) = self.last.replace(picked.token) {
            let mut sequence = self.runner.sequence.borrow_mut();
            let item = self.prompt.end.item(sequence.len(), before);
            sequence.extend(&[item]);
        }
        Ok(Some(picked))
    }

    async fn submit_step(&self, cancel: &Cancel) -> Result<Ticket<'a>> {
        let runner = self.runner;
        let plan = &runner.plan;
        let Prefilled { end, picture_rows } = self.prompt;
        // That is the slot of the token whose row gives the logits.
        let slot = end.length - 1 + self.submitted;
        let lists = text_lists(slot, &Item::text(&[0]), *picture_rows);
        let fill_stream = if self.submitted == 0 {
            Command::Copy { from: plan.last_row.at(0), to: plan.scratch.stream.at(0), bytes: runner.bytes(1) }
        } else {
            // With several steps in flight, only the device knows that token yet. Its angles do not depend on it.
            let items = [end.item(slot, self.last.unwrap_or(0))];
            runner.write_token_inputs(&items).await?;
            runner.write_rotations(&items, slot + 1);
            runner.sequence.borrow_mut().snapshots.note_run(slot + 1);
            Command::Run(runner.text_programs(*picture_rows).step, lists.clone())
        };
        let mut commands = vec![
            fill_stream,
            Command::Run(plan.head, lists.clone()),
            Command::Run(self.picker, lists),
            Command::Read(plan.ids.at(0), 4),
        ];
        if self.with_logits {
            commands.push(Command::Read(plan.logits.at(0), 4 * u64::from(plan.vocabulary)));
        }
        Ok(runner.backend.submit(&commands, &cancel.goes_on()).await?)
    }
}
