//! Opening the GPU, and choosing kernels that compute rightly on it.

use ocellus_gpu::{Gpu, Tuning};

use crate::{ErrorCode, Event, LoadOptions, Result};

pub(crate) struct Device {
    pub gpu: Gpu,
    pub tuning: Tuning,
}

/// `usual` with the changes that the options ask for.
pub(crate) fn tuning(usual: Tuning, options: &LoadOptions) -> Result<Tuning> {
    usual.with(&options.tuning).map_err(|fault| ErrorCode::InvalidRequest.with(format!("tuning: {fault}")))
}

impl Device {
    /// For planning alone.
    pub fn unchecked(gpu: Gpu, options: &LoadOptions) -> Result<Self> {
        Ok(Self { tuning: tuning(gpu.tuning(), options)?.within(gpu.adapter()), gpu })
    }

    pub async fn open(options: &LoadOptions, notify: &dyn Fn(Event)) -> Result<Self> {
        let Self { gpu, tuning: wanted } = Self::unchecked(Gpu::open().await?, options)?;
        let (name, baseline) = (&gpu.adapter().name, gpu.tuning().baseline());
        if gpu.adapter().software {
            notify(Event::Warning(format!("{name} is a software adapter: it runs on the CPU, far slower than a GPU")));
        }
        if gpu.computes_rightly(wanted).await? {
            return Ok(Self { gpu, tuning: wanted });
        }
        if wanted == baseline || !gpu.computes_rightly(baseline).await? {
            let message = format!("{name} computes wrong values in a self-test; update its driver or the browser");
            return Err(ErrorCode::GpuFailure.with(message));
        }
        notify(Event::Warning(format!(
            "{name} fails a self-test with the kernels \"{wanted}\", so the baseline is used"
        )));
        Ok(Self { gpu, tuning: baseline })
    }
}
