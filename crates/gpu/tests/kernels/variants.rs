//! The kernel variants that need more than core WebGPU.

use ocellus_formats::Dtype::{self, *};
use ocellus_plan::*;

use crate::case::{Case, has_whole_blocks, offered};

const NARROWING: [&str; 7] = [
    "f16=1",
    "int8=1",
    "matrices=1",
    "int8=1,matmul_thread_quads=2,subgroups=1",
    "matrices=1,matrix_rows=128,subgroups=1,unchecked=1",
    "amd,matrices=0,int8=0,unchecked=0",
    "amd,matrices=0,matmul_blocks=4,unchecked=0",
];

/// Records a product of `input` and random weights. Gives the matrix, and the output.
fn multiply(case: &mut Case, dtype: Dtype, input: &[f32], width: u32) -> (Matrix, BufferId) {
    let (rows, outputs) = (input.len() as u32 / width, 4 * case.random.u32(17..50));
    let linear = case.linear(dtype, outputs, width);
    let (input, output) = (case.input(input), case.blank(rows * outputs));
    case.program.linear(input, &linear, Epilogue::write(output));
    (linear.matrix, output)
}

/// Values that int8 and f16 hold. Each block reaches 127 steps, and steps differ by row and by block.
fn exact_input(case: &mut Case, rows: u32, width: u32) -> Vec<f32> {
    let value = |at: u32| {
        let (row, column) = (at / width, at % width);
        let level = if column % 32 == 0 { 127 } else { case.random.i8(-127..=127) };
        f32::from(level) / (64 << (row % 3 + column / 32 % 2)) as f32
    };
    (0..rows * width).map(value).collect()
}

gpu_test! { fn each_segment_of_a_mixed_matrix_gets_the_operands_of_its_own_type(gpu) {
    let Some(tuning) = offered(gpu, "int8=1") else { return };
    let (mut case, rows, width) = (Case::new(tuning, Form::Rows, 3), 9, 256);
    let dtypes = (0..).zip([Q4_K, Q8_0, F16, Q8_0, Q6_K]);
    let segments = dtypes.flat_map(|(index, dtype)| case.plan.segments("weights", dtype, 8 * index..8 * index + 8, width));
    let matrix = Matrix { rows: 40, width, segments: segments.collect() };
    case.fill(&matrix);
    let values = exact_input(&mut case, rows, width);
    let (input, output) = (case.input(&values), case.blank(rows * 40));
    case.program.linear(input, &Linear { matrix, bias: None }, Epilogue::write(output));
    case.check(gpu, Spans::plain(rows), "mixed types").await;
}}

gpu_test! { fn narrow_operands_give_exact_products_of_values_that_they_hold(gpu) {
    for (seed, tuning) in (0..).zip(NARROWING).filter_map(|(seed, changes)| Some((seed, offered(gpu, changes)?))) {
        let dtypes: &[Dtype] = match seed {
            0 | 2 => &[Q4_0, Q6_0, Q8_0, Bf16],
            // No weight is rounded for int8 products.
            1 => &Dtype::ALL,
            _ => &[Q5_0],
        };
        for &dtype in dtypes {
            let mut case = Case::new(tuning, Form::Rows, seed);
            // With these scales f16 holds each weight of the types with one plain scale.
            case.weight_scale = |random| [0.5, -0.25, 0.125][random.usize(..3)];
            let (rows, width) = (case.rows(65..150), 4 * case.random.u32(9..60));
            let width = if has_whole_blocks(dtype) { 512 } else { width };
            let input = exact_input(&mut case, rows, width);
            multiply(&mut case, dtype, &input, width);
            case.check(gpu, Spans::plain(rows), &format!("{dtype:?}")).await;
        }
    }
}}

gpu_test! { fn narrow_operands_round_any_size_of_row_within_their_bound_and_keep_a_nan(gpu) {
    for tuning in NARROWING[..3].iter().filter_map(|changes| offered(gpu, changes)) {
        let mut case = Case::new(tuning, Form::Rows, 5);
        let sizes = [1e-12, 1.0, 70_000.0, 3e7, 0.0, f32::NAN];
        let input: Vec<f32> = sizes.iter().flat_map(|size| case.values(256).into_iter().map(move |x| x * size)).collect();
        let (matrix, output) = multiply(&mut case, if tuning.variants.int8 { Q8_0 } else { Q5_K }, &input, 256);
        let loaded = case.load(gpu).await;
        loaded.run(vec![Spans::plain(6)]).await;
        let [actual, expected] = loaded.read::<f32>(output, 6 * matrix.rows as usize).await;

        let segment = matrix.segments[0];
        let [_, packed] = loaded.read::<u8>(segment.buffer, segment.bytes() as usize).await;
        // Half a step of int8; or half a step of f16 for the input, and a whole one for a weight, which may be cut off.
        let step = if tuning.variants.int8 { 0.5 / 127.0 } else { 1.5 / 1024.0 };
        for (at, (result, expected)) in actual.iter().zip(expected).enumerate() {
            let size = sizes[at / matrix.rows as usize];
            let weights = ocellus_formats::unpack_row(segment.dtype, 256, &packed, at % matrix.rows as usize);
            let bound = step * size * weights.iter().map(|weight| weight.abs()).sum::<f32>();
            let is_right = if size.is_nan() { !result.is_finite() } else { (result - expected).abs() <= bound };
            assert!(is_right, "{tuning}: {result} for a row of size {size}");
        }
    }
}}

gpu_test! { fn subgroups_sum_runs_that_are_shorter_and_longer_than_they_are(gpu) {
    for tuning in [2, 8, 64].into_iter().filter_map(|lanes| offered(gpu, &format!("subgroups=1,lanes={lanes}"))) {
        for form in [Form::Step, Form::Rows] {
            let mut case = Case::new(tuning, form, 6);
            let (rows, width) = (case.rows(5..6), 2212);
            let (linear, norm) = (case.linear(Q4_0, 36, width), case.norm_first(rows, width));
            let (input, output) = (case.random_input(rows * width), case.blank(rows * 36));
            case.program.norm_linear(input, norm, &linear, Epilogue::write(output));
            case.check(gpu, Spans::plain(rows), "subgroups").await;
        }
    }
}}
