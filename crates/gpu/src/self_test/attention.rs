//! The test of flash attention and of decode attention.

use std::ops::Range;

use half::f16;
use ocellus_plan::reference::attend;
use ocellus_plan::{Attend, Attention, BufferId, KvCache, Op, Result, Spans};

use super::Finding;
use super::probe::{CacheShape, Probe, compare};

/// Enough for several tiles of keys, and a part of one more.
const KEYS: u32 = 77;

/// The two lists of spans to run. Their keys are within the cache.
fn lists(probe: &Probe<'_>, op: &Attend) -> [Spans; 2] {
    let capacity = op.attention.cache.capacity;
    if op.window.is_some_and(|window| window < capacity) && capacity.is_multiple_of(KvCache::RING_UNIT) {
        // The window lies across the end of the ring.
        let rows = probe.rows_for(Op::Attend(*op), capacity - op.window.unwrap_or(0));
        return [(5, rows.min(capacity - 5)), (capacity + 5, rows)]
            .map(|(slot, rows)| probe.form.full_batch(slot).unwrap_or_else(|| Spans::causal(slot, rows)));
    }
    // One split of the keys, beside a row with two in a batch. Then there are three.
    let split_keys = probe.tuning.split_keys;
    let lengths = [if probe.states() > 1 { split_keys + 1 } else { KEYS.min(split_keys) }, 2 * split_keys + 5];
    if let [Some(few), Some(many)] = lengths.map(|keys| probe.form.full_batch(keys.min(capacity) - 1)) {
        return [few, many];
    }
    let rows = probe.rows_for(Op::Attend(*op), capacity);
    let keys = KEYS.min(capacity);
    // With two spans, the second one's rows and keys have to be looked for.
    let two = match op.window {
        Some(_) if rows > 1 => Spans::of_parts(0, [(1, true), (rows - 1, false)]),
        _ => Spans::seeing(0, 3, keys / 2..keys).then(rows, 0..keys),
    };
    [Spans::causal((capacity - rows).min(13), rows), two]
}

/// Keys or values. The heads of all states take their slots from one list, each from a place of its own.
struct Cached {
    buffer: BufferId,
    list: Vec<f32>,
    shape: CacheShape,
}

impl Cached {
    fn new(probe: &mut Probe<'_>, shape: CacheShape, slots: u32) -> Self {
        let all_heads = probe.states() * shape.heads;
        let halves: Vec<f16> = probe.values((slots + all_heads) * shape.size).into_iter().map(f16::from_f32).collect();
        let bits: Vec<u16> = halves.iter().map(|half| half.to_bits()).collect();
        let buffer = probe.cache(shape);
        let size = shape.size as usize;
        for head in 0..all_heads as usize {
            let offset = 2 * head as u64 * u64::from(shape.capacity) * size as u64;
            probe.write(buffer.at(offset), &bits[head * size..][..slots as usize * size]);
        }
        Self { buffer, list: halves.into_iter().map(f16::to_f32).collect(), shape }
    }

    fn of(&self, head: u32, slots: &Range<u32>) -> Vec<f32> {
        let size = self.shape.size as usize;
        let entry = |slot: u32| &self.list[(head + slot % self.shape.capacity) as usize * size..][..size];
        slots.clone().flat_map(entry).copied().collect()
    }
}

pub(super) async fn check(mut probe: Probe<'_>, op: &Attend) -> Result<Finding> {
    let Attention { heads, cache, .. } = op.attention;
    let lists = lists(&probe, op);
    let most_rows = lists[0].rows().max(lists[1].rows());
    let slots = lists.iter().flat_map(Spans::all).map(|span| span.keys.end).max().unwrap_or(1).min(cache.capacity);

    let shape = CacheShape { heads: heads.kv, size: heads.size, capacity: cache.capacity };
    let [keys, values] = [(); 2].map(|()| Cached::new(&mut probe, shape, slots));
    // Large enough that a few keys have most of the weight, and the output is not a mean near 0.
    let queries: Vec<f32> = probe.values(most_rows * heads.query_width()).iter().map(|query| 12.0 * query).collect();
    let cache = KvCache { keys: keys.buffer, values: values.buffer, ..cache };
    let attention = Attention { heads, queries: probe.buffer(&queries), cache };
    let output = probe.zeros(most_rows * heads.query_width());
    let ready = probe.prepare(Op::Attend(Attend { attention, output, ..*op })).await?;

    for spans in &lists {
        ready.run(spans).await?;
        let actual = ready.read(output).await?;
        for span in spans.all() {
            // Every row and every head is looked at, but not every pair of them.
            let turns = span.rows.clone().cycle().zip((0..heads.query).cycle());
            for (row, head) in turns.take(span.rows.len().max(heads.query as usize)) {
                let at = ((row * heads.query + head) * heads.size) as usize;
                let kv_head = span.state * heads.kv + head / (heads.query / heads.kv);
                let seen = span.keys_within(row, op.window);
                let query = &queries[at..][..heads.size as usize];
                let expected = attend(query, &keys.of(kv_head, &seen), &values.of(kv_head, &seen));
                if let Err(fault) = compare("a head's output", &actual[at..], &expected) {
                    return Ok(Err(format!("in row {row} and head {head}, {fault}")));
                }
            }
        }
    }
    Ok(Ok(()))
}
