//! Loading a model, and loading it again when its device is lost.

use futures_util::future::{try_join, try_join3};
use ocellus_gpu::TRIAL_BYTES;

use crate::answer::Answerer;
use crate::device::{Device, Trials};
use crate::load::{open_checkpoint, upload};
use crate::prompt::{Defaults, Prompter, TextFiles};
use crate::run::Runner;
use crate::storage::{Files, with_files};
use crate::{Cancel, Counters, Event, Inspection, LoadOptions, Platform, Progress, Result, Stage};

/// A loaded model. It answers one request at a time; dropping it frees its GPU memory.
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
    trials: Option<Trials>,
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
        let loaded = match self.loaded.take().filter(|loaded| !loaded.answerer.runner.gpu.is_lost()) {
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
        log::warn!("the GPU device was lost, so {} is loaded again", self.info.model);
        let notify = |event| {
            if let Event::Warning(text) = event {
                log::warn!("{text}");
            }
        };
        Loaded::new(&self.platform, &self.options, &notify).await
    }

    /// Uses idle time to try other kernels on this GPU. Later loads take those that were faster; this engine keeps its own.
    ///
    /// Call it whenever no request waits, and use `cancel` when one comes. It starts after a pause of a second. Once
    /// the adapter has had 2 seconds of trials in all, it returns at once.
    pub async fn tune(&mut self, cancel: &Cancel) {
        let Some(Loaded { answerer: Answerer { runner, .. }, trials }) = &mut self.loaded else { return };
        let Some(running) = trials else { return };
        // No answer depends on the trials, so a failure only ends them. A lost device is found by the next request.
        if let Err(error) = running.run(&runner.gpu, &*self.platform.clock, cancel).await {
            log::debug!("the trials of other kernels have ended: {error}");
            *trials = None;
            _ = runner.gpu.flush().await;
        }
    }

    /// The model's family, context and memory, and the adapter that it runs on.
    pub fn info(&self) -> &Inspection {
        &self.info
    }

    /// What has been asked of the GPU device since it was opened, and the memory that the engine holds on it.
    pub fn counters(&self) -> Counters {
        self.loaded.as_ref().map(|loaded| loaded.answerer.runner.gpu.counters()).unwrap_or_default()
    }

    /// A function that destroys the engine's present device, as a driver's reset would. It is for trying out recovery.
    pub fn reset_switch(&self) -> impl Fn() + use<> {
        let switch = self.loaded.as_ref().map(|loaded| loaded.answerer.runner.gpu.reset_switch());
        move || switch.iter().for_each(|destroy| destroy())
    }
}

impl Loaded {
    pub async fn new(platform: &Platform, options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<(Self, Inspection)> {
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
        let (mut device, checkpoint) =
            try_join(Device::open(platform, options, notify), open_checkpoint(files)).await?;
        let (blueprint, info) = device.plan_and_test(platform.source.title(), &checkpoint, options, notify).await?;
        blueprint.warnings.iter().for_each(|text| notify(Event::Warning(text.clone())));

        let Device { gpu, trials, .. } = device;
        let trials =
            trials.filter(|_| options.memory_budget.is_none_or(|budget| budget >= info.memory.total + TRIAL_BYTES));
        let memory = blueprint.allocate(&gpu).await?;
        let text = async {
            let text = TextFiles::open(files, &checkpoint, &blueprint.model.style).await?;
            let mut defaults = Defaults::new(&checkpoint, blueprint.generation.clone(), &text, &blueprint.model.style);
            let prompter = Prompter::new(text, &blueprint.model.style, &mut defaults, &checkpoint, options.limits)?;
            Ok((prompter, defaults))
        };
        let weights = async {
            let progress = upload(files, &checkpoint.shards, &blueprint.chunks, (&gpu, &memory)).await?;
            notify(Event::Progress(Progress { stage: Stage::Kernels, ..progress }));
            gpu.flush().await.map(|()| progress).map_err(Into::into)
        };
        let kernels = async {
            blueprint.compile(&gpu).await;
            Ok(())
        };
        let ((prompter, defaults), progress, ()) =
            try_join3(text, weights, kernels).await.map_err(|error| blueprint.explain(error))?;
        let runner = Runner::new(gpu, memory, blueprint, options);
        runner.gpu.flush().await?;
        files.mark_loaded();
        Ok((Self { answerer: Answerer { runner, prompter, defaults }, trials }, info, progress))
    }
}
