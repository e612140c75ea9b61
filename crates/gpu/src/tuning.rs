//! Kernel parameters, by class of adapter and by vendor.

use std::fmt;

use ocellus_plan::Capacities;

use crate::{Adapter, HlslCompiler, Units, Variants, Vendor};

/// A round trip to the GPU takes 100 ms in Firefox, and next to nothing natively.
const STEPS_IN_FLIGHT: u32 = if cfg!(target_arch = "wasm32") { 8 } else { 3 };

macro_rules! parameters {
    ($($(#[$doc:meta])* $name:ident: $hardware:expr, $software:expr, $range:expr;)*) => {
        /// The parameters that kernels are specialized with. Every class fits WebGPU's default limits.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Tuning {
            /// The name of the class.
            pub name: &'static str,
            /// The variants in use.
            pub variants: Variants,
            /// Whether threads cooperate through workgroup memory, which takes barriers.
            pub(crate) staged: bool,
            /// The adapter's.
            pub(crate) units: Units,
            $($(#[$doc])* pub(crate) $name: u32,)*
        }

        impl Tuning {
            /// For real GPUs: many threads on a row, and tiles in workgroup memory, sized for a GPU with few registers.
            pub const HARDWARE: Self = Self {
                name: "hardware",
                variants: Variants::NONE,
                staged: true,
                units: Units::ASSUMED,
                $($name: $hardware,)*
            };

            /// For adapters that run on the CPU. There a barrier is dear, a load that differs between
            /// threads is a slow gather, and a load that all threads share is cheap.
            pub const SOFTWARE: Self = Self {
                name: "software",
                staged: false,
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
    steps_in_flight: STEPS_IN_FLIGHT, STEPS_IN_FLIGHT, 1..=32;
    /// Prompt rows in one prefill run.
    prefill_rows: 512, 256, 1..=4096;
    /// Tiles of pictures that go through the vision tower at once.
    tile_batch: 4, 1, 1..=16;
    /// Threads in a workgroup of the kernels that have no parameters of their own.
    threads: 256, 32, 8..=256;
    /// The workgroup memory that tiles may take, in KiB. Tiles that would need more are made smaller.
    workgroup_kib: 16, 16, 16..=64;
    /// Threads in a workgroup of mat-vec.
    matvec_threads: 128, 16, 4..=256;
    /// The most threads that share a row in mat-vec, and the fewest in a norm.
    lanes: 32, 1, 1..=64;
    /// Threads across a workgroup of matmul.
    matmul_quad_threads: 16, 8, 4..=32;
    /// Quads of outputs that each of them sums.
    matmul_thread_quads: 1, 2, 1..=4;
    /// Fours of weights that an unstaged matmul unpacks at a time.
    matmul_step: 1, 2, 1..=8;
    /// Threads down a workgroup of matmul.
    matmul_row_threads: 8, 1, 1..=32;
    /// Rows that each of them sums.
    matmul_thread_rows: 8, 32, 1..=64;
    /// Blocks that an int8 matmul stages between barriers.
    matmul_blocks: 2, 1, 1..=8;
    /// The rows of a workgroup on cooperative matrices.
    matrix_rows: 64, 32, 32..=128;
    /// The outputs of each of those rows.
    matrix_columns: 64, 32, 32..=128;
    /// Threads down a workgroup of flash attention.
    flash_row_threads: 32, 8, 4..=64;
    /// Rows that each of them works on.
    flash_thread_rows: 2, 2, 1..=4;
    /// Keys that flash attention stages between barriers.
    flash_tile: 32, 8, 8..=128;
    /// Threads in a workgroup of decode attention.
    decode_threads: 128, 8, 8..=256;
    /// The most query heads that it takes, with one read of their keys and values.
    decode_heads: 4, 8, 1..=8;
    /// Keys that decode attention scores between barriers.
    decode_tile: 128, 256, 32..=256;
    /// Keys for each split of decode attention, until there are `max_splits`.
    split_keys: 128, 512, 32..=4096;
    /// The most workgroups that share a head's keys.
    max_splits: 32, 4, 1..=128;
    /// The most workgroups that share the vocabulary when a token is picked.
    sample_parts: 32, 4, 1..=64;
}

/// For GPUs that give a thread up to 256 registers, which hold twice the outputs.
const LARGE_TILES: &str =
    "workgroup_kib=32,matmul_thread_quads=2,matrix_rows=128,flash_row_threads=16,flash_thread_rows=4,decode_heads=8";

/// What a vendor's GPUs change in the `hardware` class. The choices come from compiler output, and not from timings.
fn vendor_changes(vendor: Vendor) -> &'static [&'static str] {
    match vendor {
        Vendor::Amd => &[LARGE_TILES, "f16=1"],
        // Its multiply-adds take no f16 operand, so f16 tiles would cost a conversion for each value read.
        Vendor::Nvidia => &[LARGE_TILES],
        Vendor::Apple | Vendor::Arm | Vendor::Intel | Vendor::Qualcomm => &["f16=1"],
    }
}

impl Tuning {
    /// Every class, with no variant on.
    pub const ALL: [Self; 2] = [Self::HARDWARE, Self::SOFTWARE];

    /// What an adapter starts with.
    pub(crate) fn for_adapter(adapter: &Adapter) -> Self {
        let mut tuning = match adapter.software {
            true => Self { variants: Variants { unchecked: true, ..Variants::NONE }, ..Self::SOFTWARE },
            false => Self::for_vendor(adapter.architecture.vendor),
        };
        if adapter.software && adapter.compiler == Some(HlslCompiler::Fxc) {
            // FXC takes minutes to compile a matmul with the usual 256 sums in a thread.
            (tuning.matmul_thread_rows, tuning.matmul_thread_quads) = (8, 1);
        }
        tuning.variants.int8 &= adapter.architecture.dot_products;
        tuning.within(adapter)
    }

    /// What a vendor's current GPUs start with.
    fn for_vendor(vendor: Option<Vendor>) -> Self {
        let int8 = vendor != Some(Vendor::Apple);
        let variants = Variants { subgroups: true, f16: false, int8, matrices: true, unchecked: true };
        let changes = vendor.map(vendor_changes).unwrap_or_default().join(",");
        Self { variants, ..Self::HARDWARE }.with(&changes).expect("a test reads each vendor's changes")
    }

    /// The same, without the variants and the workgroup memory that the adapter lacks.
    pub fn within(mut self, adapter: &Adapter) -> Self {
        let mut offered = adapter.variants;
        self.variants.flags().into_iter().zip(offered.flags()).for_each(|(on, offered)| *on &= *offered);
        let offered_kib = 1 << (adapter.workgroup_bytes >> 10).max(16).ilog2();
        Self { units: adapter.units, workgroup_kib: self.workgroup_kib.min(offered_kib), ..self }
    }

    /// The kernels' parameters as its class has them, with no variant on. Those need nothing beyond core WebGPU and
    /// its default limits.
    pub fn baseline(self) -> Self {
        let Self { units, steps_in_flight, prefill_rows, tile_batch, .. } = self;
        Self { units, steps_in_flight, prefill_rows, tile_batch, ..self.class() }
    }

    fn class(&self) -> Self {
        if self.staged { Self::HARDWARE } else { Self::SOFTWARE }
    }

    /// Applies changes such as `hardware,lanes=16,int8=1`. A class's name starts again from that class, with no
    /// variant on, and a vendor's name from what its current GPUs get. The error says what is wrong.
    pub fn with(mut self, changes: &str) -> Result<Self, String> {
        for change in changes.split(',').map(str::trim).filter(|change| !change.is_empty()) {
            let (name, value) =
                change.split_once('=').map_or((change, None), |(name, value)| (name, value.parse().ok()));
            if let Some(class) = Self::ALL.iter().find(|class| class.name == change) {
                self = Self { units: self.units, ..*class };
            } else if let Some(vendor) = Vendor::ALL.into_iter().find(|vendor| vendor.name() == change) {
                self = Self { units: self.units, ..Self::for_vendor(Some(vendor)) };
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

    /// What a plan must keep to with this tuning, on an adapter that binds so many bytes.
    pub fn capacities(&self, binding_limit: u64) -> Capacities {
        let Self { prefill_rows, tile_batch, steps_in_flight, .. } = *self;
        Capacities { buffer_bytes: binding_limit, part_bytes: binding_limit, prefill_rows, tile_batch, steps_in_flight }
    }

    /// The threads that share a row of `width` values in a norm, and the rows in its workgroup.
    pub(crate) fn row_shares(&self, width: u32) -> (u32, u32) {
        /// A thread that reads more values than this waits for memory too often.
        const MOST_VALUES: u32 = 32;
        let wanted = if self.staged { width.div_ceil(MOST_VALUES).next_power_of_two() } else { 1 };
        let lanes = wanted.min(self.threads).max(self.lanes);
        (lanes, (self.threads / lanes).max(1))
    }

    /// The workgroup memory that tiles may take.
    pub(crate) fn workgroup_bytes(&self) -> u32 {
        self.workgroup_kib << 10
    }
}

/// Its class and what differs from that, as [`Tuning::with`] takes them.
impl fmt::Display for Tuning {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut own, mut class) = (*self, self.class());
        out.write_str(self.name)?;
        for name in self.variants.names() {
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

    #[test]
    #[cfg(not(target_arch = "wasm32"))]
    fn the_manual_has_each_parameter_with_its_values() {
        let manual = include_str!("../../../docs/gpus.md");
        let [mut hardware, mut software] = Tuning::ALL;
        for ((name, hardware, range), (_, software, _)) in hardware.numbers().into_iter().zip(software.numbers()) {
            let row = format!("| `{name}` | {hardware} | {software} | {} to {} |", range.start(), range.end());
            assert!(manual.contains(&row), "docs/gpus.md lacks {row}");
        }
    }

    #[test]
    fn a_vendor_is_shown_as_changes_to_the_hardware_class() {
        for vendor in Vendor::ALL {
            let tuning = Tuning::SOFTWARE.with(vendor.name()).unwrap();
            assert_eq!(Tuning::SOFTWARE.with(&tuning.to_string()), Ok(tuning));
            assert_eq!(tuning.baseline(), Tuning::HARDWARE);
        }
    }
}
