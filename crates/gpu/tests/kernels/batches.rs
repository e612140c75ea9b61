//! Steps of several sequences, and prefills in another state than the first.

use half::f16;
use ocellus_formats::Dtype;
use ocellus_gpu::*;
use ocellus_plan::*;

use crate::case::{Case, tunings};

const STATES: u32 = 8;
const SLOTS: u32 = 640;
const HEADS: Heads = Heads { query: 6, kv: 2, size: 16 };
/// Each row's state and slot. The rows have from one split of keys to several.
const PLACES: [(u32, u32); 8] = [(5, 600), (0, 3), (7, 130), (2, 0), (1, 127), (6, 513), (3, 40), (4, 300)];

fn batch(rows: usize) -> Spans {
    Spans::batch(PLACES[..rows].iter().map(|&(state, slot)| Spans::causal(slot, 1).in_state(state)))
}

/// Cases of each tuning, with the lists to run in turn. A batch takes one row, a few, and all that it can.
fn cases(gpu: &Gpu) -> Vec<(Case, Vec<Spans>)> {
    let of_tuning = |(tuning, most): (Tuning, usize)| {
        [
            (Case::new(tuning, Form::Batch(most as u32), 1), vec![batch(1), batch(2), batch(most)]),
            (Case::new(tuning, Form::Rows, 2), vec![Spans::causal(9, 7).in_state(6)]),
        ]
    };
    tunings(gpu).zip([8, 3, 6]).flat_map(of_tuning).collect()
}

async fn check(gpu: &std::rc::Rc<Gpu>, case: Case, lists: Vec<Spans>) {
    let tuning = case.tuning;
    let loaded = case.load(gpu).await;
    for spans in lists {
        loaded.run(vec![spans.clone()]).await;
        loaded.compare(&format!("{spans:?}, with {tuning}")).await;
    }
}

gpu_test! { fn each_row_is_multiplied_and_stored_in_its_own_state(gpu) {
    let dtypes = [Dtype::Q4_0, Dtype::Q8_0, Dtype::Q6_K, Dtype::F16, Dtype::Bf16, Dtype::Q5_0];
    for ((mut case, lists), dtype) in cases(gpu).into_iter().zip(dtypes) {
        let width = if dtype == Dtype::Q6_K { 1280 } else { 1100 };
        let (input, norm) = (case.random_input(STATES * width), case.norm_first(STATES, width));
        case.weight_scale = |random| (random.f32() - 0.5) / 4.0;
        let [qkv, gated] = [HEADS.qkv_width(), 40].map(|outputs| case.linear(dtype, outputs, width));
        let cache = KvCache { capacity: SLOTS, ..case.blank_cache(HEADS, STATES * SLOTS) };
        let attention = Attention { heads: HEADS, queries: case.blank(STATES * HEADS.query_width()), cache };
        let rotations = Some(case.random_input(STATES * HEADS.size));
        let output = case.blank(STATES * 20);
        case.program.norm_linear(input, norm, &qkv, Epilogue::Qkv { attention, rotations });
        case.program.linear(input, &gated, Epilogue::Gated(Activation::Silu, output));
        check(gpu, case, lists).await;
    }
}}

gpu_test! { fn each_row_attends_to_its_own_state(gpu) {
    for (mut case, lists) in cases(gpu) {
        let queries = case.random_input(STATES * HEADS.query_width());
        for (capacity, window) in [(SLOTS, None), (256, Some(140))] {
            let [keys, values] = [(); 2].map(|()| {
                let values = case.values(STATES * capacity * HEADS.kv_width());
                case.input(&values.iter().map(|&value| f16::from_f32(3.0 * value).to_bits()).collect::<Vec<_>>())
            });
            let attention = Attention { heads: HEADS, queries, cache: KvCache { keys, values, capacity } };
            let output = case.blank(STATES * HEADS.query_width());
            case.program.record(Op::Attend(Attend { attention, window, output }));
        }
        check(gpu, case, lists).await;
    }
}}

gpu_test! { fn each_row_goes_on_from_its_own_recurrent_state(gpu) {
    for (mut case, lists) in cases(gpu) {
        let heads = DeltaHeads { keys: 1, values: 2, key_size: 16, value_size: 32, take_turns: false };
        let width = heads.qkv_width();
        let [history, state] = [3 * width, heads.state_values()].map(|values| {
            let values = case.values(STATES * values);
            case.output(&values)
        });
        let input = case.random_input(STATES * width);
        let convolve = Convolve {
            width,
            taps: 4,
            input: Columns::of(input, width),
            gates: Some([0, 0]),
            weights: case.random_input(4 * width),
            activation: Activation::Silu,
            history,
            output: case.blank(STATES * width),
        };
        let [gates, fade_bias, fade_rates] = [STATES * heads.gate_width(), 2, 2].map(|count| case.random_input(count));
        let output = case.blank(STATES * heads.value_width());
        case.program.record(Op::Convolve(convolve));
        case.program.record(Op::DeltaRule(DeltaRule { heads, input, gates, fade_bias, fade_rates, state, output }));
        check(gpu, case, lists).await;
    }
}}
