//! Taking turns at the engine. A request waits in its own connection's task, so one that leaves frees all it held.

use std::sync::{Arc, Mutex, PoisonError};

use futures_util::future::{Either, select};
use ocellus_engine::chat::ChatRequest;
use ocellus_engine::{Cancel, Engine, Error, ErrorCode, PromptReport, Result};
use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit, Semaphore, SetOnce, mpsc, oneshot};

use super::answers::Reply;
use super::bodies::Waiting;
use super::budget::Claim;

/// One of the places for requests that wait.
pub struct Place {
    _permit: OwnedSemaphorePermit,
}

/// What the engine is to do with a request.
pub enum Task {
    Chat(Box<Reply>),
    Prompt(oneshot::Sender<Result<PromptReport>>),
}

pub struct Job {
    request: ChatRequest,
    task: Task,
    _claim: Claim,
    _turn: OwnedMutexGuard<()>,
}

/// The engine's end of the queue. `None` only wakes it, for a shutdown.
pub type Jobs = mpsc::UnboundedReceiver<Option<Job>>;

pub struct Queue {
    places: Arc<Semaphore>,
    /// It is given out in the order in which it was asked for.
    turn: Arc<tokio::sync::Mutex<()>>,
    jobs: mpsc::UnboundedSender<Option<Job>>,
    stopping: SetOnce<()>,
    /// Stops the answer that is being given.
    current: Mutex<Cancel>,
    /// Stops what the engine does while no request waits.
    idle: Mutex<Cancel>,
}

pub fn shutting_down() -> Error {
    ErrorCode::ShuttingDown.with("the server is shutting down")
}

fn cancel(slot: &Mutex<Cancel>) {
    slot.lock().unwrap_or_else(PoisonError::into_inner).cancel();
}

fn put(slot: &Mutex<Cancel>, cancel: &Cancel) {
    *slot.lock().unwrap_or_else(PoisonError::into_inner) = cancel.clone();
}

impl Queue {
    pub fn new(places: usize) -> (Self, Jobs) {
        let ((jobs, receiver), (turn, current, idle)) = (mpsc::unbounded_channel(), Default::default());
        (
            Self { places: Arc::new(Semaphore::new(places)), turn, jobs, stopping: SetOnce::new(), current, idle },
            receiver,
        )
    }

    pub fn join(&self) -> Result<Place> {
        let permit = Arc::clone(&self.places).try_acquire_owned();
        Ok(Place {
            _permit: permit.map_err(|_| ErrorCode::Busy.with("too many requests are waiting; try again later"))?,
        })
    }

    pub fn is_idle(&self) -> bool {
        self.turn.try_lock().is_ok()
    }

    /// Hands a request to the engine when its turn comes.
    pub async fn submit(&self, Waiting { request, claim, place }: Waiting, task: Task) -> Result<()> {
        let turn = self.unless_stopping(Arc::clone(&self.turn).lock_owned()).await?;
        drop(place);
        self.jobs.send(Some(Job { request, task, _claim: claim, _turn: turn })).map_err(|_| shutting_down())?;
        cancel(&self.idle);
        Ok(())
    }

    /// Waits for something that a busy engine may hold up, but not past a shutdown.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        match select(std::pin::pin!(self.stopping.wait()), std::pin::pin!(work)).await {
            Either::Left(_) => Err(shutting_down()),
            Either::Right((outcome, _)) => Ok(outcome),
        }
    }

    pub fn stop(&self) {
        _ = self.stopping.set(());
        _ = self.jobs.send(None);
        cancel(&self.current);
        cancel(&self.idle);
    }

    /// Runs the jobs until a shutdown, and lets the engine tune its kernels between them.
    pub async fn work(&self, engine: &mut Engine, mut jobs: Jobs) {
        loop {
            let idle = Cancel::default();
            put(&self.idle, &idle);
            // A job that was sent before that line has cancelled the previous idle time, and not this one.
            if jobs.is_empty() {
                engine.tune(&idle).await;
            }
            let Some(Some(job)) = jobs.recv().await else { return };
            if let Task::Chat(reply) = &job.task {
                put(&self.current, &reply.cancel);
            }
            match job.task {
                _ if self.stopping.initialized() => return,
                Task::Chat(reply) => reply.give(engine, &job.request).await,
                Task::Prompt(report) => _ = report.send(engine.preview(&job.request, true).await),
            }
        }
    }
}
