//! The models that the server offers, by their names.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use ocellus_engine::{ErrorCode, Inspection, Result};
use serde::Deserialize;
use tokio::sync::{Semaphore, watch};

use crate::model;

pub struct Offer {
    pub name: String,
    pub model: model::Arguments,
    /// What it is while it is loaded.
    pub info: watch::Sender<Option<Inspection>>,
    /// A permit for each request that it answers at once. They are given out in the order in which they were asked for.
    pub turns: Arc<Semaphore>,
    /// The permits that there are in all.
    all_turns: AtomicU32,
}

/// It has at least one.
pub struct Catalog(pub Vec<Offer>);

/// Parts `NAME=MODEL`. A path or a URL may have that sign too.
fn split_name(argument: &str) -> (Option<&str>, &str) {
    let is_name = |name: &str| !name.is_empty() && !name.contains("://") && !Path::new(argument).exists();
    match argument.split_once('=') {
        Some((name, model)) if is_name(name) => (Some(name), model),
        _ => (None, argument),
    }
}

impl Catalog {
    /// The model of `first`, and the `others` with the same options.
    pub fn new(first: &model::Arguments, others: &[String]) -> Result<Self> {
        let refusal = |message: String| Err(ErrorCode::InvalidRequest.with(message));
        if first.mmproj.is_some() && !others.is_empty() {
            return refusal("--mmproj goes with one model; put each projector in its model's folder".to_owned());
        }
        let mut offers: Vec<Offer> = Vec::new();
        for argument in [&first.model].into_iter().chain(others) {
            let (name, place) = split_name(argument);
            let mut model = first.for_many_requests();
            model.model = place.to_owned();
            let title = model.platform()?.source.title().to_owned();
            let name = name.map_or(title, str::to_owned);
            if offers.iter().any(|offer| offer.name == name) {
                return refusal(format!("two models are called {name}; name them, as in NAME={place}"));
            }
            let turns = Arc::new(Semaphore::new(1));
            offers.push(Offer { name, model, info: watch::Sender::new(None), turns, all_turns: AtomicU32::new(1) });
        }
        Ok(Self(offers))
    }

    /// The place of the model with this name. A lone model has every name, and the first is meant where none is given.
    pub fn find(&self, name: Option<&str>) -> Result<usize> {
        let Some(name) = name.filter(|name| self.0.len() > 1 && !name.is_empty()) else { return Ok(0) };
        self.0.iter().position(|offer| offer.name == name).ok_or_else(|| {
            let known: Vec<&str> = self.0.iter().map(|offer| offer.name.as_str()).collect();
            ErrorCode::NotFound.with(format!("there is no model {name:.200?}; this server has {}", known.join(", ")))
        })
    }

    /// The same for the `model` of a request's JSON.
    pub fn find_for(&self, body: &[u8]) -> Result<usize> {
        #[derive(Deserialize)]
        struct Named {
            model: Option<String>,
        }
        if self.0.len() == 1 {
            return Ok(0);
        }
        let named: Named = serde_json::from_slice(ocellus_formats::json::without_mark(body))
            .map_err(|_| ErrorCode::InvalidRequest.with("model must be one name, as /v1/models lists them"))?;
        self.find(named.model.as_deref())
    }
}

impl Offer {
    pub fn note_loaded(&self, info: &Inspection) {
        let before = self.all_turns.fetch_max(info.parallel, Ordering::Relaxed);
        self.turns.add_permits(info.parallel.saturating_sub(before) as usize);
        let mut info = info.clone();
        info.model.clone_from(&self.name);
        self.info.send_replace(Some(info));
    }

    /// Whether a request would have its turn at once.
    pub fn has_room(&self) -> bool {
        self.turns.available_permits() > 0
    }
}
