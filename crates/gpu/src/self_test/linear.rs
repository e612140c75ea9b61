//! The test of mat-vec and matmul, with what is fused into them.

use super::Finding;
use super::probe::{CacheShape, Probe, compare, dot};
use crate::ops::{Multiply, Op, Operands};
use crate::{Activation, Attention, BufferId, Epilogue, Heads, KvCache, Linear, Norm, Result, Segment, Span};

/// The input repeats this many rows. It is odd, and differs from the period of the weights.
const DISTINCT_ROWS: usize = 5;

/// A layer on made-up values, still without its store.
struct Layer {
    op: Multiply,
    rows: usize,
    /// The outputs of each distinct input row, padded to whole quads.
    products: Vec<Vec<f32>>,
}

pub(super) async fn check(mut probe: Probe<'_>, op: &Multiply) -> Result<Finding> {
    let slots = match op.store {
        Epilogue::Qkv { attention: Attention { cache, .. }, .. }
        | Epilogue::Keys(_, cache)
        | Epilogue::Values(_, cache) => cache.capacity,
        _ => u32::MAX,
    };
    let widest_row = 4 * u64::from(op.linear.matrix.width.max(op.linear.matrix.rows));
    let fitting = (probe.plan.binding_limit() / widest_row).min(slots.into());
    let rows = probe.rows_for(Op::Multiply(op.clone()), fitting as u32);
    let layer = Layer::new(&mut probe, op, rows);
    let span = Span::new(rows, (slots - rows).min(5));
    match op.store {
        Epilogue::Qkv { attention, rotations } => layer.check_qkv(probe, span, attention, rotations.is_some()).await,
        Epilogue::Keys(heads, cache) | Epilogue::Values(heads, cache) => {
            layer.check_cached(probe, span, heads, cache).await
        }
        _ => layer.check_rows(probe, span).await,
    }
}

impl Layer {
    fn new(probe: &mut Probe<'_>, op: &Multiply, rows: u32) -> Self {
        let Linear { matrix, bias } = &op.linear;
        // With this size half of the scales are subnormal halves, which some drivers flush. Weights that become
        // halves themselves are made larger, as real ones are.
        let stays_wide =
            |segment: &Segment| segment.format.is_integer() && probe.program.operands(segment.format) != Operands::F16;
        let least_bits = matrix.segments.iter().map(|segment| segment.format.bits()).min().unwrap_or(8);
        let size = if matrix.segments.iter().all(stays_wide) { 2f32.powi(least_bits as i32 - 14) } else { 0.125 };
        let (matrix, weights) = probe.matrix(matrix, size);

        // A power of two that brings the outputs to about 1.
        let input_size = (4.0 / size / (matrix.width as f32).sqrt()).log2().round().exp2();
        let inputs: Vec<Vec<f32>> = (0..DISTINCT_ROWS).map(|_| exact_row(probe, matrix.width, input_size)).collect();
        let gain: Vec<f32> = probe.values(matrix.width).iter().map(|gain| gain * input_size).collect();
        let biases = probe.values(matrix.rows.next_multiple_of(4));

        let products = inputs.iter().map(|input| {
            let input = op.norm.map_or_else(|| input.clone(), |norm| super::rows::normalize(input, &gain, None, norm));
            let mut outputs: Vec<f32> = Vec::new();
            for (segment, distinct) in matrix.segments.iter().zip(&weights) {
                let products: Vec<f32> = distinct.iter().map(|weights| dot(&input, weights)).collect();
                outputs.extend(products.iter().cycle().take(4 * segment.quads() as usize));
            }
            outputs.iter().zip(&biases).map(|(output, term)| output + bias.map_or(0.0, |_| *term)).collect()
        });
        let products = products.collect();

        let all_inputs: Vec<f32> = inputs.iter().cycle().take(rows as usize).flatten().copied().collect();
        let op = Multiply {
            input: probe.buffer(&all_inputs),
            norm: op.norm.map(|norm| Norm { gain: probe.buffer(&gain), ..norm }),
            linear: Linear { matrix, bias: bias.map(|_| probe.buffer(&biases)) },
            store: op.store,
        };
        Self { op, rows: rows as usize, products }
    }

    /// The outputs of each row.
    fn outputs(&self) -> impl Iterator<Item = &[f32]> {
        self.products.iter().map(Vec::as_slice).cycle().take(self.rows)
    }

    fn storing(&self, store: Epilogue) -> Op {
        Op::Multiply(Multiply { store, ..self.op.clone() })
    }

    async fn check_rows(mut self, mut probe: Probe<'_>, span: Span) -> Result<Finding> {
        /// What the output holds beforehand.
        const BEFORE: f32 = 0.75;
        let gain = probe.values(self.products[0].len() as u32);
        for row in &mut self.products {
            *row = match self.op.store {
                Epilogue::Write(activation, _) => row.iter().map(|&x| activate(activation, x)).collect(),
                Epilogue::Gated(activation, _) => {
                    row.chunks(2).map(|pair| activate(activation, pair[0]) * pair[1]).collect()
                }
                Epilogue::AddScaled(..) => row.iter().zip(&gain).map(|(x, gain)| BEFORE + x * gain).collect(),
                _ => row.iter().map(|x| BEFORE + x).collect(),
            };
        }
        let output = probe.buffer(&vec![BEFORE; self.rows * self.products[0].len()]);
        let store = match self.op.store {
            Epilogue::Write(activation, _) => Epilogue::Write(activation, output),
            Epilogue::Gated(activation, _) => Epilogue::Gated(activation, output),
            Epilogue::AddScaled(..) => Epilogue::AddScaled(output, probe.buffer(&gain)),
            _ => Epilogue::Add(output),
        };
        let ready = probe.prepare(self.storing(store)).await?;
        ready.run(span);
        Ok(compare("the output", &ready.read(output).await?, self.outputs().flatten().copied()))
    }

    async fn check_cached(self, mut probe: Probe<'_>, span: Span, heads: Heads, like: KvCache) -> Result<Finding> {
        let shape = CacheShape { heads: heads.kv, size: heads.size, capacity: like.capacity };
        let keys = probe.zeros(shape.words());
        // Keys and values take the same kernel.
        let ready = probe.prepare(self.storing(Epilogue::Keys(heads, KvCache { keys, ..like }))).await?;
        ready.run(span);
        let cached = ready.read_cache(keys, shape, span.position..span.position + span.rows).await?;
        Ok(compare("the cache", &cached, self.outputs().flatten().copied()))
    }

    async fn check_qkv(self, mut probe: Probe<'_>, span: Span, like: Attention, rotary: bool) -> Result<Finding> {
        let heads = like.heads;
        let shape = CacheShape { heads: heads.kv, size: heads.size, capacity: like.cache.capacity };
        let slots = span.position..span.position + span.rows;
        // The kernel takes any two numbers for a cosine and a sine.
        let table = probe.values(slots.end * heads.size);
        let rotations: Option<BufferId> = rotary.then(|| probe.buffer(&table));
        let cache = KvCache { keys: probe.zeros(shape.words()), values: probe.zeros(shape.words()), ..like.cache };
        let attention = Attention { queries: probe.zeros(span.rows * heads.query_width()), cache, ..like };
        let ready = probe.prepare(self.storing(Epilogue::Qkv { attention, rotations })).await?;
        ready.run(span);

        let keys_start = heads.query_width() as usize;
        let values_start = keys_start + heads.kv_width() as usize;
        let mut rows: Vec<Vec<f32>> = self.outputs().map(<[f32]>::to_vec).collect();
        if rotary {
            for (row, turns) in rows.iter_mut().zip(table.chunks(heads.size as usize).skip(span.position as usize)) {
                for (pair, turn) in row[..values_start].chunks_mut(2).zip(turns.chunks(2).cycle()) {
                    (pair[0], pair[1]) = (pair[0] * turn[0] - pair[1] * turn[1], pair[1] * turn[0] + pair[0] * turn[1]);
                }
            }
        }
        let results = [
            ("the queries", ready.read(attention.queries).await?, 0..keys_start),
            ("the keys", ready.read_cache(cache.keys, shape, slots.clone()).await?, keys_start..values_start),
            ("the values", ready.read_cache(cache.values, shape, slots).await?, values_start..rows[0].len()),
        ];
        Ok(results.into_iter().try_for_each(|(what, actual, columns)| {
            compare(what, &actual, rows.iter().flat_map(|row| &row[columns.clone()]).copied())
        }))
    }
}

/// Values of up to about `size` that both int8 and f16 hold exactly: each block reaches 127 steps of a power of two.
fn exact_row(probe: &mut Probe<'_>, width: u32, size: f32) -> Vec<f32> {
    let value = |column: u32| {
        let level = if column.is_multiple_of(32) { 127 } else { probe.random.i8(-127..=127) };
        f32::from(level) * size / (128 << (column / 32 % 2)) as f32
    };
    (0..width).map(value).collect()
}

fn activate(activation: Activation, x: f32) -> f32 {
    let sigmoid = |x: f32| 1.0 / (1.0 + (-x).exp());
    match activation {
        Activation::Identity => x,
        Activation::Silu => x * sigmoid(x),
        Activation::QuickGelu => x * sigmoid(1.702 * x),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erff(x * std::f32::consts::FRAC_1_SQRT_2)),
        Activation::GeluTanh => x * sigmoid(1.595_769 * (x + 0.044_715 * x * x * x)),
    }
}
