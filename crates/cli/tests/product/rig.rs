//! Back ends that only tests use: the interpreter, and a GPU that can be cramped or reset.

use std::cell::RefCell;
use std::path::Path;
use std::rc::{Rc, Weak};

use async_trait::async_trait;
use ocellus_engine::{Engine, LoadOptions, Platform};
use ocellus_gpu::{Gpu, GpuDevice, GpuDriver};
use ocellus_plan::{Device, Driver, Notes, Result, Target, Wanted};

use crate::support::{platform, without_fallback};

pub fn load_on(driver: Rc<dyn Driver>, model: impl AsRef<Path>, options: &LoadOptions) -> Engine {
    pollster::block_on(Engine::load(&Platform { driver, ..platform(model) }, options, &without_fallback)).unwrap()
}

#[derive(Default)]
pub struct RiggedGpu {
    part_bytes: Option<u64>,
    latest: RefCell<Weak<Gpu>>,
}

impl RiggedGpu {
    /// It splits matrices and large pictures as an adapter with this binding limit would.
    pub fn with_parts_of(bytes: u64) -> Rc<Self> {
        Rc::new(Self { part_bytes: Some(bytes), ..Self::default() })
    }

    /// Destroys the device that it opened last, as a driver's reset would.
    pub fn reset(&self) {
        self.latest.borrow().upgrade().unwrap().destroy();
    }
}

#[async_trait(?Send)]
impl Driver for RiggedGpu {
    async fn open(&self, wanted: Wanted<'_>, notes: Option<Rc<dyn Notes>>) -> Result<Box<dyn Device>> {
        let gpu = Gpu::open().await?;
        self.latest.replace(Rc::downgrade(&gpu));
        let mut device = GpuDevice::new(gpu, wanted.tuning, notes).await?;
        device.target.part_bytes = self.part_bytes.unwrap_or(device.target.part_bytes);
        Ok(Box::new(device))
    }

    fn least(&self, wanted: Wanted<'_>) -> Result<Box<dyn Target>> {
        GpuDriver.least(wanted)
    }
}
