//! Opening the GPU, and choosing kernels that are right and fast on it.
//!
//! The choice starts from what the GPU's architecture is given. Trials in idle time may improve on that for later
//! loads, and the self-test drops whatever computes wrongly.

mod notes;
mod trials;
mod verify;

use std::rc::Rc;

use async_trait::async_trait;
use ocellus_plan::{
    Backend, Capacities, Ceiling, Check, Device, Driver, Error, GoesOn, Hardware, Notes, Plan, PlannedBuffer, Result,
    Target, Wanted,
};

use crate::{Gpu, GpuBackend, HlslCompiler, Lowered, TRIAL_BYTES, Tuning};
use notes::AdapterNotes;
use trials::Trials;

/// WebGPU's default limit on a storage binding, which every adapter reaches.
const DEFAULT_BINDING_LIMIT: u64 = 128 << 20;

const FXC_WARNING: &str = "DX12 is using the FXC compiler, which gives slower loads and slower kernels. To use DXC, put \
    dxcompiler.dll (1.8.2502 or later, from Microsoft's DirectXShaderCompiler) beside the program or on PATH";

/// The [`Driver`] of GPUs: WebGPU in a browser, and natively Vulkan, Metal or DX12.
#[derive(Clone, Copy, Debug)]
pub struct GpuDriver;

#[async_trait(?Send)]
impl Driver for GpuDriver {
    async fn open(&self, wanted: Wanted<'_>, notes: Option<Rc<dyn Notes>>) -> Result<Box<dyn Device>> {
        Ok(Box::new(GpuDevice::new(Gpu::open().await?, wanted.tuning, notes).await?))
    }

    fn least(&self, wanted: Wanted<'_>) -> Result<Box<dyn Target>> {
        let tuning = Wish::read(wanted.tuning, Tuning::HARDWARE, false)?.tuning;
        Ok(Box::new(GpuTarget::new(tuning, DEFAULT_BINDING_LIMIT)))
    }
}

/// A choice of kernels, and the limits of the adapter that they are for.
#[derive(Clone, Copy, Debug)]
pub struct GpuTarget {
    tuning: Tuning,
    binding_limit: u64,
    /// See [`Capacities::part_bytes`]. It starts as the binding limit.
    pub part_bytes: u64,
}

impl GpuTarget {
    /// The target for an adapter that binds so many bytes.
    pub fn new(tuning: Tuning, binding_limit: u64) -> Self {
        Self { tuning, binding_limit, part_bytes: binding_limit }
    }
}

impl Target for GpuTarget {
    fn capacities(&self) -> Capacities {
        Capacities { part_bytes: self.part_bytes, ..self.tuning.capacities(self.binding_limit) }
    }

    fn own_buffers(&self, plan: &Plan) -> Vec<PlannedBuffer> {
        Lowered::new(plan, self.tuning).own_buffers().map(|(_, buffer)| buffer).collect()
    }

    fn tuning(&self) -> String {
        self.tuning.to_string()
    }
}

/// What the `tuning` option asks for.
struct Wish {
    tuning: Tuning,
    /// Whether trials may change that tuning.
    measure: bool,
}

impl Wish {
    /// Applies the option to `usual`, which is measured by default if `usually_measured`.
    fn read(option: &str, usual: Tuning, usually_measured: bool) -> Result<Self> {
        let mut wish = Self { tuning: usual, measure: usually_measured && option.trim().is_empty() };
        for change in option.split(',').map(str::trim) {
            match change {
                "measure=0" => wish.measure = false,
                "measure=1" => wish.measure = true,
                _ if change.starts_with("measure") => {
                    return Err(Error::InvalidTuning("measure must be 0 or 1".into()));
                }
                _ => wish.tuning = wish.tuning.with(change).map_err(Error::InvalidTuning)?,
            }
        }
        Ok(wish)
    }
}

/// An open GPU, with the kernels that were chosen for it.
pub struct GpuDevice {
    gpu: Rc<Gpu>,
    /// What its plans are made for.
    pub target: GpuTarget,
    notes: AdapterNotes,
    /// It is absent if no trials may run.
    trials: Option<Trials>,
}

impl GpuDevice {
    /// Chooses the kernels for an open GPU, without running any.
    pub async fn new(gpu: Rc<Gpu>, tuning: &str, notes: Option<Rc<dyn Notes>>) -> Result<Self> {
        let adapter = gpu.adapter();
        let wish = Wish::read(tuning, gpu.tuning(), !adapter.software)?;
        // Without notes, no load could use what the trials found.
        let is_measured = wish.measure && adapter.timestamps && notes.is_some();
        let notes = AdapterNotes::new(notes, adapter);
        let mut target = GpuTarget::new(wish.tuning.within(adapter), adapter.binding_limit);
        let mut trials = None;
        if is_measured {
            let resumed = Trials::resume(notes.clone(), target.tuning, adapter).await;
            target.tuning = resumed.best();
            trials = Some(resumed);
        }
        Ok(Self { gpu, target, notes, trials })
    }
}

#[async_trait(?Send)]
impl Device for GpuDevice {
    fn target(&self) -> &dyn Target {
        &self.target
    }

    fn hardware(&self) -> Hardware {
        self.gpu.adapter().hardware()
    }

    fn warnings(&self) -> Vec<String> {
        let adapter = self.gpu.adapter();
        let mut warnings = Vec::new();
        if adapter.software {
            warnings.push(format!("{} is a software adapter: it runs on the CPU, far slower than a GPU", adapter.name));
        }
        if adapter.compiler == Some(HlslCompiler::Fxc) {
            warnings.push(FXC_WARNING.to_owned());
        }
        warnings
    }

    async fn verify(&mut self, plan: &Plan, goes_on: GoesOn<'_>) -> Result<Option<String>> {
        match self.first_failure(plan, goes_on).await? {
            Some(failure) => self.fall_back(failure).await.map(Some),
            None => Ok(None),
        }
    }

    async fn self_test(&self, plan: &Plan, goes_on: GoesOn<'_>) -> Result<Vec<Check>> {
        self.check_all(plan, goes_on).await
    }

    async fn allocate(&self, plan: &Plan) -> Result<Box<dyn Backend>> {
        Ok(Box::new(GpuBackend::allocate(&self.gpu, plan, Lowered::new(plan, self.target.tuning)).await?))
    }

    fn trial_bytes(&self) -> Option<u64> {
        self.trials.as_ref().filter(|trials| !trials.are_over()).map(|_| TRIAL_BYTES)
    }

    async fn run_trials(&mut self, now: &dyn Fn() -> f64, goes_on: GoesOn<'_>) -> Result<()> {
        let Some(trials) = &mut self.trials else { return Ok(()) };
        let outcome = trials.run(&self.gpu, now, goes_on).await;
        if outcome.is_err() {
            self.trials = None;
            // Commands that were queued behind the failure fail too, and must not be blamed on the next request.
            _ = self.gpu.flush().await;
        }
        outcome
    }

    async fn ceiling(&self, ceiling: Ceiling, now: &dyn Fn() -> f64) -> Result<f64> {
        self.gpu.ceiling(ceiling, now).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_tuning_switches_measuring_off_unless_it_asks_for_it() {
        let measures = |tuning: &str, usually| {
            Wish::read(tuning, Tuning::HARDWARE, usually).map(|wish| wish.measure).map_err(|error| error.to_string())
        };
        assert_eq!([measures("", true), measures("", false)], [Ok(true), Ok(false)]);
        assert_eq!([measures("lanes=16", true), measures("measure=0", true)], [Ok(false), Ok(false)]);
        assert_eq!(measures("amd, measure=1", false), Ok(true));
        assert!(measures("measure=2", true).unwrap_err().contains("0 or 1"));
    }
}
