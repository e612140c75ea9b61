//! RMS norm and layer norm.

use ocellus_plan::Normalize;
use ocellus_shaders::KernelKey;

use super::{Count, Lowering};

impl Lowering<'_> {
    pub(super) fn normalize(&mut self, op: &Normalize) {
        let Normalize { norm, parts, width, input, output, capacity } = *op;
        let (lanes, group_rows) = self.tuning.row_shares(width);
        let variant = KernelKey::of("norm")
            .flag("CENTRED", norm.bias.is_some())
            .flag("TO_CACHE", capacity.is_some())
            .number("CAPACITY", capacity.unwrap_or(0))
            .number("PARTS", parts)
            .number("WIDTH", width)
            .number("LANES", lanes)
            .number("GROUP_ROWS", group_rows)
            .real("EPSILON", norm.epsilon);
        let dispatch = self.dispatch(variant, [Count::Fixed(parts), Count::Rows(group_rows)]);
        dispatch.bind("input", input).bind("gain", norm.gain).bind("output", output).bind_if_present("bias", norm.bias);
    }
}
