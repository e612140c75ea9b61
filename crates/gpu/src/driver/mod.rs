//! Opening the GPU, and choosing kernels that are right and fast on it.
//!
//! The choice starts from what the GPU's architecture is given. Trials in idle time may improve on that for later
//! loads, and the self-test drops whatever computes wrongly.

mod notes;
mod self_test;
mod trials;

use ocellus_gpu::{Gpu, HlslCompiler, Tuning};

use crate::checkpoint::Checkpoint;
use crate::load::Blueprint;
use crate::{ErrorCode, Event, Inspection, LoadOptions, Platform, Result};
use notes::Notes;
pub(crate) use trials::Trials;

pub(crate) struct Device {
    pub gpu: Gpu,
    pub tuning: Tuning,
    notes: Notes,
    /// Present while there are trials left to run.
    pub trials: Option<Trials>,
}

/// What the `tuning` option asks for.
pub(crate) struct Wish {
    pub tuning: Tuning,
    /// Whether trials may change that tuning.
    measure: bool,
}

impl Wish {
    /// Applies the option to `usual`, which is measured by default if `usually_measured`.
    pub fn read(options: &LoadOptions, usual: Tuning, usually_measured: bool) -> Result<Self> {
        let invalid = |fault| ErrorCode::InvalidRequest.with(format!("tuning: {fault}"));
        let mut wish = Self { tuning: usual, measure: usually_measured && options.tuning.trim().is_empty() };
        for change in options.tuning.split(',').map(str::trim) {
            match change {
                "measure=0" => wish.measure = false,
                "measure=1" => wish.measure = true,
                _ if change.starts_with("measure") => return Err(invalid("measure must be 0 or 1".to_owned())),
                _ => wish.tuning = wish.tuning.with(change).map_err(invalid)?,
            }
        }
        Ok(wish)
    }
}

impl Device {
    /// Chooses the kernels for an open GPU, without running any.
    pub async fn new(gpu: Gpu, platform: &Platform, options: &LoadOptions) -> Result<Self> {
        let adapter = gpu.adapter();
        let wish = Wish::read(options, gpu.tuning(), !adapter.software)?;
        let (mut tuning, mut trials) = (wish.tuning.within(adapter), None);
        let notes = Notes::new(platform.store.clone(), adapter);
        // Without a store, no load could use what the trials found.
        if wish.measure && adapter.timestamps && platform.store.is_some() {
            let resumed = Trials::resume(notes.clone(), tuning, adapter).await;
            tuning = resumed.best();
            trials = Some(resumed).filter(|trials| !trials.are_over());
        }
        Ok(Self { gpu, tuning, notes, trials })
    }

    /// Plans a load of the model of this name with the present tuning, whether or not it fits.
    pub fn plan(&self, model: &str, checkpoint: &Checkpoint, options: &LoadOptions) -> Result<(Blueprint, Inspection)> {
        let adapter = self.gpu.adapter();
        let blueprint = Blueprint::new(checkpoint, options, self.tuning, adapter.binding_limit)?;
        let inspection = blueprint.inspection(model, Some(adapter));
        Ok((blueprint, inspection))
    }

    /// Opens the GPU for a load, and warns of what makes it slow.
    pub async fn open(platform: &Platform, options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<Self> {
        let device = Self::new(Gpu::open().await?, platform, options).await?;
        let adapter = device.gpu.adapter();
        if adapter.software {
            let name = &adapter.name;
            notify(Event::Warning(format!("{name} is a software adapter: it runs on the CPU, far slower than a GPU")));
        }
        if adapter.compiler == Some(HlslCompiler::Fxc) {
            notify(Event::Warning(FXC_WARNING.to_owned()));
        }
        Ok(device)
    }
}

const FXC_WARNING: &str = "DX12 is using the FXC compiler, which gives slower loads and slower kernels. To use DXC, put \
    dxcompiler.dll (1.8.2502 or later, from Microsoft's DirectXShaderCompiler) beside the program or on PATH";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_tuning_switches_measuring_off_unless_it_asks_for_it() {
        let measures = |tuning: &str, usually| {
            let options = LoadOptions { tuning: tuning.to_owned(), ..LoadOptions::default() };
            Wish::read(&options, Tuning::HARDWARE, usually).map(|wish| wish.measure).map_err(|error| error.message)
        };
        assert_eq!([measures("", true), measures("", false)], [Ok(true), Ok(false)]);
        assert_eq!([measures("lanes=16", true), measures("measure=0", true)], [Ok(false), Ok(false)]);
        assert_eq!(measures("amd, measure=1", false), Ok(true));
        assert!(measures("measure=2", true).unwrap_err().contains("0 or 1"));
    }
}
