//! Loading a model, and loading it again when its device is lost.

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, try_join, try_join3};
use ocellus_plan::Device;

use crate::answer::Answerer;
use crate::load::{Blueprint, open_checkpoint, open_device, upload};
use crate::prompt::{Defaults, Prompter, TextFiles};
use crate::run::Runner;
use crate::storage::{Files, with_files};
use crate::{Cancel, Counters, Event, Inspection, LoadOptions, Platform, Progress, Result, Stage};

/// A shorter gap between two requests is no idle time. Trials that began in it would only be cancelled.
const PAUSE_MS: u32 = 1000;

/// A loaded model. It answers one request at a time; dropping it frees its memory.
pub struct Engine {
    /// Absent from the loss of its device until the next request has loaded it again.
    loaded: Option<Loaded>,
    pub(crate) platform: Platform,
    options: LoadOptions,
    info: Inspection,
    pub(crate) answers: u64,
}

pub(crate) struct Loaded {
    pub answerer: Answerer,
    pub device: Box<dyn Device>,
}

impl Engine {
    /// Loads a model, telling `notify` how it goes. One that does not fit is refused before its weights are fetched.
    pub async fn load(platform: &Platform, options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<Self> {
        let (loaded, info) = options.cancel.guard(Loaded::new(platform, options, notify)).await?;
        // The caller's `cancel` is for this load alone, and must not stop one after a lost device.
        let options = LoadOptions { cancel: Cancel::default(), ..options.clone() };
        Ok(Self { loaded: Some(loaded), platform: platform.clone(), options, info, answers: 0 })
    }

    /// The model on a device that works, as far as is known.
    pub(crate) async fn ready(&mut self, cancel: &Cancel) -> Result<&Answerer> {
        // The lost one is dropped first, since the two may not fit side by side.
        let loaded = match self.loaded.take().filter(|loaded| !loaded.answerer.runner.is_lost()) {
            Some(loaded) => loaded,
            None => {
                let (loaded, info) = cancel.guard(self.reload()).await?;
                self.info = info;
                loaded
            }
        };
        Ok(&self.loaded.insert(loaded).answerer)
    }

    /// No caller listens to this load, so its warnings go to the log.
    async fn reload(&self) -> Result<(Loaded, Inspection)> {
        log::warn!("the device or the cache has lost a part of {}, so it is loaded again", self.info.model);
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
    pub async fn tune(&mut self, cancel: &Cancel) {
        let Some(Loaded { device, .. }) = &mut self.loaded else { return };
        let spare = self.options.memory_budget.map_or(u64::MAX, |budget| budget.saturating_sub(self.info.memory.total));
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
    pub fn info(&self) -> &Inspection {
        &self.info
    }

    /// What has been asked of the device since it was opened, and the memory that the engine holds on it.
    pub fn counters(&self) -> Counters {
        self.loaded.as_ref().map(|loaded| loaded.answerer.runner.backend.counters()).unwrap_or_default()
    }
}

impl Loaded {
    /// The future is boxed, or else each crate that awaits a load would compile all of it again.
    pub fn new<'a>(
        platform: &'a Platform,
        options: &'a LoadOptions,
        notify: &'a dyn Fn(Event),
    ) -> LocalBoxFuture<'a, Result<(Self, Inspection)>> {
        Box::pin(Self::load(platform, options, notify))
    }

    async fn load(platform: &Platform, options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<(Self, Inspection)> {
        notify(Event::Progress(Progress { stage: Stage::Config, loaded: 0, cached: 0, total: 0 }));
        let (loaded, info, progress) =
            with_files(platform, options, notify, async |files| Self::from_files(files, platform, options).await)
                .await?;
        notify(Event::Progress(Progress { stage: Stage::Ready, ..progress }));
        Ok((loaded, info))
    }

    async fn from_files(
        files: &Files<'_>,
        platform: &Platform,
        options: &LoadOptions,
    ) -> Result<(Self, Inspection, Progress)> {
        let notify = files.notify;
        let (mut device, checkpoint) = try_join(open_device(platform, options, notify), open_checkpoint(files)).await?;
        let blueprint = Blueprint::verified(&checkpoint, options, &mut *device, notify).await?;
        let info = blueprint.inspection(platform.source.title(), Some(device.hardware()));
        blueprint.warnings.iter().for_each(|text| notify(Event::Warning(text.clone())));

        let backend = blueprint.allocate(&*device).await?;
        let text = async {
            let text = TextFiles::open(files, &checkpoint, &blueprint.model.style, &platform.modules).await?;
            let mut defaults = Defaults::new(&checkpoint, blueprint.generation.clone(), &text, &blueprint.model.style);
            let prompter = Prompter::new(text, &blueprint.model.style, &mut defaults, &checkpoint, options.limits)?;
            Ok((prompter, defaults))
        };
        let weights = async {
            let (progress, table) = upload(files, &checkpoint.shards, &blueprint.chunks, &*backend).await?;
            notify(Event::Progress(Progress { stage: Stage::Kernels, ..progress }));
            backend.flush().await.map(|()| (progress, table)).map_err(Into::into)
        };
        let kernels = async {
            backend.compile().await;
            Ok(())
        };
        let ((prompter, defaults), (progress, table), ()) =
            try_join3(text, weights, kernels).await.map_err(|error| blueprint.explain(error))?;
        let mut runner = Runner::new(backend, blueprint, options);
        runner.table = table;
        runner.backend.flush().await?;
        files.mark_loaded();
        Ok((Self { answerer: Answerer { runner, prompter, defaults }, device }, info, progress))
    }
}
