//! A model on a back end: encoding pictures, prefill and decode steps.

mod encode;
mod generation;
mod picture_cache;
mod prefill;
mod sequence;

use std::cell::{Cell, RefCell};

use ocellus_plan::{Backend, Command, Spans};

use crate::load::Blueprint;
use crate::model::{DecoderPlan, Item, Model, TextPrograms};
use crate::{Cancel, LoadOptions, Result};
pub(crate) use generation::{Choosing, Masking, Picked};
use picture_cache::PictureCache;
pub(crate) use prefill::Prefilled;
use sequence::Sequence;

pub(crate) struct Runner {
    pub model: Model,
    pub plan: DecoderPlan,
    sequence: RefCell<Sequence>,
    /// Whether the sequence's prompt was long enough to stretch the rotary angles, even if its prefill was cut short.
    is_stretched: Cell<bool>,
    pictures: RefCell<PictureCache>,
    pub backend: Box<dyn Backend>,
}

impl Runner {
    /// `backend` holds the blueprint's plan, with its weights.
    pub fn new(backend: Box<dyn Backend>, blueprint: Blueprint, options: &LoadOptions) -> Self {
        let spare = blueprint.budget.saturating_sub(blueprint.needs.memory.total);
        Self {
            model: blueprint.model,
            plan: blueprint.decoder,
            sequence: RefCell::default(),
            is_stretched: Cell::new(false),
            pictures: PictureCache::new(options.limits.picture_cache_bytes.min(spare)).into(),
            backend,
        }
    }

    /// Drops all that was kept, for a cold run or because the device may have failed to compute it.
    pub fn forget(&self) {
        self.sequence.take();
        self.is_stretched.set(false);
        self.pictures.borrow_mut().clear();
    }

    /// Queues commands whose end nothing waits for.
    async fn queue(&self, commands: &[Command], cancel: &Cancel) -> Result<()> {
        drop(self.backend.submit(commands, &cancel.goes_on()).await?);
        cancel.check()
    }

    /// The programs for tokens that see so many picture rows through layers of their own.
    fn text_programs(&self, picture_rows: u32) -> TextPrograms {
        self.plan.seeing.as_ref().filter(|_| picture_rows > 0).map_or(self.plan.text, |seeing| seeing.text)
    }

    /// Writes the rotary angles of the next run's items, in a sequence of `length` tokens.
    fn write_rotations(&self, items: &[Item], length: u32) {
        if let Some(buffer) = self.plan.scratch.rotations {
            let rotations = self.model.decoder.rope.rotations(items.iter().map(|item| item.position), length);
            self.backend.write(buffer.at(0), &rotations);
        }
    }

    /// Where a row of a tap lies in the embeddings of a picture with so many tokens.
    fn tap_offset(&self, tap: usize, row: u32, tokens: u32) -> u64 {
        (1 + tap as u64) * self.bytes(tokens) + self.bytes(row)
    }

    /// The size of so many rows of the decoder.
    fn bytes(&self, rows: u32) -> u64 {
        4 * u64::from(rows) * u64::from(self.model.decoder.spec.width)
    }
}

/// [`DecoderPlan::TEXT_KEYS`] and [`DecoderPlan::PICTURE_KEYS`], for `rows` tokens from `slot` on.
fn text_lists(slot: u32, rows: u32, picture_rows: u32) -> Vec<Spans> {
    vec![Spans::causal(slot, rows), Spans::seeing(0, rows, 0..picture_rows)]
}
