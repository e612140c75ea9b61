//! A model on a device: encoding pictures, prefill and decode steps.

mod encode;
mod generation;
mod prefill;
mod reuse;

use std::cell::RefCell;
use std::collections::VecDeque;

use ocellus_gpu::{Buffer, BufferId, Gpu, Memory, Program, Runnable, SUBMISSIONS_IN_FLIGHT, Span, Submission};

use crate::load::Blueprint;
use crate::model::{DecoderPlan, Model};
use crate::{Cancel, LoadOptions, MemoryReport, Result};
pub(crate) use encode::Pictures;
pub(crate) use generation::{Choosing, Masking};
use reuse::{Held, PictureCache};

pub(crate) struct Runner {
    pub model: Model,
    pub plan: DecoderPlan,
    /// These four are the plan's programs.
    first_token: Runnable,
    pickers: [Runnable; 4],
    text: [Runnable; 2],
    cross: Option<(Runnable, [Runnable; 2])>,
    /// The vision programs, each with its span buffer.
    vision: Vec<(Runnable, BufferId)>,
    held: RefCell<Held>,
    pictures: RefCell<PictureCache>,
    memory: Memory,
    pub gpu: Gpu,
}

/// Keeps a few short submissions queued: the GPU stays busy, and cancelling is quick.
struct Pacer<'a> {
    gpu: &'a Gpu,
    cancel: &'a Cancel,
    in_flight: VecDeque<Submission>,
}

impl<'a> Pacer<'a> {
    fn new(gpu: &'a Gpu, cancel: &'a Cancel) -> Self {
        Self { gpu, cancel, in_flight: VecDeque::new() }
    }

    async fn run(&mut self, runnable: &Runnable, span_buffer: &Buffer, span: Span) -> Result<()> {
        self.gpu.write(span_buffer, 0, &[span]);
        for part in runnable.in_parts(self.gpu, span) {
            self.cancel.check()?;
            self.in_flight.push_back(part.submit());
            if self.in_flight.len() >= SUBMISSIONS_IN_FLIGHT
                && let Some(oldest) = self.in_flight.pop_front()
            {
                oldest.wait(self.gpu).await?;
            }
        }
        self.cancel.check()
    }
}

impl Runner {
    /// Compiles and binds every program.
    pub fn new(gpu: Gpu, memory: Memory, blueprint: Blueprint, options: &LoadOptions) -> Self {
        let spare = blueprint.budget.saturating_sub(MemoryReport::of(&blueprint.plan).total);
        let pictures = PictureCache::new(options.limits.picture_cache_bytes.min(spare)).into();
        let Blueprint { model, decoder: plan, .. } = blueprint;
        if !model.decoder.rope.varies() {
            gpu.write(&memory[plan.rotations], 0, &model.decoder.rope.table(&[], plan.context));
        }
        let bind = |program: &Program| memory.bind(&gpu, program);
        let (first_token, text) = (bind(&plan.first_token), plan.text.each_ref().map(bind));
        let pickers = plan.pickers.each_ref().map(bind);
        let cross = plan.cross.as_ref().map(|cross| (bind(&cross.picture), cross.text.each_ref().map(bind)));
        let vision = model.vision_programs().map(|program| (bind(program), program.span())).collect();
        Self { model, plan, first_token, pickers, text, cross, vision, held: RefCell::default(), pictures, memory, gpu }
    }

    /// The prefill and the step. Tokens that see no picture skip the cross-attention layers.
    fn text(&self, span: Span) -> &[Runnable; 2] {
        self.cross.as_ref().filter(|_| span.keys > 0).map_or(&self.text, |(_, text)| text)
    }

    /// The size of so many rows of the decoder.
    fn bytes(&self, rows: u32) -> u64 {
        4 * u64::from(rows) * u64::from(self.model.decoder.spec.width)
    }
}
