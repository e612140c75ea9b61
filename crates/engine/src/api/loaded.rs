//! One load of a model onto a device.

use futures_util::future::{LocalBoxFuture, try_join, try_join3};
use ocellus_plan::Device;

use crate::answer::{Answerer, Embedder};
use crate::load::{Blueprint, ChatWork, Work, only_embeds, open_checkpoint, open_device, upload};
use crate::prompt::{Defaults, Prompter, TextFiles};
use crate::run::{Runner, SharedBackend};
use crate::storage::{Files, with_files};
use crate::{ErrorCode, Event, Inspection, LoadOptions, Platform, Progress, Result, Stage};

pub(super) struct Loaded {
    pub service: Service,
    pub device: Box<dyn Device>,
}

pub(super) enum Service {
    Chat(Box<Answerer>),
    Embedding(Box<Embedder>),
}

/// What a model's files give besides its weights.
enum Reader {
    Chat(Box<(Prompter, Defaults)>),
    Embedding(Box<TextFiles>),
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
        let mut info = blueprint.inspection(platform.source.title(), Some(device.hardware()));
        blueprint.warnings.iter().for_each(|text| notify(Event::Warning(text.clone())));

        let backend = blueprint.allocate(&*device).await?;
        let modules = &platform.modules;
        let text = async {
            Ok(match &blueprint.work {
                Work::Chat(chat) => {
                    let rules = (&chat.model.style, &chat.generation);
                    Reader::Chat(Prompter::open(files, &checkpoint, rules, modules, options.limits).await?.into())
                }
                Work::Embedding(_) => Reader::Embedding(TextFiles::open(files, &checkpoint, "", modules).await?.into()),
            })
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
        let (reader, (progress, table), ()) =
            try_join3(text, weights, kernels).await.map_err(|error| blueprint.explain(error))?;
        backend.flush().await?;
        info.cached_bytes = progress.cached;

        let picture_bytes = blueprint.picture_cache_bytes(options);
        let service = match (blueprint.work, reader) {
            (Work::Chat(chat), Reader::Chat(reader)) => {
                let (ChatWork { model, decoder, .. }, (prompter, defaults)) = (*chat, *reader);
                let mut runner = Runner::new(backend, model, decoder, picture_bytes);
                runner.table = table;
                Service::Chat(Box::new(Answerer { runner, prompter, defaults }))
            }
            (Work::Embedding(model), Reader::Embedding(text)) => {
                let preprocessor = checkpoint.preprocessor.clone();
                Service::Embedding(Embedder::new(backend, *model, *text, preprocessor, options.limits)?.into())
            }
            _ => unreachable!("the reader was opened for this work"),
        };
        files.mark_loaded();
        Ok((Self { service, device }, info, progress))
    }

    pub fn answerer(&self) -> Result<&Answerer> {
        if let Service::Chat(answerer) = &self.service { Ok(answerer) } else { Err(only_embeds()) }
    }

    pub fn embedder(&self) -> Result<&Embedder> {
        match &self.service {
            Service::Embedding(embedder) => Ok(embedder),
            Service::Chat(_) => Err(ErrorCode::InvalidRequest
                .with("this model chats and gives no embeddings; for those, load an embedding model")),
        }
    }

    pub fn backend(&self) -> &SharedBackend {
        match &self.service {
            Service::Chat(answerer) => &answerer.runner.backend,
            Service::Embedding(embedder) => &embedder.towers.backend,
        }
    }

    /// Whether the model must be loaded again before it can answer.
    pub fn is_lost(&self) -> bool {
        self.backend().is_lost() || self.answerer().is_ok_and(|answerer| answerer.runner.has_lost_table.get())
    }
}
