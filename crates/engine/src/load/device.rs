//! Opening the platform's device, and making a blueprint that runs rightly on it.

use std::rc::Rc;

use async_trait::async_trait;
use ocellus_plan::{Backend, Device, Notes};

use super::Blueprint;
use crate::checkpoint::Checkpoint;
use crate::storage::Stamp;
use crate::{Event, LoadOptions, Platform, Result, Store};

/// Notes that lie beside the cached models.
struct StoredNotes(Rc<dyn Store>);

fn key_of(name: &str) -> String {
    format!("adapters/{:016x}", Stamp::default().with(name).value())
}

#[async_trait(?Send)]
impl Notes for StoredNotes {
    async fn read(&self, name: &str) -> Option<Vec<u8>> {
        self.0.get(&key_of(name)).await
    }

    async fn write(&self, name: &str, note: &[u8]) {
        // A note that cannot be stored only costs the next load some time.
        _ = self.0.put(&key_of(name), note).await;
    }
}

/// Opens the device, and tells `notify` what a user should know about it.
pub(crate) async fn open_device(
    platform: &Platform,
    options: &LoadOptions,
    notify: &dyn Fn(Event),
) -> Result<Box<dyn Device>> {
    let notes = platform.store.clone().map(|store| Rc::new(StoredNotes(store)) as Rc<dyn Notes>);
    let device = platform.driver.open(options.wanted()?, notes).await?;
    device.warnings().into_iter().for_each(|text| notify(Event::Warning(text)));
    Ok(device)
}

impl Blueprint {
    /// Plans a load that fits, with kernels that compute rightly on this device.
    pub async fn verified(
        checkpoint: &Checkpoint,
        options: &LoadOptions,
        device: &mut dyn Device,
        notify: &dyn Fn(Event),
    ) -> Result<Self> {
        loop {
            let blueprint = Self::new(checkpoint, options, device.target())?;
            blueprint.check_fit()?;
            let verdict = device.verify(&blueprint.plan, &options.cancel.goes_on()).await;
            match verdict.map_err(|error| blueprint.explain(error.into()))? {
                Some(warning) => notify(Event::Warning(warning)),
                None => return Ok(blueprint),
            }
        }
    }

    /// Allocates its buffers.
    pub async fn allocate(&self, device: &dyn Device) -> Result<Box<dyn Backend>> {
        device.allocate(&self.plan).await.map_err(|error| self.explain(error.into()))
    }
}
