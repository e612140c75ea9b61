//! Mat-vec and matmul, with every type of weights and every epilogue.

use half::f16;
use ocellus_formats::{Block, Dtype, Packer};
use ocellus_plan::*;

use crate::case::{Case, FORMS, device, sets};

const ACTIVATIONS: [Activation; 5] =
    [Activation::Identity, Activation::Silu, Activation::Gelu, Activation::GeluTanh, Activation::QuickGelu];

/// Values that 8 bits hold exactly, so that rounding the input hides no fault. Each block has a scale of its own, and
/// each half of it has the greatest level and the least.
pub fn exact_values(case: &mut Case, rows: u32, width: u32) -> Vec<f32> {
    let mut values = Vec::new();
    let mut step = 0.0;
    for column in (0..rows).flat_map(|_| 0..width) {
        if column % 32 == 0 {
            step = (case.random.f32() - 0.5) / 64.0;
        }
        let level = match column % 16 {
            0 => 127,
            3 => -127,
            _ => case.random.i8(-127..),
        };
        values.push(step * f32::from(level));
    }
    values
}

/// A linear layer on a random ragged shape, still without its epilogue.
struct Layer {
    case: Case,
    rows: u32,
    input: BufferId,
    norm: Option<NormFirst>,
    linear: Linear,
}

impl Layer {
    /// `turn` decides the seed, the bias and the norm.
    fn new(form: Form, dtype: Dtype, turn: usize, outputs: u32) -> Self {
        let mut case = Case::new(form, 100 * u64::from(outputs) + turn as u64);
        let rows = if form == Form::Step { 1 } else { case.random.u32(2..14) };
        let width = 4 * case.random.u32(1..200);
        let width = if dtype.layout().has_offset || dtype == Dtype::Q6_K { width.next_multiple_of(256) } else { width };
        let matrix = case.matrix(dtype, outputs, width);
        let bias = turn.is_multiple_of(2).then(|| case.random_input(outputs));
        let values = exact_values(&mut case, rows, width);
        // This gain keeps them exact.
        let gain: Vec<f32> =
            (0..width).map(|column| if column % 3 == 0 { -0.5 } else { 0.5 } / (1 + column / 32 % 2) as f32).collect();
        let norm = Norm { gain: case.input(&gain), bias: None, epsilon: 0.01 };
        let norm = (turn % 3 != 1).then(|| NormFirst { norm, scratch: case.random_input(rows * width) });
        Self { rows, input: case.input(&values), norm, linear: Linear { matrix, bias }, case }
    }

    fn check(mut self, epilogue: Epilogue, position: u32) {
        let what = format!("{:?} of {:?}", epilogue, self.linear.matrix.segments);
        let Self { input, norm, linear, .. } = self;
        self.case.program.record(Op::Multiply(Multiply { input, norm, linear, epilogue }));
        self.case.check(&Spans::causal(position, self.rows), &what);
    }
}

/// Layers of both forms and some types, each with its turn.
fn layers(types: &[Dtype], outputs: u32) -> impl Iterator<Item = (usize, Layer)> {
    let of_form =
        move |form| types.iter().enumerate().map(move |(turn, &dtype)| (turn, Layer::new(form, dtype, turn, outputs)));
    FORMS.into_iter().flat_map(of_form)
}

#[test]
fn every_type_and_activation_matches() {
    for (turn, mut layer) in layers(&Dtype::ALL, 44) {
        let output = layer.case.blank(layer.rows * 44);
        layer.check(Epilogue::Write(ACTIVATIONS[turn % 5], output), 0);
    }
}

#[test]
fn residual_sums_and_gated_outputs_match() {
    for (turn, mut layer) in layers(&Dtype::ALL[..3], 68) {
        let before = layer.case.values(layer.rows * 68);
        let stream = layer.case.output(&before);
        let gain = (turn == 1).then(|| layer.case.random_input(68));
        layer.check(Epilogue::Add { stream, gain }, 0);
    }
    for (turn, mut layer) in layers(&Dtype::ALL[..5], 72) {
        let output = layer.case.blank(layer.rows * 36);
        layer.check(Epilogue::Gated(ACTIVATIONS[turn], output), 0);
    }
}

#[test]
fn queries_are_rotated_and_keys_and_values_reach_their_slots() {
    for heads in
        [Heads { query: 2, kv: 1, size: 24 }, Heads { query: 1, kv: 1, size: 64 }, Heads { query: 6, kv: 3, size: 8 }]
    {
        for (turn, mut layer) in layers(&Dtype::ALL[..2], heads.query_width() + 2 * heads.kv_width()) {
            let case = &mut layer.case;
            let angles = case.values(layer.rows * heads.size / 2);
            let table: Vec<f32> = angles.iter().flat_map(|angle| [(3.0 * angle).cos(), (3.0 * angle).sin()]).collect();
            let rotations = (turn == 0).then(|| case.input(&table));
            let cache = case.blank_cache(heads, layer.rows + 7);
            let attention = Attention { heads, queries: case.blank(layer.rows * heads.query_width()), cache };
            layer.check(Epilogue::Qkv { attention, rotations }, 5);
        }
    }
    let heads = Heads { query: 3, kv: 3, size: 24 };
    for (turn, mut layer) in layers(&Dtype::ALL[..2], heads.kv_width()) {
        let cache = layer.case.blank_cache(heads, 20);
        layer.check(if turn == 0 { Epilogue::Keys(heads, cache) } else { Epilogue::Values(heads, cache) }, 5);
    }
}

#[test]
fn segments_of_different_types_and_an_odd_number_of_outputs_match() {
    for form in FORMS {
        let mut layer = Layer::new(form, Dtype::Q4_K, 0, 61);
        let width = layer.linear.matrix.width;
        let parts = [(Dtype::Q4_K, 0..12), (Dtype::Q6_K, 12..20), (Dtype::Q6_0, 20..24), (Dtype::F16, 24..61)];
        let segments = parts.into_iter().flat_map(|(dtype, rows)| layer.case.plan.segments("part", dtype, rows, width));
        layer.linear.matrix.segments = segments.collect();
        layer.case.fill(&layer.linear.matrix);
        let output = layer.case.blank(layer.rows * 64);
        layer.check(Epilogue::write(output), 0);
    }
}

#[test]
fn rows_of_several_tiles_and_batches_reach_their_slots() {
    let mut case = Case::new(Form::Rows, 1);
    let (rows, heads) = (700, Heads { query: 1, kv: 1, size: 8 });
    let values = exact_values(&mut case, rows, 32);
    let linear = Linear { matrix: case.matrix(Dtype::Q4_0, 24, 32), bias: None };
    let attention = Attention { heads, queries: case.blank(rows * 8), cache: case.blank_cache(heads, rows + 2) };
    let (input, rotations) = (case.input(&values), Some(case.random_input(rows * 8)));
    case.program.linear(input, &linear, Epilogue::Qkv { attention, rotations });
    case.check(&Spans::causal(2, rows), "many rows");
}

#[test]
fn any_input_is_rounded_to_within_a_percent_also_after_a_layer_norm() {
    for (seed, form) in (0..).zip(FORMS) {
        for dtype in [Dtype::Q4_0, Dtype::Q8_0, Dtype::F32] {
            let mut case = Case::new(form, seed);
            case.tolerance = if dtype.is_float() { 1e-4 } else { 0.02 };
            let norm = Norm { gain: case.random_input(100), bias: Some(case.random_input(100)), epsilon: 0.01 };
            let norm = NormFirst { norm, scratch: case.random_input(100) };
            let linear = Linear { matrix: case.matrix(dtype, 40, 100), bias: None };
            let (input, output) = (case.random_input(100), case.blank(40));
            case.program.norm_linear(input, norm, &linear, Epilogue::write(output));
            case.check(&Spans::plain(1), &format!("{dtype:?}"));
        }
    }
}

#[test]
fn weights_of_8_bits_get_255_steps_between_the_least_input_and_the_greatest() {
    for form in FORMS {
        // At 100.5, the middle of the values is half way between two steps.
        for (least, tolerance) in [(0.0, 1e-4), (-30.0, 1e-4), (-254.0, 1e-4), (-100.5, 0.01)] {
            let mut case = Case::new(form, 0);
            case.tolerance = tolerance;
            let mut steps: Vec<f32> = (0..32).map(|_| f32::from(case.random.u8(..=254))).collect();
            steps[..2].copy_from_slice(&[0.0, 254.0]);
            let values: Vec<f32> = steps.iter().map(|steps| (least + steps) / 256.0).collect();
            let linear = Linear { matrix: case.matrix(Dtype::Q8_0, 40, 32), bias: None };
            let (input, output) = (case.input(&values), case.blank(40));
            case.program.linear(input, &linear, Epilogue::write(output));
            case.check(&Spans::plain(1), &format!("from {least}"));
        }
    }
}

/// A case of one block, whose rows are all of the lowest level and all of the highest in turn.
fn extreme_levels(form: Form, dtype: Dtype, scale: f16, input: f32) -> Case {
    let mut case = Case::new(form, 0);
    let matrix = case.plan.matrix("extremes", dtype, 4, 32);
    let mut packer = Packer::new(dtype, 32);
    for level in [i8::MIN, i8::MAX, i8::MIN, i8::MAX] {
        packer.next_row()(Block { levels: [level >> (8 - dtype.bits()); 32], halves: [scale; 2], small: [0; 2] });
    }
    case.set_weights(matrix.segments[0], packer.finish());
    let (input, output) = (case.input(&[input; 32]), case.blank(4));
    case.program.linear(input, &Linear { matrix, bias: None }, Epilogue::write(output));
    case
}

#[test]
fn no_sum_overflows_at_the_extreme_levels_and_a_subnormal_scale_keeps_its_value() {
    for form in FORMS {
        for dtype in [Dtype::Q4_0, Dtype::Q5_0, Dtype::Q6_0, Dtype::Q8_0, Dtype::Q5_1] {
            for (scale, input) in [(f16::ONE, 1.0), (f16::ONE, -1.0), (f16::from_bits(0x8003), 1e5)] {
                extreme_levels(form, dtype, scale, input).check(&Spans::plain(1), &format!("{dtype:?}"));
            }
        }
    }
}

#[test]
fn a_weight_or_an_input_that_is_not_finite_shows_in_the_output() {
    for (set, form) in sets().into_iter().flat_map(|set| FORMS.map(|form| (set, form))) {
        for dtype in [Dtype::Q4_0, Dtype::Q8_0] {
            for (scale, input) in [(f16::NAN, 1.0), (f16::ONE, f32::NAN), (f16::ONE, f32::INFINITY)] {
                let output = extreme_levels(form, dtype, scale, input).run(&*device(set, 1), &Spans::plain(1));
                assert!(!f32::from_bits(output[0][0]).is_finite(), "{set:?} {dtype:?} {scale} {input}");
            }
        }
    }
}

#[test]
fn activations_stay_right_for_large_values() {
    let values = [0.0, 3.0, 14.0, 100.0, 1000.0, 70_000.0, -3.0, -14.0, -100.0, -1000.0, -70_000.0, 1e-6];
    for activation in ACTIVATIONS {
        let mut case = Case::new(Form::Step, 6);
        let linear = Linear { bias: Some(case.input::<f32>(&values)), matrix: case.matrix(Dtype::Q8_0, 12, 4) };
        let (input, output) = (case.input(&[0f32; 4]), case.blank(12));
        case.program.linear(input, &linear, Epilogue::Write(activation, output));
        case.check(&Spans::plain(1), &format!("{activation:?}"));
    }
}
