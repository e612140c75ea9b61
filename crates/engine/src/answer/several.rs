//! Sharing out a request's `n` answers among the decoder's states.

use std::cell::{Cell, RefCell};

use futures_util::FutureExt;
use futures_util::future::join_all;
use ocellus_chat::{Choice, ChunkChoice};

use super::choice::Chooser;
use crate::prompt::Prompt;
use crate::run::{Prefilled, Resume, Runner, Seat};
use crate::{Cancel, Result};

pub(super) struct Answers<'a> {
    runner: &'a Runner,
    prompt: &'a Prompt<'a>,
    chooser: &'a Chooser<'a>,
    cancel: &'a Cancel,
    send: &'a dyn Fn(ChunkChoice),
    count: u32,
    started: Cell<u32>,
    /// It ends the wait for further states.
    none_left: Cancel,
    /// Each comes with its number of tokens.
    finished: RefCell<Vec<Option<(Choice, u32)>>>,
}

impl<'a> Answers<'a> {
    pub fn new(
        runner: &'a Runner,
        prompt: &'a Prompt<'a>,
        chooser: &'a Chooser<'a>,
        count: u32,
        cancel: &'a Cancel,
        send: &'a dyn Fn(ChunkChoice),
    ) -> Self {
        let finished = RefCell::new(vec![None; count as usize]);
        Self {
            runner,
            prompt,
            chooser,
            cancel,
            send,
            count,
            started: Cell::new(0),
            none_left: Cancel::default(),
            finished,
        }
    }

    /// All answers in their order, and their tokens. The state that has been prefilled stays with the request to its end.
    /// Further ones are borrowed for one answer at a time, so other requests get their turn at those.
    pub async fn generate(self, seat: Seat<'_>, prefilled: Prefilled) -> Result<(Vec<Choice>, u32)> {
        let states = self.count.min(self.runner.plan.states.len() as u32);
        let own = self.answer_in_own(seat, prefilled).boxed_local();
        let workers = [own].into_iter().chain((1..states).map(|_| self.answer_in_borrowed().boxed_local()));
        // A worker may be driving a step for other requests, so none is dropped when another fails.
        let note_failure = |outcome: Result<()>| {
            _ = outcome.map_err(|error| self.chooser.failure.set(error));
            self.none_left.cancel();
        };
        join_all(workers.map(|worker| worker.map(note_failure))).await;
        if let Some(error) = self.chooser.failure.get() {
            return Err(error.clone());
        }
        let (choices, tokens): (Vec<Choice>, Vec<u32>) = self.finished.take().into_iter().flatten().unzip();
        Ok((choices, tokens.iter().sum()))
    }

    /// The index of an answer that no worker has begun.
    fn next_index(&self) -> Option<u32> {
        let index = Some(self.started.get()).filter(|&index| index < self.count && self.none_left.check().is_ok())?;
        self.started.set(index + 1);
        Some(index)
    }

    async fn answer_in_own(&self, seat: Seat<'_>, mut prefilled: Prefilled) -> Result<()> {
        while let Some(index) = self.next_index() {
            if !seat.can_answer_again(&prefilled) {
                prefilled = self.prefill(&seat, seat.resume(self.prompt, 0)).await?;
            }
            self.answer(index, &seat, &prefilled).await?;
        }
        Ok(())
    }

    /// Such a state starts as a copy of the prefilled one, so little is left to prefill.
    async fn answer_in_borrowed(&self) -> Result<()> {
        while let Ok(vacancy) = self.none_left.wait_for(self.runner.vacancy()).await
            && let Some(index) = self.next_index()
        {
            let (seat, resume) = self.runner.seat(vacancy, self.prompt).await?;
            let prefilled = self.prefill(&seat, resume).await?;
            self.answer(index, &seat, &prefilled).await?;
        }
        Ok(())
    }

    async fn prefill(&self, seat: &Seat<'_>, resume: Resume) -> Result<Prefilled> {
        let Prompt { items, pictures, .. } = self.prompt;
        let embeddings = self.runner.encode(pictures, &resume.wanted, self.cancel).await?;
        seat.prefill(items, pictures, &embeddings, self.cancel).await
    }

    async fn answer(&self, index: u32, seat: &Seat<'_>, prefilled: &Prefilled) -> Result<()> {
        let answer = self.chooser.generate(index, seat, prefilled, self.cancel, self.send).await?;
        self.finished.borrow_mut()[index as usize] = Some(answer);
        Ok(())
    }
}
