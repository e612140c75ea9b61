//! Taking turns at the engines. A request waits in its own connection's task, so one that leaves frees all it held.

use std::pin::pin;
use std::sync::{Arc, Mutex, PoisonError};

use futures_util::StreamExt;
use futures_util::future::{Either, select};
use futures_util::stream::FuturesUnordered;
use ocellus_engine::chat::{ChatRequest, EmbeddingRequest};
use ocellus_engine::{Cancel, Error, ErrorCode, Inspection, PromptReport, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce, mpsc, oneshot};

use super::answers::Reply;
use super::bodies::Waiting;
use super::budget::Claim;
use super::catalog::Catalog;
use super::residents::Residents;

/// One of the places for requests that wait.
pub struct Place {
    _permit: OwnedSemaphorePermit,
}

/// What an engine is to do.
pub enum Task {
    Chat(Box<ChatRequest>, Box<Reply>),
    Embed(EmbeddingRequest, Box<Reply>),
    Prompt(Box<ChatRequest>, oneshot::Sender<Result<PromptReport>>),
    Describe(oneshot::Sender<Result<Inspection>>),
}

pub struct Job {
    model: usize,
    task: Task,
    _claim: Claim,
    _turn: OwnedSemaphorePermit,
}

/// The engines' end of the queue.
pub type Jobs = mpsc::UnboundedReceiver<Job>;

pub struct Queue {
    places: Arc<Semaphore>,
    jobs: mpsc::UnboundedSender<Job>,
    stopping: SetOnce<()>,
    /// Stops what the engines do while no request waits.
    idle: Mutex<Cancel>,
}

pub fn shutting_down() -> Error {
    ErrorCode::ShuttingDown.with("the server is shutting down")
}

impl Queue {
    pub fn new(places: usize) -> (Self, Jobs) {
        let (jobs, receiver) = mpsc::unbounded_channel();
        (
            Self { places: Arc::new(Semaphore::new(places)), jobs, stopping: SetOnce::new(), idle: Mutex::default() },
            receiver,
        )
    }

    pub fn join(&self) -> Result<Place> {
        let permit = Arc::clone(&self.places).try_acquire_owned();
        Ok(Place {
            _permit: permit.map_err(|_| ErrorCode::Busy.with("too many requests are waiting; try again later"))?,
        })
    }

    /// Hands a task to its model when its turn comes.
    pub async fn submit(&self, catalog: &Catalog, Waiting { model, claim, place }: Waiting, task: Task) -> Result<()> {
        let turn = self.unless_stopping(Arc::clone(&catalog.0[model].turns).acquire_owned()).await?;
        drop(place);
        let job = Job { model, task, _claim: claim, _turn: turn.map_err(|_| shutting_down())? };
        self.jobs.send(job).map_err(|_| shutting_down())?;
        self.idle().cancel();
        Ok(())
    }

    /// Waits for something that a busy engine may hold up, but not past a shutdown.
    pub async fn unless_stopping<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        match select(pin!(self.stopping.wait()), pin!(work)).await {
            Either::Left(_) => Err(shutting_down()),
            Either::Right((outcome, _)) => Ok(outcome),
        }
    }

    pub fn stop(&self) {
        _ = self.stopping.set(());
        self.idle().cancel();
    }

    fn idle(&self) -> std::sync::MutexGuard<'_, Cancel> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs the jobs side by side until a shutdown, and lets the engines tune their kernels while there is none.
    pub async fn work(&self, residents: &Residents<'_>, mut jobs: Jobs) {
        let mut running = FuturesUnordered::new();
        let work = async {
            loop {
                let job = if running.is_empty() {
                    let idle = Cancel::default();
                    *self.idle() = idle.clone();
                    // A job that was sent before that line has cancelled the previous idle time, and not this one.
                    if jobs.is_empty() {
                        residents.tune(&idle).await;
                    }
                    jobs.recv().await
                } else {
                    match select(pin!(jobs.recv()), running.next()).await {
                        Either::Left((job, _)) => job,
                        Either::Right(_) => None,
                    }
                };
                running.extend(job.map(|job| job.run(residents)));
            }
        };
        _ = self.unless_stopping(work).await;
    }
}

impl Job {
    async fn run(self, residents: &Residents<'_>) {
        let Self { model, task, _claim, _turn } = self;
        match (residents.engine(model).await, task) {
            (Ok(engine), Task::Chat(request, reply)) => reply.give(&engine, &request).await,
            (Ok(engine), Task::Embed(request, reply)) => reply.embed(&engine, &request).await,
            (Ok(engine), Task::Prompt(request, report)) => _ = report.send(engine.preview(&request, true).await),
            (Err(error), Task::Chat(_, reply) | Task::Embed(_, reply)) => reply.finish(Err(error)),
            (Err(error), Task::Prompt(_, report)) => _ = report.send(Err(error)),
            (engine, Task::Describe(info)) => _ = info.send(engine.map(|engine| Inspection::clone(&engine.info()))),
        }
        residents.released.notify_waiters();
    }
}
