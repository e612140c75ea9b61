//! Flash attention and split decode attention.

use half::f16;
use ocellus_gpu::*;

use crate::case::{Case, dot, offered, tunings, widen};

/// Runs one attention. Cache slots past the span hold NaN.
async fn check(gpu: &Gpu, tuning: Tuning, heads: Heads, mask: Mask, span: Span, capacity: u32) {
    let case = Case::new(tuning, span.rows == 1, u64::from(heads.size + span.position));
    check_case(gpu, case, heads, mask, span, capacity).await;
}

pub async fn check_case(gpu: &Gpu, mut case: Case, heads: Heads, mask: Mask, span: Span, capacity: u32) {
    let tuning = case.tuning;
    let length = match mask {
        Mask::Cross => span.keys,
        Mask::CrossRuns(rows) => span.rows / rows * span.keys,
        _ => span.position + span.rows,
    };
    let (size, length) = (heads.size as usize, length as usize);
    // Large enough for sharp peaks, so that the running maximum keeps changing.
    let queries: Vec<f32> = case.values(span.rows * heads.query_width()).iter().map(|x| 8.0 * x).collect();
    let [keys, values] = [(); 2].map(|()| {
        let all = case.values(capacity * heads.kv_width()).into_iter().enumerate();
        let unused = |at: usize| at / size % capacity as usize >= length;
        all.map(|(at, x)| if unused(at) { f32::NAN } else { f16::from_f32(x).to_f32() }).collect::<Vec<f32>>()
    });

    let mut expected = Vec::new();
    for (index, query) in (0..).zip(queries.chunks(size)) {
        let (row, kv_head) = (index / heads.query, index % heads.query / (heads.query / heads.kv));
        let visible = match mask {
            Mask::Causal => (span.position + row + 1) as usize,
            Mask::Padded if row >= span.keys => span.keys as usize,
            Mask::Tiles(_) | Mask::Runs | Mask::CrossRuns(_) => span.keys as usize,
            _ => length,
        };
        let first = match mask {
            Mask::Tiles(stride) => row / stride * stride,
            Mask::Runs => row / span.keys * span.keys,
            Mask::CrossRuns(rows) => row / rows * span.keys,
            _ => 0,
        };
        let (start, query) = ((kv_head * capacity + first) as usize * size, widen(query));
        let weights: Vec<f64> = keys[start..]
            .chunks(size)
            .take(visible)
            .map(|key| (dot(&query, key) / (size as f64).sqrt()).exp())
            .collect();
        let total: f64 = weights.iter().sum();
        let column = |at: usize| values[start + at..].iter().step_by(size).take(visible).copied().collect::<Vec<f32>>();
        expected.extend((0..size).map(|at| dot(&weights, &column(at)) / total));
    }

    let [keys, values] = [keys, values]
        .map(|all| case.input(&all.into_iter().map(|x| f16::from_f32(x).to_bits()).collect::<Vec<u16>>()));
    let attention = Attention { heads, mask, queries: case.input(&queries), cache: KvCache { keys, values, capacity } };
    let (partials, output) = (case.plan.attention_partials(tuning, heads), case.blank(expected.len() as u32));
    case.program.attend(&attention, partials, output);
    case.run(gpu, span).await.expect(output, &expected, &format!("{} {heads:?} {mask:?} {span:?}", tuning)).await;
}

async fn check_flash(gpu: &Gpu, mask: Mask, shapes: &[(u32, u32, u32)]) {
    let mut random = fastrand::Rng::with_seed(shapes.len() as u64);
    for tuning in tunings(gpu) {
        for &(query, kv, size) in shapes {
            for (rows, position) in [(2, 0), (64, 0), (random.u32(65..140), 0), (random.u32(3..70), random.u32(1..70))]
            {
                check(gpu, tuning, Heads { query, kv, size }, mask, Span::new(rows, position), 141).await;
            }
        }
    }
}

gpu_test! { fn causal_flash_attention_matches(gpu) {
    check_flash(gpu, Mask::Causal, &[(3, 1, 8), (4, 2, 64), (2, 2, 128)]).await;
}}

gpu_test! { fn bidirectional_flash_attention_matches(gpu) {
    check_flash(gpu, Mask::Bidirectional, &[(4, 2, 24), (2, 2, 72), (1, 1, 80), (1, 1, 104)]).await;
}}

gpu_test! { fn teams_of_every_shape_swap_scores_through_subgroups_and_through_memory(gpu) {
    let changes = ["flash_thread_rows=4", "flash_thread_rows=1,flash_tile=8", "subgroups=1,flash_thread_rows=1,flash_tile=128"];
    for tuning in changes.into_iter().filter_map(|changes| offered(gpu, changes)) {
        for size in [40, 96] {
            check(gpu, tuning, Heads { query: 2, kv: 1, size }, Mask::Causal, Span::new(133, 7), 141).await;
        }
    }
}}

gpu_test! { fn decode_attention_matches_with_one_split_and_with_many(gpu) {
    let mut random = fastrand::Rng::with_seed(7);
    for tuning in tunings(gpu) {
        for (query, kv, size) in [(9, 3, 64), (2, 2, 72), (7, 1, 80), (2, 1, 128), (12, 1, 8)] {
            for position in [0, random.u32(1..127), 127, 128, 512, random.u32(513..2000), random.u32(4100..4500)] {
                check(gpu, tuning, Heads { query, kv, size }, Mask::Causal, Span::new(1, position), 4501).await;
            }
        }
    }
}}

gpu_test! { fn cross_padded_and_tiled_attention_match(gpu) {
    let heads = Heads { query: 4, kv: 2, size: 16 };
    for tuning in tunings(gpu) {
        for (rows, keys) in [(1, 3), (1, 700), (2, 1), (67, 13), (90, 333)] {
            check(gpu, tuning, heads, Mask::Cross, Span { rows, position: 900, keys }, 701).await;
        }
        for (rows, keys) in [(70, 1), (70, 65), (133, 20), (64, 64)] {
            check(gpu, tuning, heads, Mask::Padded, Span { rows, position: 0, keys }, 701).await;
        }
        for tiles in [1, 3] {
            check(gpu, tuning, heads, Mask::Tiles(68), Span { rows: 68 * tiles, position: 0, keys: 65 }, 701).await;
            for keys in [5, 133] {
                check(gpu, tuning, heads, Mask::Runs, Span { rows: keys * tiles, position: 0, keys }, 701).await;
                check(gpu, tuning, heads, Mask::CrossRuns(9), Span { rows: 9 * tiles, position: 0, keys }, 701).await;
            }
        }
    }
}}
