//! What a model needs, known before its weights are fetched.

use futures_util::future::LocalBoxFuture;

use crate::load::{Blueprint, is_bare_config, open_checkpoint, open_config, open_device};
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
    let open = async |files: &Files<'_>| {
        if !is_bare_config(files).await? {
            return open_checkpoint(files).await;
        }
        notify(Event::Warning(format!("{} has no weights, so this plan is from its config alone", files.model())));
        open_config(files).await
    };
    let checkpoint = options.cancel.guard(with_files(platform, options, notify, open)).await?;
    let model = platform.source.title();
    let (blueprint, inspection) = match open_device(platform, options, &|_| {}).await {
        Ok(device) => {
            let blueprint = Blueprint::new(&checkpoint, options, device.target())?;
            let inspection = blueprint.inspection(model, Some(device.hardware()));
            (blueprint, inspection)
        }
        Err(no_adapter) if no_adapter.code == ErrorCode::NoAdapter => {
            let blueprint = Blueprint::new(&checkpoint, options, &*platform.driver.least(options.wanted()?)?)?;
            let mut inspection = blueprint.inspection(model, None);
            let also = inspection.problem.map(|problem| format!(". Also, {problem}")).unwrap_or_default();
            inspection.problem = Some(format!("the model cannot run here: {no_adapter}{also}"));
            inspection.fits = false;
            (blueprint, inspection)
        }
        Err(error) => return Err(error),
    };
    for text in blueprint.warnings {
        notify(Event::Warning(text));
    }
    Ok(inspection)
}
