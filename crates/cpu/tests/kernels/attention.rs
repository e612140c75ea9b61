//! Flash attention, and a decode step's.

use half::f16;
use ocellus_plan::*;

use crate::case::{Case, device, sets};

/// The slots that no span has among its keys hold NaN.
fn case(form: Form, heads: Heads, spans: &Spans, queries: &[f32]) -> Case {
    let mut case = Case::new(form, heads.size.into());
    let capacity = spans.all().iter().map(|span| span.keys.end).max().unwrap() + 3;
    let [keys, values] = [(); 2].map(|()| {
        let is_seen = |at: u32| spans.all().iter().any(|span| span.keys.contains(&(at / heads.size % capacity)));
        let half = |(at, value)| f16::from_f32(if is_seen(at) { value } else { f32::NAN }).to_bits();
        let halves: Vec<u16> = (0..).zip(case.values(capacity * heads.kv_width())).map(half).collect();
        case.input(&halves)
    });
    let attention = Attention { heads, queries: case.input(queries), cache: KvCache { keys, values, capacity } };
    let output = case.blank(queries.len() as u32);
    case.program.attend(attention, output);
    case
}

/// They are large enough for sharp peaks, so that the best score keeps changing.
fn queries(heads: Heads, rows: u32) -> Vec<f32> {
    Case::new(Form::Rows, rows.into()).values(rows * heads.query_width()).iter().map(|value| 8.0 * value).collect()
}

fn check(form: Form, (query, kv, size): (u32, u32, u32), spans: &Spans) {
    let heads = Heads { query, kv, size };
    case(form, heads, spans, &queries(heads, spans.rows())).check(spans, &format!("{heads:?}"));
}

#[test]
fn causal_flash_attention_matches() {
    for heads in [(3, 1, 8), (4, 2, 64), (1, 1, 128), (7, 1, 24)] {
        for (position, rows) in [(0, 1), (0, 67), (61, 5), (130, 33)] {
            check(Form::Rows, heads, &Spans::causal(position, rows));
        }
    }
}

#[test]
fn rows_see_other_keys_than_their_own_and_tiles_see_only_theirs() {
    let lists = [
        Spans::seeing(900, 2, 0..1),
        Spans::seeing(0, 50, 7..141),
        Spans::seeing(0, 20, 0..70).then(9, 0..20),
        Spans::tiles(3, 9, 65, 68),
        Spans::causal(3, 7).then(2, 4..4),
    ];
    for spans in lists {
        check(Form::Rows, (4, 2, 16), &spans);
    }
    check(Form::Rows, (1, 1, 72), &Spans::seeing(0, 101, 0..101));
}

#[test]
fn decode_attention_matches_with_one_split_and_with_many() {
    for heads in [(9, 3, 64), (2, 2, 72), (7, 1, 40), (2, 1, 128), (5, 1, 8)] {
        for position in [0, 5, 127, 128, 301] {
            check(Form::Step, heads, &Spans::causal(position, 1));
        }
    }
    check(Form::Step, (4, 2, 16), &Spans::seeing(900, 1, 150..690));
}

#[test]
fn a_row_gets_the_same_bits_alone_as_among_others() {
    let heads = Heads { query: 3, kv: 1, size: 16 };
    let all = queries(heads, 90);
    let width = heads.query_width() as usize;
    for set in sets() {
        let device = device(set, 1);
        let spans = Spans::causal(0, 90);
        let together = case(Form::Rows, heads, &spans, &all).run(&*device, &spans).remove(0);
        for row in [0, 30, 64, 89] {
            let own = row * width..(row + 1) * width;
            let alone = case(Form::Rows, heads, &spans, &all[own.clone()]).run(&*device, &Spans::causal(row as u32, 1));
            assert_eq!(alone[0][..width], together[own], "{set:?}, row {row}");
        }
    }
}

#[test]
fn a_window_hides_the_past_also_in_a_ring() {
    const RING: u32 = 256;
    for (size, window) in [(16, 1), (256, 40), (512, 130)] {
        let heads = Heads { query: 2, kv: 1, size };
        let lists = [
            Spans::causal(3, 1),
            Spans::causal(700, 1),
            Spans::causal(0, 120),
            Spans::of_parts(750, [(9, true), (30, false), (70, true)]),
        ];
        for spans in lists {
            let mut case = Case::new(if spans.rows() == 1 { Form::Step } else { Form::Rows }, size.into());
            let seen = (spans.position() + 1).saturating_sub(window)..spans.position() + spans.rows();
            let [keys, values] = [(); 2].map(|()| {
                let mut halves = vec![f16::NAN.to_bits(); (RING * size) as usize];
                for slot in seen.clone().map(|slot| slot % RING * size) {
                    (slot..)
                        .zip(case.values(size))
                        .for_each(|(at, value)| halves[at as usize] = f16::from_f32(value).to_bits());
                }
                case.input(&halves)
            });
            let queries = case.input(&queries(heads, spans.rows()));
            let attention = Attention { heads, queries, cache: KvCache { keys, values, capacity: RING } };
            let output = case.blank(spans.rows() * heads.query_width());
            case.program.record(Op::Attend(Attend { attention, window: Some(window), output }));
            case.check(&spans, &format!("a window of {window}"));
        }
    }
}
