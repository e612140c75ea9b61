//! The kernels that treat each row by itself: norms, embedding and addition.

use ocellus_formats::Dtype;
use ocellus_plan::*;

use crate::case::Case;

#[test]
fn norms_match() {
    for (seed, (is_centred, scale, shift)) in
        (0..).zip([(false, 1.0, 0.0), (true, 1.0, 0.0), (false, 800.0, 0.0), (true, 20.0, 800.0)])
    {
        let mut case = Case::new(Form::Rows, seed);
        let width = 4 * case.random.u32(1..300);
        let values: Vec<f32> = case.values(5 * width).iter().map(|value| value * scale + shift).collect();
        let norm =
            Norm { gain: case.random_input(width), bias: is_centred.then(|| case.random_input(width)), epsilon: 0.01 };
        let (input, output) = (case.input(&values), case.blank(5 * width));
        case.program.norm(&norm, width, input, output);
        case.check(&Spans::plain(5), "a norm");
    }
}

#[test]
fn heads_are_normalized_one_by_one() {
    let mut case = Case::new(Form::Rows, 8);
    let heads = Heads { query: 3, kv: 3, size: 24 };
    let norm = Norm { gain: case.random_input(heads.size), bias: None, epsilon: 0.01 };
    let input = case.random_input(7 * heads.query_width());
    let (queries, cache) = (case.blank(7 * heads.query_width()), case.blank_cache(heads, 12));
    case.program.norm_queries(&norm, heads, input, queries);
    case.program.norm_keys(&norm, heads, input, cache);
    case.check(&Spans::causal(4, 7), "heads");
}

#[test]
fn queries_and_keys_are_normalized_rotated_and_stored() {
    for (form, rows, size) in [(Form::Rows, 7, 24), (Form::Rows, 3, 128), (Form::Step, 1, 72)] {
        let mut case = Case::new(form, size.into());
        let heads = Heads { query: 3, kv: 1, size };
        let attention =
            Attention { heads, queries: case.blank(rows * heads.query_width()), cache: case.blank_cache(heads, 12) };
        let input = case.random_input(rows * (heads.qkv_width() + 8));
        let [query_gain, key_gain] = [(); 2].map(|()| case.random_input(size));
        let rotations = (size != 128).then(|| case.random_input(rows * size));
        let (input_width, normalizes_values) = (heads.qkv_width() + 8, rotations.is_some());
        let op = PrepareHeads {
            input,
            input_width,
            query_gain,
            key_gain: Some(key_gain),
            query_factor: 1.5,
            normalizes_values,
            epsilon: 0.01,
            attention,
            rotations,
        };
        case.program.record(Op::PrepareHeads(op));
        let attention = Attention { queries: case.blank(rows * heads.query_width()), ..attention };
        case.program.record(Op::PrepareHeads(PrepareHeads { key_gain: None, attention, ..op }));
        case.check(&Spans::causal(4, rows), &format!("heads of {size}"));
    }
}

#[test]
fn embedding_copies_rows_of_every_type_from_every_segment_and_skips_other_ids() {
    for (seed, dtype) in (0..).zip(Dtype::ALL) {
        let mut case = Case::new(Form::Rows, seed);
        let width = if dtype.layout().has_offset || dtype == Dtype::Q6_K { 512 } else { 76 };
        case.plan.capacities.part_bytes = 20 * dtype.layout().row_bytes(width) + 16;
        let table = case.matrix(dtype, 27, width);
        assert_eq!(table.segments.len(), 2);
        let mut ids: Vec<u32> = (0..=27).chain([u32::MAX]).collect();
        case.random.shuffle(&mut ids);
        let (input, output) = (case.input(&ids), case.blank(ids.len() as u32 * width));
        case.program.embed(&table, input, output);
        case.check(&Spans::plain(ids.len() as u32), &format!("{dtype:?}"));
    }
}

#[test]
fn rows_and_scaled_embeddings_are_added() {
    let mut case = Case::new(Form::Rows, 9);
    let table = case.matrix(Dtype::Bf16, 5, 100);
    let before = case.values(300);
    let (output, other) = (case.output(&before), case.random_input(300));
    let (gain, ids) = (case.random_input(100), case.input(&[4, u32::MAX, 1]));
    case.program.add(100, other, output);
    case.program.add_embedding(&table, ids, None, output);
    case.program.add_embedding(&table, ids, Some(gain), output);
    let shares = case.random_input(3);
    case.program.add_shares(&table, ids, shares, output);
    case.check(&Spans::plain(3), "sums");
}

#[test]
fn functions_of_columns_and_norms_are_combined_with_their_outputs() {
    let mut case = Case::new(Form::Rows, 10);
    let (rows, width) = (3, 520);
    let [source, gain] = [(); 2].map(|()| case.random_input(rows * 4 * width));
    let bounds = [-0.2_f32, 0.4].map(|bound| case.input(&[bound]));
    let functions = [
        Function::Activate(Activation::Sigmoid),
        Function::Times(3.0),
        Function::Gain(gain),
        Function::Clamp(bounds),
        Function::Cap(0.3),
        Function::Mean(3),
    ];
    for (function, combine) in
        functions.into_iter().zip([Combine::Replace, Combine::Add, Combine::Multiply].into_iter().cycle())
    {
        let before = case.values(rows * (width + 12));
        let output = Columns::of(case.output(&before), width + 12).skip(8);
        case.program.map(width, Columns::of(source, 4 * width).skip(4), function, combine, output);
        case.program.map(width, output, Function::Cap(30.0), Combine::Replace, output);
    }
    let sums = Normalize::rows(
        Norm { gain, bias: None, epsilon: 0.01 },
        width,
        source,
        case.output(&vec![1.0; (rows * width) as usize]),
    );
    case.program.record(Op::Normalize(Normalize { accumulate: true, ..sums }));
    case.check(&Spans::plain(rows), "functions");
}
