//! Opening the CPU as a device.

use std::rc::Rc;

use async_trait::async_trait;
use ocellus_cpu_kernels::InstructionSet;
use ocellus_plan::{
    Backend, Capacities, Ceiling, Check, Device, Driver, Error, GoesOn, Hardware, MemoryLimit, Notes, Plan,
    PlannedBuffer, Result, Target, Wanted,
};

use crate::arrange::arrange;
use crate::backend::CpuBackend;
use crate::machine::CpuDevice;
use crate::{Host, ceiling, self_test};

/// The [`Driver`] of a platform's CPU.
pub struct CpuDriver(pub Rc<dyn Host>);

impl CpuDriver {
    fn device(&self, wanted: Wanted<'_>) -> Result<CpuDevice> {
        let processor = self.0.processor()?;
        let set = chosen_set(wanted.tuning.trim(), &processor.sets)?;
        let threads = if processor.has_threads { wanted.threads.unwrap_or(processor.cores).max(1) } else { 1 };
        Ok(CpuDevice { host: Rc::clone(&self.0), processor, set, threads })
    }
}

fn tuning_of(set: InstructionSet) -> String {
    format!("instructions={}", set.name())
}

fn chosen_set(tuning: &str, sets: &[InstructionSet]) -> Result<InstructionSet> {
    sets.iter().copied().find(|&set| tuning.is_empty() || tuning == tuning_of(set)).ok_or_else(|| {
        let known: Vec<String> = sets.iter().map(|&set| tuning_of(set)).collect();
        Error::InvalidTuning(format!("this CPU takes {}, not {tuning:.100?}", known.join(" or ")))
    })
}

#[async_trait(?Send)]
impl Driver for CpuDriver {
    async fn open(&self, wanted: Wanted<'_>, _: Option<Rc<dyn Notes>>) -> Result<Box<dyn Device>> {
        Ok(Box::new(self.device(wanted)?))
    }

    fn least(&self, wanted: Wanted<'_>) -> Result<Box<dyn Target>> {
        Ok(Box::new(self.device(wanted)?))
    }
}

impl Target for CpuDevice {
    fn capacities(&self) -> Capacities {
        Capacities {
            buffer_bytes: 1 << 30,
            // A cache's chunks start again at each segment. These are the segments of a software adapter, so that what
            // was cached on a machine without a GPU serves both of its devices.
            part_bytes: 128 << 20,
            prefill_rows: 256,
            tile_batch: 1,
            steps_in_flight: 1,
        }
    }

    fn memory(&self) -> Option<MemoryLimit> {
        self.processor.memory
    }

    fn own_buffers(&self, plan: &Plan) -> Vec<PlannedBuffer> {
        arrange(plan, self.set, self.threads).own_buffers(plan)
    }

    fn tuning(&self) -> String {
        tuning_of(self.set)
    }
}

#[async_trait(?Send)]
impl Device for CpuDevice {
    fn target(&self) -> &dyn Target {
        self
    }

    fn hardware(&self) -> Hardware {
        Hardware {
            name: self.processor.name.clone(),
            interface: "cpu",
            threads: Some(self.threads),
            driver: self.set.name().to_owned(),
            variants: self.processor.sets.iter().map(|set| set.name()).collect(),
            timestamps: true,
            ..Hardware::default()
        }
    }

    async fn verify(&mut self, plan: &Plan, goes_on: GoesOn<'_>) -> Result<Option<String>> {
        let checks = self.self_test(plan, goes_on).await?;
        let Some((kernel, fault)) = checks.into_iter().find_map(|check| Some((check.kernel, check.fault?))) else {
            return Ok(None);
        };
        let failure = format!("with {}, the CPU's kernel {kernel} fails a self-test ({fault})", self.set.name());
        let Some(&next) = self.processor.sets.iter().skip_while(|&&set| set != self.set).nth(1) else {
            return Err(Error::WrongValues(failure));
        };
        self.set = next;
        Ok(Some(format!("{failure}, so {} is used, which is slower", next.name())))
    }

    async fn self_test(&self, plan: &Plan, _: GoesOn<'_>) -> Result<Vec<Check>> {
        // Starting threads would take longer than the test.
        self_test::check(&Self { threads: 1, ..self.clone() }, plan).await
    }

    async fn allocate(&self, plan: &Plan) -> Result<Box<dyn Backend>> {
        Ok(Box::new(CpuBackend::allocate(self, plan).await?))
    }

    async fn ceiling(&self, ceiling: Ceiling, _: &dyn Fn() -> f64) -> Result<f64> {
        ceiling::measure(self, ceiling).await
    }
}
