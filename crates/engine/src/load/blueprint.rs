//! Every buffer and program of a model, worked out from configs and headers alone.

use ocellus_gpu::{Adapter, Gpu, Memory, Plan, Program, Role, Size, Subject, Tuning};

use super::{AdapterReport, Inspection, MemoryReport};
use crate::base::{show_size, show_size_at_least};
use crate::checkpoint::tensors::unused;
use crate::checkpoint::{Checkpoint, Chunk, Origin};
use crate::families::{self, Family};
use crate::model::{Builder, DecoderPlan, Model, PictureOptions};
use crate::prompt::GenerationConfig;
use crate::{Error, ErrorCode, LoadOptions, Quant, Result};

const DEFAULT_CONTEXT: u32 = 8192;
/// A context is not shrunk below this to meet the budget, since little could be asked in it.
const LEAST_CONTEXT: u32 = 256;
/// WebGPU cannot tell how much memory is free. Without a budget, cache and scratch may take this much.
const DEFAULT_ROOM: u64 = 2_000_000_000;
/// Below this many parameters, 4-bit weights change too many answers to be the default.
const Q4_PARAMETERS: u64 = 1_000_000_000;
/// A phone's photo. Room is planned for its embeddings, so that a second question about it runs no tower.
const PHOTO: Size = Size { width: 4032, height: 3024 };

/// A model as it is laid out for one context.
struct Draft<'a> {
    model: Model,
    decoder: DecoderPlan,
    builder: Builder<'a>,
    /// The bytes of a picture's embeddings, as far as the limits let them be kept.
    picture_bytes: u64,
}

impl<'a> Draft<'a> {
    fn new(family: &Family, mut builder: Builder<'a>) -> Result<Self> {
        let model = (family.build)(&mut builder)?;
        let context = builder.context.clamp(1, model.decoder.longest_context);
        let decoder = model.decoder.plan(&mut builder.plan, builder.tuning, context);
        model.vision_programs().chain(decoder.programs()).for_each(|program| builder.plan.provide_for(program));

        // This also refuses a preprocessor config that no picture would get through.
        let options = PictureOptions::usual(&builder.checkpoint.preprocessor);
        let photo = model.vision.as_ref().map(|vision| vision.plan(PHOTO, &options)).transpose()?;
        let photo_bytes = 4 * u64::from(photo.map_or(0, |plan| plan.rows())) * u64::from(model.decoder.spec.width);
        let picture_bytes = photo_bytes.next_multiple_of(16).min(builder.limits.picture_cache_bytes);
        Ok(Self { model, decoder, builder, picture_bytes })
    }

    fn fits(&self, budget: u64) -> bool {
        fits(&self.builder.plan, budget)
    }

    fn fits_with_picture(&self, budget: u64) -> bool {
        self.fits(budget.saturating_sub(self.picture_bytes))
    }
}

pub(crate) struct Blueprint {
    family: &'static Family,
    /// What was asked for. Where memory is short, the plan has no batches of tiles whatever this says.
    tuning: Tuning,
    pub model: Model,
    pub decoder: DecoderPlan,
    pub generation: GenerationConfig,
    pub plan: Plan,
    pub chunks: Vec<Chunk>,
    pub quant: Quant,
    pub budget: u64,
    pub parameters: u64,
    pub warnings: Vec<String>,
    /// The longest context within the budget and the adapter's limits.
    fitting_context: u32,
    has_wanted_context: bool,
    /// Whether the same load at q4 would be within the budget, where this one is not.
    fits_at_q4: bool,
}

impl Blueprint {
    pub fn new(checkpoint: &Checkpoint, options: &LoadOptions, mut tuning: Tuning, binding_limit: u64) -> Result<Self> {
        let batched = Self::with_tuning(checkpoint, options, tuning, binding_limit)?;
        if tuning.tile_batch == 1 || batched.has_wanted_context {
            return Ok(batched);
        }
        // Where memory is short, context is worth more than batches of tiles.
        tuning.tile_batch = 1;
        Ok(Self { tuning: batched.tuning, ..Self::with_tuning(checkpoint, options, tuning, binding_limit)? })
    }

    fn with_tuning(checkpoint: &Checkpoint, options: &LoadOptions, tuning: Tuning, binding_limit: u64) -> Result<Self> {
        let family = families::find(&checkpoint.config)?;
        let generation = GenerationConfig::read(checkpoint)?;
        let draft_as = |quant, context| {
            let mut plan = Plan::new(binding_limit);
            plan.segment_limit = options.binding_limit.unwrap_or(u64::MAX);
            Draft::new(family, Builder::new(checkpoint, plan, tuning, quant, options.limits, context))
        };
        let parameters = if checkpoint.is_synthetic() {
            draft_as(Quant::None, LEAST_CONTEXT)?.builder.plan.bytes(Role::Weights) / 2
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
        let needs = MemoryReport::of(&wanted.builder.plan);
        let budget = match (options.memory_budget, options.context) {
            (Some(budget), _) => budget,
            // A context that the caller chose is only held to a budget that the caller chose.
            (None, Some(_)) => (needs.weights + DEFAULT_ROOM).max(needs.total + wanted.picture_bytes),
            (None, None) => needs.weights + DEFAULT_ROOM,
        };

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
            let more = show_size_at_least(MemoryReport::of(&chosen.builder.plan).total + chosen.picture_bytes - budget);
            chosen.builder.warnings.push(format!(
                "the memory budget has no room to keep a picture's embeddings, so the tower runs again for a known \
                picture in a new chat; raise the budget by {more}"
            ));
        }
        chosen.builder.warnings.extend(unused(&checkpoint.tensors));
        // The default budget shrinks with the weights.
        let can_quantize =
            options.memory_budget.is_some() && matches!(checkpoint.origin, Origin::Safetensors | Origin::Synthetic);
        let fits_at_q4 =
            can_quantize && !chosen.fits(budget) && draft_as(Quant::Q4, context).is_ok_and(|draft| draft.fits(budget));

        let Draft { model, decoder, builder, .. } = chosen;
        let (chunks, Builder { plan, warnings, .. }) = (builder.chunks(), builder);
        Ok(Self {
            family,
            tuning,
            model,
            decoder,
            generation,
            plan,
            chunks,
            quant,
            budget,
            parameters,
            warnings,
            fitting_context,
            has_wanted_context,
            fits_at_q4,
        })
    }

    /// The report on this plan, for a model of this name. `adapter` is the one that it was made for, if any.
    pub fn inspection(&self, model: &str, adapter: Option<&Adapter>) -> Inspection {
        let problem = self.check_fit().err().map(|error| error.message);
        Inspection {
            model: model.to_owned(),
            family: self.family.name,
            vision: self.family.sees,
            parameters: self.parameters,
            download_bytes: self.chunks.iter().map(|chunk| chunk.source_bytes()).sum(),
            quant: self.quant,
            context: self.decoder.context,
            memory: MemoryReport::of(&self.plan),
            memory_budget: self.budget,
            fits: problem.is_none(),
            problem,
            tuning: self.tuning.to_string(),
            adapter: adapter.map(AdapterReport::of),
        }
    }

    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.model.vision_programs().chain(self.decoder.programs())
    }

    /// Every kernel that the model uses, in the groups that the self-test takes.
    pub fn subjects(&self) -> Vec<Subject> {
        let mut subjects = Subject::all_of(self.programs());
        subjects.extend(self.model.vision.is_some().then(Subject::pictures));
        subjects
    }

    /// Compiles those kernels, while the caller's other futures go on.
    pub async fn compile(&self, gpu: &Gpu) {
        gpu.compile_ahead(self.subjects().iter().flat_map(Subject::kernels)).await;
    }

    /// Fails if the plan is over the budget or the adapter's limits, and says what would fit.
    pub fn check_fit(&self) -> Result<()> {
        if fits(&self.plan, self.budget) {
            return Ok(());
        }
        let limit = self.plan.binding_limit();
        let unbindable = self.plan.buffers().iter().find(|buffer| buffer.bytes > limit);
        let problem = match unbindable {
            Some(buffer) => {
                format!(
                    "the buffer for {} takes {}, and the adapter binds at most {}",
                    buffer.label,
                    show_size(buffer.bytes),
                    show_size(limit)
                )
            }
            None => format!("the memory budget is {}", show_size(self.budget)),
        };
        let needed = show_size_at_least(MemoryReport::of(&self.plan).total);
        let mut remedy = match unbindable {
            Some(_) => "Choose a smaller model, or a GPU that binds more".to_owned(),
            None if self.fits_at_q4 => format!("Raise the budget to {needed}, or set quant to q4"),
            None => format!("Raise the budget to {needed}, or choose a smaller model"),
        };
        if self.fitting_context >= 2 {
            remedy += &format!(". A context of {} would fit", self.fitting_context);
        }
        Err(self.too_much(&format!("{problem}. {remedy}")))
    }

    pub async fn allocate(&self, gpu: &Gpu) -> Result<Memory> {
        Memory::allocate(gpu, &self.plan).await.map_err(|error| self.explain(error.into()))
    }

    /// Adds the sizes to a failed allocation, since the context is often its cause.
    pub fn explain(&self, error: Error) -> Error {
        match error.code {
            ErrorCode::OutOfMemory => self
                .too_much("the GPU has less free. Set the memory budget to what it has, or choose a smaller context"),
            _ => error,
        }
    }

    fn too_much(&self, but: &str) -> Error {
        let MemoryReport { weights, cache, scratch, total, .. } = MemoryReport::of(&self.plan);
        let [weights, cache, scratch, total] = [weights, cache, scratch, total].map(show_size);
        let (quant, context) = (self.quant.name(), self.decoder.context);
        let parts =
            format!("weights {weights} at quant {quant}, cache {cache} for a context of {context}, scratch {scratch}");
        ErrorCode::OutOfMemory.with(format!("the model needs {total} ({parts}), but {but}"))
    }
}

fn fits(plan: &Plan, budget: u64) -> bool {
    MemoryReport::of(plan).total <= budget && plan.buffers().iter().all(|buffer| buffer.bytes <= plan.binding_limit())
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
