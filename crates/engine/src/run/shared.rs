//! A back end that several requests use at once.

use std::cell::RefCell;
use std::ops::Deref;

use ocellus_plan::{Backend, Command};
use tokio::sync::Mutex;

use crate::{Cancel, Error, ErrorCode, Result};

pub(crate) struct SharedBackend {
    backend: Box<dyn Backend>,
    /// Runs of many rows take turns, whether they are a prefill's or a tower's.
    pub(super) rows_turn: Mutex<()>,
    /// So do decode steps. They go on in the pauses of such a run.
    pub(super) step_turn: Mutex<()>,
    /// How often the device has failed, and why it did last.
    failures: RefCell<(Era, Option<Error>)>,
}

/// A time between two failures of the device.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Era(u64);

impl SharedBackend {
    pub fn new(backend: Box<dyn Backend>) -> Self {
        Self { backend, rows_turn: Mutex::new(()), step_turn: Mutex::new(()), failures: RefCell::default() }
    }

    pub(super) fn era(&self) -> Era {
        self.failures.borrow().0
    }

    /// A GPU reports a failure to whoever asks next, which may not be the request whose commands it lost. So no work
    /// can be trusted that has gone on across one.
    pub(super) fn check_since(&self, start: Era) -> Result<()> {
        match &*self.failures.borrow() {
            (era, Some(error)) if *era != start => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Notes the outcome of submitting commands or of waiting for them.
    pub(super) fn watch<T>(&self, outcome: ocellus_plan::Result<T>) -> Result<T> {
        outcome.map_err(Error::from).inspect_err(|error| {
            if error.code != ErrorCode::Aborted {
                self.failures.replace_with(|(era, _)| (Era(era.0 + 1), Some(error.clone())));
            }
        })
    }

    /// Queues commands whose end nothing waits for. If they run a program, the caller has the turn for that.
    pub(super) async fn queue(&self, commands: &[Command], cancel: &Cancel) -> Result<()> {
        drop(self.watch(self.backend.submit(commands, &cancel.goes_on()).await)?);
        cancel.check()
    }

    /// Waits for the turn of many rows, and queues them.
    pub(super) async fn queue_rows(&self, commands: &[Command], cancel: &Cancel) -> Result<()> {
        let _turn = cancel.wait_for(self.rows_turn.lock()).await?;
        self.queue(commands, cancel).await
    }

    /// Waits for all work so far.
    pub async fn finish(&self) -> Result<()> {
        self.watch(self.backend.flush().await)
    }
}

impl Deref for SharedBackend {
    type Target = dyn Backend;

    fn deref(&self) -> &Self::Target {
        &*self.backend
    }
}
