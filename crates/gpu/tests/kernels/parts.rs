//! Runs that are cut into submissions, and dispatches that are cut into pieces.

use std::cell::Cell;
use std::rc::Rc;

use ocellus_formats::Dtype;
use ocellus_gpu::*;
use ocellus_plan::*;

use crate::attention::check_case;
use crate::case::{Case, Loaded, offered};

const WIDTH: u32 = 64;
const OUTPUTS: u32 = 332;

/// Two layers that add to the same output, so a piece that runs twice shows as well as one that is left out.
async fn load_two_layers(gpu: &Rc<Gpu>, tuning: Tuning, rows: u32, submission_work: u64) -> (Loaded, BufferId) {
    let mut case = Case::new(tuning, if rows == 1 { Form::Step } else { Form::Rows }, 1);
    case.submission_work = submission_work;
    let input = case.random_input(rows * WIDTH);
    let output = case.output(&vec![0.0; (rows * OUTPUTS) as usize]);
    for _ in 0..2 {
        let linear = case.linear(Dtype::Q8_0, OUTPUTS, WIDTH);
        case.program.linear(input, &linear, Epilogue::add(output));
    }
    (case.load(gpu).await, output)
}

/// Gives the output of those layers, and the submissions and dispatches of their run.
async fn two_layers(gpu: &Rc<Gpu>, tuning: Tuning, rows: u32, submission_work: u64) -> (Vec<f32>, [u64; 2]) {
    let (loaded, output) = load_two_layers(gpu, tuning, rows, submission_work).await;
    let before = gpu.counters();
    loaded.run(vec![Spans::plain(rows)]).await;
    let after = gpu.counters();
    assert_eq!(after.multiply_adds - before.multiply_adds, u64::from(2 * rows * WIDTH * OUTPUTS));
    let counts = [after.submits - before.submits, after.dispatches - before.dispatches];
    (loaded.gpu.read(output.at(0), (rows * OUTPUTS) as usize).await.unwrap(), counts)
}

gpu_test! { fn a_matmul_in_pieces_gives_the_same_bits_and_no_submission_passes_the_limit(gpu) {
    const LAYER: u64 = 300 * 64 * 332;
    for tuning in Tuning::ALL.into_iter().chain(["int8=1", "matrices=1"].into_iter().filter_map(|changes| offered(gpu, changes))) {
        let (whole, [submits, _]) = two_layers(gpu, tuning, 300, 2 * LAYER).await;
        assert_eq!(submits, 1);
        // The cut comes before the second layer; then each is cut into rows of workgroups, and then those are cut too.
        for limit in [2 * LAYER - 1, LAYER / 2, LAYER / 20] {
            let (cut, [submits, _]) = two_layers(gpu, tuning, 300, limit).await;
            assert!(cut == whole, "{tuning} within {limit}");
            let least = (2 * LAYER).div_ceil(limit);
            assert!((least..=2 * least).contains(&submits), "{tuning}: {submits} submissions within {limit}");
        }
    }
}}

gpu_test! { fn a_decode_step_is_cut_between_its_dispatches(gpu) {
    let (whole, counts) = two_layers(gpu, gpu.tuning(), 1, u64::MAX).await;
    assert_eq!(counts, [1, 2]);
    assert_eq!(two_layers(gpu, gpu.tuning(), 1, 100).await, (whole, [2, 2]));
}}

gpu_test! { fn attention_in_pieces_matches(gpu) {
    let heads = Heads { query: 4, kv: 2, size: 16 };
    for tuning in Tuning::ALL {
        for spans in [Spans::causal(9, 200), Spans::tiles(2, 133, 133, 133)] {
            for limit in [1 << 20, 1] {
                let (mut case, before) = (Case::new(tuning, Form::Rows, 2), gpu.counters().dispatches);
                case.submission_work = limit;
                check_case(gpu, case, heads, spans.clone(), 701).await;
                assert!(gpu.counters().dispatches - before >= 3);
            }
        }
    }
}}

gpu_test! { fn a_run_that_is_stopped_among_its_pieces_sends_no_more_and_the_next_is_whole(gpu) {
    let (loaded, output) = load_two_layers(gpu, Tuning::HARDWARE, 300, 1 << 18).await;
    let run = Command::Run(loaded.program, vec![Spans::plain(300)]);
    let asked = Cell::new(0);
    let before = gpu.counters().submits;
    let outcome = loaded.gpu.submit(std::slice::from_ref(&run), &|| asked.replace(asked.get() + 1) < 3).await;
    assert!(matches!(outcome, Err(Error::Stopped)));
    assert_eq!(gpu.counters().submits - before, 3);

    loaded.submit(&[Command::Clear(output.at(0), u64::from(4 * 300 * OUTPUTS)), run]).await;
    loaded.compare("after a stop").await;
}}

gpu_test! { fn each_operation_and_each_run_of_one_call_gets_its_own_spans(gpu) {
    let mut case = Case::new(gpu.tuning(), Form::Rows, 3);
    let input = case.random_input(9 * WIDTH);
    let [first, second] = [(); 2].map(|()| case.output(&[0.0; 9 * WIDTH as usize]));
    case.program.add(WIDTH, input, first);
    case.program.list = List(1);
    let norm = Norm { gain: input, bias: None, epsilon: 0.01 };
    case.program.norm(&norm, WIDTH, first, second);
    let loaded = case.load(gpu).await;
    let runs = [[2, 7], [9, 1], [4, 1]].map(|rows| Command::Run(loaded.program, rows.map(Spans::plain).into()));
    loaded.submit(&runs).await;
    loaded.compare("two lists").await;
}}
