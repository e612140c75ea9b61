//! Decode steps, each of which serves all the answers that are being generated.
//!
//! No task is spawned for them. An answer that needs a token drives the next step for all, unless another does already.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use event_listener::Event;
use ocellus_plan::{Command, ProgramId, Spans, Ticket};

use super::{Prefilled, Runner};
use crate::model::{DecoderPlan, Item};
use crate::{Cancel, Error, ErrorCode, Result};

/// The result of a step, for one answer.
pub(crate) struct Picked {
    pub token: u32,
    /// They are empty unless they were asked for.
    pub logits: Vec<f32>,
}

/// An answer, as the steps see it.
pub(super) struct Member {
    pub state: u32,
    pub prompt: Prefilled,
    pub picker: ProgramId,
    pub with_logits: bool,
    pub cancel: Cancel,
    /// The most tokens that it gets.
    pub limit: u32,
    /// The steps that may be submitted for it by now. That is more than it has asked for, if the device can feed each
    /// token to the next step by itself.
    pub allowed: Cell<u32>,
    pub submitted: Cell<u32>,
    /// The token that it was given last.
    pub last: Cell<Option<u32>>,
    pub results: RefCell<VecDeque<Result<Picked>>>,
}

/// Members that take different ways through a step cannot share a run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    /// Its prefill has left the row that the head takes.
    Head,
    Text,
    SeeingPictures,
}

impl Member {
    fn way(&self) -> Way {
        match (self.submitted.get(), self.prompt.picture_rows) {
            (0, _) => Way::Head,
            (_, 0) => Way::Text,
            _ => Way::SeeingPictures,
        }
    }

    /// The slot of the token whose row gives its next logits.
    fn slot(&self) -> u32 {
        self.prompt.end.length - 1 + self.submitted.get()
    }

    fn goes_on(&self) -> bool {
        self.cancel.check().is_ok()
    }
}

/// A run that has been submitted, and the member of each of its rows.
struct Flight {
    ticket: Result<Ticket>,
    /// Each comes with whether its logits are read, which must be known even after it has left.
    rows: Vec<(Weak<Member>, bool)>,
}

#[derive(Default)]
pub(super) struct Steps {
    members: RefCell<Vec<Weak<Member>>>,
    /// The runs of each step that has not been waited for, the oldest first.
    in_flight: RefCell<VecDeque<Vec<Flight>>>,
    is_driven: Cell<bool>,
    stepped: Event,
}

impl Steps {
    pub fn join(&self, member: &Rc<Member>) {
        self.members.borrow_mut().push(Rc::downgrade(member));
    }

    pub fn leave(&self, member: &Rc<Member>) {
        let mut members = self.members.borrow_mut();
        members.retain(|other| other.as_ptr() != Rc::as_ptr(member));
        if members.is_empty() {
            self.in_flight.take();
        }
    }

    fn members(&self) -> Vec<Rc<Member>> {
        self.members.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    /// The members of the next step. While the device has work, it waits for all, so that the batch stays together.
    fn ready(&self) -> Vec<Rc<Member>> {
        let mut members = self.members();
        members.retain(|member| member.goes_on() && member.submitted.get() < member.limit);
        let unfinished = members.len();
        members.retain(|member| member.submitted.get() < member.allowed.get());
        if members.len() < unfinished && !self.in_flight.borrow().is_empty() {
            members.clear();
        }
        members
    }
}

/// The role of the call that drives a step.
struct Driver<'a> {
    steps: &'a Steps,
    has_finished: bool,
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        // After a panic, the step may be half done for all.
        for member in self.steps.members().iter().filter(|_| !self.has_finished) {
            let error = ErrorCode::Internal.with("a decode step that this request shared with others was broken off");
            member.results.borrow_mut().push_front(Err(error));
        }
        self.steps.is_driven.set(false);
        self.steps.stepped.notify(usize::MAX);
    }
}

fn not_finite() -> Error {
    let causes = "its weights are damaged, or the device computes wrongly";
    ErrorCode::GpuFailure.with(format!("the model's output is not finite: {causes}"))
}

impl Runner {
    /// Waits until one more step has its results, and drives it if no other call does.
    pub(super) async fn next_step(&self, cancel: &Cancel) -> Result<()> {
        let steps = &self.steps;
        if steps.is_driven.replace(true) {
            return cancel.wait_for(steps.stepped.listen()).await;
        }
        let mut driver = Driver { steps, has_finished: false };
        // The other members read their last tokens now and ask for more. New requests get a turn too.
        futures_lite::future::yield_now().await;
        self.submit_steps().await;
        let oldest = steps.in_flight.borrow_mut().pop_front();
        for flight in oldest.into_iter().flatten() {
            self.deliver(flight).await;
        }
        driver.has_finished = true;
        Ok(())
    }

    async fn submit_steps(&self) {
        let _turn = self.backend.step_turn.lock().await;
        loop {
            let ready = self.steps.ready();
            if ready.is_empty() {
                return;
            }
            let taking = |way| Vec::from_iter(ready.iter().filter(|member| member.way() == way).cloned());
            let alike = [Way::Head, Way::Text, Way::SeeingPictures].map(taking);
            let mut flights = Vec::new();
            for members in alike.iter().flat_map(|alike| alike.chunks(self.plan.step.rows as usize)) {
                let rows = members.iter().map(|member| (Rc::downgrade(member), member.with_logits)).collect();
                flights.push(Flight { ticket: self.submit_run(members).await, rows });
                members.iter().for_each(|member| member.submitted.update(|count| count + 1));
            }
            self.steps.in_flight.borrow_mut().push_back(flights);
        }
    }

    /// Submits one step of members that all take the same way.
    async fn submit_run(&self, members: &[Rc<Member>]) -> Result<Ticket> {
        let plan = &self.plan;
        let batch_of =
            |list: fn(&Member) -> Spans| Spans::batch(members.iter().map(|member| list(member).in_state(member.state)));
        let lists = vec![
            batch_of(|member| Spans::causal(member.slot(), 1)),
            batch_of(|member| Spans::seeing(0, 1, 0..member.prompt.picture_rows)),
        ];
        let way = members[0].way();
        let mut commands = Vec::new();
        for (row, member) in (0..).zip(members) {
            let own = &plan.states[member.state as usize];
            let (from, to, bytes) = match way {
                Way::Head => (own.last_row, plan.step.scratch.stream, self.bytes(1)),
                _ => (own.token, plan.step.ids, 4),
            };
            commands.push(Command::Copy { from: from.at(0), to: to.at(row * bytes), bytes });
        }
        if way != Way::Head {
            self.write_step_inputs(members).await?;
            commands.push(Command::Run(plan.step.program(members[0].prompt.picture_rows), lists.clone()));
        }
        commands.push(Command::Run(plan.head, lists));
        commands.extend((0..).zip(members).flat_map(|(row, member)| self.picking(row, member)));

        let goes_on = || members.iter().any(|member| member.goes_on());
        self.backend.watch(self.backend.submit(&commands, &goes_on).await)
    }

    async fn write_step_inputs(&self, members: &[Rc<Member>]) -> Result<()> {
        // With several steps in flight, only the device knows a token yet. Its angles do not depend on it.
        let item_of = |member: &Rc<Member>| member.prompt.end.item(member.slot(), member.last.get().unwrap_or(0));
        let items: Vec<Item> = members.iter().map(item_of).collect();
        self.write_token_inputs(&self.plan.step, &items).await?;
        let mut sequences = Vec::new();
        for (member, item) in members.iter().zip(items.chunks(1)) {
            self.sequence(member.state).snapshots.note_run(member.slot() + 1);
            sequences.push((item, member.slot() + 1));
        }
        self.write_rotations(&self.plan.step, &sequences);
        Ok(())
    }

    /// The commands that pick a member's token from a row of the logits, and read it.
    fn picking(&self, row: u64, member: &Member) -> Vec<Command> {
        let plan = &self.plan;
        let bytes = 4 * u64::from(plan.vocabulary);
        let logits = plan.logits.at(row * bytes.next_multiple_of(16));
        let mut commands = Vec::new();
        if plan.picked_logits != plan.logits {
            commands.push(Command::Copy { from: logits, to: plan.picked_logits.at(0), bytes });
        }
        let lists = vec![Spans::causal(member.slot(), 1); DecoderPlan::picking_list(member.state).0 + 1];
        commands.push(Command::Run(member.picker, lists));
        commands.push(Command::Read(plan.states[member.state as usize].token.at(0), 4));
        commands.extend(member.with_logits.then_some(Command::Read(logits, bytes)));
        commands
    }

    /// Waits for a run, and gives each member its result.
    async fn deliver(&self, Flight { ticket, rows }: Flight) {
        let outcome = match ticket {
            Ok(ticket) => self.backend.watch(ticket.await),
            Err(error) => Err(error),
        };
        let mut start = 0;
        for (member, with_logits) in rows {
            let own = start..start + 4 + if with_logits { 4 * self.plan.vocabulary as usize } else { 0 };
            start = own.end;
            if let Some(member) = member.upgrade() {
                let result = outcome.as_ref().map_err(Error::clone);
                let picked = result.and_then(|result| Picked::read(&result[own], self.plan.vocabulary));
                member.results.borrow_mut().push_back(picked);
            }
        }
    }
}

impl Picked {
    /// In place of a token, a result has a number past the vocabulary if a logit is not finite.
    fn read(result: &[u8], vocabulary: u32) -> Result<Self> {
        let (token, logits) = result.split_first_chunk().ok_or_else(not_finite)?;
        let token = Some(u32::from_le_bytes(*token)).filter(|&token| token < vocabulary).ok_or_else(not_finite)?;
        Ok(Self { token, logits: bytemuck::pod_collect_to_vec(logits) })
    }
}
