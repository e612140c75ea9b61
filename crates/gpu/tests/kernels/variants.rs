//! The kernel variants that need more than core WebGPU.

use ocellus_gpu::*;

use crate::case::{Case, assert_close, dot, normalize, offered, widen};

const NARROWING: [&str; 7] = [
    "f16=1",
    "int8=1",
    "matrices=1",
    "int8=1,matmul_thread_quads=2,subgroups=1",
    "matrices=1,matrix_rows=128,subgroups=1,unchecked=1",
    "amd,matrices=0,int8=0,unchecked=0",
    "amd,matrices=0,matmul_blocks=4,unchecked=0",
];

/// Multiplies `input` by random weights. Gives the results, and each row of weights.
async fn multiply(gpu: &Gpu, mut case: Case, format: Format, input: &[f32], width: u32) -> (Vec<f32>, Vec<Vec<f32>>) {
    let (rows, outputs) = (input.len() as u32 / width, 4 * case.random.u32(17..50));
    let (matrix, weights) = case.matrix(format, outputs, width);
    let (input, output) = (case.input(input), case.blank(rows * outputs));
    case.program.linear(input, &Linear { matrix, bias: None }, Epilogue::Write(Activation::Identity, output));
    (case.run(gpu, Span::new(rows, 0)).await.read(output, (rows * outputs) as usize).await, weights)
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

gpu_test! { fn each_segment_of_a_mixed_matrix_gets_the_operands_of_its_own_format(gpu) {
    let Some(tuning) = offered(gpu, "int8=1") else { return };
    let (mut case, rows, width) = (Case::new(tuning, false, 3), 9, 256);
    let formats = (0..).zip([Format::Q4K, Format::Q8, Format::F16, Format::Q8, Format::Q6K]);
    let segments = formats.flat_map(|(index, format)| case.plan.segments("weights", format, 8 * index..8 * index + 8, width));
    let matrix = Matrix { rows: 40, width, segments: segments.collect() };
    let (weights, values) = (case.fill(&matrix), exact_input(&mut case, rows, width));
    let expected: Vec<f64> = values.chunks(256).flat_map(|row| weights.iter().map(|weights| dot(&widen(row), weights))).collect();
    let (input, output) = (case.input(&values), case.blank(rows * 40));
    case.program.linear(input, &Linear { matrix, bias: None }, Epilogue::Write(Activation::Identity, output));
    case.run(gpu, Span::new(rows, 0)).await.expect(output, &expected, "mixed formats").await;
}}

gpu_test! { fn narrow_operands_give_exact_products_of_values_that_they_hold(gpu) {
    for (seed, tuning) in (0..).zip(NARROWING).filter_map(|(seed, changes)| Some((seed, offered(gpu, changes)?))) {
        let formats: &[Format] = match seed {
            0 | 2 => &[Format::Q4, Format::Q6, Format::Q8, Format::Bf16],
            // No weight is rounded for int8 products.
            1 => &Format::ALL,
            _ => &[Format::Q5],
        };
        for &format in formats {
            let mut case = Case::new(tuning, false, seed);
            // With these scales f16 holds each weight of the formats with one plain scale.
            case.weight_scale = |random| [0.5, -0.25, 0.125][random.usize(..3)];
            let (rows, width) = (case.random.u32(65..150), 4 * case.random.u32(9..60));
            // GGUF's types have whole blocks.
            let width = if Format::ALL[7..].contains(&format) { 512 } else { width };
            let input = exact_input(&mut case, rows, width);
            let (actual, weights) = multiply(gpu, case, format, &input, width).await;
            let expected: Vec<f64> = input.chunks(width as usize).flat_map(|row| weights.iter().map(|weights| dot(&widen(row), weights))).collect();
            assert_close(&actual, &expected, 1e-4, &format!("{tuning} {format:?}"));
        }
    }
}}

gpu_test! { fn narrow_operands_round_any_size_of_row_within_their_bound_and_keep_a_nan(gpu) {
    for tuning in NARROWING[..3].iter().filter_map(|changes| offered(gpu, changes)) {
        let mut case = Case::new(tuning, false, 5);
        let sizes = [1e-12, 1.0, 70_000.0, 3e7, 0.0, f32::NAN];
        let input: Vec<f32> = sizes.iter().flat_map(|size| case.values(256).into_iter().map(move |x| x * size)).collect();
        let format = if tuning.variants.int8 { Format::Q8 } else { Format::Q5K };
        let (actual, weights) = multiply(gpu, case, format, &input, 256).await;
        // Half a step of int8; or half a step of f16 for the input, and a whole one for a weight, which may be cut off.
        let step = if tuning.variants.int8 { 0.5 / 127.0 } else { 1.5 / 1024.0 };
        for ((row, size), results) in input.chunks(256).zip(sizes).zip(actual.chunks(weights.len())) {
            for (weights, &result) in weights.iter().zip(results) {
                let bound = step * f64::from(size * weights.iter().map(|weight| weight.abs()).sum::<f32>());
                let right = if size.is_nan() { !result.is_finite() } else { (f64::from(result) - dot(&widen(row), weights)).abs() <= bound };
                assert!(right, "{tuning}: {result} for a row of size {size}");
            }
        }
    }
}}

gpu_test! { fn subgroups_sum_runs_that_are_shorter_and_longer_than_they_are(gpu) {
    for tuning in [2, 8, 64].into_iter().filter_map(|lanes| offered(gpu, &format!("subgroups=1,lanes={lanes}"))) {
        for one_row in [true, false] {
            let mut case = Case::new(tuning, one_row, 6);
            let (rows, width) = (if one_row { 1 } else { 5 }, 2212);
            let (values, gain) = (case.values(rows * width), case.values(width));
            let (matrix, weights) = case.matrix(Format::Q4, 36, width);
            let normalized: Vec<_> = values.chunks(width as usize).map(|row| normalize(row, &gain, None, 0.01)).collect();
            let expected: Vec<f64> = normalized.iter().flat_map(|row| weights.iter().map(|weights| dot(row, weights))).collect();
            let (norm, input) = (Norm { gain: case.input(&gain), bias: None, epsilon: 0.01 }, case.input(&values));
            let (scratch, output) = (case.blank(rows * width), case.blank(rows * 36));
            case.program.norm_linear(input, &norm, scratch, &Linear { matrix, bias: None }, Epilogue::Write(Activation::Identity, output));
            case.run(gpu, Span::new(rows, 0)).await.expect(output, &expected, &tuning.to_string()).await;
        }
    }
}}
