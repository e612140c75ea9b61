//! Which of the decoder's states a prompt gets, and how much of it is cached there.

use std::cell::{Cell, RefCell, RefMut};

use ocellus_plan::{BufferId, Command, Lease};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Runner;
use super::sequence::Sequence;
use super::shared::Era;
use crate::model::{Item, SNAPSHOTS, StatePlan};
use crate::prompt::{PictureKey, Prompt};
use crate::{Cancel, Result};

/// Where two prompts part, a snapshot is worth its cost if it spares so many tokens.
const WORTH_A_SNAPSHOT: u32 = 32;

pub(super) struct States {
    all: Vec<State>,
    /// It has a permit for each state that is not taken.
    free: Semaphore,
    /// How many seats have been given up.
    departures: Cell<u64>,
}

#[derive(Default)]
struct State {
    sequence: RefCell<Sequence>,
    is_taken: Cell<bool>,
    /// The number of departures when its last seat was given up.
    last_use: Cell<u64>,
}

/// The right to a state, which is still to be chosen.
pub(crate) struct Vacancy<'a>(SemaphorePermit<'a>);

/// A state that one answer has to itself. Its sequence stays when this is dropped, for a follow-up.
pub(crate) struct Seat<'a> {
    pub(super) runner: &'a Runner,
    pub(super) state: u32,
    pub(super) era: Era,
    _permit: SemaphorePermit<'a>,
}

/// How much of a prompt is left to do.
pub(crate) struct Resume {
    /// The tokens that are cached. It is less than the prompt's length, since the last one gives the logits.
    pub start: u32,
    /// For each picture, whether its embeddings are needed.
    pub wanted: Vec<bool>,
}

/// What one state holds of a prompt.
#[derive(Clone, Copy)]
struct Overlap {
    /// The items that are the same.
    shared: u32,
    /// Those of them that its carried state can go back to.
    usable: u32,
    /// Whether the prompt goes on from its conversation, so that nothing is lost by taking it.
    continues: bool,
}

impl States {
    pub fn new(count: usize) -> Self {
        let all = (0..count).map(|_| State::default()).collect();
        Self { all, free: Semaphore::new(count), departures: Cell::new(0) }
    }

    /// Has no later prompt use what they hold.
    pub fn spoil(&self) {
        self.all.iter().for_each(|state| state.sequence.borrow_mut().is_reusable = false);
    }

    /// The free state whose conversation the prompt continues, else an empty one, else the one that was used longest ago.
    fn choose(&self, overlaps: &[Overlap]) -> usize {
        let free = || (0..self.all.len()).filter(|&index| !self.all[index].is_taken.get());
        let harmless = free().filter(|&index| overlaps[index].continues);
        let best = harmless.rev().max_by_key(|&index| (overlaps[index].usable, overlaps[index].shared));
        best.or_else(|| free().min_by_key(|&index| self.all[index].last_use.get())).expect("a vacancy is a free state")
    }
}

impl Runner {
    /// Waits until a state is free. Callers get theirs in the order in which they came.
    pub async fn vacancy(&self) -> Vacancy<'_> {
        Vacancy(self.states.free.acquire().await.expect("it is never closed"))
    }

    /// Takes the state that suits a prompt best. If another holds more of that prompt, its contents are copied.
    pub async fn seat<'a>(&'a self, vacancy: Vacancy<'a>, prompt: &Prompt<'_>) -> Result<(Seat<'a>, Resume)> {
        // A step that is under way may still have a row of the answer that has left.
        drop(self.backend.step_turn.lock().await);
        let overlaps: Vec<Overlap> =
            self.states.all.iter().map(|state| self.overlap(&state.sequence.borrow(), prompt)).collect();
        let own = self.states.choose(&overlaps);
        self.states.all[own].is_taken.set(true);
        let seat = Seat { runner: self, state: own as u32, era: self.backend.era(), _permit: vacancy.0 };

        let fullest = (0..overlaps.len()).max_by_key(|&index| overlaps[index].usable).unwrap_or(own);
        if overlaps[fullest].usable > overlaps[own].usable {
            seat.copy_from(fullest as u32, overlaps[fullest].usable).await?;
        }
        let resume = seat.resume(prompt, overlaps.iter().map(|overlap| overlap.shared).max().unwrap_or(0));
        Ok((seat, resume))
    }

    /// The start of a prompt that a cache could spare.
    fn reusable<'a>(&self, sequence: &Sequence, items: &'a [Item]) -> &'a [Item] {
        // Stretched angles depend on the sequence's length, so keys that were turned by them serve no other prompt.
        let is_stretched = self.model.decoder.rope.stretches(sequence.len().max(items.len() as u32));
        &items[..if sequence.is_reusable && !is_stretched { items.len() - 1 } else { 0 }]
    }

    fn overlap(&self, sequence: &Sequence, prompt: &Prompt<'_>) -> Overlap {
        let shared = sequence.shared_with(self.reusable(sequence, &prompt.items), &keys_of(prompt));
        Overlap {
            shared,
            usable: sequence.snapshots.clone().rewind(shared, self.plan.carried.slack),
            continues: !sequence.is_reusable || shared >= sequence.question_end.min(sequence.len()),
        }
    }
}

fn keys_of(prompt: &Prompt<'_>) -> Vec<PictureKey> {
    prompt.pictures.iter().map(|picture| picture.key).collect()
}

impl<'a> Seat<'a> {
    pub(super) fn sequence(&self) -> RefMut<'a, Sequence> {
        self.runner.sequence(self.state)
    }

    pub(super) fn own(&self) -> &'a StatePlan {
        &self.runner.plan.states[self.state as usize]
    }

    /// Keeps the longest start of the prompt that the state holds, and gives up what it holds after that. Some earlier
    /// prompt has had so many items in `common` with this one.
    pub fn resume(&self, prompt: &Prompt<'_>, common: u32) -> Resume {
        let (runner, items) = (self.runner, &prompt.items[..]);
        let mut sequence = self.sequence();
        let reusable = runner.reusable(&sequence, items);
        if !sequence.is_reusable {
            *sequence = Sequence::default();
        }
        let shared = sequence.turn_to(reusable, &keys_of(prompt));
        let start = sequence.snapshots.rewind(shared, runner.plan.carried.slack);
        sequence.rewind(start);
        sequence.is_reusable = !runner.model.decoder.rope.stretches(items.len() as u32);
        sequence.question_end = prompt.question_end;

        // Another question may be asked about the same pictures, or after the same instructions.
        let after_pictures = items.iter().rposition(|item| item.picture_row.is_some()).map(|last| last as u32 + 1);
        let after_common = (common >= start + WORTH_A_SNAPSHOT).then_some(common);
        sequence.marks.clear();
        for mark in prompt.partings.iter().copied().chain(after_pictures).chain(after_common) {
            let mark = Item::whole_start(items, (mark as usize).min(items.len() - 1)) as u32;
            let is_new = mark > 0 && !sequence.marks.contains(&mark);
            if is_new && sequence.marks.len() < SNAPSHOTS && !runner.plan.carried.is_empty() {
                sequence.marks.push(mark);
            }
        }
        Resume { start, wanted: sequence.wanted_pictures(&items[start as usize..]) }
    }

    /// Makes its state a copy of another, as far as a sequence of `length` items needs. The other may be in use.
    async fn copy_from(&self, source: u32, length: u32) -> Result<()> {
        let plan = &self.runner.plan;
        let mut parts: Vec<Part> =
            plan.carried.whole_parts().map(|(buffer, bytes)| Part { buffer, count: 1, stride: bytes, bytes }).collect();
        for &(cache, heads) in &plan.caches {
            let [stride, bytes] =
                [cache.capacity, length.min(cache.capacity)].map(|slots| 2 * u64::from(slots) * u64::from(heads.size));
            parts.extend([cache.keys, cache.values].map(|buffer| Part { buffer, count: heads.kv, stride, bytes }));
        }
        let most_bytes = parts.iter().map(|part| u64::from(part.count) * part.bytes).max().unwrap_or(0);
        let between = self.runner.backend.lease("a copy of a conversation", most_bytes)?;
        let commands: Vec<Command> = parts.iter().flat_map(|part| part.copies(source, self.state, &between)).collect();

        let copy = self.runner.sequence(source).copy(length);
        *self.sequence() = copy;
        self.runner.backend.queue(&commands, &Cancel::default()).await
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let states = &self.runner.states;
        states.departures.update(|count| count + 1);
        states.all[self.state as usize].last_use.set(states.departures.get());
        states.all[self.state as usize].is_taken.set(false);
    }
}

impl Runner {
    pub(super) fn sequence(&self, state: u32) -> RefMut<'_, Sequence> {
        self.states.all[state as usize].sequence.borrow_mut()
    }
}

/// What a state has in one buffer: `count` stretches of `stride` bytes, of which the first `bytes` matter.
struct Part {
    buffer: BufferId,
    count: u32,
    stride: u64,
    bytes: u64,
}

impl Part {
    /// A GPU cannot copy within one buffer, so the bytes go through another.
    fn copies(&self, source: u32, target: u32, between: &Lease) -> Vec<Command> {
        let Self { buffer, count, stride, bytes } = *self;
        let place = |state: u32, index: u32| buffer.at(u64::from(state * count + index) * stride);
        let waiting = |index: u32| between.id.at(u64::from(index) * bytes);
        let out = (0..count).map(|index| Command::Copy { from: place(source, index), to: waiting(index), bytes });
        let back = (0..count).map(|index| Command::Copy { from: waiting(index), to: place(target, index), bytes });
        out.chain(back).collect()
    }
}
