//! Every buffer and program of a model, worked out from configs and headers alone.

use ocellus_gpu::{Gpu, Memory, Plan, Program, Role, Subject, Tuning};

use super::chunk::Chunk;
use super::{Builder, Checkpoint, Origin};
use crate::model::{DecoderPlan, Model};
use crate::options::show_size;
use crate::{Error, ErrorCode, LoadOptions, MemoryReport, Quant, Result};

const DEFAULT_CONTEXT: u32 = 8192;
/// A context is not shrunk below this to meet the budget, since little could be asked in it.
const LEAST_CONTEXT: u32 = 256;
/// WebGPU cannot tell how much memory is free. Without a budget, cache and scratch may take this much.
const DEFAULT_ROOM: u64 = 2_000_000_000;
/// Below this many parameters, 4-bit weights change too many answers to be the default.
const Q4_PARAMETERS: u64 = 1_000_000_000;

pub(crate) struct Blueprint {
    pub model: Model,
    pub decoder: DecoderPlan,
    pub plan: Plan,
    pub chunks: Vec<Chunk>,
    pub quant: Quant,
    pub budget: u64,
    pub parameters: u64,
    pub warnings: Vec<String>,
    /// The longest context within the budget and the adapter's limits.
    fitting_context: u32,
    has_wanted_context: bool,
    can_quantize: bool,
}

impl Blueprint {
    pub fn new(checkpoint: &Checkpoint, options: &LoadOptions, mut tuning: Tuning, binding_limit: u64) -> Result<Self> {
        let batched = Self::with_tuning(checkpoint, options, tuning, binding_limit)?;
        if tuning.tile_batch == 1 || batched.has_wanted_context {
            return Ok(batched);
        }
        // Where memory is short, context is worth more than batches of tiles.
        tuning.tile_batch = 1;
        Self::with_tuning(checkpoint, options, tuning, binding_limit)
    }

    fn with_tuning(checkpoint: &Checkpoint, options: &LoadOptions, tuning: Tuning, binding_limit: u64) -> Result<Self> {
        let build = |quant| {
            let mut plan = Plan::new(binding_limit);
            plan.segment_limit = options.binding_limit.unwrap_or(u64::MAX);
            let mut builder = Builder::new(checkpoint, plan, tuning, quant, options.limits);
            (checkpoint.family.build)(&mut builder).map(|model| (model, builder))
        };
        let parameters = if checkpoint.is_synthetic() {
            build(Quant::None)?.1.plan.bytes(Role::Weights) / 2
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
        let (model, builder) = build(quant)?;
        let (chunks, Builder { plan: mut shared, warnings, .. }) = (builder.chunks(), builder);
        model.vision_programs().for_each(|program| shared.provide_for(program));

        let longest = model.decoder.longest_context;
        if let Some(context) = options.context.filter(|context| !(2..=longest).contains(context)) {
            let message = format!("context must be between 2 and this model's limit of {longest}, not {context}");
            return Err(ErrorCode::InvalidRequest.with(message));
        }
        let budget = options.memory_budget.unwrap_or(shared.bytes(Role::Weights) + DEFAULT_ROOM);
        let lay_out = |context| {
            let mut plan = shared.clone();
            let decoder = model.decoder.plan(&mut plan, tuning, context);
            decoder.programs().for_each(|program| plan.provide_for(program));
            (decoder, plan)
        };
        let wanted = options.context.unwrap_or(DEFAULT_CONTEXT.min(longest));
        // A context that the caller chose is only held to a budget that the caller chose.
        let budget = match (options.context, options.memory_budget) {
            (Some(context), None) => budget.max(MemoryReport::of(&lay_out(context).1).total),
            _ => budget,
        };
        let fitting_context = longest_that(wanted, |context| fits(&lay_out(context).1, budget));
        let (decoder, plan) = lay_out(options.context.unwrap_or(fitting_context.max(LEAST_CONTEXT.min(wanted))));
        let can_quantize = quant != Quant::Q4 && matches!(checkpoint.origin, Origin::Safetensors | Origin::Synthetic);
        let has_wanted_context = fitting_context == wanted;
        Ok(Self {
            model,
            decoder,
            plan,
            chunks,
            quant,
            budget,
            parameters,
            warnings,
            fitting_context,
            has_wanted_context,
            can_quantize,
        })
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
        let problem = match self.plan.buffers().iter().find(|buffer| buffer.bytes > limit) {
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
        let remedy = match self.fitting_context {
            context @ 2.. => format!("A context of {context} would fit"),
            _ if !self.can_quantize => "Raise the budget or choose a smaller model".to_owned(),
            _ => "Raise the budget, or set quant to q4".to_owned(),
        };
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

/// The greatest number up to `most` for which `holds` is true, or 0.
fn longest_that(most: u32, holds: impl Fn(u32) -> bool) -> u32 {
    if holds(most) {
        return most;
    }
    let (mut good, mut bad) = (0, most);
    while bad - good > 1 {
        let middle = good.midpoint(bad);
        *(if holds(middle) { &mut good } else { &mut bad }) = middle;
    }
    good
}
