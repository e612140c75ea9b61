//! Loading a model.

use std::rc::Rc;

use ocellus_gpu::Gpu;

use crate::answer::Defaults;
use crate::load::{Checkpoint, TextFiles, upload};
use crate::prompt::Prompter;
use crate::runner::Runner;
use crate::storage::Files;
use crate::{Clock, Counters, Event, Inspection, LoadOptions, Platform, Progress, Result, Stage, inspect};

/// A loaded model. It answers one request at a time; dropping it frees its GPU memory.
pub struct Engine {
    pub(crate) runner: Runner,
    pub(crate) prompter: Prompter,
    pub(crate) defaults: Defaults,
    pub(crate) clock: Rc<dyn Clock>,
    pub(crate) answers: u64,
    info: Inspection,
}

impl Engine {
    /// Loads a model, telling `notify` how it goes. One that does not fit is refused before its weights are fetched.
    pub async fn load(platform: &Platform, options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<Self> {
        options.cancel.guard(Self::load_unguarded(platform, options, notify)).await
    }

    async fn load_unguarded(platform: &Platform, options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<Self> {
        let report = |progress: Progress, stage| notify(Event::Progress(Progress { stage, ..progress }));
        notify(Event::Progress(Progress { stage: Stage::Config, loaded: 0, cached: 0, total: 0 }));
        let gpu = Gpu::open().await?;
        if gpu.adapter().software {
            let name = &gpu.adapter().name;
            notify(Event::Warning(format!("{name} is a software adapter: it runs on the CPU, far slower than a GPU")));
        }

        let files = Files::new(platform, options.limits.metadata_bytes, notify);
        let checkpoint = Checkpoint::open(&files).await?;
        let (blueprint, info) = inspect::plan(files.model(), &checkpoint, options, Some(&gpu))?;
        blueprint.check_fit()?;
        blueprint.warnings.iter().for_each(|text| notify(Event::Warning(text.clone())));
        let text = TextFiles::open(&files).await?;
        let defaults = Defaults::new(&checkpoint, &text, &blueprint.model.style);
        let prompter = Prompter::new(text, &blueprint.model.style, checkpoint.preprocessor, options.limits)?;

        let memory = blueprint.allocate(&gpu).await?;
        let progress = upload(&files, &checkpoint.shards, &blueprint.chunks, (&gpu, &memory)).await?;
        report(progress, Stage::Kernels);
        let runner = Runner::new(gpu, memory, blueprint.model, blueprint.decoder);
        runner.gpu.flush().await?;
        report(progress, Stage::Ready);
        Ok(Self { runner, prompter, defaults, clock: Rc::clone(&platform.clock), answers: 0, info })
    }

    /// The model's family, context and memory, and the adapter that it runs on.
    pub fn info(&self) -> &Inspection {
        &self.info
    }

    /// What has been asked of the GPU since the load began.
    pub fn counters(&self) -> Counters {
        self.runner.gpu.counters()
    }
}
