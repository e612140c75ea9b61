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
        let attention = Attention { heads, queries: case.blank(rows * heads.query_width()), cache: case.blank_cache(heads, 12) };
        let input = case.random_input(rows * heads.qkv_width());
        let gains = [(); 2].map(|()| case.random_input(size));
        let rotations = (size != 128).then(|| case.random_input(rows * size));
        case.program.record(Op::PrepareHeads(PrepareHeads { input, gains, epsilon: 0.01, attention, rotations }));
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
