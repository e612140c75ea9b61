//! Every buffer and program of a model, worked out from configs and headers alone.

use ocellus_gpu::{Plan, Role, Tuning};

use super::upload::{Chunk, chunks};
use super::{Builder, Checkpoint};
use crate::model::{DecoderPlan, Model};
use crate::options::show_size;
use crate::{ErrorCode, LoadOptions, MemoryReport, Quant, Result};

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
    /// The longest context within the budget and the adapter's limits.
    fitting_context: u32,
}

impl Blueprint {
    pub fn new(checkpoint: &Checkpoint, options: &LoadOptions, tuning: Tuning, binding_limit: u64) -> Result<Self> {
        let quant = match options.quant {
            Quant::Auto if checkpoint.parameters() < Q4_PARAMETERS => Quant::Q8,
            Quant::Auto => Quant::Q4,
            chosen => chosen,
        };
        let plan = Plan::new(binding_limit.min(options.binding_limit.unwrap_or(u64::MAX)));
        let mut builder = Builder { checkpoint, plan, tuning, quant, uploads: Vec::new() };
        let model = (checkpoint.family.build)(&mut builder)?;
        let Builder { plan: shared, uploads, .. } = builder;

        let longest = model.decoder.longest_context;
        if let Some(context) = options.context.filter(|context| !(2..=longest).contains(context)) {
            let message = format!("context must be between 2 and this model's limit of {longest}, not {context}");
            return Err(ErrorCode::InvalidRequest.with(message));
        }
        let budget = options.memory_budget.unwrap_or(shared.bytes(Role::Weights) + DEFAULT_ROOM);
        let lay_out = |context| {
            let mut plan = shared.clone();
            (model.decoder.plan(&mut plan, tuning, context), plan)
        };
        let wanted = options.context.unwrap_or(DEFAULT_CONTEXT.min(longest));
        // A context that the caller chose is only held to a budget that the caller chose.
        let budget = match (options.context, options.memory_budget) {
            (Some(context), None) => budget.max(MemoryReport::of(&lay_out(context).1).total),
            _ => budget,
        };
        let fitting_context = longest_that(wanted, |context| fits(&lay_out(context).1, budget));
        let (decoder, plan) = lay_out(options.context.unwrap_or(fitting_context.max(LEAST_CONTEXT.min(wanted))));
        let chunks = uploads.iter().flat_map(|(rows, target)| chunks(rows, *target)).collect();
        Ok(Self { model, decoder, plan, chunks, quant, budget, fitting_context })
    }

    /// Fails if the plan is over the budget or the adapter's limits, and says what would fit.
    pub fn check_fit(&self) -> Result<()> {
        if fits(&self.plan, self.budget) {
            return Ok(());
        }
        let MemoryReport { weights, cache, scratch, total } = MemoryReport::of(&self.plan);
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
        let remedy = match (self.fitting_context, self.quant) {
            (context @ 2.., _) => format!("A context of {context} would fit"),
            (_, Quant::Q4) => "Raise the budget or choose a smaller model".to_owned(),
            _ => "Raise the budget, or set quant to q4".to_owned(),
        };
        let [weights, cache, scratch, total] = [weights, cache, scratch, total].map(show_size);
        Err(ErrorCode::OutOfMemory.with(format!(
            "the model needs {total} (weights {weights} at quant {}, cache {cache} for a context of {}, scratch {scratch}), but {problem}. {remedy}",
            self.quant.name(),
            self.decoder.context,
        )))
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
