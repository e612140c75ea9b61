//! The test of mat-vec and matmul, with what is fused into them.

use ocellus_plan::reference::{activate, dot, gate, normalize, widen};
use ocellus_plan::{
    Attention, Epilogue, Heads, KvCache, Linear, Multiply, Norm, NormFirst, Op, Result, Segment, Spans,
};

use super::Finding;
use super::heads::check_storing;
use super::probe::{CacheShape, Probe, compare};
use crate::lower::Operands;

/// The input repeats this many rows. It is odd, and differs from the period of the weights.
const DISTINCT_ROWS: usize = 5;

/// A layer on made-up values, still without its epilogue.
struct Layer {
    op: Multiply,
    rows: usize,
    /// The outputs of each distinct input row, padded to whole quads.
    products: Vec<Vec<f64>>,
}

pub(super) async fn check(mut probe: Probe<'_>, op: &Multiply) -> Result<Finding> {
    let slots = match op.epilogue {
        Epilogue::Qkv { attention: Attention { cache, .. }, .. }
        | Epilogue::Keys(_, cache)
        | Epilogue::Values(_, cache) => cache.capacity,
        _ => u32::MAX,
    };
    let widest_row = 4 * u64::from(op.linear.matrix.width.max(op.linear.matrix.rows));
    let fitting = probe.plan.rows_in_a_buffer(widest_row).min(slots);
    let rows = probe.rows_for(Op::Multiply(op.clone()), fitting);
    let layer = Layer::new(&mut probe, op, rows);
    let spans = &probe.spans(rows, slots);
    match op.epilogue {
        Epilogue::Qkv { attention, rotations } => {
            let storing = |attention, rotations| layer.ending_in(Epilogue::Qkv { attention, rotations });
            check_storing(probe, spans, (attention, rotations), layer.outputs(), storing).await
        }
        Epilogue::Keys(heads, cache) | Epilogue::Values(heads, cache) => {
            layer.check_cached(probe, spans, heads, cache).await
        }
        _ => layer.check_rows(probe, spans).await,
    }
}

impl Layer {
    fn new(probe: &mut Probe<'_>, op: &Multiply, rows: u32) -> Self {
        let Linear { matrix, bias } = &op.linear;
        // With this size half of the scales are subnormal halves, which some drivers flush. Weights that become
        // halves themselves are made larger, as real ones are.
        let stays_wide = |segment: &Segment| {
            !segment.dtype.is_float() && Operands::choose(&probe.tuning, probe.form, segment.dtype) != Operands::F16
        };
        let least_bits = matrix.segments.iter().map(|segment| segment.dtype.bits()).min().unwrap_or(8);
        let size = if matrix.segments.iter().all(stays_wide) { 2f32.powi(least_bits as i32 - 14) } else { 0.125 };
        let (matrix, weights) = probe.matrix(matrix, size);

        // A power of two that brings the outputs to about 1.
        let input_size = (4.0 / size / (matrix.width as f32).sqrt()).log2().round().exp2();
        let inputs: Vec<Vec<f32>> = (0..DISTINCT_ROWS).map(|_| exact_row(probe, matrix.width, input_size)).collect();
        let gain: Vec<f32> = probe.values(matrix.width).iter().map(|gain| gain * input_size).collect();
        let biases = probe.values(matrix.rows.next_multiple_of(4));

        let products = inputs.iter().map(|input| {
            let input = op.norm.map_or_else(|| widen(input), |first| normalize(input, &gain, None, first.norm.epsilon));
            let mut outputs: Vec<f64> = Vec::new();
            for (segment, distinct) in matrix.segments.iter().zip(&weights) {
                let products: Vec<f64> = distinct.iter().map(|weights| dot(&input, weights)).collect();
                outputs.extend(products.iter().cycle().take(4 * segment.quads() as usize));
            }
            outputs.iter().zip(&biases).map(|(output, term)| output + bias.map_or(0.0, |_| f64::from(*term))).collect()
        });
        let products = products.collect();

        let all_inputs: Vec<f32> = inputs.iter().cycle().take(rows as usize).flatten().copied().collect();
        let op = Multiply {
            input: probe.buffer(&all_inputs),
            norm: op.norm.map(|first| NormFirst { norm: Norm { gain: probe.buffer(&gain), ..first.norm }, ..first }),
            linear: Linear { matrix, bias: bias.map(|_| probe.buffer(&biases)) },
            epilogue: op.epilogue,
        };
        Self { op, rows: rows as usize, products }
    }

    /// The outputs of each row.
    fn outputs(&self) -> Vec<Vec<f64>> {
        self.products.iter().cycle().take(self.rows).cloned().collect()
    }

    fn ending_in(&self, epilogue: Epilogue) -> Op {
        Op::Multiply(Multiply { epilogue, ..self.op.clone() })
    }

    async fn check_rows(mut self, mut probe: Probe<'_>, spans: &Spans) -> Result<Finding> {
        /// What the output holds beforehand.
        const BEFORE: f32 = 0.75;
        let width = self.products[0].len();
        let is_scaled = matches!(self.op.epilogue, Epilogue::Add { gain: Some(_), .. });
        let gain = if is_scaled { probe.values(width as u32) } else { vec![1.0; width] };
        for row in &mut self.products {
            *row = match self.op.epilogue {
                Epilogue::Write(activation, _) => row.iter().map(|&x| activate(activation, x)).collect(),
                Epilogue::Gated(activation, _) => gate(activation, row),
                _ => row.iter().zip(&gain).map(|(x, &gain)| f64::from(BEFORE) + x * f64::from(gain)).collect(),
            };
        }
        let output = probe.buffer(&vec![BEFORE; self.rows * self.products[0].len()]);
        let epilogue = match self.op.epilogue {
            Epilogue::Write(activation, _) => Epilogue::Write(activation, output),
            Epilogue::Gated(activation, _) => Epilogue::Gated(activation, output),
            _ => Epilogue::Add { stream: output, gain: is_scaled.then(|| probe.buffer(&gain)) },
        };
        let ready = probe.prepare(self.ending_in(epilogue)).await?;
        ready.run(spans).await?;
        Ok(compare("the output", &ready.read(output).await?, &self.outputs().concat()))
    }

    async fn check_cached(self, mut probe: Probe<'_>, spans: &Spans, heads: Heads, like: KvCache) -> Result<Finding> {
        let shape = CacheShape { heads: heads.kv, size: heads.size, capacity: like.capacity };
        let keys = probe.cache(shape);
        // Keys and values take the same kernel.
        let ready = probe.prepare(self.ending_in(Epilogue::Keys(heads, KvCache { keys, ..like }))).await?;
        ready.run(spans).await?;
        let cached = ready.read_cache(keys, shape, spans).await?;
        Ok(compare("the cache", &cached, &self.outputs().concat()))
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
