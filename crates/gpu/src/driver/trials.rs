//! Finding faster kernels in idle time. What is found is remembered, and the next load starts with it.

use std::cell::Cell;
use std::rc::Rc;

use ocellus_plan::{GoesOn, Result};
use serde::{Deserialize, Serialize};

use super::AdapterNotes;
use crate::device::pipeline::kernels_hash;
use crate::{Adapter, CANDIDATES, Gpu, Outcome, Tuning};

/// The time that all trials on an adapter may take together, compilation included.
const BUDGET_MS: f64 = 2000.0;

/// How far the trials have got.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    /// The changes that were faster, as the `tuning` option takes them.
    kept: Vec<String>,
    /// How many of the candidates have been tried.
    tried: usize,
    spent_ms: f64,
}

/// The trials of one adapter, from one starting point.
pub(super) struct Trials {
    notes: AdapterNotes,
    name: String,
    record: Record,
    best: Tuning,
}

impl Trials {
    /// Goes on from what earlier loads found, if they started from the same tuning with the same kernels.
    pub async fn resume(notes: AdapterNotes, start: Tuning, adapter: &Adapter) -> Self {
        let name = format!("trials of {CANDIDATES:?} from {start} with the kernels {}", kernels_hash());
        let stored: Option<Record> = notes.read(&name).await;
        let usable = stored.and_then(|record| Some((start.with(&record.kept.join(",")).ok()?.within(adapter), record)));
        let (best, record) = usable.unwrap_or((start, Record::default()));
        Self { notes, name, record, best }
    }

    pub fn best(&self) -> Tuning {
        self.best
    }

    pub fn are_over(&self) -> bool {
        self.record.tried >= CANDIDATES.len() || self.record.spent_ms >= BUDGET_MS
    }

    /// Tries the next candidates, until the trials are over or `goes_on` says no.
    pub async fn run(&mut self, gpu: &Rc<Gpu>, now: &dyn Fn() -> f64, goes_on: GoesOn<'_>) -> Result<()> {
        let budget = Budget::new(now, BUDGET_MS - self.record.spent_ms);
        while !self.are_over() && goes_on() {
            let candidate = CANDIDATES[self.record.tried];
            let start = now();
            // It counts as tried beforehand, so that one that ends the process or the device is not tried again.
            self.record.tried += 1;
            self.notes.write(&self.name, &self.record).await;
            let may_step = || goes_on() && budget.has_time_for_a_step();
            let outcome = gpu.try_candidate(self.best, candidate, &may_step).await?;
            self.record.spent_ms += now() - start;
            match outcome {
                Outcome::Faster(tuning) => {
                    self.best = tuning;
                    self.record.kept.push(candidate.changes.to_owned());
                }
                Outcome::Stopped if !goes_on() => self.record.tried -= 1,
                Outcome::Stopped => self.record.spent_ms = BUDGET_MS,
                Outcome::NoGain | Outcome::Wrong => {}
            }
        }
        self.notes.write(&self.name, &self.record).await;
        Ok(())
    }
}

/// A step of a trial cannot be stopped, so none starts unless there is time for the longest one so far.
struct Budget<'a> {
    clock: &'a dyn Fn() -> f64,
    end: f64,
    last_asked: Cell<f64>,
    longest_step: Cell<f64>,
}

impl<'a> Budget<'a> {
    fn new(clock: &'a dyn Fn() -> f64, milliseconds: f64) -> Self {
        let now = clock();
        Self { clock, end: now + milliseconds, last_asked: Cell::new(now), longest_step: Cell::new(0.0) }
    }

    fn has_time_for_a_step(&self) -> bool {
        let now = (self.clock)();
        self.longest_step.update(|longest| longest.max(now - self.last_asked.replace(now)));
        now + self.longest_step.get() < self.end
    }
}
