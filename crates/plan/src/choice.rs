//! Choosing between the GPU and the CPU.

use std::rc::Rc;

use async_trait::async_trait;

use crate::{Device, Driver, Error, Notes, Result, Target};

/// What a model runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A hardware GPU if there is one, and else the CPU. With a tuning, it is `Gpu`.
    #[default]
    Auto,
    /// Any GPU adapter, even one that the CPU emulates.
    Gpu,
    /// The CPU.
    Cpu,
}

impl std::str::FromStr for DeviceKind {
    type Err = String;

    fn from_str(name: &str) -> std::result::Result<Self, String> {
        match name {
            "auto" => Ok(Self::Auto),
            "gpu" => Ok(Self::Gpu),
            "cpu" => Ok(Self::Cpu),
            _ => Err(format!("device must be auto, gpu or cpu, not {name:.100?}")),
        }
    }
}

/// What the user's options say about the device.
#[derive(Clone, Copy, Debug, Default)]
pub struct Wanted<'a> {
    /// Its kind.
    pub kind: DeviceKind,
    /// The CPU's threads. By default there is one for each core.
    pub threads: Option<u32>,
    /// The option of this name.
    pub tuning: &'a str,
}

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
