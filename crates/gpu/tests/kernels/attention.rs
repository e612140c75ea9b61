//! Flash attention and split decode attention.

use std::collections::HashSet;
use std::rc::Rc;

use half::f16;
use ocellus_gpu::*;
use ocellus_plan::*;

use crate::case::{Case, offered, tunings};

async fn check(gpu: &Rc<Gpu>, tuning: Tuning, heads: Heads, spans: Spans, capacity: u32) {
    let form = if spans.rows() == 1 { Form::Step } else { Form::Rows };
    let case = Case::new(tuning, form, u64::from(heads.size + spans.position()));
    check_case(gpu, case, heads, spans, capacity).await;
}

pub async fn check_case(gpu: &Rc<Gpu>, case: Case, heads: Heads, spans: Spans, capacity: u32) {
    check_within(gpu, case, heads, spans, capacity, None).await;
}

/// Runs one attention. The cache slots that no row sees hold NaN.
async fn check_within(gpu: &Rc<Gpu>, mut case: Case, heads: Heads, spans: Spans, capacity: u32, window: Option<u32>) {
    let seen_by = |span: &Span| span.keys_within(span.rows.start, window).start..span.keys.end;
    let seen: HashSet<u32> = spans.all().iter().flat_map(seen_by).map(|slot| slot % capacity).collect();
    // Large enough for sharp peaks, so that the running maximum keeps changing.
    let queries: Vec<f32> = case.values(spans.rows() * heads.query_width()).iter().map(|x| 8.0 * x).collect();
    let [keys, values] = [(); 2].map(|()| {
        let is_seen = |at: u32| seen.contains(&(at / heads.size % capacity));
        let half = |(at, x)| f16::from_f32(if is_seen(at) { x } else { f32::NAN }).to_bits();
        let halves: Vec<u16> = (0..).zip(case.values(capacity * heads.kv_width())).map(half).collect();
        case.input(&halves)
    });
    let attention = Attention { heads, queries: case.input(&queries), cache: KvCache { keys, values, capacity } };
    let output = case.blank(queries.len() as u32);
    case.program.record(Op::Attend(Attend { attention, window, output }));
    case.check(gpu, spans, &format!("{heads:?}")).await;
}

/// `spans_of` takes a position and a number of rows.
async fn check_flash(gpu: &Rc<Gpu>, spans_of: fn(u32, u32) -> Spans, shapes: &[(u32, u32, u32)]) {
    let mut random = fastrand::Rng::with_seed(shapes.len() as u64);
    for tuning in tunings(gpu) {
        for &(query, kv, size) in shapes {
            for (rows, position) in [(2, 0), (64, 0), (random.u32(65..140), 0), (random.u32(3..70), random.u32(1..70))]
            {
                check(gpu, tuning, Heads { query, kv, size }, spans_of(position, rows), 141).await;
            }
        }
    }
}

gpu_test! { fn causal_flash_attention_matches(gpu) {
    check_flash(gpu, Spans::causal, &[(3, 1, 8), (4, 2, 64), (2, 2, 128)]).await;
}}

gpu_test! { fn bidirectional_flash_attention_matches(gpu) {
    check_flash(gpu, |position, rows| Spans::seeing(position, rows, 0..position + rows), &[(4, 2, 24), (2, 2, 72), (1, 1, 80), (1, 1, 104)]).await;
}}

gpu_test! { fn teams_of_every_shape_swap_scores_through_subgroups_and_through_memory(gpu) {
    let changes = ["flash_thread_rows=4", "flash_thread_rows=1,flash_tile=8", "subgroups=1,flash_thread_rows=1,flash_tile=128"];
    for tuning in changes.into_iter().filter_map(|changes| offered(gpu, changes)) {
        for size in [40, 96] {
            check(gpu, tuning, Heads { query: 2, kv: 1, size }, Spans::causal(7, 133), 141).await;
        }
    }
}}

gpu_test! { fn decode_attention_matches_with_one_split_and_with_many(gpu) {
    let mut random = fastrand::Rng::with_seed(7);
    for tuning in tunings(gpu) {
        for (query, kv, size) in [(9, 3, 64), (2, 2, 72), (7, 1, 80), (2, 1, 128), (12, 1, 8)] {
            for position in [0, random.u32(1..127), 127, 128, 512, random.u32(513..2000), random.u32(4100..4500)] {
                check(gpu, tuning, Heads { query, kv, size }, Spans::causal(position, 1), 4501).await;
            }
        }
    }
}}

gpu_test! { fn rows_see_other_keys_than_their_own_and_tiles_see_only_theirs(gpu) {
    let heads = Heads { query: 4, kv: 2, size: 16 };
    for tuning in tunings(gpu) {
        for (rows, keys) in [(1, 0..3), (1, 0..700), (1, 150..690), (2, 0..1), (67, 0..13), (90, 7..333)] {
            check(gpu, tuning, heads, Spans::seeing(900, rows, keys), 701).await;
        }
        for (real, padding) in [(1, 69), (65, 5), (20, 113), (64, 1)] {
            check(gpu, tuning, heads, Spans::seeing(0, real, 0..real + padding).then(padding, 0..real), 701).await;
        }
        for count in [1, 3] {
            for (rows, keys, key_stride) in [(68, 65, 68), (5, 5, 5), (133, 133, 133), (9, 5, 5), (9, 133, 133)] {
                check(gpu, tuning, heads, Spans::tiles(count, rows, keys, key_stride), 701).await;
            }
        }
    }
}}

gpu_test! { fn a_full_list_of_unequal_spans_matches(gpu) {
    let mut random = fastrand::Rng::with_seed(16);
    for tuning in tunings(gpu) {
        let mut spans = Spans::causal(random.u32(..50), random.u32(65..140));
        for _ in 1..Spans::MOST {
            let first_key = random.u32(..600);
            spans = spans.then(random.u32(1..100), first_key..first_key + random.u32(1..100));
        }
        check(gpu, tuning, Heads { query: 4, kv: 2, size: 16 }, spans, 701).await;
    }
}}

gpu_test! { fn a_window_hides_the_past_also_in_a_ring_and_with_large_heads(gpu) {
    for tuning in tunings(gpu) {
        for (size, window) in [(16, 1), (256, 40), (512, 140)] {
            let parts = Spans::of_parts(750, [(9, true), (30, false), (70, true)]);
            for spans in [Spans::causal(3, 1), Spans::causal(800, 1), Spans::causal(0, 70), parts] {
                let case = Case::new(tuning, if spans.rows() == 1 { Form::Step } else { Form::Rows }, size.into());
                check_within(gpu, case, Heads { query: 2, kv: 1, size }, spans, 256, Some(window)).await;
            }
        }
    }
}}
