//! What a model needs, known before its weights are fetched.

use ocellus_gpu::{Gpu, Tuning};

use crate::device::{Device, Wish};
use crate::load::{Blueprint, is_bare_config, open_checkpoint, open_config};
use crate::storage::{Files, with_files};
use crate::{Event, Inspection, LoadOptions, Platform, Result};

/// WebGPU's default limit on a storage binding, which every adapter reaches.
const DEFAULT_BINDING_LIMIT: u64 = 128 << 20;

/// Plans a load from the model's configs and headers, without fetching weights.
pub async fn inspect(platform: &Platform, options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<Inspection> {
    let open = async |files: &Files<'_>| {
        if !is_bare_config(files).await? {
            return open_checkpoint(files).await;
        }
        notify(Event::Warning(format!("{} has no weights, so this plan is from its config alone", files.model())));
        open_config(files).await
    };
    let checkpoint = options.cancel.guard(with_files(platform, options, notify, open)).await?;
    let model = platform.source.title();
    let (blueprint, inspection) = match Gpu::open().await {
        Ok(gpu) => Device::new(gpu, platform, options).await?.plan(model, &checkpoint, options)?,
        Err(no_adapter) => {
            let tuning = Wish::read(options, Tuning::HARDWARE, false)?.tuning;
            let blueprint = Blueprint::new(&checkpoint, options, tuning, DEFAULT_BINDING_LIMIT)?;
            let mut inspection = blueprint.inspection(model, None);
            let also = inspection.problem.map(|problem| format!(". Also, {problem}")).unwrap_or_default();
            inspection.problem = Some(format!("the model cannot run here: {no_adapter}{also}"));
            inspection.fits = false;
            (blueprint, inspection)
        }
    };
    for text in blueprint.warnings {
        notify(Event::Warning(text));
    }
    Ok(inspection)
}
