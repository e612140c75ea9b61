//! Where a model is, and the platform that reads it from there.

use std::path::Path;
use std::rc::Rc;

use ocellus_cpu::{CpuDriver, Host, NativeHost};
use ocellus_engine::{Hub, Platform, Result, Source};
use ocellus_gpu::GpuDriver;
use ocellus_plan::GpuOrCpu;

use crate::clock::SystemClock;
use crate::disk::DiskStore;
use crate::folder::Folder;
use crate::hub_cache::{self, WithHubCache};

/// All that a [`Platform`] is made from. Unlike that, it can go to another thread.
#[derive(Clone)]
pub struct Settings {
    /// A folder or GGUF file, the URL of one, or a Hugging Face id (`owner/name[@revision][:TYPE]`).
    pub model: String,
    /// The vision projector of a GGUF model: a path, a URL, `owner/name:FILE`, or a file beside the model.
    pub projector: Option<String>,
    /// Where ids are looked up.
    pub hub: Hub,
    /// The cache.
    pub store: DiskStore,
}

impl Settings {
    /// The settings for `model`, with the hub, the token and the cache that the environment gives.
    pub fn new(model: &str) -> Self {
        Self { model: model.to_owned(), projector: None, hub: hub_cache::hub(), store: DiskStore::for_user() }
    }

    /// Checks the names, and reads no file.
    pub fn open(&self) -> Result<Platform> {
        let platform = Platform {
            source: self.source(&self.model)?,
            store: Some(Rc::new(self.store.clone())),
            clock: Rc::new(SystemClock::new()),
            driver: Rc::new(GpuOrCpu(GpuDriver, CpuDriver(Rc::new(NativeHost)))),
            modules: Rc::new(ocellus_engine::LinkedModules::default()),
        };
        let Some(projector) = &self.projector else { return Ok(platform) };
        let is_elsewhere = Path::new(projector).exists() || projector.contains(':');
        let source = if is_elsewhere { Some(self.source(projector)?) } else { None };
        platform.with_projector(projector, source)
    }

    fn source(&self, name: &str) -> Result<Rc<dyn Source>> {
        if Path::new(name).exists() {
            Ok(Rc::new(Folder::open(Path::new(name), &self.hub)?))
        } else {
            Ok(Rc::new(WithHubCache::open(name, &self.hub)?))
        }
    }
}

/// The platform for `model`, with the settings of the environment.
pub fn platform(model: &str) -> Result<Platform> {
    Settings::new(model).open()
}

/// The memory that this machine or its container has, if that is known.
pub fn memory_bytes() -> Option<u64> {
    Some(NativeHost.processor().ok()?.memory?.bytes)
}
