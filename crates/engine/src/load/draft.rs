//! A model as it is laid out for one choice of sizes.

use ocellus_plan::{Plan, PlannedBuffer, Size, Target};

use super::MemoryReport;
use crate::families::{Build, Family};
use crate::model::{Builder, DecoderPlan, EmbeddingModel, Model, PictureOptions};
use crate::prompt::GenerationConfig;
use crate::{ErrorCode, Result, VideoSampling};

/// A phone's photo. Room is planned for its embeddings, so that a second question about it runs no tower.
const PHOTO: Size = Size { width: 4032, height: 3024 };

/// The memory that a plan takes on its target, with the back end's own buffers.
pub(crate) struct Needs {
    pub memory: MemoryReport,
    /// The first buffer that is larger than the target allows.
    pub(super) unbindable: Option<PlannedBuffer>,
}

impl Needs {
    fn of(plan: &Plan, target: &dyn Target) -> Self {
        let buffers = [plan.buffers(), &target.own_buffers(plan)].concat();
        let memory = MemoryReport::of(&buffers);
        Self { memory, unbindable: buffers.into_iter().find(|buffer| buffer.bytes > plan.capacities.buffer_bytes) }
    }

    pub(super) fn are_within(&self, budget: u64) -> bool {
        self.memory.total <= budget && self.unbindable.is_none()
    }
}

/// What a model does, with its programs for that.
pub(crate) enum Work {
    Chat(Box<ChatWork>),
    Embedding(Box<EmbeddingModel>),
}

pub(crate) struct ChatWork {
    pub model: Model,
    pub decoder: DecoderPlan,
    pub generation: GenerationConfig,
    pub video: Option<VideoSampling>,
}

/// The refusal of what needs a model that chats.
pub(crate) fn only_embeds() -> crate::Error {
    ErrorCode::InvalidRequest.with("this model gives embeddings and writes no text; for that, load a chat model")
}

impl Work {
    pub fn chat(&self) -> Result<&ChatWork> {
        if let Self::Chat(chat) = self { Ok(chat) } else { Err(only_embeds()) }
    }

    pub fn into_chat(self) -> Result<ChatWork> {
        if let Self::Chat(chat) = self { Ok(*chat) } else { Err(only_embeds()) }
    }

    /// The tokens that it takes at once.
    pub fn context(&self) -> u32 {
        match self {
            Self::Chat(chat) => chat.decoder.context,
            Self::Embedding(model) => model.text.length,
        }
    }
}

pub(super) struct Draft<'a> {
    pub work: Work,
    pub builder: Builder<'a>,
    pub needs: Needs,
    /// The bytes of a picture's embeddings, as far as the limits let them be kept.
    pub picture_bytes: u64,
}

impl<'a> Draft<'a> {
    pub fn new(family: &Family, mut builder: Builder<'a>, target: &dyn Target) -> Result<Self> {
        let checkpoint = builder.checkpoint;
        // Planning a photo also refuses a preprocessor config that no picture would get through.
        let options = PictureOptions::usual(&checkpoint.preprocessor);
        let (work, photo_bytes) = match family.build {
            Build::Chat(build) => {
                let generation = GenerationConfig::read(checkpoint)?;
                let model = build(&mut builder)?;
                let decoder = model.decoder.plan(&mut builder.plan);
                let photo = model.vision.as_ref().map(|vision| vision.plan(PHOTO, &options)).transpose()?;
                let photo_bytes = model.decoder.picture_bytes(photo.map_or(0, |plan| plan.rows()));
                let video = VideoSampling::of(&model, checkpoint, &builder.limits);
                (Work::Chat(Box::new(ChatWork { model, decoder, generation, video })), photo_bytes)
            }
            Build::Embedding(build) => {
                builder.plan.states = 1;
                let model = build(&mut builder)?;
                model.vision.plan(PHOTO, &options)?;
                (Work::Embedding(Box::new(model)), 0)
            }
        };
        let picture_bytes = photo_bytes.next_multiple_of(16).min(builder.limits.picture_cache_bytes);
        Ok(Self { work, needs: Needs::of(&builder.plan, target), builder, picture_bytes })
    }

    pub fn fits(&self, budget: u64) -> bool {
        self.needs.are_within(budget)
    }

    pub fn fits_with_picture(&self, budget: u64) -> bool {
        self.fits(budget.saturating_sub(self.picture_bytes))
    }
}
