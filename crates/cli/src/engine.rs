//! A handle to a model, and the thread that owns it.
//!
//! The engine itself cannot move between threads, and blocks its thread while it computes or waits for the GPU.

use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use ocellus_engine::chat::{ChatChunk, ChatCompletion, ChatRequest};
use ocellus_engine::{Cancel, ErrorCode, Event, Inspection, LoadOptions, PromptReport, Result};
use pollster::block_on;

use crate::call::{Callee, call};
use crate::platform::Platform;

/// Templates and schemas are walked recursively, within limits that assume the stack of a main thread.
const STACK_BYTES: usize = 8 << 20;

type Job = Box<dyn FnOnce(&mut ocellus_engine::Engine) + Send>;

/// A loaded model, which runs on a thread of its own. Any thread may call it, and calls are answered in their order.
///
/// Dropping it waits until the model's memory is free.
#[derive(Debug)]
pub struct Engine {
    info: Inspection,
    /// `None` ends the thread.
    jobs: Sender<Option<Job>>,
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
        let (jobs, waiting_jobs) = mpsc::channel();
        let idle = Idle::default();
        let thread = {
            let (platform, options, idle) = (platform.clone(), options.clone(), idle.clone());
            spawn(move || load_and_work(&platform, options, callee, &waiting_jobs, &idle))?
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
        self.send(Some(Box::new(move |engine| {
            let outcome = block_on(engine.chat(&request, &callee.abandoned, |chunk| callee.tell(chunk)));
            callee.finish(outcome);
        })));
        caller.wait(cancel, on_chunk).await
    }

    /// Shows what the model is given for a request: the exact prompt, and each picture's tokens and tiles.
    pub async fn preview(&self, request: &ChatRequest, with_pngs: bool) -> Result<PromptReport> {
        let (caller, callee) = call();
        let request = request.clone();
        self.send(Some(Box::new(move |engine| callee.finish(block_on(engine.preview(&request, with_pngs))))));
        caller.wait(&Cancel::default(), |()| {}).await
    }

    fn send(&self, job: Option<Job>) {
        // If the thread has ended, the job is dropped, and its caller hears of that.
        _ = self.jobs.send(job);
        self.idle.lock().cancel();
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.send(None);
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
    jobs: &Receiver<Option<Job>>,
    idle: &Idle,
) {
    options.cancel = load.abandoned.clone();
    let tell = |event| load.tell(event);
    let mut engine =
        match block_on(async { ocellus_engine::Engine::load(&platform.settings.open()?, &options, &tell).await }) {
            Ok(engine) => engine,
            Err(error) => return load.finish(Err(error)),
        };
    load.finish(Ok(engine.info().clone()));

    while let Some(job) = next_job(&mut engine, jobs, idle) {
        job(&mut engine);
    }
}

fn next_job(engine: &mut ocellus_engine::Engine, jobs: &Receiver<Option<Job>>, idle: &Idle) -> Option<Job> {
    let until_a_call = Cancel::default();
    *idle.lock() = until_a_call.clone();
    // A job that was sent before that line has cancelled the previous idle time, and not this one.
    match jobs.try_recv() {
        Ok(job) => job,
        Err(mpsc::TryRecvError::Disconnected) => None,
        Err(mpsc::TryRecvError::Empty) => {
            block_on(engine.tune(&until_a_call));
            jobs.recv().ok()?
        }
    }
}
