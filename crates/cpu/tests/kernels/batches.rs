//! Steps of several sequences, and prefills in another state than the first.

use half::f16;
use ocellus_formats::Dtype;
use ocellus_plan::*;

use crate::case::{Case, device, sets};
use crate::linear::exact_values;

const STATES: u32 = 8;
const SLOTS: u32 = 256;
const HEADS: Heads = Heads { query: 4, kv: 2, size: 16 };

/// Each row has another state and slot.
fn batch(rows: u32) -> Spans {
    Spans::batch((0..rows).map(|row| Spans::causal(row * 83 % SLOTS, 1).in_state((5 + 3 * row) % STATES)))
}

fn runs() -> impl Iterator<Item = (Case, Spans)> {
    let batches = [1, 2, 3, 5, 8].map(|rows| (Case::new(Form::Batch(STATES), rows.into()), batch(rows)));
    batches.into_iter().chain([(Case::new(Form::Rows, 0), Spans::causal(9, 7).in_state(6))])
}

#[test]
fn a_row_gets_the_very_numbers_that_it_gets_alone_in_every_type() {
    const WIDTH: u32 = 512;
    for dtype in Dtype::ALL {
        let inputs = Case::new(Form::Step, 1).values(STATES * WIDTH);
        let layer = |form, inputs: &[f32]| {
            let mut case = Case::new(form, 2);
            let linear = Linear { matrix: case.matrix(dtype, 72, WIDTH), bias: None };
            let (input, output) = (case.input(inputs), case.blank(STATES * 72));
            case.program.linear(input, &linear, Epilogue::write(output));
            case
        };
        for device in sets().into_iter().map(|set| device(set, 2)) {
            let alone = |row: &[f32]| layer(Form::Step, row).run(&*device, &batch(1))[0][..72].to_vec();
            let expected: Vec<u32> = inputs.chunks(WIDTH as usize).flat_map(alone).collect();
            for rows in 2..=STATES {
                let together = layer(Form::Batch(STATES), &inputs).run(&*device, &batch(rows));
                assert!(
                    together[0][..72 * rows as usize] == expected[..72 * rows as usize],
                    "{rows} rows of {dtype:?}"
                );
            }
        }
    }
}

#[test]
fn each_row_is_stored_in_its_own_state_and_attends_to_that() {
    for (mut case, spans) in runs() {
        let values = exact_values(&mut case, STATES, 96);
        let linear = Linear { matrix: case.matrix(Dtype::Q4_0, HEADS.qkv_width(), 96), bias: None };
        let cache = KvCache { capacity: SLOTS, ..case.blank_cache(HEADS, STATES * SLOTS) };
        let stored = Attention { heads: HEADS, queries: case.blank(STATES * HEADS.query_width()), cache };
        let (input, rotations) = (case.input(&values), Some(case.random_input(STATES * HEADS.size)));
        case.program.linear(input, &linear, Epilogue::Qkv { attention: stored, rotations });

        let [keys, values] = [(); 2].map(|()| {
            let values = case.values(STATES * SLOTS * HEADS.kv_width());
            case.input(&values.iter().map(|&value| f16::from_f32(3.0 * value).to_bits()).collect::<Vec<_>>())
        });
        let queries = case.random_input(STATES * HEADS.query_width());
        let attention = Attention { heads: HEADS, queries, cache: KvCache { keys, values, capacity: SLOTS } };
        for window in [None, Some(100)] {
            let output = case.blank(STATES * HEADS.query_width());
            case.program.record(Op::Attend(Attend { attention, window, output }));
        }
        case.check(&spans, "attention");
    }
}

#[test]
fn each_row_goes_on_from_its_own_recurrent_state() {
    for (mut case, spans) in runs() {
        let heads = DeltaHeads { keys: 1, values: 2, key_size: 32, value_size: 16, take_turns: false };
        let width = heads.qkv_width();
        let [history, state] = [2 * width, heads.state_values()].map(|values| {
            let values = case.values(STATES * values);
            case.output(&values)
        });
        let [input, weights, gates, fade_bias, fade_rates] =
            [STATES * width, 3 * width, STATES * heads.gate_width(), 2, 2].map(|count| case.random_input(count));
        let (columns, activation) = (Columns::of(input, width), Activation::Silu);
        let output = case.blank(STATES * width);
        let convolve =
            Convolve { width, taps: 3, input: columns, gates: Some([0, 0]), weights, activation, history, output };
        case.program.record(Op::Convolve(convolve));
        let output = case.blank(STATES * heads.value_width());
        case.program.record(Op::DeltaRule(DeltaRule { heads, input, gates, fade_bias, fade_rates, state, output }));
        case.check(&spans, "recurrent layers");
    }
}
