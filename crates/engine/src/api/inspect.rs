//! What a model needs, known before its weights are fetched.

use futures_util::future::LocalBoxFuture;

use crate::load::{Blueprint, cached_bytes, is_bare_config, open_checkpoint, open_config, open_device};
use crate::storage::{Files, with_files};
use crate::{ErrorCode, Event, Inspection, LoadOptions, Platform, Result};

/// Plans a load from the model's configs and headers, without fetching weights.
pub fn inspect<'a>(
    platform: &'a Platform,
    options: &'a LoadOptions,
    notify: &'a dyn Fn(Event),
) -> LocalBoxFuture<'a, Result<Inspection>> {
    // Unboxed, it would be compiled again in each crate that awaits it.
    Box::pin(plan(platform, options, notify))
}

async fn plan(platform: &Platform, options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<Inspection> {
    let device = open_device(platform, options, &|_| {}).await;
    let open = async |files: &Files<'_>| {
        let checkpoint = if is_bare_config(files).await? {
            notify(Event::Warning(format!("{} has no weights, so this plan is from its config alone", files.model())));
            open_config(files).await?
        } else {
            open_checkpoint(files).await?
        };
        let blueprint = match &device {
            Ok(device) => Blueprint::new(&checkpoint, options, device.target())?,
            Err(error) if error.code != ErrorCode::NoAdapter => return Err(error.clone()),
            Err(_) => Blueprint::new(&checkpoint, options, &*platform.driver.least(options.wanted()?)?)?,
        };
        let chunks = if checkpoint.is_synthetic() { &[][..] } else { &blueprint.chunks };
        Ok((cached_bytes(files, &checkpoint.shards, chunks).await?, blueprint))
    };
    let (cached, blueprint) = options.cancel.guard(with_files(platform, options, notify, open)).await?;
    let hardware = device.as_ref().ok().map(|device| device.hardware());
    let mut inspection = blueprint.inspection(platform.source.title(), hardware);
    inspection.cached_bytes = cached;
    if let Err(no_adapter) = device {
        let also = inspection.problem.map(|problem| format!(". Also, {problem}")).unwrap_or_default();
        inspection.problem = Some(format!("the model cannot run here: {no_adapter}{also}"));
        inspection.fits = false;
    }
    for text in blueprint.warnings {
        notify(Event::Warning(text));
    }
    Ok(inspection)
}
