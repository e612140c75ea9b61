//! The optional features of a GPU that kernels can use.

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
    /// Their names in [`Tuning::with`](crate::Tuning::with).
    pub const NAMES: [&str; 5] = ["subgroups", "f16", "int8", "matrices", "unchecked"];

    pub(crate) fn flags(&mut self) -> [&mut bool; 5] {
        [&mut self.subgroups, &mut self.f16, &mut self.int8, &mut self.matrices, &mut self.unchecked]
    }

    /// The names of those that are on.
    pub fn names(mut self) -> Vec<&'static str> {
        Self::NAMES.into_iter().zip(self.flags()).filter(|(_, on)| **on).map(|(name, _)| name).collect()
    }
}
