//! A model on a back end: encoding pictures, prefill and decode steps.

mod encode;
mod generation;
mod picture_cache;
mod prefill;
mod sequence;
mod snapshots;

use std::cell::{Cell, RefCell};

use ocellus_plan::{Backend, Command, Spans};

use crate::load::{Blueprint, HostTable};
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
    /// It is absent for random weights, whose table is zeros.
    pub table: Option<HostTable>,
    has_lost_table: Cell<bool>,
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
            table: None,
            has_lost_table: Cell::new(false),
            backend,
        }
    }

    /// Drops all that was kept, for a cold run or because the device may have failed to compute it.
    pub fn forget(&self) {
        self.sequence.take();
        self.is_stretched.set(false);
        self.pictures.borrow_mut().clear();
    }

    /// Whether the model must be loaded again before it can answer.
    pub fn is_lost(&self) -> bool {
        self.backend.is_lost() || self.has_lost_table.get()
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
        let (decoder, scratch) = (&self.model.decoder, &self.plan.scratch);
        let tables =
            [(Some(&decoder.rope), scratch.rotations), (decoder.window_rope.as_ref(), scratch.window_rotations)];
        for (rope, buffer) in tables.into_iter().filter_map(|(rope, buffer)| rope.zip(buffer)) {
            self.backend.write(buffer.at(0), &rope.rotations(items.iter().map(|item| item.position), length));
        }
    }

    /// Writes the next run's rows of the table on the host, if the model has one.
    async fn write_token_inputs(&self, items: &[Item]) -> Result<()> {
        let Some(inputs) = &self.model.decoder.token_inputs else { return Ok(()) };
        let ids: Vec<u32> = items.iter().map(|item| if item.picture_row.is_some() { 0 } else { item.token }).collect();
        let rows = match &self.table {
            Some(table) => table.look_up(&ids).await.inspect_err(|_| self.has_lost_table.set(true))?,
            None => vec![0.0; ids.len() * inputs.width as usize],
        };
        self.backend.write(inputs.buffer.at(0), &rows);
        Ok(())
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

/// [`DecoderPlan::TEXT_KEYS`] and [`DecoderPlan::PICTURE_KEYS`], for these items from `slot` on.
fn text_lists(slot: u32, items: &[Item], picture_rows: u32) -> Vec<Spans> {
    vec![Spans::of_parts(slot, Item::by_sight(items)), Spans::seeing(0, items.len() as u32, 0..picture_rows)]
}
