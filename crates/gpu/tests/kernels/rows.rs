//! The kernels that treat each row by itself: norm, embedding, addition and noise.

use ocellus_formats::Dtype;
use ocellus_gpu::*;
use ocellus_plan::*;

use crate::case::{Case, assert_close, has_whole_blocks};

gpu_test! { fn norms_match(gpu) {
    for tuning in Tuning::ALL {
        for (seed, (centred, scale, shift)) in (0..).zip([(false, 1.0, 0.0), (true, 1.0, 0.0), (false, 800.0, 0.0), (true, 20.0, 800.0)]) {
            let mut case = Case::new(tuning, Form::Rows, seed);
            let (rows, width) = (case.rows(1..70), 4 * case.random.u32(1..300) + 4096 * (seed as u32 % 2));
            let values: Vec<f32> = case.values(rows * width).iter().map(|x| x * scale + shift).collect();
            let norm = Norm { gain: case.random_input(width), bias: centred.then(|| case.random_input(width)), epsilon: 0.01 };
            let (input, output) = (case.input(&values), case.blank(rows * width));
            case.program.norm(&norm, width, input, output);
            case.check(gpu, Spans::plain(rows), "a norm").await;
        }
    }
}}

gpu_test! { fn embedding_copies_rows_from_every_segment_and_skips_other_ids(gpu) {
    for tuning in Tuning::ALL {
        for (seed, dtype) in (0..).zip(Dtype::ALL) {
            let mut case = Case::new(tuning, Form::Rows, seed);
            case.plan.capacities.part_bytes = if seed < 5 { 8_000 << seed } else { 8_000 };
            let (vocabulary, width) = (case.random.u32(40..60), 4 * case.random.u32(100..290));
            let width = if has_whole_blocks(dtype) { width.next_multiple_of(256) } else { width };
            let table = case.linear(dtype, vocabulary, width).matrix;
            assert!(table.segments.len() > 1 || dtype == Dtype::F32);
            let mut ids: Vec<u32> = (0..vocabulary).chain([vocabulary, u32::MAX]).collect();
            case.random.shuffle(&mut ids);
            let (input, output) = (case.input(&ids), case.blank(ids.len() as u32 * width));
            case.program.embed(&table, input, output);
            case.check(gpu, Spans::plain(ids.len() as u32), &format!("{dtype:?}")).await;
        }
    }
}}

gpu_test! { fn each_gguf_type_is_repacked_to_the_values_of_the_gguf_package(gpu) {
    let file = include_bytes!("../../../../tests/fixtures/gguf/types.gguf");
    let tensors = ocellus_formats::gguf::parse_header(file, None).unwrap().tensors;
    let bytes = |name: &str| &file[tensors[name].bytes.start as usize..tensors[name].bytes.end as usize];
    for name in "F32 F16 BF16 Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q4_K Q5_K Q6_K".split(' ') {
        let (mut case, dtype) = (Case::new(Tuning::HARDWARE, Form::Rows, 0), tensors[name].dtype.clone().unwrap());
        assert_eq!(format!("{dtype:?}").to_uppercase(), name);
        let mut packer = ocellus_formats::Packer::new(dtype, 512);
        bytes(name).chunks(dtype.bytes(512) as usize).for_each(|row| packer.push(dtype, row));
        let table = case.packed(dtype, 5, 512, packer.finish());
        let (input, output) = (case.input(&[0, 1, 2, 3, 4]), case.blank(5 * 512));
        case.program.embed(&table, input, output);
        for actual in case.check(gpu, Spans::plain(5), name).await.read(output, 5 * 512).await {
            assert_close(&actual, &bytemuck::pod_collect_to_vec(bytes(&format!("{name} values"))), 1e-4, name);
        }
    }
}}

gpu_test! { fn heads_are_normalized_one_by_one(gpu) {
    for (seed, tuning) in (8..).zip(Tuning::ALL) {
        let mut case = Case::new(tuning, Form::Rows, seed);
        let (rows, count) = (case.rows(2..46), case.random.u32(2..5));
        let heads = Heads { query: count, kv: count, size: 8 * case.random.u32(1..9) };
        let norm = Norm { gain: case.random_input(heads.size), bias: None, epsilon: 0.01 };
        let input = case.random_input(rows * heads.query_width());
        let (queries, cache) = (case.blank(rows * heads.query_width()), case.blank_cache(heads, 50));
        case.program.norm_queries(&norm, heads, input, queries);
        case.program.norm_keys(&norm, heads, input, cache);
        case.check(gpu, Spans::causal(4, rows), "heads").await;
    }
}}

gpu_test! { fn queries_and_keys_are_normalized_rotated_and_stored(gpu) {
    for (seed, tuning) in (8..).zip(Tuning::ALL) {
        let mut case = Case::new(tuning, Form::Rows, seed);
        let rows = case.rows(2..46);
        let heads = Heads { query: 4, kv: 2, size: 8 * case.random.u32(1..17) };
        let (queries, cache) = (case.blank(rows * heads.query_width()), case.blank_cache(heads, 50));
        let attention = Attention { heads, queries, cache };
        let input = case.random_input(rows * (heads.qkv_width() + 8));
        let [query_gain, key_gain] = [(); 2].map(|()| case.random_input(heads.size));
        let rotations = (seed % 2 == 0).then(|| case.random_input(rows * heads.size));
        let (input_width, normalizes_values) = (heads.qkv_width() + 8, rotations.is_some());
        let op = PrepareHeads { input, input_width, query_gain, key_gain: Some(key_gain), query_factor: 1.5, normalizes_values, epsilon: 0.01, attention, rotations };
        case.program.record(Op::PrepareHeads(op));
        let attention = Attention { queries: case.blank(rows * heads.query_width()), ..attention };
        case.program.record(Op::PrepareHeads(PrepareHeads { key_gain: None, attention, ..op }));
        case.check(gpu, Spans::causal(4, rows), "prepared heads").await;
    }
}}

gpu_test! { fn rows_and_scaled_embeddings_are_added(gpu) {
    for (seed, tuning) in (9..).zip(Tuning::ALL) {
        let mut case = Case::new(tuning, Form::Rows, seed);
        let (rows, width) = (case.rows(5..20), 4 * case.random.u32(257..400));
        let table = case.linear(Dtype::Bf16, 5, width).matrix;
        let ids: Vec<u32> = (0..rows).map(|row| if row == 1 { u32::MAX } else { case.random.u32(..5) }).collect();
        let before = case.values(rows * width);
        let (output, other) = (case.output(&before), case.random_input(rows * width));
        let (gain, ids) = (case.random_input(width), case.input(&ids));
        case.program.add(width, other, output);
        case.program.add_embedding(&table, ids, None, output);
        case.program.add_embedding(&table, ids, Some(gain), output);
        let shares = case.random_input(rows);
        case.program.add_shares(&table, ids, shares, output);
        case.check(gpu, Spans::plain(rows), "sums").await;
    }
}}

gpu_test! { fn random_weights_have_the_promised_size_in_every_type_that_a_load_quantizes_to(gpu) {
    for dtype in Dtype::ALL.into_iter().take(7) {
        let mut case = Case::new(gpu.tuning(), Form::Rows, 10);
        let table = case.plan.matrix("noise", dtype, 300, 1024);
        let (ids, output, vector) = (case.input(&[0, 299]), case.blank(2048), case.plan.rows("vector", 1, 400));
        case.program.embed(&table, ids, output);
        let loaded = case.load(gpu).await;
        loaded.gpu.randomize_weights(&table.segments[0]).unwrap();
        loaded.gpu.randomize_values(vector).unwrap();
        loaded.run(vec![Spans::plain(2)]).await;

        let [weights, _] = loaded.read::<f32>(output, 2048).await;
        let norm = weights.iter().map(|weight| weight * weight / 2.0).sum::<f32>().sqrt();
        assert!((0.4..2.0).contains(&norm) && weights.iter().sum::<f32>().abs() < 8.0, "{dtype:?}: {norm}");
        let [values, _] = loaded.read::<f32>(vector, 400).await;
        assert!(values.iter().all(|value| (0.5..1.0).contains(&value.abs())) && values[0] != values[1]);
    }
}}

gpu_test! { fn functions_of_columns_and_norms_are_combined_with_their_outputs(gpu) {
    let mut case = Case::new(Tuning::HARDWARE, Form::Rows, 10);
    let (rows, width) = (3, 520);
    let [source, gain] = [(); 2].map(|()| case.random_input(rows * 4 * width));
    let bounds = [-0.2_f32, 0.4].map(|bound| case.input(&[bound]));
    let functions = [Function::Activate(Activation::Sigmoid), Function::Times(3.0), Function::Gain(gain), Function::Clamp(bounds), Function::Cap(0.3), Function::Mean(3)];
    for (function, combine) in functions.into_iter().zip([Combine::Replace, Combine::Add, Combine::Multiply].into_iter().cycle()) {
        let before = case.values(rows * (width + 12));
        let output = Columns::of(case.output(&before), width + 12).skip(8);
        case.program.map(width, Columns::of(source, 4 * width).skip(4), function, combine, output);
        case.program.map(width, output, Function::Cap(30.0), Combine::Replace, output);
    }
    let sums = Normalize::rows(Norm { gain, bias: None, epsilon: 0.01 }, width, source, case.output(&vec![1.0; (rows * width) as usize]));
    case.program.record(Op::Normalize(Normalize { accumulate: true, ..sums }));
    case.check(gpu, Spans::plain(rows), "functions").await;
}}
