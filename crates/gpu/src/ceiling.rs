//! What the adapter does at best, to hold the kernels' speed against.

use std::rc::Rc;

use ocellus_plan::{Ceiling, Error, Result};
use ocellus_shaders::KernelKey;

use crate::device::{Commands, Gpu};

const THREADS: u32 = 256;
/// Vectors of 16 bytes that a thread copies.
const COPY_STEPS: u32 = 4;
/// A thread runs `STEPS` times 16 multiply-adds on each of `CHAINS` vectors.
const CHAINS: u32 = 3;
const STEPS: u32 = 128;

impl Gpu {
    /// Measures a limit, in billions a second. `now` gives milliseconds.
    pub(crate) async fn ceiling(&self, ceiling: Ceiling, now: &dyn Fn() -> f64) -> Result<f64> {
        // Far more than the adapter's cache holds, and enough threads to fill it.
        let (bytes, groups) = if self.adapter().software { (64 << 20, 64) } else { (256 << 20, 4096) };
        let bytes: u64 = self.adapter().binding_limit.min(bytes);
        let (groups, steps, work, expected) = match ceiling {
            Ceiling::Copy => ((bytes / u64::from(16 * THREADS * COPY_STEPS)) as u32, COPY_STEPS, 2 * bytes, 0.5),
            Ceiling::Arithmetic => {
                (groups, STEPS, u64::from(groups * THREADS) * u64::from(128 * STEPS * CHAINS), CHAINS as f32)
            }
        };
        let (input, output) = (self.buffer("a ceiling's input", bytes)?, self.buffer("a ceiling's output", bytes)?);
        // x / 2 + 1 / 2 tends to 1.
        self.write(&input, 0, &[0.5f32; 64]);
        let variant = KernelKey::of("ceiling")
            .flag("ARITHMETIC", ceiling == Ceiling::Arithmetic)
            .flag("UNCHECKED", true)
            .number("THREADS", THREADS)
            .number("CHAINS", CHAINS)
            .number("STEPS", steps);
        let kernel = self.kernel(&variant, &[("input", &input), ("output", &output)]);
        let readback = Rc::new(self.readback_buffer("a ceiling's result", 4)?);

        let (mut best, mut repeats) = (0.0, 1);
        for _ in 0..5 {
            let (mut commands, start) = (Commands::new(self), now());
            commands.dispatch(&vec![(&kernel, [groups, 1]); repeats as usize]);
            commands.copy(&output, 0, &readback, 0, 4);
            let reading = commands.send().read(self, Rc::clone(&readback), 4);
            let result: f32 = bytemuck::pod_read_unaligned(&reading.take(self).await?);
            if (result - expected).abs() > 1e-3 {
                return Err(Error::Rejected(format!("the {ceiling:?} ceiling computed {result}, not {expected}")));
            }
            let each = (now() - start).max(0.01) / f64::from(repeats);
            best = f64::max(best, work as f64 / each / 1e6);
            repeats = (200.0 / each).clamp(1.0, 1000.0) as u32;
        }
        Ok(best)
    }
}
