//! Every buffer and program of a model, worked out from configs and headers alone.

use ocellus_plan::{Capacities, Driver, Hardware, MemoryLimit, Plan, Target, Wanted};

use super::draft::{Draft, Needs, Work};
use super::sizing::{Sizes, Sizing};
use super::{AdapterReport, Inspection, MemoryReport};
use crate::base::{show_size, show_size_at_least};
use crate::checkpoint::tensors::unused;
use crate::checkpoint::{Checkpoint, Chunk};
use crate::families::{self, Family};
use crate::model::Builder;
use crate::{Error, ErrorCode, LoadOptions, Quant, Result};

pub(crate) struct Blueprint {
    family: &'static Family,
    /// The target's. Where memory is short, the plan has no batches of tiles whatever this says.
    tuning: String,
    pub work: Work,
    pub plan: Plan,
    pub needs: Needs,
    pub chunks: Vec<Chunk>,
    pub quant: Quant,
    pub budget: u64,
    /// It is present if the budget is all the memory that there is.
    memory_limit: Option<MemoryLimit>,
    pub parameters: u64,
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

    fn choose(
        checkpoint: &Checkpoint,
        options: &LoadOptions,
        target: &dyn Target,
        capacities: Capacities,
    ) -> Result<Self> {
        let family = families::find(&checkpoint.config)?;
        let sizing = Sizing { family, checkpoint, options, target, capacities };
        let Sizes { draft, quant, parameters, budget, memory_limit, fitting_context, has_wanted_context, fits_at_q4 } =
            sizing.choose()?;
        let Draft { work, mut builder, needs, .. } = draft;
        builder.warnings.extend(unused(&checkpoint.tensors));
        let chunks = builder.chunks();
        let Builder { plan, warnings, .. } = builder;
        Ok(Self {
            family,
            tuning: target.tuning(),
            work,
            plan,
            needs,
            chunks,
            quant,
            budget,
            memory_limit,
            parameters,
            warnings,
            fitting_context,
            has_wanted_context,
            fits_at_q4,
        })
    }

    /// The bytes that the embeddings of recent pictures may take.
    pub fn picture_cache_bytes(&self, options: &LoadOptions) -> u64 {
        options.limits.picture_cache_bytes.min(self.budget.saturating_sub(self.needs.memory.total))
    }

    /// The report on this plan, for a model of this name. `hardware` is what it was made for, if any.
    pub fn inspection(&self, model: &str, hardware: Option<Hardware>) -> Inspection {
        let problem = self.check_fit().err().map(|error| error.message);
        Inspection {
            model: model.to_owned(),
            family: self.family.name,
            vision: self.family.sees,
            video: self.work.chat().ok().and_then(|chat| chat.video),
            dimensions: if let Work::Embedding(model) = &self.work { Some(model.width) } else { None },
            parameters: self.parameters,
            download_bytes: self.chunks.iter().map(|chunk| chunk.source_bytes()).sum(),
            cached_bytes: 0,
            quant: self.quant,
            context: self.work.context(),
            parallel: self.plan.states,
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
        if self.plan.states > 1 {
            remedy += &format!(", or set parallel below {}", self.plan.states);
        }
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
        let (quant, context) = (self.quant.name(), self.work.context());
        let context =
            if self.plan.states > 1 { format!("{context}, {} times", self.plan.states) } else { context.to_string() };
        let parts =
            format!("weights {weights} at quant {quant}, cache {cache} for a context of {context}, scratch {scratch}");
        ErrorCode::OutOfMemory.with(format!("the model needs {total} ({parts}), but {but}"))
    }
}
