//! The tests of the kernels that carry a state. It starts as random values.

use ocellus_plan::{Columns, Convolve, DeltaRule, Op, Result};

use super::Finding;
use super::probe::Probe;

pub(super) async fn check_convolve(mut probe: Probe<'_>, op: &Convolve) -> Result<Finding> {
    let rows = probe.rows_for(Op::Convolve(*op), u32::MAX);
    let counts = [rows * op.input.row_width, op.taps * op.width, probe.states() * op.history_values(), rows * op.width];
    let [buffer, weights, history, output] = counts.map(|count| probe.random_buffer(count));
    let op = Convolve { input: Columns { buffer, ..op.input }, weights, history, output, ..*op };
    probe.check_whole(Op::Convolve(op), rows, &[("the output", output), ("the history", history)]).await
}

pub(super) async fn check_delta_rule(mut probe: Probe<'_>, op: &DeltaRule) -> Result<Finding> {
    let heads = op.heads;
    let rows = probe.rows_for(Op::DeltaRule(*op), u32::MAX);
    let widths = [heads.qkv_width(), heads.gate_width(), heads.value_width()];
    let [input, gates, output] = widths.map(|width| probe.random_buffer(rows * width));
    let fade_bias = probe.random_buffer(heads.values);
    let rates: Vec<f32> = probe.values(heads.values).iter().map(|rate| -0.3 * rate.abs()).collect();
    // A query is divided by the root of its size, and the output should still be about 1.
    let state: Vec<f32> =
        probe.values(probe.states() * heads.state_values()).iter().map(|entry| 10.0 * entry).collect();
    let (fade_rates, state) = (probe.buffer(&rates), probe.buffer(&state));
    let op = DeltaRule { heads, input, gates, fade_bias, fade_rates, state, output };
    probe.check_whole(Op::DeltaRule(op), rows, &[("the output", output), ("the state", state)]).await
}
