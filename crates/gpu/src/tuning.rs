//! Kernel parameters by class of adapter.

use std::fmt;

use crate::Adapter;

/// Kernel variants that need more than core WebGPU. A matmul takes the first of `matrices`, `int8` and `f16` that is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Variants {
    /// Sums across threads use subgroup operations.
    pub subgroups: bool,
    /// Matmul tiles hold f16.
    pub f16: bool,
    /// Matmuls by integer weights quantize their input, and use packed dot products.
    pub int8: bool,
    /// Matmuls run on cooperative matrices. Native only.
    pub matrices: bool,
    /// Shaders have no checks of array bounds and divisors. Native only.
    pub unchecked: bool,
}

impl Variants {
    /// The baseline.
    pub const NONE: Self = Self { subgroups: false, f16: false, int8: false, matrices: false, unchecked: false };
    /// Their names in [`Tuning::with`].
    pub const NAMES: [&str; 5] = ["subgroups", "f16", "int8", "matrices", "unchecked"];

    fn flags(&mut self) -> [&mut bool; 5] {
        [&mut self.subgroups, &mut self.f16, &mut self.int8, &mut self.matrices, &mut self.unchecked]
    }
}

/// A round trip to the GPU takes 100 ms in Firefox, and next to nothing natively.
const STEPS_IN_FLIGHT: u32 = if cfg!(target_arch = "wasm32") { 8 } else { 3 };

macro_rules! parameters {
    ($($(#[$doc:meta])* $visibility:vis $name:ident: $hardware:expr, $software:expr, $range:expr;)*) => {
        /// The parameters that kernels are specialized with. Every class fits WebGPU's default limits.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Tuning {
            /// The name of the class.
            pub name: &'static str,
            /// The variants in use.
            pub variants: Variants,
            /// Whether threads cooperate through workgroup memory, which takes barriers.
            pub(crate) staged: bool,
            /// Multiply-adds after which a run is cut into another submission.
            pub(crate) submission_work: u64,
            /// The most octets of a head that one flash attention thread holds.
            pub(crate) flash_lane_octets: u32,
            /// As in [`Adapter`].
            pub(crate) matrices: [u32; 2],
            $($(#[$doc])* $visibility $name: u32,)*
        }

        impl Tuning {
            /// For real GPUs: many threads on a row, and tiles in workgroup memory. No real GPU has measured these.
            pub const HARDWARE: Self = Self {
                name: "hardware",
                variants: Variants::NONE,
                staged: true,
                submission_work: 1 << 36,
                flash_lane_octets: 3,
                matrices: [16, 32],
                $($name: $hardware,)*
            };

            /// For adapters that run on the CPU. There a barrier is dear, a load that differs between
            /// threads is a slow gather, and a load that all threads share is cheap.
            pub const SOFTWARE: Self = Self {
                name: "software",
                staged: false,
                submission_work: 1 << 32,
                flash_lane_octets: u32::MAX,
                $($name: $software,)*
                ..Self::HARDWARE
            };

            fn numbers(&mut self) -> Vec<(&'static str, &mut u32, std::ops::RangeInclusive<u32>)> {
                vec![$((stringify!($name), &mut self.$name, $range),)*]
            }
        }
    };
}

// Each line has the value for real GPUs, that for software adapters, and the range in which powers of two may be set.
parameters! {
    /// Decode steps to keep queued, so that the GPU never waits for a readback.
    pub steps_in_flight: STEPS_IN_FLIGHT, STEPS_IN_FLIGHT, 1..=32;
    /// Prompt rows in one prefill run.
    pub prefill_rows: 512, 256, 1..=4096;
    /// Tiles of pictures that go through the vision tower at once.
    pub tile_batch: 4, 1, 1..=16;
    /// Threads in a workgroup of the kernels that have no parameters of their own.
    pub(crate) threads: 256, 32, 8..=256;
    pub(crate) matvec_threads: 128, 16, 4..=256;
    /// The most threads that share a row in mat-vec and norm.
    pub(crate) lanes: 32, 1, 1..=64;
    pub(crate) matmul_quad_threads: 16, 8, 4..=32;
    pub(crate) matmul_thread_quads: 1, 2, 1..=4;
    /// Fours of weights that an unstaged matmul unpacks at a time.
    pub(crate) matmul_step: 1, 2, 1..=8;
    pub(crate) matmul_row_threads: 8, 1, 1..=32;
    pub(crate) matmul_thread_rows: 8, 32, 1..=64;
    /// The outputs of a workgroup on cooperative matrices.
    pub(crate) matrix_rows: 64, 32, 32..=128;
    pub(crate) matrix_columns: 64, 32, 32..=128;
    pub(crate) flash_row_threads: 32, 8, 4..=64;
    pub(crate) flash_thread_rows: 2, 2, 1..=4;
    pub(crate) decode_threads: 128, 8, 8..=256;
    /// Keys that decode attention scores between barriers.
    pub(crate) decode_tile: 128, 256, 32..=256;
    /// Keys for each split of decode attention, until there are `max_splits`.
    pub(crate) split_keys: 128, 512, 32..=4096;
    pub(crate) max_splits: 32, 4, 1..=128;
}

impl Tuning {
    /// Every class, with no variant on.
    pub const ALL: [Self; 2] = [Self::HARDWARE, Self::SOFTWARE];

    /// The adapter's class, with the variants that are on by default.
    pub(crate) fn for_adapter(adapter: &Adapter) -> Self {
        let (class, variants) = match adapter.software {
            true => (Self::SOFTWARE, Variants { unchecked: true, ..Variants::NONE }),
            false => (Self::HARDWARE, Variants { subgroups: true, matrices: true, unchecked: true, ..Variants::NONE }),
        };
        Self { variants, ..class }.within(adapter)
    }

    /// The same, without the variants that the adapter lacks.
    pub fn within(mut self, adapter: &Adapter) -> Self {
        let mut offered = adapter.variants;
        self.variants.flags().into_iter().zip(offered.flags()).for_each(|(on, offered)| *on &= *offered);
        Self { matrices: adapter.matrices, ..self }
    }

    /// The same, with no variant on.
    pub fn baseline(self) -> Self {
        Self { variants: Variants::NONE, ..self }
    }

    /// Applies changes such as `hardware,lanes=16,int8=1`. A class's name starts again from that class, with no
    /// variant on. The error says what is wrong.
    pub fn with(mut self, changes: &str) -> Result<Self, String> {
        for change in changes.split(',').map(str::trim).filter(|change| !change.is_empty()) {
            let (name, value) =
                change.split_once('=').map_or((change, None), |(name, value)| (name, value.parse().ok()));
            if let Some(class) = Self::ALL.iter().find(|class| class.name == change) {
                self = Self { matrices: self.matrices, ..*class };
            } else if let Some(index) = Variants::NAMES.iter().position(|known| *known == name) {
                *self.variants.flags()[index] =
                    value.filter(|value| *value < 2).ok_or(format!("{name} must be 0 or 1"))? == 1;
            } else {
                let mut numbers = self.numbers().into_iter();
                let (_, number, range) =
                    numbers.find(|(known, ..)| *known == name).ok_or(format!("{name:?} is no parameter"))?;
                let value = value.filter(|value: &u32| value.is_power_of_two() && range.contains(value));
                *number =
                    value.ok_or(format!("{name} must be a power of two from {} to {}", range.start(), range.end()))?;
            }
        }
        if self.lanes > 1 && !self.staged {
            return Err("lanes must be 1 in the software class".to_owned());
        }
        Ok(self)
    }

    /// Rows in a workgroup of the kernels that put `lanes` threads on a row.
    pub(crate) fn rows_in_group(&self) -> u32 {
        (self.threads / self.lanes).max(1)
    }
}

/// Its class and what differs from that, as [`Tuning::with`] takes them.
impl fmt::Display for Tuning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut own, mut class) = (*self, if self.staged { Self::HARDWARE } else { Self::SOFTWARE });
        out.write_str(self.name)?;
        for (name, _) in Variants::NAMES.iter().zip(own.variants.flags()).filter(|(_, on)| **on) {
            write!(out, ",{name}=1")?;
        }
        let mut changed = own.numbers().into_iter().zip(class.numbers()).filter(|(own, usual)| own.1 != usual.1);
        changed.try_for_each(|((name, value, _), _)| write!(out, ",{name}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_are_read_back_and_faults_are_named() {
        let text = "hardware,int8=1,lanes=16";
        assert_eq!(Tuning::SOFTWARE.with(text).unwrap().to_string(), text);
        for (changes, fault) in
            [("lanes=0", "power of two"), ("f16", "0 or 1"), ("warp=2", "warp"), ("lanes=2", "software")]
        {
            assert!(Tuning::SOFTWARE.with(changes).unwrap_err().contains(fault), "{changes}");
        }
    }
}
