//! The test of flash attention and of decode attention.

use std::ops::Range;

use half::f16;

use super::Finding;
use super::probe::{CacheShape, Probe, compare, dot};
use crate::ops::{Attend, Op};
use crate::{Attention, BufferId, KvCache, Mask, Result, Span};

/// Enough for several tiles of keys, and a part of one more.
const KEYS: u32 = 77;

/// The spans to run. Each one's keys are within the cache.
fn spans(probe: &Probe<'_>, op: &Attend) -> Vec<Span> {
    let Attention { mask, cache: KvCache { capacity, .. }, .. } = op.attention;
    if probe.program.single_row {
        // One split of the keys, and then three.
        let lengths = [KEYS.min(probe.program.tuning.split_keys), 2 * probe.program.tuning.split_keys + 5];
        return lengths.map(|keys| keys.min(capacity)).map(|keys| Span { rows: 1, position: keys - 1, keys }).to_vec();
    }
    let rows = probe.rows_for(Op::Attend(*op), capacity);
    // Two tiles where there is room, so that the second one's keys are looked for.
    let tiles = |slots: u32| (capacity / slots).clamp(1, 2);
    let keys = KEYS.min(capacity);
    vec![match mask {
        Mask::Causal | Mask::Bidirectional => Span::new(rows, (capacity - rows).min(13)),
        Mask::Cross => Span { rows, position: 0, keys },
        Mask::Padded => Span { rows, position: 0, keys: rows.div_ceil(2) },
        Mask::Tiles(stride) => Span { rows: tiles(stride) * stride, position: 0, keys: keys.min(stride) },
        Mask::Runs => Span { rows: tiles(rows) * rows, position: 0, keys: rows },
        Mask::CrossRuns(stride) => Span { rows: tiles(keys) * stride, position: 0, keys },
    }]
}

/// The slots that a row sees.
fn visible(mask: Mask, span: Span, row: u32) -> Range<u32> {
    let from = |first: u32| first..first + span.keys;
    match mask {
        Mask::Causal => 0..span.position + row + 1,
        Mask::Bidirectional => 0..span.position + span.rows,
        Mask::Padded if row < span.keys => 0..span.rows,
        Mask::Padded | Mask::Cross => from(0),
        Mask::Tiles(stride) => from(row / stride * stride),
        Mask::Runs => from(row / span.keys * span.keys),
        Mask::CrossRuns(stride) => from(row / stride * span.keys),
    }
}

/// Keys or values. All heads take their slots from one list, each from a place of its own.
struct Cached {
    buffer: BufferId,
    list: Vec<f32>,
    size: usize,
}

impl Cached {
    fn new(probe: &mut Probe<'_>, shape: CacheShape, slots: u32) -> Self {
        let halves: Vec<f16> =
            probe.values((slots + shape.heads) * shape.size).into_iter().map(f16::from_f32).collect();
        let bits: Vec<u16> = halves.iter().map(|half| half.to_bits()).collect();
        let buffer = probe.zeros(shape.words());
        let size = shape.size as usize;
        for head in 0..shape.heads as usize {
            let offset = 2 * head as u64 * u64::from(shape.capacity) * size as u64;
            probe.write(buffer, offset, &bits[head * size..][..slots as usize * size]);
        }
        Self { buffer, list: halves.into_iter().map(f16::to_f32).collect(), size }
    }

    fn of(&self, head: u32, slots: Range<u32>) -> impl Iterator<Item = &[f32]> {
        self.list.chunks(self.size).skip((head + slots.start) as usize).take(slots.len())
    }
}

fn attend<'a>(
    query: &[f32],
    keys: impl Iterator<Item = &'a [f32]>,
    values: impl Iterator<Item = &'a [f32]>,
) -> Vec<f32> {
    let weights: Vec<f32> = keys.map(|key| (dot(query, key) / (query.len() as f32).sqrt()).exp()).collect();
    let total: f32 = weights.iter().sum();
    let mut output = vec![0.0; query.len()];
    for (weight, value) in weights.iter().zip(values) {
        output.iter_mut().zip(value).for_each(|(sum, value)| *sum += weight / total * value);
    }
    output
}

pub(super) async fn check(mut probe: Probe<'_>, op: &Attend) -> Result<Finding> {
    let Attention { heads, mask, cache, .. } = op.attention;
    let spans = spans(&probe, op);
    let rows = spans[0].rows;
    let ends = spans.iter().flat_map(|&span| [0, rows - 1].map(|row| visible(mask, span, row).end));
    let slots = ends.max().unwrap_or(1);

    let shape = CacheShape { heads: heads.kv, size: heads.size, capacity: cache.capacity };
    let [keys, values] = [(); 2].map(|()| Cached::new(&mut probe, shape, slots));
    // Large enough that a few keys have most of the weight, and the output is not a mean near 0.
    let queries: Vec<f32> = probe.values(rows * heads.query_width()).iter().map(|query| 12.0 * query).collect();
    let cache = KvCache { keys: keys.buffer, values: values.buffer, ..cache };
    let attention = Attention { queries: probe.buffer(&queries), cache, ..op.attention };
    let partials = probe.plan.attention_partials(probe.program.tuning, heads);
    let output = probe.zeros(rows * heads.query_width());
    let ready = probe.prepare(Op::Attend(Attend { attention, partials, output })).await?;

    for span in spans {
        ready.run(span);
        let actual: Vec<f32> = ready.read(output).await?;
        // Every row and every head is looked at, but not every pair of them.
        for turn in 0..rows.max(heads.query) {
            let (row, head) = (turn % rows, turn % heads.query);
            let at = ((row * heads.query + head) * heads.size) as usize;
            let (kv_head, slots) = (head / (heads.query / heads.kv), visible(mask, span, row));
            let query = &queries[at..][..heads.size as usize];
            let expected = attend(query, keys.of(kv_head, slots.clone()), values.of(kv_head, slots));
            if let Err(fault) = compare("a head's output", &actual[at..], expected) {
                return Ok(Err(format!("in row {row} and head {head}, {fault}")));
            }
        }
    }
    Ok(Ok(()))
}
