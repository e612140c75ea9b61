//! The tests of the kernels that rotate and store an attention's heads.

use ocellus_plan::reference::{normalize_heads, rotate};
use ocellus_plan::{Attention, BufferId, KvCache, Op, PrepareHeads, Result, Spans};

use super::Finding;
use super::probe::{CacheShape, Probe, compare};

pub(super) async fn check_prepare(mut probe: Probe<'_>, op: &PrepareHeads) -> Result<Finding> {
    let Attention { heads, cache, .. } = op.attention;
    let rows = probe.rows_for(Op::PrepareHeads(*op), cache.capacity);
    // Each head has a size of its own, so that a sum over the wrong threads shows.
    let mut input = probe.values(rows * op.input_width);
    for (head, values) in input.chunks_mut(heads.size as usize).enumerate() {
        values.iter_mut().for_each(|value| *value *= (1 + head % 7) as f32);
    }
    let gains = [(); 2].map(|()| probe.values(heads.size));
    let normalized = input.chunks(op.input_width as usize).map(|row| {
        // Without keys and values in the row, the cache keeps its zeros.
        let mut row = normalize_heads(op, row, &gains);
        row.resize(heads.qkv_width() as usize, 0.0);
        row
    });

    let (query_gain, key_gain) = (probe.buffer(&gains[0]), op.key_gain.map(|_| probe.buffer(&gains[1])));
    let own = PrepareHeads { input: probe.buffer(&input), query_gain, key_gain, ..*op };
    let storing = |attention, rotations| Op::PrepareHeads(PrepareHeads { attention, rotations, ..own });
    let spans = probe.spans(rows, cache.capacity);
    check_storing(probe, &spans, (op.attention, op.rotations), normalized.collect(), storing).await
}

/// `storing` makes an operation that should rotate these `rows` of queries, keys and values, and store them. It is given
/// operands like the model's own.
pub(super) async fn check_storing(
    mut probe: Probe<'_>,
    spans: &Spans,
    (like, like_rotations): (Attention, Option<BufferId>),
    mut rows: Vec<Vec<f64>>,
    storing: impl FnOnce(Attention, Option<BufferId>) -> Op,
) -> Result<Finding> {
    let heads = like.heads;
    let shape = CacheShape { heads: heads.kv, size: heads.size, capacity: like.cache.capacity };
    // The kernel takes any two numbers for a cosine and a sine.
    let table = probe.values(spans.rows() * heads.size);
    let rotations = like_rotations.map(|_| probe.buffer(&table));
    let cache = KvCache { keys: probe.cache(shape), values: probe.cache(shape), ..like.cache };
    let attention = Attention { queries: probe.zeros(spans.rows() * heads.query_width()), cache, ..like };
    let ready = probe.prepare(storing(attention, rotations)).await?;
    ready.run(spans).await?;

    let keys_start = heads.query_width() as usize;
    let values_start = keys_start + heads.kv_width() as usize;
    if rotations.is_some() {
        for (row, turns) in rows.iter_mut().zip(table.chunks(heads.size as usize)) {
            rotate(&mut row[..values_start], turns);
        }
    }
    let results = [
        ("the queries", ready.read(attention.queries).await?, 0..keys_start),
        ("the keys", ready.read_cache(cache.keys, shape, spans).await?, keys_start..values_start),
        ("the values", ready.read_cache(cache.values, shape, spans).await?, values_start..rows[0].len()),
    ];
    Ok(results.into_iter().try_for_each(|(what, actual, columns)| {
        let expected: Vec<f64> = rows.iter().flat_map(|row| &row[columns.clone()]).copied().collect();
        compare(what, &actual, &expected)
    }))
}
