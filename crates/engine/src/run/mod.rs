//! A model on a back end: encoding pictures, prefill and decode steps.

mod encode;
mod generation;
mod picture_cache;
mod prefill;
mod seat;
mod sequence;
mod shared;
mod snapshots;
mod steps;
mod towers;

use std::cell::{Cell, RefCell};

use ocellus_plan::Backend;
use tokio::sync::Mutex;

use crate::Result;
use crate::load::HostTable;
use crate::model::{DecoderPlan, Item, Lane, Model};
pub(crate) use generation::{Choosing, Masking};
use picture_cache::PictureCache;
pub(crate) use prefill::Prefilled;
use seat::States;
pub(crate) use seat::{Resume, Seat};
pub(crate) use shared::SharedBackend;
pub(crate) use steps::Picked;
use steps::Steps;
pub(crate) use towers::Towers;

pub(crate) struct Runner {
    pub model: Model,
    pub plan: DecoderPlan,
    states: States,
    steps: Steps,
    /// One request at a time has the tower's buffers.
    tower_turn: Mutex<()>,
    pictures: RefCell<PictureCache>,
    /// It is absent for random weights, whose table is zeros.
    pub table: Option<HostTable>,
    /// Whether the cache has lost a part of it.
    pub has_lost_table: Cell<bool>,
    pub backend: SharedBackend,
}

impl Runner {
    /// `backend` holds the model's buffers, with its weights. The embeddings of recent pictures may take `picture_bytes`.
    pub fn new(backend: Box<dyn Backend>, model: Model, plan: DecoderPlan, picture_bytes: u64) -> Self {
        Self {
            model,
            states: States::new(plan.states.len()),
            plan,
            steps: Steps::default(),
            tower_turn: Mutex::new(()),
            pictures: PictureCache::new(picture_bytes).into(),
            table: None,
            has_lost_table: Cell::new(false),
            backend: SharedBackend::new(backend),
        }
    }

    /// Has no later request use what was kept, for a cold run or because the device may have failed to compute it.
    pub fn forget(&self) {
        self.states.spoil();
        self.pictures.borrow_mut().clear();
    }

    /// Writes the rotary angles of a lane's next run. Its items come in groups, each with the length of its sequence.
    fn write_rotations(&self, lane: &Lane, groups: &[(&[Item], u32)]) {
        let (decoder, scratch) = (&self.model.decoder, &lane.scratch);
        let tables =
            [(Some(&decoder.rope), scratch.rotations), (decoder.window_rope.as_ref(), scratch.window_rotations)];
        for (rope, buffer) in tables.into_iter().filter_map(|(rope, buffer)| rope.zip(buffer)) {
            let of_group =
                |&(items, length): &(&[Item], u32)| rope.rotations(items.iter().map(|item| item.position), length);
            self.backend.write(buffer.at(0), &groups.iter().flat_map(of_group).collect::<Vec<_>>());
        }
    }

    /// Writes the next run's rows of the table on the host, if the model has one.
    async fn write_token_inputs(&self, lane: &Lane, items: &[Item]) -> Result<()> {
        let Some(inputs) = &self.model.decoder.token_inputs else { return Ok(()) };
        let ids: Vec<u32> = items.iter().map(|item| if item.picture_row.is_some() { 0 } else { item.token }).collect();
        let rows = match &self.table {
            Some(table) => table.look_up(&ids).await.inspect_err(|_| self.has_lost_table.set(true))?,
            None => vec![0.0; ids.len() * inputs.width as usize],
        };
        self.backend.write(lane.scratch.inputs.at(0), &rows);
        Ok(())
    }

    /// The size of so many rows of the decoder.
    fn bytes(&self, rows: u32) -> u64 {
        4 * u64::from(rows) * u64::from(self.model.decoder.spec.width)
    }
}
