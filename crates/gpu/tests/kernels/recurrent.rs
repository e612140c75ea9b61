//! The kernels that carry a state. Two runs follow each other, so that the second starts from what the first has left.

use std::rc::Rc;

use ocellus_gpu::*;
use ocellus_plan::*;

use crate::case::{Case, tunings};

const ROWS: u32 = 21;

async fn check_twice(gpu: &Rc<Gpu>, case: Case, what: &str) {
    let loaded = case.check(gpu, Spans::plain(1), what).await;
    loaded.run(vec![Spans::plain(ROWS)]).await;
    loaded.compare(what).await;
}

gpu_test! { fn convolutions_go_on_from_their_history(gpu) {
    for tuning in tunings(gpu) {
        for (width, taps, gates) in [(300, 4, None), (20, 3, Some([0, 20])), (8, 8, None)] {
            let mut case = Case::new(tuning, Form::Rows, taps.into());
            let op = Convolve {
                width,
                taps,
                input: Columns { buffer: case.random_input(ROWS * 3 * width), row_width: 3 * width, first: 2 * width },
                gates,
                weights: case.random_input(taps * width),
                activation: Activation::Silu,
                history: case.output(&vec![0.5; ((taps - 1) * width) as usize]),
                output: case.blank(ROWS * width),
            };
            case.program.record(Op::Convolve(op));
            check_twice(gpu, case, &format!("{taps} taps, with {tuning}")).await;
        }
    }
}}

gpu_test! { fn the_delta_rule_goes_on_from_its_state(gpu) {
    for tuning in tunings(gpu) {
        for (keys, values, key_size, take_turns) in [(1, 1, 128, false), (2, 6, 16, false), (2, 4, 48, true)] {
            let mut case = Case::new(tuning, Form::Rows, values.into());
            let heads = DeltaHeads { keys, values, key_size, value_size: 32, take_turns };
            let extreme_gates: Vec<f32> = case.values(ROWS * heads.gate_width()).iter().map(|gate| 120.0 * gate.powi(7)).collect();
            let op = DeltaRule {
                heads,
                input: case.random_input(ROWS * heads.qkv_width()),
                gates: case.input(&extreme_gates),
                fade_bias: case.random_input(values),
                fade_rates: case.input(&[-0.1_f32, -0.9, -0.01, -3.0, -0.5, -0.2]),
                state: case.output(&vec![0.0; (key_size * heads.value_width()) as usize]),
                output: case.blank(ROWS * heads.value_width()),
            };
            case.program.record(Op::DeltaRule(op));
            check_twice(gpu, case, &format!("{heads:?}, with {tuning}")).await;
        }
    }
}}
