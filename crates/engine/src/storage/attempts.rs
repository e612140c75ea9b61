//! Reads a model from its source, and from what this machine has of it when the source fails or is slow.

use std::cell::RefCell;
use std::collections::HashSet;
use std::pin::pin;
use std::rc::Rc;

use futures_channel::mpsc;
use futures_util::StreamExt;
use futures_util::future::{Either, select};

use super::Files;
use super::records::Records;
use crate::{Error, ErrorCode, Event, LoadOptions, Platform, Result, Source, Visit};

struct Attempts<'a> {
    platform: &'a Platform,
    metadata_limit: u64,
    notify: &'a dyn Fn(Event),
}

/// Does `work` on a model's files. It may be started again, on another copy of them.
pub(crate) async fn with_files<T>(
    platform: &Platform,
    options: &LoadOptions,
    notify: &dyn Fn(Event),
    work: impl AsyncFn(&Files<'_>) -> Result<T>,
) -> Result<T> {
    let notify = &without_repeats(notify);
    let attempts = Attempts { platform, metadata_limit: options.limits.metadata_bytes, notify };
    let (source, spare) = (&platform.source, platform.source.spare());
    let records = attempts.records().await;
    let (is_cached, is_hurried) = (records.knows_model(), records.is_of_load() || spare.is_some());
    let error = match attempts.run(source, records, is_hurried, &work).await {
        Err(error) if is_fault_of_source(&error) => error,
        outcome => return outcome,
    };

    let copies = [is_cached.then_some((source, "the cached model")), spare.as_ref().map(|spare| (spare, SPARE))];
    for (copy, which) in copies.into_iter().flatten() {
        let mut records = attempts.records().await;
        if which != SPARE {
            records.stand_in_for_source(error.clone());
        }
        match attempts.run(copy, records, false, &work).await {
            Err(other) if is_fault_of_source(&other) => {}
            outcome => {
                notify(Event::Warning(format!("using {which}, because {error}")));
                return outcome;
            }
        }
    }
    // No copy has all that this needs, so the source is worth waiting for after all.
    match is_hurried && error.code == ErrorCode::DownloadFailed {
        true => attempts.run(source, attempts.records().await, false, &work).await,
        false => Err(error),
    }
}

/// The same for `work` that the cache cannot serve, since it needs the weights as they were published.
pub(crate) async fn with_source<T>(
    platform: &Platform,
    options: &LoadOptions,
    notify: &dyn Fn(Event),
    work: impl AsyncFn(&Files<'_>) -> Result<T>,
) -> Result<T> {
    let notify = &without_repeats(notify);
    let attempts = Attempts { platform, metadata_limit: options.limits.metadata_bytes, notify };
    match (attempts.run(&platform.source, attempts.records().await, false, &work).await, platform.source.spare()) {
        (Err(error), Some(spare)) if is_fault_of_source(&error) => {
            let outcome = attempts.run(&spare, attempts.records().await, false, &work).await.map_err(|_| error.clone());
            outcome.inspect(|_| notify(Event::Warning(format!("using {SPARE}, because {error}"))))
        }
        (outcome, _) => outcome,
    }
}

const SPARE: &str = "the copy in Hugging Face's cache";

/// Whether the source is away, refuses, or has a revision that is not whole.
fn is_fault_of_source(error: &Error) -> bool {
    use ErrorCode::{AccessDenied, DownloadFailed, InvalidCheckpoint, NotFound};
    matches!(error.code, DownloadFailed | AccessDenied | NotFound | InvalidCheckpoint)
}

fn without_repeats(notify: &dyn Fn(Event)) -> impl Fn(Event) {
    let given = RefCell::new(HashSet::new());
    move |event| {
        if !matches!(&event, Event::Warning(text) if !given.borrow_mut().insert(text.clone())) {
            notify(event);
        }
    }
}

impl Attempts<'_> {
    async fn records(&self) -> Records {
        Records::open(self.platform.store.clone(), &*self.platform.source).await
    }

    async fn run<T>(
        &self,
        source: &Rc<dyn Source>,
        records: Records,
        is_hurried: bool,
        work: &impl AsyncFn(&Files<'_>) -> Result<T>,
    ) -> Result<T> {
        let (sender, mut warnings) = mpsc::unbounded();
        let visit = Visit::new(is_hurried, sender);
        let files = Files::new(Rc::clone(source), records, visit, self.metadata_limit, self.notify);
        let mut working = pin!(async {
            let outcome = work(&files).await?;
            files.finish().await;
            Ok(outcome)
        });
        let outcome = loop {
            match select(&mut working, warnings.next()).await {
                Either::Left((outcome, _)) => break outcome,
                Either::Right((warning, _)) => warning.into_iter().map(Event::Warning).for_each(self.notify),
            }
        };
        warnings.close();
        warnings.for_each(async |text| (self.notify)(Event::Warning(text))).await;
        outcome
    }
}
