//! The tests of the kernels that treat each row by itself.

use ocellus_plan::reference::{normalize, widen};
use ocellus_plan::{Columns, Embed, Function, Map, Norm, Normalize, Op, Result, Spans};

use super::Finding;
use super::probe::{CacheShape, Probe, compare};

pub(super) async fn check_embed(mut probe: Probe<'_>, op: &Embed) -> Result<Finding> {
    let width = op.table.width;
    let (table, weights) = probe.matrix(&op.table, 1.0);
    let gain = if op.gain.is_some() { probe.values(width) } else { vec![1.0; width as usize] };
    // The first and the last rows of each segment, and an id that leaves its row alone.
    let mut entries = vec![(u32::MAX, None)];
    for (segment, distinct) in table.segments.iter().zip(&weights) {
        let rows = (0..segment.rows.min(4)).chain([segment.rows - 1]);
        entries.extend(rows.map(|row| (segment.first_row + row, Some(&distinct[row as usize % distinct.len()]))));
    }
    let before = probe.values(entries.len() as u32 * width);
    let mut expected = widen(&before);
    let shares = if op.shares.is_some() { probe.values(entries.len() as u32) } else { vec![1.0; entries.len()] };
    for ((row, (_, weights)), share) in expected.chunks_mut(width as usize).zip(&entries).zip(&shares) {
        for ((value, weight), gain) in row.iter_mut().zip(weights.iter().copied().flatten()).zip(&gain) {
            *value = f64::from(weight * op.factor * gain * share) + if op.accumulate { *value } else { 0.0 };
        }
    }

    let ids = probe.buffer(&entries.iter().map(|(id, _)| *id).collect::<Vec<u32>>());
    let output = probe.buffer(&before);
    let gain = op.gain.map(|_| probe.buffer(&gain));
    let shares = op.shares.map(|_| probe.buffer(&shares));
    let ready = probe.prepare(Op::Embed(Embed { table, ids, gain, shares, output, ..*op })).await?;
    ready.run(&Spans::plain(entries.len() as u32)).await?;
    Ok(compare("the output", &ready.read(output).await?, &expected))
}

pub(super) async fn check_map(mut probe: Probe<'_>, op: &Map) -> Result<Finding> {
    let rows = probe.rows_for(Op::Map(*op), u32::MAX);
    let mut like = |columns: Columns| Columns { buffer: probe.random_buffer(rows * columns.row_width), ..columns };
    let output = like(op.output);
    let input = if op.input == op.output { output } else { like(op.input) };
    let function = match op.function {
        Function::Gain(_) => Function::Gain(probe.random_buffer(op.width)),
        Function::Clamp(_) => Function::Clamp([-0.3_f32, 0.6].map(|bound| probe.buffer(&[bound]))),
        function => function,
    };
    probe.check_whole(Op::Map(Map { input, function, output, ..*op }), rows, &[("the output", output.buffer)]).await
}

pub(super) async fn check_norm(mut probe: Probe<'_>, op: &Normalize) -> Result<Finding> {
    let Normalize { norm, parts, width, capacity, .. } = *op;
    let rows = probe.rows_for(Op::Normalize(*op), capacity.unwrap_or(u32::MAX));
    // Each part has a size and a mean of its own, so that a sum over the wrong threads shows.
    let mut input = probe.values(rows * parts * width);
    for (part, values) in input.chunks_mut(width as usize).enumerate() {
        values.iter_mut().for_each(|value| *value = *value * (1 + part % 7) as f32 + (part % 3) as f32);
    }
    let gain = probe.values(width);
    let bias = norm.bias.map(|_| probe.values(width));
    let normalized = |part| normalize(part, &gain, bias.as_deref(), norm.epsilon);
    let mut expected: Vec<f64> = input.chunks(width as usize).flat_map(normalized).collect();

    let cache = capacity.map(|capacity| CacheShape { heads: parts, size: width, capacity });
    let output = match cache {
        Some(shape) => probe.cache(shape),
        None => probe.zeros(rows * parts * width),
    };
    if op.accumulate {
        let before = probe.values(rows * parts * width);
        probe.write(output.at(0), &before);
        expected.iter_mut().zip(before).for_each(|(sum, before)| *sum += f64::from(before));
    }
    let norm = Norm { gain: probe.buffer(&gain), bias: bias.as_ref().map(|bias| probe.buffer(bias)), ..norm };
    let op = Normalize { norm, input: probe.buffer(&input), output, ..*op };
    let spans = probe.spans(rows, capacity.unwrap_or(u32::MAX));
    let ready = probe.prepare(Op::Normalize(op)).await?;
    ready.run(&spans).await?;
    let actual = match cache {
        Some(shape) => ready.read_cache(output, shape, &spans).await?,
        None => ready.read(output).await?,
    };
    Ok(compare("the output", &actual, &expected))
}
