//! Mat-vec and matmul, in every weight format and with every way to store the result.

use ocellus_gpu::*;

use crate::case::{Case, dot, expect_cached, normalize, widen};

const ACTIVATIONS: [Activation; 5] =
    [Activation::Identity, Activation::Silu, Activation::Gelu, Activation::GeluTanh, Activation::QuickGelu];

fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Identity => x,
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::QuickGelu => x / (1.0 + (-1.702 * x).exp()),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x / 2f64.sqrt())),
        Activation::GeluTanh => {
            0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Setup {
    tuning: Tuning,
    one_row: bool,
    format: Format,
    /// Counts through the formats; decides the seed, the activation, the bias and the norm.
    turn: usize,
}

fn setups() -> impl Iterator<Item = Setup> {
    let kernels = Tuning::ALL.into_iter().flat_map(|tuning| [(tuning, true), (tuning, false)]);
    kernels.flat_map(|(tuning, one_row)| {
        Format::ALL.into_iter().take(5).enumerate().map(move |(turn, format)| Setup { tuning, one_row, format, turn })
    })
}

/// A linear layer on a random ragged shape, and its outputs by row.
struct Layer {
    rows: u32,
    input: BufferId,
    norm: Option<(Norm, BufferId)>,
    linear: Linear,
    products: Vec<Vec<f64>>,
}

impl Layer {
    fn new(case: &mut Case, setup: Setup, outputs: u32) -> Self {
        let rows = if setup.one_row { 1 } else { case.random.u32(2..150) };
        let width = 4 * case.random.u32(1..if setup.one_row { 700 } else { 60 });
        // GGUF's types have whole blocks.
        let width = if Format::ALL[7..].contains(&setup.format) { width.next_multiple_of(256) } else { width };
        let (matrix, weights) = case.matrix(setup.format, outputs, width);
        let (input, gain, bias) = (case.values(rows * width), case.values(width), case.values(outputs));
        let (has_bias, has_norm) = (setup.turn.is_multiple_of(2), setup.turn % 3 != 1);

        let products = input.chunks(width as usize).map(|row| {
            let row = if has_norm { normalize(row, &gain, None, 0.01) } else { widen(row) };
            let shift = |output: usize| if has_bias { f64::from(bias[output]) } else { 0.0 };
            weights.iter().enumerate().map(|(output, weights)| dot(&row, weights) + shift(output)).collect()
        });
        let products = products.collect();
        let norm =
            has_norm.then(|| (Norm { gain: case.input(&gain), bias: None, epsilon: 0.01 }, case.blank(rows * width)));
        let linear = Linear { matrix, bias: has_bias.then(|| case.input(&bias)) };
        Self { rows, input: case.input(&input), norm, linear, products }
    }

    async fn run<'a>(&self, gpu: &'a Gpu, mut case: Case, store: Epilogue, position: u32) -> crate::case::Outcome<'a> {
        match &self.norm {
            Some((norm, scratch)) => case.program.norm_linear(self.input, norm, *scratch, &self.linear, store),
            None => case.program.linear(self.input, &self.linear, store),
        }
        case.run(gpu, Span::new(self.rows, position)).await
    }
}

impl Setup {
    fn case(self, salt: u64) -> Case {
        Case::new(self.tuning, self.one_row, salt * 100 + self.turn as u64)
    }

    fn describe(self) -> String {
        format!("{} {:?}, one row: {}", self.tuning.name, self.format, self.one_row)
    }
}

gpu_test! { fn activated_outputs_match(gpu) {
    for setup in setups() {
        let (mut case, activation) = (setup.case(1), ACTIVATIONS[setup.turn]);
        let outputs = 4 * case.random.u32(1..50);
        let layer = Layer::new(&mut case, setup, outputs);
        let output = case.blank(layer.rows * outputs);
        let expected: Vec<f64> = layer.products.concat().into_iter().map(|x| activate(activation, x)).collect();
        layer.run(gpu, case, Epilogue::Write(activation, output), 0).await.expect(output, &expected, &setup.describe()).await;
    }
}}

gpu_test! { fn the_further_integer_formats_match(gpu) {
    for first in setups().filter(|setup| setup.turn == 0) {
        for (turn, &format) in Format::ALL[5..].iter().enumerate() {
            let setup = Setup { format, turn, ..first };
            let mut case = setup.case(8);
            let layer = Layer::new(&mut case, setup, 76);
            let output = case.blank(layer.rows * 76);
            let outcome = layer.run(gpu, case, Epilogue::Write(Activation::Identity, output), 0).await;
            outcome.expect(output, &layer.products.concat(), &setup.describe()).await;
        }
    }
}}

gpu_test! { fn subnormal_scales_keep_their_value(gpu) {
    for first in setups().filter(|setup| setup.turn == 0) {
        for format in [Format::Q8, Format::Q4Min, Format::Q6K] {
            let mut case = first.case(9);
            // Every scale and factor is below 2^-14, and the input makes up for it.
            case.weight_scale = if format == Format::Q4Min { |random| (random.f32() - 0.5) / 8192.0 } else { |random| (random.f32() - 0.5) / 128.0 };
            let (rows, width) = (if first.one_row { 1 } else { 3 }, 256);
            let (matrix, weights) = case.matrix(format, 8, width);
            let input: Vec<f32> = case.values(rows * width).iter().map(|x| if format == Format::Q4Min { 8192.0 * x } else { 128.0 * x }).collect();
            let expected: Vec<f64> = input.chunks(256).flat_map(|row| weights.iter().map(|weights| dot(&widen(row), weights))).collect();
            assert!(expected.iter().any(|product| product.abs() > 0.5));
            let (input, output) = (case.input(&input), case.blank(rows * 8));
            case.program.linear(input, &Linear { matrix, bias: None }, Epilogue::Write(Activation::Identity, output));
            case.run(gpu, Span::new(rows, 0)).await.expect(output, &expected, &format!("{format:?}")).await;
        }
    }
}}

gpu_test! { fn residual_sums_match(gpu) {
    for setup in setups() {
        let mut case = setup.case(2);
        let outputs = 4 * case.random.u32(1..50);
        let layer = Layer::new(&mut case, setup, outputs);
        let before = case.values(layer.rows * outputs);
        let output = case.output(&before);
        let gain = (setup.turn % 2 == 1).then(|| case.values(outputs));
        let factors = gain.as_deref().map_or(vec![1.0], widen).into_iter().cycle();
        let terms = layer.products.concat().into_iter().zip(factors).map(|(product, factor)| product * factor);
        let expected: Vec<f64> = terms.zip(widen(&before)).map(|(a, b)| a + b).collect();
        let store = gain.map_or(Epilogue::Add(output), |gain| Epilogue::AddScaled(output, case.input(&gain)));
        layer.run(gpu, case, store, 0).await.expect(output, &expected, &setup.describe()).await;
    }
}}

gpu_test! { fn gated_outputs_match(gpu) {
    for setup in setups() {
        let (mut case, activation) = (setup.case(3), ACTIVATIONS[(setup.turn + 1) % 5]);
        let pairs = 4 * case.random.u32(1..30);
        let layer = Layer::new(&mut case, setup, 2 * pairs);
        let output = case.blank(layer.rows * pairs);
        let expected: Vec<f64> = layer.products.concat().chunks(2).map(|pair| activate(activation, pair[0]) * pair[1]).collect();
        layer.run(gpu, case, Epilogue::Gated(activation, output), 0).await.expect(output, &expected, &setup.describe()).await;
    }
}}

gpu_test! { fn queries_are_rotated_and_keys_and_values_reach_their_slots(gpu) {
    for setup in setups() {
        let mut case = setup.case(4);
        let kv = case.random.u32(1..3);
        let heads = Heads { query: kv * case.random.u32(1..3), kv, size: 8 * case.random.u32(1..6) };
        let (size, query_width) = (heads.size as usize, heads.query_width() as usize);
        let layer = Layer::new(&mut case, setup, heads.query_width() + 2 * heads.kv_width());
        let position = case.random.u32(1..9);
        let capacity = position + layer.rows + 3;
        let angles = case.values(capacity * heads.size / 2);
        let table: Vec<f32> = angles.iter().flat_map(|angle| [(3.0 * angle).cos(), (3.0 * angle).sin()]).collect();
        let rotations = (setup.turn != 2).then(|| case.input(&table));

        let (mut queries, mut cached) = (Vec::new(), [Vec::new(), Vec::new()]);
        for (slot, mut row) in (position as usize..).zip(layer.products.clone()) {
            let turned = if rotations.is_some() { query_width + heads.kv_width() as usize } else { 0 };
            for (pair, turn) in row[..turned].chunks_mut(2).zip(table[slot * size..][..size].chunks(2).cycle()) {
                let (cos, sin) = (f64::from(turn[0]), f64::from(turn[1]));
                (pair[0], pair[1]) = (pair[0] * cos - pair[1] * sin, pair[1] * cos + pair[0] * sin);
            }
            queries.extend(&row[..query_width]);
            for (rows, part) in cached.iter_mut().zip(row[query_width..].chunks(heads.kv_width() as usize)) {
                rows.push(part.to_vec());
            }
        }

        let [keys, values] = [(); 2].map(|()| case.blank(capacity * heads.kv_width() / 2));
        let cache = KvCache { keys, values, capacity };
        let attention = Attention { heads, mask: Mask::Causal, queries: case.blank(queries.len() as u32), cache };
        let outcome = layer.run(gpu, case, Epilogue::Qkv { attention, rotations }, position).await;
        outcome.expect(attention.queries, &queries, &setup.describe()).await;
        for (buffer, expected) in [keys, values].into_iter().zip(&cached) {
            expect_cached(&outcome, buffer, size, [position, capacity], expected).await;
        }
    }
}}

gpu_test! { fn keys_or_values_alone_reach_their_slots(gpu) {
    for setup in setups().filter(|setup| !setup.one_row && setup.turn < 3) {
        let (mut case, heads) = (setup.case(7), Heads { query: 3, kv: 3, size: 24 });
        let layer = Layer::new(&mut case, setup, heads.kv_width());
        let [keys, values] = [(); 2].map(|()| case.blank(160 * heads.kv_width() / 2));
        let cache = KvCache { keys, values, capacity: 160 };
        let (store, buffer) = if setup.turn == 1 { (Epilogue::Keys(heads, cache), keys) } else { (Epilogue::Values(heads, cache), values) };
        expect_cached(&layer.run(gpu, case, store, 5).await, buffer, 24, [5, 160], &layer.products).await;
    }
}}

gpu_test! { fn a_matrix_in_segments_with_an_odd_row_count_gives_the_same_outputs(gpu) {
    for setup in setups().filter(|setup| setup.format == Format::Q8) {
        let limit = if setup.one_row { 40_000 } else { 4_000 };
        let mut case = Case::with_binding_limit(setup.tuning, setup.one_row, 5, limit);
        let layer = Layer::new(&mut case, setup, 61);
        assert!(layer.linear.matrix.segments.len() > 1);
        let output = case.blank(layer.rows * 64);
        let expected: Vec<f64> = layer.products.iter().flat_map(|row| [row, &[0.0; 3][..]].concat()).collect();
        let outcome = layer.run(gpu, case, Epilogue::Write(Activation::Identity, output), 0).await;
        outcome.expect(output, &expected, &setup.describe()).await;
    }
}}

gpu_test! { fn activations_stay_right_for_large_values(gpu) {
    let values = [0.0, 3.0, 14.0, 100.0, 1000.0, 70_000.0, -3.0, -14.0, -100.0, -1000.0, -70_000.0, 1e-6];
    for activation in ACTIVATIONS {
        let mut case = Case::new(gpu.tuning(), true, 6);
        let linear = Linear { matrix: case.matrix(Format::F32, 12, 4).0, bias: Some(case.input::<f32>(&values)) };
        let (input, output) = (case.input(&[0f32; 4]), case.blank(12));
        case.program.linear(input, &linear, Epilogue::Write(activation, output));
        let expected = values.map(|x| activate(activation, x.into()));
        case.run(gpu, Span::new(1, 0)).await.expect(output, &expected, &format!("{activation:?}")).await;
    }
}}
