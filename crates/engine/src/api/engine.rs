//! Loading a model, and loading it again when its device is lost.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use futures_util::FutureExt;
use tokio::sync::{RwLock, RwLockReadGuard};

use super::loaded::Loaded;
use crate::base::panics::contain_future;
use crate::{Cancel, Counters, ErrorCode, Event, Inspection, LoadOptions, Platform, Result};

/// A shorter gap between two requests is no idle time. Trials that began in it would only be cancelled.
const PAUSE_MS: u32 = 1000;

/// A loaded model. Calls that overlap are answered together, as far as [`Inspection::parallel`] allows. Dropping it
/// frees its memory.
///
/// Any of those calls may be doing a step for all. So stop one with its [`Cancel`], and await it to its end.
pub struct Engine {
    /// Absent from the loss of its device until the next request has loaded it again. Requests read it.
    loaded: RwLock<Option<Loaded>>,
    pub(super) platform: Platform,
    options: LoadOptions,
    info: RefCell<Rc<Inspection>>,
    pub(super) answers: Cell<u64>,
}

impl Engine {
    /// Loads a model, telling `notify` how it goes. One that does not fit is refused before its weights are fetched.
    pub async fn load(platform: &Platform, options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<Self> {
        let (loaded, info) = options.cancel.guard(Loaded::new(platform, options, notify)).await?;
        // The caller's `cancel` is for this load alone, and must not stop one after a lost device.
        let options = LoadOptions { cancel: Cancel::default(), ..options.clone() };
        let info = RefCell::new(Rc::new(info));
        Ok(Self { loaded: Some(loaded).into(), platform: platform.clone(), options, info, answers: Cell::new(0) })
    }

    /// The model on a device that works, as far as is known.
    pub(super) async fn ready(&self, cancel: &Cancel) -> Result<RwLockReadGuard<'_, Loaded>> {
        let is_working = |loaded: &Option<Loaded>| loaded.as_ref().is_some_and(|loaded| !loaded.is_lost());
        let mut loaded = cancel.wait_for(self.loaded.read()).await?;
        if !is_working(&loaded) {
            drop(loaded);
            let mut alone = cancel.wait_for(self.loaded.write()).await?;
            if !is_working(&alone) {
                // The lost one is dropped first, since the two may not fit side by side.
                *alone = None;
                let (loaded, info) = cancel.guard(self.reload()).await?;
                self.info.replace(Rc::new(info));
                *alone = Some(loaded);
            }
            loaded = alone.downgrade();
        }
        Ok(RwLockReadGuard::map(loaded, |loaded| loaded.as_ref().expect("it has just been seen or loaded")))
    }

    /// Awaits a request's work, and leaves the model fit for the next request however that ends.
    pub(super) async fn contain<T>(loaded: &Loaded, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = contain_future(work).await;
        let spoils_caches = |code| matches!(code, ErrorCode::GpuFailure | ErrorCode::OutOfMemory | ErrorCode::Internal);
        if outcome.as_ref().is_err_and(|error| spoils_caches(error.code)) {
            loaded.answerer().iter().for_each(|answerer| answerer.runner.forget());
            // Commands that were queued behind the failure fail too, and must not be blamed on the next request.
            _ = loaded.backend().finish().await;
        }
        outcome
    }

    /// No caller listens to this load, so its warnings go to the log.
    async fn reload(&self) -> Result<(Loaded, Inspection)> {
        log::warn!("the device or the cache has lost a part of {}, so it is loaded again", self.info().model);
        let notify = |event| {
            if let Event::Warning(text) = event {
                log::warn!("{text}");
            }
        };
        Loaded::new(&self.platform, &self.options, &notify).await
    }

    /// Uses idle time to try other kernels on this device. Later loads take those that were faster; this engine keeps
    /// its own.
    ///
    /// Call it whenever no request waits, and use `cancel` when one comes. It starts after a pause of a second. Once
    /// the adapter has had 2 seconds of trials in all, it returns at once.
    pub async fn tune(&self, cancel: &Cancel) {
        let Ok(mut loaded) = self.loaded.try_write() else { return };
        let Some(Loaded { device, .. }) = &mut *loaded else { return };
        let spare =
            self.options.memory_budget.map_or(u64::MAX, |budget| budget.saturating_sub(self.info().memory.total));
        if device.trial_bytes().is_none_or(|bytes| bytes > spare) {
            return;
        }
        let clock = &self.platform.clock;
        // A native sleep holds a thread to its end, so the pause is made of short ones.
        for _ in 0..10 {
            if cancel.guard(clock.sleep(PAUSE_MS / 10).map(Ok)).await.is_err() {
                return;
            }
        }
        // No answer depends on the trials, so a failure only ends them. A lost device is found by the next request.
        if let Err(error) = device.run_trials(&|| clock.now(), &cancel.goes_on()).await {
            log::debug!("the trials of other kernels have ended: {error}");
        }
    }

    /// The model's family, context and memory, and the adapter that it runs on.
    pub fn info(&self) -> Rc<Inspection> {
        Rc::clone(&self.info.borrow())
    }

    /// What has been asked of the device since it was opened, and the memory that the engine holds on it.
    pub fn counters(&self) -> Counters {
        let loaded = self.loaded.try_read().ok();
        loaded.and_then(|loaded| Some(loaded.as_ref()?.backend().counters())).unwrap_or_default()
    }
}
