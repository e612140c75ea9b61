//! Every buffer and program of a model, worked out from configs and headers alone.

use ocellus_plan::{Capacities, Driver, Hardware, MemoryLimit, Plan, PlannedBuffer, Size, Target, Wanted};

use super::{AdapterReport, Inspection, MemoryReport};
use crate::base::{show_size, show_size_at_least};
use crate::checkpoint::tensors::unused;
use crate::checkpoint::{Checkpoint, Chunk, Origin};
use crate::families::{self, Family};
use crate::model::{Builder, DecoderPlan, Model, PictureOptions};
use crate::prompt::GenerationConfig;
use crate::{Error, ErrorCode, LoadOptions, Quant, Result, VideoSampling};

const DEFAULT_CONTEXT: u32 = 8192;
/// A context is not shrunk below this to meet the budget, since little could be asked in it.
const LEAST_CONTEXT: u32 = 256;
/// WebGPU cannot tell how much memory is free. Without a budget, cache and scratch may take this much.
const DEFAULT_ROOM: u64 = 2_000_000_000;
/// Below this many parameters, 4-bit weights change too many answers to be the default.
const Q4_PARAMETERS: u64 = 1_000_000_000;
/// A phone's photo. Room is planned for its embeddings, so that a second question about it runs no tower.
const PHOTO: Size = Size { width: 4032, height: 3024 };

/// The memory that a plan takes on its target, with the back end's own buffers.
pub(crate) struct Needs {
    pub memory: MemoryReport,
    /// The first buffer that is larger than the target allows.
    unbindable: Option<PlannedBuffer>,
}

impl Needs {
    fn of(plan: &Plan, target: &dyn Target) -> Self {
        let buffers = [plan.buffers(), &target.own_buffers(plan)].concat();
        let memory = MemoryReport::of(&buffers);
        Self { memory, unbindable: buffers.into_iter().find(|buffer| buffer.bytes > plan.capacities.buffer_bytes) }
    }

    fn are_within(&self, budget: u64) -> bool {
        self.memory.total <= budget && self.unbindable.is_none()
    }
}

/// A model as it is laid out for one context.
struct Draft<'a> {
    model: Model,
    decoder: DecoderPlan,
    builder: Builder<'a>,
    needs: Needs,
    /// The bytes of a picture's embeddings, as far as the limits let them be kept.
    picture_bytes: u64,
}

impl<'a> Draft<'a> {
    fn new(family: &Family, mut builder: Builder<'a>, target: &dyn Target) -> Result<Self> {
        let model = (family.build)(&mut builder)?;
        let decoder = model.decoder.plan(&mut builder.plan);
        let needs = Needs::of(&builder.plan, target);

        // This also refuses a preprocessor config that no picture would get through.
        let options = PictureOptions::usual(&builder.checkpoint.preprocessor);
        let photo = model.vision.as_ref().map(|vision| vision.plan(PHOTO, &options)).transpose()?;
        let photo_bytes = model.decoder.picture_bytes(photo.map_or(0, |plan| plan.rows()));
        let picture_bytes = photo_bytes.next_multiple_of(16).min(builder.limits.picture_cache_bytes);
        Ok(Self { model, decoder, builder, needs, picture_bytes })
    }

    fn fits(&self, budget: u64) -> bool {
        self.needs.are_within(budget)
    }

    fn fits_with_picture(&self, budget: u64) -> bool {
        self.fits(budget.saturating_sub(self.picture_bytes))
    }
}

pub(crate) struct Blueprint {
    family: &'static Family,
    /// The target's. Where memory is short, the plan has no batches of tiles whatever this says.
    tuning: String,
    pub model: Model,
    pub decoder: DecoderPlan,
    pub generation: GenerationConfig,
    pub plan: Plan,
    pub needs: Needs,
    pub chunks: Vec<Chunk>,
    pub quant: Quant,
    pub budget: u64,
    /// It is present if the budget is all the memory that there is.
    memory_limit: Option<MemoryLimit>,
    pub parameters: u64,
    video: Option<VideoSampling>,
    pub warnings: Vec<String>,
    /// The longest context within the budget and the adapter's limits.
    fitting_context: u32,
    has_wanted_context: bool,
    /// Whether the same load at q4 would be within the budget, where this one is not.
    fits_at_q4: bool,
}

impl Blueprint {
    pub fn new(checkpoint: &Checkpoint, options: &LoadOptions, target: &dyn Target) -> Result<Self> {
        Self::within(checkpoint, options, target, target.capacities())
    }

    /// A blueprint that is only looked at. No device's limit on a buffer splits its matrices or shrinks its pictures.
    pub fn for_any_device(checkpoint: &Checkpoint, options: &LoadOptions, driver: &dyn Driver) -> Result<Self> {
        let target = driver.least(Wanted::default())?;
        Self::within(checkpoint, options, &*target, target.capacities().with_buffer_bytes(u64::MAX))
    }

    fn within(
        checkpoint: &Checkpoint,
        options: &LoadOptions,
        target: &dyn Target,
        capacities: Capacities,
    ) -> Result<Self> {
        let batched = Self::choose(checkpoint, options, target, capacities)?;
        if capacities.tile_batch == 1 || batched.has_wanted_context {
            return Ok(batched);
        }
        // Where memory is short, context is worth more than batches of tiles.
        Self::choose(checkpoint, options, target, Capacities { tile_batch: 1, ..capacities })
    }

    /// Chooses the quantization and the context.
    fn choose(
        checkpoint: &Checkpoint,
        options: &LoadOptions,
        target: &dyn Target,
        capacities: Capacities,
    ) -> Result<Self> {
        let family = families::find(&checkpoint.config)?;
        let generation = GenerationConfig::read(checkpoint)?;
        let draft_as = |quant, context| {
            Draft::new(family, Builder::new(checkpoint, Plan::new(capacities), quant, options.limits, context), target)
        };
        let parameters = if checkpoint.is_synthetic() {
            let unquantized = draft_as(Quant::None, LEAST_CONTEXT)?;
            unquantized.needs.memory.weights / 2 + unquantized.builder.host_values()
        } else {
            checkpoint.parameters()
        };
        let asked = match checkpoint.origin {
            Origin::Gguf(_) => Quant::None,
            Origin::Packed(quant) => quant,
            _ => options.quant,
        };
        let quant = match asked {
            Quant::Auto if parameters < Q4_PARAMETERS => Quant::Q8,
            Quant::Auto => Quant::Q4,
            chosen => chosen,
        };
        let draft = |context| draft_as(quant, context);
        let wanted = draft(options.context.unwrap_or(DEFAULT_CONTEXT))?;
        let (longest, wanted_context) = (wanted.model.decoder.longest_context, wanted.decoder.context);
        if let Some(context) = options.context.filter(|context| !(2..=longest).contains(context)) {
            let message = format!("context must be between 2 and this model's limit of {longest}, not {context}");
            return Err(ErrorCode::InvalidRequest.with(message));
        }
        let needs = wanted.needs.memory;
        let budget = match (options.memory_budget, options.context) {
            (Some(budget), _) => budget,
            // A context that the caller chose is only held to a budget that the caller chose.
            (None, Some(_)) => (needs.weights + DEFAULT_ROOM).max(needs.total + wanted.picture_bytes),
            (None, None) => needs.weights + DEFAULT_ROOM,
        };

        let memory_limit = target.memory().filter(|limit| limit.bytes < budget);
        let budget = memory_limit.map_or(budget, |limit| limit.bytes);

        let has_wanted_context = wanted.fits_with_picture(budget);
        let longest_where = |holds: fn(&Draft<'_>, u64) -> bool| match holds(&wanted, budget) {
            true => wanted_context,
            false => longest_below(wanted_context, |context| draft(context).is_ok_and(|draft| holds(&draft, budget))),
        };
        let fitting_context = longest_where(|draft, budget| draft.fits(budget));
        let least = LEAST_CONTEXT.min(wanted_context);
        let context = options.context.unwrap_or_else(|| match wanted.picture_bytes {
            0 => fitting_context.max(least),
            _ => Some(longest_where(|draft, budget| draft.fits_with_picture(budget)))
                .filter(|&context| context >= least)
                .unwrap_or(fitting_context.max(least)),
        });
        let mut chosen = if context == wanted_context { wanted } else { draft(context)? };
        if chosen.fits(budget) && !chosen.fits_with_picture(budget) {
            let more = show_size_at_least(chosen.needs.memory.total + chosen.picture_bytes - budget);
            chosen.builder.warnings.push(format!(
                "the memory budget has no room to keep a picture's embeddings, so the tower runs again for a known \
                picture in a new chat; raise the budget by {more}"
            ));
        }
        chosen.builder.warnings.extend(unused(&checkpoint.tensors));
        // The default budget shrinks with the weights.
        let is_budget_fixed = options.memory_budget.is_some() || memory_limit.is_some();
        let can_quantize = is_budget_fixed && matches!(checkpoint.origin, Origin::Safetensors | Origin::Synthetic);
        let fits_at_q4 =
            can_quantize && !chosen.fits(budget) && draft_as(Quant::Q4, context).is_ok_and(|draft| draft.fits(budget));

        let Draft { model, decoder, builder, needs, .. } = chosen;
        let chunks = builder.chunks();
        let video = VideoSampling::of(&model, checkpoint, &options.limits);
        let Builder { plan, warnings, .. } = builder;
        Ok(Self {
            family,
            tuning: target.tuning(),
            model,
            decoder,
            generation,
            plan,
            needs,
            chunks,
            quant,
            budget,
            memory_limit,
            parameters,
            video,
            warnings,
            fitting_context,
            has_wanted_context,
            fits_at_q4,
        })
    }

    /// The report on this plan, for a model of this name. `hardware` is what it was made for, if any.
    pub fn inspection(&self, model: &str, hardware: Option<Hardware>) -> Inspection {
        let problem = self.check_fit().err().map(|error| error.message);
        Inspection {
            model: model.to_owned(),
            family: self.family.name,
            vision: self.family.sees,
            video: self.video,
            parameters: self.parameters,
            download_bytes: self.chunks.iter().map(|chunk| chunk.source_bytes()).sum(),
            quant: self.quant,
            context: self.decoder.context,
            memory: self.needs.memory,
            memory_budget: self.budget,
            fits: problem.is_none(),
            problem,
            tuning: self.tuning.clone(),
            device: if hardware.as_ref().is_some_and(|hardware| hardware.threads.is_some()) { "cpu" } else { "gpu" },
            adapter: hardware.map(AdapterReport::of),
        }
    }

    /// Fails if the plan is over the budget or the adapter's limits, and says what would fit.
    pub fn check_fit(&self) -> Result<()> {
        if self.needs.are_within(self.budget) {
            return Ok(());
        }
        let limit = self.plan.capacities.buffer_bytes;
        let unbindable = &self.needs.unbindable;
        let problem = match unbindable {
            Some(buffer) => {
                format!(
                    "the buffer for {} takes {}, and the adapter binds at most {}",
                    buffer.label,
                    show_size(buffer.bytes),
                    show_size(limit)
                )
            }
            None => match self.memory_limit {
                Some(MemoryLimit { bytes, owner }) => format!("{owner} has {}", show_size(bytes)),
                None => format!("the memory budget is {}", show_size(self.budget)),
            },
        };
        let needed = show_size_at_least(self.needs.memory.total);
        let mut remedy = match unbindable {
            Some(_) => "Choose a smaller model, or a GPU that binds more".to_owned(),
            None if self.memory_limit.is_some() && self.fits_at_q4 => "Set quant to q4".to_owned(),
            None if self.memory_limit.is_some() => "Choose a smaller model".to_owned(),
            None if self.fits_at_q4 => format!("Raise the budget to {needed}, or set quant to q4"),
            None => format!("Raise the budget to {needed}, or choose a smaller model"),
        };
        if self.fitting_context >= 2 {
            remedy += &format!(". A context of {} would fit", self.fitting_context);
        }
        Err(self.too_much(&format!("{problem}. {remedy}")))
    }

    /// Adds the sizes to a failed allocation, since the context is often its cause.
    pub fn explain(&self, error: Error) -> Error {
        match error.code {
            ErrorCode::OutOfMemory => self.too_much(
                "the device has less free. Set the memory budget to what it has, or choose a smaller context",
            ),
            _ => error,
        }
    }

    fn too_much(&self, but: &str) -> Error {
        let MemoryReport { weights, cache, scratch, total, .. } = self.needs.memory;
        let [weights, cache, scratch, total] = [weights, cache, scratch, total].map(show_size);
        let (quant, context) = (self.quant.name(), self.decoder.context);
        let parts =
            format!("weights {weights} at quant {quant}, cache {cache} for a context of {context}, scratch {scratch}");
        ErrorCode::OutOfMemory.with(format!("the model needs {total} ({parts}), but {but}"))
    }
}

/// The greatest number below `bad` for which `holds` is true, or 0.
fn longest_below(mut bad: u32, holds: impl Fn(u32) -> bool) -> u32 {
    let mut good = 0_u32;
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        *(if holds(middle) { &mut good } else { &mut bad }) = middle;
    }
    good
}
