//! The models that are in memory. They all live on the main thread, so they take turns at the CPU's cores.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Instant;

use ocellus_engine::{Cancel, Engine, ErrorCode, Inspection, Result};
use tokio::sync::{Mutex, Notify};

use super::catalog::Catalog;
use crate::terminal;

pub struct Residents<'a> {
    catalog: &'a Catalog,
    places: Vec<Place>,
    /// The memory for all of them together.
    budget: u64,
    /// One model is loaded at a time.
    loading: Mutex<()>,
    /// It hears of each request that has let go of its engine.
    pub released: Notify,
}

#[derive(Default)]
struct Place {
    engine: RefCell<Option<Rc<Engine>>>,
    last_use: Cell<Option<Instant>>,
    /// The least memory that it needs, once that is known.
    needs: Cell<Option<u64>>,
}

/// What a model may take at present, with the embeddings of the pictures that it keeps.
fn bytes_of(engine: &Engine) -> u64 {
    engine.counters().bytes_held.max(engine.info().memory.total)
}

impl<'a> Residents<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        // No GPU tells how much memory it has. There, a load that fails for lack of it drops a model too.
        let usual = || ocellus_native::memory_bytes().map_or(u64::MAX, |bytes| bytes / 4 * 3);
        let budget = catalog.0[0].model.options().memory_budget.unwrap_or_else(usual);
        let places = catalog.0.iter().map(|_| Place::default()).collect();
        Self { catalog, places, budget, loading: Mutex::new(()), released: Notify::new() }
    }

    fn loaded(&self) -> impl Iterator<Item = (usize, Rc<Engine>)> {
        self.places.iter().enumerate().filter_map(|(index, place)| Some((index, place.engine.borrow().clone()?)))
    }

    /// The engine of a model, which is loaded if it is not yet. It stays in memory for as long as this is held.
    pub async fn engine(&self, index: usize) -> Result<Rc<Engine>> {
        let place = &self.places[index];
        place.last_use.set(Some(Instant::now()));
        let present = || place.engine.borrow().clone();
        if let Some(engine) = present() {
            return Ok(engine);
        }
        let _alone = self.loading.lock().await;
        if let Some(engine) = present() {
            return Ok(engine);
        }
        let offer = &self.catalog.0[index];
        let engine =
            if self.places.len() == 1 { offer.model.load().await? } else { self.load_beside_others(index).await? };
        offer.note_loaded(&engine.info());
        Ok(Rc::clone(place.engine.borrow_mut().insert(Rc::new(engine))))
    }

    async fn load_beside_others(&self, index: usize) -> Result<Engine> {
        let model = &self.catalog.0[index].model;
        let alone = model.for_few_requests().inspect().await?;
        if !alone.fits {
            // That gives the error, and no other model goes for it.
            return model.load().await;
        }
        self.places[index].needs.set(Some(alone.memory.total));
        while alone.memory.total > self.room() && self.drop_one().await {}
        loop {
            let budget = self.budget_for(index, &alone);
            match model.with_context(alone.context).with_memory_budget(budget).load().await {
                Err(error) if error.code == ErrorCode::OutOfMemory && self.drop_one().await => {}
                outcome => return outcome,
            }
        }
    }

    fn room(&self) -> u64 {
        self.budget.saturating_sub(self.loaded().map(|(_, engine)| bytes_of(&engine)).sum())
    }

    /// What a model may take for further states. It leaves room for the models that have been dropped, if all fit then.
    fn budget_for(&self, index: usize, alone: &Inspection) -> u64 {
        let is_away = |(other, place): &(usize, &Place)| *other != index && place.engine.borrow().is_none();
        let away: u64 = self.places.iter().enumerate().filter(is_away).filter_map(|(_, place)| place.needs.get()).sum();
        let beside_all = self.room().checked_sub(away).filter(|&room| room >= alone.memory.total);
        beside_all.unwrap_or(self.room()).clamp(alone.memory.total, alone.memory_budget)
    }

    /// Drops the idle model that was used longest ago, and says whether there was any model. If all are busy, one takes
    /// no further requests, and goes once it has answered those that it has.
    async fn drop_one(&self) -> bool {
        // Its place holds it, and so does this list.
        let order =
            |(index, engine): &(usize, Rc<Engine>)| (Rc::strong_count(engine) > 2, self.places[*index].last_use.get());
        let Some((index, engine)) = self.loaded().min_by_key(order) else { return false };
        self.places[index].engine.take();
        self.catalog.0[index].info.send_replace(None);
        while Rc::strong_count(&engine) > 1 {
            self.released.notified().await;
        }
        drop(engine);
        terminal::note(&format!("Dropped {} to make room", self.catalog.0[index].name));
        true
    }

    /// Lets each engine try other kernels, until `cancel` says that a request has come.
    pub async fn tune(&self, cancel: &Cancel) {
        for (_, engine) in self.loaded() {
            engine.tune(cancel).await;
        }
    }
}
