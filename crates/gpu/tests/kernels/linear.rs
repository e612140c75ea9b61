//! Mat-vec and matmul, with every type of weights and every epilogue.

use std::rc::Rc;

use ocellus_formats::Dtype;
use ocellus_gpu::*;
use ocellus_plan::*;

use crate::case::{Case, has_whole_blocks};

const ACTIVATIONS: [Activation; 5] =
    [Activation::Identity, Activation::Silu, Activation::Gelu, Activation::GeluTanh, Activation::QuickGelu];

#[derive(Clone, Copy, Debug)]
struct Setup {
    tuning: Tuning,
    form: Form,
    dtype: Dtype,
    /// It counts through the types, and decides the seed, the activation, the bias and the norm.
    turn: usize,
}

fn setups() -> impl Iterator<Item = Setup> {
    let kernels = Tuning::ALL.into_iter().flat_map(|tuning| [(tuning, Form::Step), (tuning, Form::Rows)]);
    kernels.flat_map(|(tuning, form)| {
        Dtype::ALL.into_iter().take(5).enumerate().map(move |(turn, dtype)| Setup { tuning, form, dtype, turn })
    })
}

impl Setup {
    fn case(self, salt: u64) -> Case {
        Case::new(self.tuning, self.form, salt * 100 + self.turn as u64)
    }
}

/// A linear layer on a random ragged shape, still without its epilogue.
struct Layer {
    setup: Setup,
    rows: u32,
    input: BufferId,
    norm: Option<NormFirst>,
    linear: Linear,
}

impl Layer {
    fn new(case: &mut Case, setup: Setup, outputs: u32) -> Self {
        let rows = case.rows(2..150);
        let width = 4 * case.random.u32(1..if setup.form == Form::Step { 700 } else { 60 });
        let width = if has_whole_blocks(setup.dtype) { width.next_multiple_of(256) } else { width };
        let mut linear = case.linear(setup.dtype, outputs, width);
        linear.bias = setup.turn.is_multiple_of(2).then(|| case.random_input(outputs));
        let norm = (setup.turn % 3 != 1).then(|| case.norm_first(rows, width));
        Self { setup, rows, input: case.random_input(rows * width), norm, linear }
    }

    async fn check(self, gpu: &Rc<Gpu>, mut case: Case, epilogue: Epilogue, position: u32) {
        let Self { setup, rows, input, norm, linear } = self;
        case.program.record(Op::Multiply(Multiply { input, norm, linear, epilogue }));
        case.check(gpu, Spans::causal(position, rows), &format!("{:?}", setup.dtype)).await;
    }
}

gpu_test! { fn activated_outputs_match(gpu) {
    for setup in setups() {
        let mut case = setup.case(1);
        let outputs = 4 * case.random.u32(1..50);
        let layer = Layer::new(&mut case, setup, outputs);
        let output = case.blank(layer.rows * outputs);
        layer.check(gpu, case, Epilogue::Write(ACTIVATIONS[setup.turn], output), 0).await;
    }
}}

gpu_test! { fn the_further_integer_types_match(gpu) {
    for first in setups().filter(|setup| setup.turn == 0) {
        for (turn, &dtype) in Dtype::ALL[5..].iter().enumerate() {
            let setup = Setup { dtype, turn, ..first };
            let mut case = setup.case(8);
            let layer = Layer::new(&mut case, setup, 76);
            let output = case.blank(layer.rows * 76);
            layer.check(gpu, case, Epilogue::write(output), 0).await;
        }
    }
}}

gpu_test! { fn a_layer_norm_before_a_step_matches(gpu) {
    for setup in setups().filter(|setup| setup.turn == 0 && setup.form == Form::Step) {
        let mut case = setup.case(10);
        let mut layer = Layer::new(&mut case, setup, 76);
        layer.norm.as_mut().unwrap().norm.bias = Some(case.random_input(layer.linear.matrix.width));
        let output = case.blank(76);
        layer.check(gpu, case, Epilogue::write(output), 0).await;
    }
}}

gpu_test! { fn subnormal_scales_keep_their_value(gpu) {
    for first in setups().filter(|setup| setup.turn == 0) {
        for dtype in [Dtype::Q8_0, Dtype::Q4_1, Dtype::Q6_K] {
            let mut case = first.case(9);
            // Every scale and factor is below 2^-14, and the input makes up for it.
            case.weight_scale = if dtype == Dtype::Q4_1 { |random| (random.f32() - 0.5) / 8192.0 } else { |random| (random.f32() - 0.5) / 128.0 };
            let rows = case.rows(3..4);
            let linear = case.linear(dtype, 8, 256);
            let values: Vec<f32> = case.values(rows * 256).iter().map(|x| if dtype == Dtype::Q4_1 { 8192.0 * x } else { 128.0 * x }).collect();
            let (input, output) = (case.input(&values), case.blank(rows * 8));
            case.program.linear(input, &linear, Epilogue::write(output));
            let [products, _] = case.check(gpu, Spans::plain(rows), &format!("{dtype:?}")).await.read::<f32>(output, 8 * rows as usize).await;
            assert!(products.iter().any(|product| product.abs() > 0.5));
        }
    }
}}

gpu_test! { fn residual_sums_match(gpu) {
    for setup in setups() {
        let mut case = setup.case(2);
        let outputs = 4 * case.random.u32(1..50);
        let layer = Layer::new(&mut case, setup, outputs);
        let before = case.values(layer.rows * outputs);
        let stream = case.output(&before);
        let gain = (setup.turn % 2 == 1).then(|| case.random_input(outputs));
        layer.check(gpu, case, Epilogue::Add { stream, gain }, 0).await;
    }
}}

gpu_test! { fn gated_outputs_match(gpu) {
    for setup in setups() {
        let mut case = setup.case(3);
        let pairs = 4 * case.random.u32(1..30);
        let layer = Layer::new(&mut case, setup, 2 * pairs);
        let output = case.blank(layer.rows * pairs);
        layer.check(gpu, case, Epilogue::Gated(ACTIVATIONS[(setup.turn + 1) % 5], output), 0).await;
    }
}}

gpu_test! { fn queries_are_rotated_and_keys_and_values_reach_their_slots(gpu) {
    for setup in setups() {
        let mut case = setup.case(4);
        let kv = case.random.u32(1..3);
        let heads = Heads { query: kv * case.random.u32(1..3), kv, size: 8 * case.random.u32(1..6) };
        let layer = Layer::new(&mut case, setup, heads.query_width() + 2 * heads.kv_width());
        let position = case.random.u32(1..9);
        let angles = case.values(layer.rows * heads.size / 2);
        let table: Vec<f32> = angles.iter().flat_map(|angle| [(3.0 * angle).cos(), (3.0 * angle).sin()]).collect();
        let rotations = (setup.turn != 2).then(|| case.input(&table));
        let cache = case.blank_cache(heads, position + layer.rows + 3);
        let attention = Attention { heads, queries: case.blank(layer.rows * heads.query_width()), cache };
        layer.check(gpu, case, Epilogue::Qkv { attention, rotations }, position).await;
    }
}}

gpu_test! { fn keys_or_values_alone_reach_their_slots(gpu) {
    for setup in setups().filter(|setup| setup.form == Form::Rows && setup.turn < 3) {
        let mut case = setup.case(7);
        let heads = Heads { query: 3, kv: 3, size: 24 };
        let layer = Layer::new(&mut case, setup, heads.kv_width());
        let cache = case.blank_cache(heads, 160);
        let epilogue = if setup.turn == 1 { Epilogue::Keys(heads, cache) } else { Epilogue::Values(heads, cache) };
        layer.check(gpu, case, epilogue, 5).await;
    }
}}

gpu_test! { fn a_matrix_in_segments_with_an_odd_row_count_gives_the_same_outputs(gpu) {
    for setup in setups().filter(|setup| setup.dtype == Dtype::Q8_0) {
        let mut case = setup.case(5);
        case.plan.capacities.part_bytes = if setup.form == Form::Step { 4_000 } else { 1_000 };
        let layer = Layer::new(&mut case, setup, 61);
        assert!(layer.linear.matrix.segments.len() > 1);
        let output = case.blank(layer.rows * 64);
        layer.check(gpu, case, Epilogue::write(output), 0).await;
    }
}}

gpu_test! { fn activations_stay_right_for_large_values(gpu) {
    let values = [0.0, 3.0, 14.0, 100.0, 1000.0, 70_000.0, -3.0, -14.0, -100.0, -1000.0, -70_000.0, 1e-6];
    for activation in ACTIVATIONS {
        let mut case = Case::new(gpu.tuning(), Form::Step, 6);
        let linear = Linear { bias: Some(case.input::<f32>(&values)), ..case.linear(Dtype::F32, 12, 4) };
        let (input, output) = (case.input(&[0f32; 4]), case.blank(12));
        case.program.linear(input, &linear, Epilogue::Write(activation, output));
        case.check(gpu, Spans::plain(1), &format!("{activation:?}")).await;
    }
}}
