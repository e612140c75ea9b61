//! Choosing the quantization, the context and the number of states, within a budget of memory.

use ocellus_plan::{Capacities, MemoryLimit, Plan, Target};

use super::draft::Draft;
use crate::base::show_size_at_least;
use crate::checkpoint::{Checkpoint, Origin};
use crate::families::Family;
use crate::model::Builder;
use crate::{ErrorCode, LoadOptions, Quant, Result};

const DEFAULT_CONTEXT: u32 = 8192;
/// A context is not shrunk below this to meet the budget, since little could be asked in it.
const LEAST_CONTEXT: u32 = 256;
/// WebGPU cannot tell how much memory is free. Without a budget, cache and scratch may take this much for each
/// request that the caller wants answered at once.
const DEFAULT_ROOM: u64 = 2_000_000_000;
/// Below this many parameters, 4-bit weights change too many answers to be the default.
const Q4_PARAMETERS: u64 = 1_000_000_000;

pub(super) struct Sizing<'a> {
    pub family: &'a Family,
    pub checkpoint: &'a Checkpoint,
    pub options: &'a LoadOptions,
    pub target: &'a dyn Target,
    pub capacities: Capacities,
}

/// What was chosen. It may not fit. [`Blueprint`](super::Blueprint) explains the fields.
pub(super) struct Sizes<'a> {
    pub draft: Draft<'a>,
    pub quant: Quant,
    pub parameters: u64,
    pub budget: u64,
    pub memory_limit: Option<MemoryLimit>,
    pub fitting_context: u32,
    pub has_wanted_context: bool,
    pub fits_at_q4: bool,
}

impl<'a> Sizing<'a> {
    fn draft(&self, quant: Quant, context: u32, states: u32) -> Result<Draft<'a>> {
        let mut plan = Plan::new(self.capacities);
        plan.states = states;
        Draft::new(self.family, Builder::new(self.checkpoint, plan, quant, self.options.limits, context), self.target)
    }

    pub fn choose(&self) -> Result<Sizes<'a>> {
        let options = self.options;
        let parameters = self.parameters()?;
        let quant = self.quant(parameters);
        let states = options.states()?;
        let draft = |context| self.draft(quant, context, states);
        let wanted = draft(options.context.unwrap_or(DEFAULT_CONTEXT))?;
        let wanted_context = wanted.work.context();
        self.check_context(&wanted)?;
        let (budget, memory_limit) = self.budget(&wanted);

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

        let most_states = options.most_parallel.filter(|_| has_wanted_context && options.parallel.is_none());
        let with_more_states = (2..=most_states.unwrap_or(1))
            .rev()
            .find_map(|states| self.draft(quant, context, states).ok().filter(|draft| draft.fits_with_picture(budget)));
        let mut chosen = match with_more_states {
            Some(draft) => draft,
            None if context == wanted_context => wanted,
            None => draft(context)?,
        };
        if chosen.fits(budget) && !chosen.fits_with_picture(budget) {
            let more = show_size_at_least(chosen.needs.memory.total + chosen.picture_bytes - budget);
            chosen.builder.warnings.push(format!(
                "the memory budget has no room to keep a picture's embeddings, so the tower runs again for a known \
                picture in a new chat; raise the budget by {more}"
            ));
        }
        // The default budget shrinks with the weights.
        let is_budget_fixed = options.memory_budget.is_some() || memory_limit.is_some();
        let can_quantize = is_budget_fixed && matches!(self.checkpoint.origin, Origin::Safetensors | Origin::Synthetic);
        let fits_at_q4 = can_quantize
            && !chosen.fits(budget)
            && self.draft(Quant::Q4, context, states).is_ok_and(|draft| draft.fits(budget));
        Ok(Sizes {
            draft: chosen,
            quant,
            parameters,
            budget,
            memory_limit,
            fitting_context,
            has_wanted_context,
            fits_at_q4,
        })
    }

    fn parameters(&self) -> Result<u64> {
        if !self.checkpoint.is_synthetic() {
            return Ok(self.checkpoint.parameters());
        }
        let unquantized = self.draft(Quant::None, LEAST_CONTEXT, 1)?;
        Ok(unquantized.needs.memory.weights / 2 + unquantized.builder.host_values())
    }

    fn quant(&self, parameters: u64) -> Quant {
        let asked = match self.checkpoint.origin {
            Origin::Gguf(_) => Quant::None,
            Origin::Packed(quant) => quant,
            _ => self.options.quant,
        };
        match asked {
            Quant::Auto if parameters < Q4_PARAMETERS => Quant::Q8,
            Quant::Auto => Quant::Q4,
            chosen => chosen,
        }
    }

    /// An embedding model has one length of text, and takes no notice of the option.
    fn check_context(&self, wanted: &Draft<'_>) -> Result<()> {
        let Ok(chat) = wanted.work.chat() else { return Ok(()) };
        let longest = chat.model.decoder.longest_context;
        match self.options.context.filter(|context| !(2..=longest).contains(context)) {
            Some(context) => Err(ErrorCode::InvalidRequest
                .with(format!("context must be between 2 and this model's limit of {longest}, not {context}"))),
            None => Ok(()),
        }
    }

    /// The budget, and the limit of the device if that is what sets it.
    fn budget(&self, wanted: &Draft<'_>) -> (u64, Option<MemoryLimit>) {
        let needs = wanted.needs.memory;
        let usual = needs.weights + DEFAULT_ROOM * u64::from(wanted.builder.plan.states);
        let budget = match (self.options.memory_budget, self.options.context) {
            (Some(budget), _) => budget,
            // A context that the caller chose is only held to a budget that the caller chose.
            (None, Some(_)) => usual.max(needs.total + wanted.picture_bytes),
            (None, None) => usual,
        };
        let memory_limit = self.target.memory().filter(|limit| limit.bytes < budget);
        (memory_limit.map_or(budget, |limit| limit.bytes), memory_limit)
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
