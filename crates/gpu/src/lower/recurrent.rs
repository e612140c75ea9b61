//! The operations that carry a state from row to row.

use ocellus_plan::{Convolve, DeltaHeads, DeltaRule};
use ocellus_shaders::KernelKey;

use super::linear::function_of;
use super::{Count, Lowering};

/// The most threads that share a column of the delta rule's matrix.
const MOST_LANES: u32 = 16;

impl Lowering<'_> {
    pub(super) fn convolve(&mut self, op: &Convolve) {
        let threads = self.tuning.threads.min(64);
        let [input_gate, output_gate] = op.gates.unwrap_or_default();
        let variant = KernelKey::of("recurrent/convolve")
            .number("WIDTH", op.width)
            .number("TAPS", op.taps)
            .number("INPUT_WIDTH", op.input.row_width)
            .number("FIRST_INPUT", op.input.first)
            .flag("GATED", op.gates.is_some())
            .number("FIRST_INPUT_GATE", input_gate)
            .number("FIRST_OUTPUT_GATE", output_gate)
            .word("ACTIVATION", function_of(op.activation))
            .number("GROUP_ROWS", Convolve::MAX_TAPS)
            .number("THREADS", threads);
        let rows = Count::Rows(if self.is_batch() { 1 } else { Convolve::MAX_TAPS });
        self.dispatch(variant, [Count::Fixed((op.width / 4).div_ceil(threads)), rows])
            .bind("input", op.input.buffer)
            .bind("weights", op.weights)
            .bind("history", op.history)
            .bind("output", op.output);
    }

    pub(super) fn delta_rule(&mut self, op: &DeltaRule) {
        let heads = op.heads;
        let key_fours = heads.key_size / 4;
        let lanes = if self.tuning.staged { MOST_LANES.min(1 << key_fours.trailing_zeros()) } else { 1 };
        let variant = KernelKey::of("recurrent/delta")
            .number("KEY_HEADS", heads.keys)
            .number("VALUE_HEADS", heads.values)
            .number("KEY_SIZE", heads.key_size)
            .number("VALUE_SIZE", heads.value_size)
            .number("GATE_WIDTH", heads.gate_width())
            .flag("TAKE_TURNS", heads.take_turns)
            .number("LANES", lanes)
            .number("LANE_FOURS", key_fours / lanes);
        let blocks = heads.value_size / DeltaHeads::BLOCK;
        let across = if self.is_batch() { Count::PerRow(blocks) } else { Count::Fixed(blocks) };
        self.dispatch(variant, [across, Count::Fixed(heads.values)])
            .bind("input", op.input)
            .bind("gates", op.gates)
            .bind("fade_bias", op.fade_bias)
            .bind("fade_rates", op.fade_rates)
            .bind("state", op.state)
            .bind("output", op.output);
    }
}
