//! Measuring what the processor and its memory do at best.

use ocellus_cpu_kernels::{Arithmetic, Reading, Region, Task};
use ocellus_plan::{Ceiling, Result};

use crate::MachineSize;
use crate::machine::CpuDevice;

/// So much is read in each round, which few caches hold.
const READ_BYTES: usize = 256 << 20;
const ROUNDS: usize = 7;

/// The best of some rounds, in billions of bytes or operations a second.
pub(crate) async fn measure(device: &CpuDevice, ceiling: Ceiling) -> Result<f64> {
    let bytes = if ceiling == Ceiling::Copy { READ_BYTES } else { 1 << 16 };
    let size =
        MachineSize { bytes: bytes as u64, weight_bytes: bytes as u64, threads: device.threads, set: device.set };
    let machine = device.host.start(size).await?;
    // Pages that were never written are all one page of zeros.
    let filling = vec![1; 1 << 16];
    (0..bytes).step_by(filling.len()).for_each(|offset| machine.write(offset, &filling));

    let tiles = 1024 * device.threads as usize;
    let (task, amount) = match ceiling {
        Ceiling::Copy => (Task::Reading(Reading(Region::new(machine.address(), bytes / 4))), bytes as f64),
        Ceiling::Arithmetic => {
            (Task::Arithmetic(Arithmetic { tiles }), 2.0 * tiles as f64 * Arithmetic::TILE_WORK as f64)
        }
    };
    let mut shortest = f64::INFINITY;
    for _ in 0..ROUNDS {
        let start = machine.now();
        // SAFETY: The task reads at most the machine's memory, and writes nothing.
        unsafe { machine.run(&[task], Region::EMPTY, 0, f64::INFINITY)? };
        shortest = shortest.min(machine.now() - start);
        machine.pause().await;
    }
    Ok(amount / shortest / 1e6)
}
