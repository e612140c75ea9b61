//! RMS norm and layer norm, of rows and of heads.

use ocellus_plan::{Normalize, PrepareHeads};
use ocellus_shaders::KernelKey;

use super::attention::with_shape;
use super::{Count, Lowering};

impl Lowering<'_> {
    pub(super) fn normalize(&mut self, op: &Normalize) {
        let Normalize { norm, parts, width, input, output, accumulate, capacity } = *op;
        let (lanes, group_rows) = self.tuning.row_shares(width);
        let variant = KernelKey::of("norm")
            .flag("CENTRED", norm.bias.is_some())
            .flag("ACCUMULATE", accumulate)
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

    pub(super) fn prepare_heads(&mut self, op: &PrepareHeads) {
        let PrepareHeads { input, query_gain, key_gain, epsilon, attention, rotations, .. } = *op;
        let heads = attention.heads;
        let (lanes, group_heads) = self.tuning.row_shares(heads.size);
        let variant = with_shape(KernelKey::of("attention/prepare"), &attention)
            .flag("ROTARY", rotations.is_some())
            .number("LANES", lanes)
            .number("ROW_HEADS", op.row_heads())
            .number("INPUT_WIDTH", op.input_width)
            .real("QUERY_FACTOR", op.query_factor)
            .flag("NORMALIZES_VALUES", op.normalizes_values)
            .number("GROUP_HEADS", group_heads)
            .real("EPSILON", epsilon);
        self.dispatch(variant, [Count::Fixed(op.row_heads()), Count::Rows(group_heads)])
            .bind("input", input)
            .bind("query_gain", query_gain)
            .bind("key_gain", key_gain.unwrap_or(query_gain))
            .bind_if_present("rotations", rotations)
            .bind_attention(&attention);
    }
}
