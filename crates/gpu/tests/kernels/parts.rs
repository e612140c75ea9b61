//! Runs that are cut into submissions, and dispatches that are cut into pieces.

use ocellus_gpu::*;

use crate::attention::check_case;
use crate::case::{Case, offered};

/// Two layers that add to the same output, so a piece that runs twice shows as well as one that is left out.
/// Gives the output, and the submissions and dispatches of the run.
async fn two_layers(gpu: &Gpu, tuning: Tuning, rows: u32, submission_work: u64) -> (Vec<f32>, [u64; 2]) {
    let (mut case, width, outputs) = (Case::new(tuning, rows == 1, 1), 64, 332);
    case.submission_work = submission_work;
    let values = case.values(rows * width);
    let (input, output) = (case.input(&values), case.output(&vec![0f32; (rows * outputs) as usize]));
    for _ in 0..2 {
        let linear = Linear { matrix: case.matrix(Format::Q8, outputs, width).0, bias: None };
        case.program.linear(input, &linear, Epilogue::Add(output));
    }
    let before = gpu.counters();
    let outcome = case.run(gpu, Span::new(rows, 0)).await;
    let after = gpu.counters();
    assert_eq!(after.multiply_adds - before.multiply_adds, u64::from(2 * rows * width * outputs));
    let counts = [after.submits - before.submits, after.dispatches - before.dispatches];
    (outcome.read(output, (rows * outputs) as usize).await, counts)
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
        for (mask, span) in [(Mask::Causal, Span::new(200, 9)), (Mask::Runs, Span { rows: 266, position: 0, keys: 133 })] {
            for limit in [1 << 20, 1] {
                let (mut case, before) = (Case::new(tuning, false, 2), gpu.counters().dispatches);
                case.submission_work = limit;
                check_case(gpu, case, heads, mask, span, 701).await;
                assert!(gpu.counters().dispatches - before >= 3);
            }
        }
    }
}}
