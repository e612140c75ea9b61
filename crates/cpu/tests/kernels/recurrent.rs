//! The kernels that carry a state. It starts as random values, and is compared too.

use ocellus_plan::*;

use crate::case::Case;

const RUNS: [(Form, u32); 3] = [(Form::Step, 1), (Form::Rows, 2), (Form::Rows, 37)];

#[test]
fn convolutions_go_on_from_their_history() {
    for (form, rows) in RUNS {
        for (width, taps, gates, activation) in [
            (300, 4, None, Activation::Silu),
            (20, 3, Some([0, 20]), Activation::Identity),
            (8, 8, None, Activation::Silu),
        ] {
            let mut case = Case::new(form, taps.into());
            let input = Columns::of(case.random_input(rows * 3 * width), 3 * width).skip(2 * width);
            let before = case.values((taps - 1) * width);
            let (weights, history, output) =
                (case.random_input(taps * width), case.output(&before), case.blank(rows * width));
            case.program.record(Op::Convolve(Convolve {
                width,
                taps,
                input,
                gates,
                weights,
                activation,
                history,
                output,
            }));
            case.check(&Spans::plain(rows), &format!("{taps} taps"));
        }
    }
}

#[test]
fn the_delta_rule_goes_on_from_its_state() {
    for (form, rows) in RUNS {
        for (keys, values, key_size, value_size, take_turns) in
            [(1, 1, 128, 128, false), (2, 6, 16, 48, false), (2, 4, 48, 16, true)]
        {
            let (mut case, heads) =
                (Case::new(form, values.into()), DeltaHeads { keys, values, key_size, value_size, take_turns });
            // Some gates are far enough out for a head to forget all, or nothing.
            let gates: Vec<f32> =
                case.values(rows * heads.gate_width()).iter().map(|gate| 120.0 * gate.powi(7)).collect();
            let rates: Vec<f32> = case.values(values).iter().map(|rate| -rate.abs()).collect();
            let before = case.values(key_size * heads.value_width());
            let (input, fade_bias) = (case.random_input(rows * heads.qkv_width()), case.random_input(values));
            let (gates, fade_rates, state) = (case.input(&gates), case.input(&rates), case.output(&before));
            let output = case.blank(rows * heads.value_width());
            case.program.record(Op::DeltaRule(DeltaRule { heads, input, gates, fade_bias, fade_rates, state, output }));
            case.check(&Spans::plain(rows), &format!("{heads:?}"));
        }
    }
}
