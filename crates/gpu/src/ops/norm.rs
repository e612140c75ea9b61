//! RMS norm and layer norm.

use ocellus_shaders::Variant;

use crate::program::Count;
use crate::{BufferId, Program};

/// The parameters of a norm.
#[derive(Clone, Copy, Debug)]
pub struct Norm {
    /// An `f32` factor for each column.
    pub gain: BufferId,
    /// An `f32` term for each column makes it a layer norm; without, it is an RMS norm.
    pub bias: Option<BufferId>,
    /// Added to the variance.
    pub epsilon: f32,
}

impl Program {
    /// Normalizes rows of `width` values, a multiple of 4.
    pub fn norm(&mut self, norm: &Norm, width: u32, input: BufferId, output: BufferId) {
        let group_rows = self.tuning.threads / self.tuning.lanes;
        let variant = Variant::of("norm")
            .flag("CENTRED", norm.bias.is_some())
            .number("WIDTH", width)
            .number("LANES", self.tuning.lanes)
            .number("GROUP_ROWS", group_rows)
            .real("EPSILON", norm.epsilon);
        let dispatch = self.dispatch(variant, [Count::Fixed(1), Count::Rows(group_rows)]);
        dispatch.bind("input", input).bind("gain", norm.gain).bind("output", output);
        if let Some(bias) = norm.bias {
            dispatch.bind("bias", bias);
        }
    }
}
