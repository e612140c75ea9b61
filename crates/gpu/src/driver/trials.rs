//! Finding faster kernels in idle time. What is found is remembered, and the next load starts with it.

use std::cell::Cell;

use futures_util::FutureExt;
use ocellus_gpu::{Adapter, CANDIDATES, Gpu, Outcome, Tuning};
use serde::{Deserialize, Serialize};

use super::Notes;
use crate::{Cancel, Clock, Result};

/// The time that all trials on an adapter may take together, compilation included.
const BUDGET_MS: f64 = 2000.0;

/// A shorter gap between two requests is no idle time. Trials that began in it would only be cancelled.
const PAUSE_MS: u32 = 1000;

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
pub(crate) struct Trials {
    notes: Notes,
    name: String,
    record: Record,
    best: Tuning,
}

impl Trials {
    /// Goes on from what earlier loads found, if they started from the same tuning with the same kernels.
    pub(super) async fn resume(notes: Notes, start: Tuning, adapter: &Adapter) -> Self {
        let name = format!("trials of {CANDIDATES:?} from {start} with the kernels {}", ocellus_gpu::kernels_hash());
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

    /// Waits for a pause, and tries the next candidates, until the trials are over or `cancel` is used.
    pub async fn run(&mut self, gpu: &Gpu, clock: &dyn Clock, cancel: &Cancel) -> Result<()> {
        // A native sleep holds a thread to its end, so the pause is made of short ones.
        for _ in 0..10 {
            if self.are_over() || cancel.guard(clock.sleep(PAUSE_MS / 10).map(Ok)).await.is_err() {
                return Ok(());
            }
        }
        let budget = Budget::new(clock, BUDGET_MS - self.record.spent_ms);
        while !self.are_over() && cancel.check().is_ok() {
            let (candidate, start) = (CANDIDATES[self.record.tried], clock.now());
            // It counts as tried beforehand, so that one that ends the process or the device is not tried again.
            self.record.tried += 1;
            self.notes.write(&self.name, &self.record).await;
            let goes_on = || cancel.check().is_ok() && budget.has_time_for_a_step();
            let outcome = gpu.try_candidate(self.best, candidate, &goes_on).await?;
            self.record.spent_ms += clock.now() - start;
            match outcome {
                Outcome::Faster(tuning) => {
                    self.best = tuning;
                    self.record.kept.push(candidate.changes.to_owned());
                }
                Outcome::Stopped if cancel.check().is_err() => self.record.tried -= 1,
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
    clock: &'a dyn Clock,
    end: f64,
    last_asked: Cell<f64>,
    longest_step: Cell<f64>,
}

impl<'a> Budget<'a> {
    fn new(clock: &'a dyn Clock, milliseconds: f64) -> Self {
        let now = clock.now();
        Self { clock, end: now + milliseconds, last_asked: Cell::new(now), longest_step: Cell::new(0.0) }
    }

    fn has_time_for_a_step(&self) -> bool {
        let now = self.clock.now();
        self.longest_step.update(|longest| longest.max(now - self.last_asked.replace(now)));
        now + self.longest_step.get() < self.end
    }
}
