//! The tokens of one answer.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use ocellus_plan::{History, Sampling};

use super::steps::Member;
use super::{Picked, Prefilled, Seat};
use crate::{Cancel, Result};

/// Tokens as the device picks them. Each step feeds its token to the next on the device, so several are in flight.
pub(crate) struct Generation<'a> {
    seat: &'a Seat<'a>,
    member: Rc<Member>,
    most_in_flight: u32,
    /// The tokens that it has given out.
    given: u32,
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

impl Seat<'_> {
    /// Starts generating at most `limit` tokens after a prompt. This may be done several times for one prefill,
    /// while the state [can go back](Seat::can_answer_again).
    pub fn generate(&self, prompt: &Prefilled, limit: u32, choosing: Choosing<'_>, cancel: &Cancel) -> Generation<'_> {
        let Choosing { mut sampling, history, masking, with_logits } = choosing;
        let (runner, sampler) = (self.runner, self.own().sampler);
        if !history.is_empty() {
            sampling.flags |= Sampling::USES_HISTORY;
            runner.backend.write(sampler.history.at(0), history);
        }
        if masking != Masking::Never {
            sampling.flags |= Sampling::USES_ALLOWED;
        }
        runner.backend.write(sampler.settings.at(0), &[sampling]);
        self.sequence().rewind(prompt.end.length);

        let member = Rc::new(Member {
            state: self.state,
            prompt: prompt.clone(),
            picker: self.own().pickers[sampling.draw() as usize],
            with_logits,
            cancel: cancel.clone(),
            limit: limit.min(runner.plan.context - prompt.end.length),
            allowed: Cell::new(0),
            submitted: Cell::new(0),
            last: Cell::new(None),
            results: RefCell::default(),
        });
        runner.steps.join(&member);
        // The host must know a token before the step that takes it.
        let waits_for_tokens = masking == Masking::EachStep || runner.model.decoder.token_inputs.is_some();
        let most_in_flight = if waits_for_tokens { 1 } else { runner.plan.steps_in_flight };
        Generation { seat: self, member, most_in_flight, given: 0 }
    }

    /// Whether the caches still hold the end of a prompt after an answer to it. If not, it must be prefilled again.
    pub fn can_answer_again(&self, prompt: &Prefilled) -> bool {
        self.sequence().snapshots.is_at(prompt.end.length, self.runner.plan.carried.slack)
    }
}

impl Generation<'_> {
    /// Says which tokens the next may be, with a bit for each.
    pub fn allow(&self, tokens: &[u32]) {
        self.seat.runner.backend.write(self.seat.own().sampler.allowed.at(0), tokens);
    }

    /// The next token. `None` means that the limit is reached.
    pub async fn next(&mut self) -> Result<Option<Picked>> {
        let (runner, member) = (self.seat.runner, &self.member);
        if self.given == member.limit {
            return Ok(None);
        }
        member.allowed.set(self.given + self.most_in_flight);
        let picked = loop {
            member.cancel.check()?;
            if let Some(result) = member.results.borrow_mut().pop_front() {
                break result?;
            }
            runner.next_step(&member.cancel).await?;
        };
        runner.backend.check_since(self.seat.era)?;
        self.given += 1;
        // The step that gave this token has put the one before into the caches.
        if let Some(before) = member.last.replace(Some(picked.token)) {
            let mut sequence = self.seat.sequence();
            let item = member.prompt.end.item(sequence.len(), before);
            sequence.extend(&[item]);
        }
        Ok(Some(picked))
    }
}

impl Drop for Generation<'_> {
    fn drop(&mut self) {
        self.seat.runner.steps.leave(&self.member);
    }
}
