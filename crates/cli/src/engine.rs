//! A handle to a model, and the thread that owns it.
//!
//! The engine itself cannot move between threads, and blocks its thread while it computes or waits for the GPU.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use futures_channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures_util::future::{Either, LocalBoxFuture, select};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ocellus_engine::chat::{ChatChunk, ChatCompletion, ChatRequest, EmbeddingRequest, Embeddings};
use ocellus_engine::{Cancel, ErrorCode, Event, Inspection, LoadOptions, PromptReport, Result};
use pollster::block_on;

use crate::call::{Callee, call};
use crate::platform::Platform;

/// Templates and schemas are walked recursively, within limits that assume the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

type Job = Box<dyn for<'a> FnOnce(&'a ocellus_engine::Engine) -> LocalBoxFuture<'a, ()> + Send>;

/// A loaded model, which runs on a thread of its own. Any thread may call it. Calls start in their order, and
/// up to [`LoadOptions::parallel`] of them are answered at once.
///
/// Dropping it waits until the model's memory is free.
#[derive(Debug)]
pub struct Engine {
    info: Inspection,
    /// Closing it ends the thread.
    jobs: UnboundedSender<Job>,
    idle: Idle,
    thread: Option<JoinHandle<()>>,
}

/// Stops what the thread does while no call waits, which is to try other kernels for later loads.
#[derive(Clone, Debug, Default)]
struct Idle(Arc<Mutex<Cancel>>);

impl Idle {
    fn lock(&self) -> MutexGuard<'_, Cancel> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Engine {
    /// Loads a model, telling `notify` how it goes. One that does not fit is refused before its weights are fetched.
    ///
    /// `options.cancel` stops the load, and so does dropping the future.
    pub async fn load(platform: &Platform, options: &LoadOptions, notify: &(impl Fn(Event) + ?Sized)) -> Result<Self> {
        let (caller, callee) = call();
        let (jobs, waiting_jobs) = mpsc::unbounded();
        let idle = Idle::default();
        let thread = {
            let (platform, options, idle) = (platform.clone(), options.clone(), idle.clone());
            spawn(move || load_and_work(&platform, options, callee, waiting_jobs, &idle))?
        };
        let info = caller.wait(&options.cancel, notify).await?;
        Ok(Self { info, jobs, idle, thread: Some(thread) })
    }

    /// The model's family, context and memory, and the adapter that it was loaded on.
    pub fn info(&self) -> &Inspection {
        &self.info
    }

    /// Answers a request. `on_chunk` gets the answer piece by piece, in the caller's own task. It gets nothing before
    /// the first token, so a refusal comes before any chunk. After an error the engine takes further requests.
    ///
    /// `cancel` stops the answer, and so does dropping the future.
    pub async fn chat(
        &self,
        request: &ChatRequest,
        cancel: &Cancel,
        on_chunk: impl FnMut(ChatChunk),
    ) -> Result<ChatCompletion> {
        let (caller, callee) = call();
        let request = request.clone();
        self.send(async move |engine| {
            let outcome = engine.chat(&request, &callee.abandoned, |chunk| callee.tell(chunk)).await;
            callee.finish(outcome);
        });
        caller.wait(cancel, on_chunk).await
    }

    /// Gives a vector of length 1 for each text and each picture. It needs an embedding model.
    ///
    /// `cancel` stops the work, and so does dropping the future.
    pub async fn embed(&self, request: &EmbeddingRequest, cancel: &Cancel) -> Result<Embeddings> {
        let (caller, callee) = call();
        let request = request.clone();
        self.send(async move |engine| {
            let outcome = engine.embed(&request, &callee.abandoned).await;
            callee.finish(outcome);
        });
        caller.wait(cancel, |()| {}).await
    }

    /// Shows what the model is given for a request: the exact prompt, and each picture's tokens and tiles.
    pub async fn preview(&self, request: &ChatRequest, with_pngs: bool) -> Result<PromptReport> {
        let (caller, callee) = call();
        let request = request.clone();
        self.send(async move |engine| callee.finish(engine.preview(&request, with_pngs).await));
        caller.wait(&Cancel::default(), |()| {}).await
    }

    fn send(&self, work: impl AsyncFnOnce(&ocellus_engine::Engine) + Send + 'static) {
        // If the thread has ended, the job is dropped, and its caller hears of that.
        _ = self.jobs.unbounded_send(Box::new(move |engine| work(engine).boxed_local()));
        self.idle.lock().cancel();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.jobs.close_channel();
        self.idle.lock().cancel();
        if let Some(thread) = self.thread.take() {
            _ = thread.join();
        }
    }
}

/// Works out a model's download size and memory plan, and whether it fits, without fetching its weights.
pub async fn inspect(
    platform: &Platform,
    options: &LoadOptions,
    notify: &(impl Fn(Event) + ?Sized),
) -> Result<Inspection> {
    let (caller, callee) = call();
    let settings = platform.settings.clone();
    let mut own_options = options.clone();
    own_options.cancel = callee.abandoned.clone();
    spawn(move || {
        let tell = |event| callee.tell(event);
        let outcome = block_on(async { ocellus_engine::inspect(&settings.open()?, &own_options, &tell).await });
        callee.finish(outcome);
    })?;
    caller.wait(&options.cancel, notify).await
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = std::thread::Builder::new().name("ocellus".to_owned()).stack_size(STACK_BYTES);
    thread.spawn(work).map_err(|error| ErrorCode::Io.with(format!("the engine's thread cannot start: {error}")))
}

/// The whole life of an engine's thread.
fn load_and_work(
    platform: &Platform,
    mut options: LoadOptions,
    load: Callee<Event, Inspection>,
    jobs: UnboundedReceiver<Job>,
    idle: &Idle,
) {
    options.cancel = load.abandoned.clone();
    let tell = |event| load.tell(event);
    let engine =
        match block_on(async { ocellus_engine::Engine::load(&platform.settings.open()?, &options, &tell).await }) {
            Ok(engine) => engine,
            Err(error) => return load.finish(Err(error)),
        };
    load.finish(Ok(Inspection::clone(&engine.info())));
    block_on(work(&engine, jobs, idle));
}

/// Runs the jobs until the handle is dropped. No caller waits for any by then.
async fn work(engine: &ocellus_engine::Engine, mut jobs: UnboundedReceiver<Job>, idle: &Idle) {
    let mut running = FuturesUnordered::new();
    loop {
        let job = if running.is_empty() {
            next_after_idling(engine, &mut jobs, idle).await
        } else if running.len() >= engine.info().parallel as usize {
            running.next().await;
            continue;
        } else {
            match select(pin!(jobs.next()), running.next()).await {
                Either::Left((job, _)) => job,
                Either::Right(_) => continue,
            }
        };
        let Some(job) = job else { return };
        running.push(job(engine));
    }
}

async fn next_after_idling(
    engine: &ocellus_engine::Engine,
    jobs: &mut UnboundedReceiver<Job>,
    idle: &Idle,
) -> Option<Job> {
    let until_a_call = Cancel::default();
    *idle.lock() = until_a_call.clone();
    // A job that was sent before that line has cancelled the previous idle time, and not this one.
    if let Some(job) = jobs.next().now_or_never() {
        return job;
    }
    engine.tune(&until_a_call).await;
    jobs.next().await
}
