//! Choosing between the GPU and the CPU.

use std::rc::Rc;

use async_trait::async_trait;

use crate::{Device, DeviceKind, Driver, Error, Notes, Result, Target, Wanted};

/// A driver that hands over to one of these two.
pub struct GpuOrCpu<Gpu, Cpu>(pub Gpu, pub Cpu);

#[async_trait(?Send)]
impl<Gpu: Driver, Cpu: Driver> Driver for GpuOrCpu<Gpu, Cpu> {
    async fn open(&self, wanted: Wanted<'_>, notes: Option<Rc<dyn Notes>>) -> Result<Box<dyn Device>> {
        let Self(gpu, cpu) = self;
        if wanted.kind != DeviceKind::Cpu {
            let may_take_cpu = wanted.kind == DeviceKind::Auto && wanted.tuning.trim().is_empty();
            match gpu.open(wanted, notes.clone()).await {
                Ok(device) if may_take_cpu && device.hardware().software => {}
                Err(Error::NoDevice(_)) if may_take_cpu => {}
                outcome => return outcome,
            }
        }
        cpu.open(wanted, notes).await
    }

    fn least(&self, wanted: Wanted<'_>) -> Result<Box<dyn Target>> {
        let Self(gpu, cpu) = self;
        if wanted.kind == DeviceKind::Cpu { cpu.least(wanted) } else { gpu.least(wanted) }
    }
}
