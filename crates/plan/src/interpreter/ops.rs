//! What each operation computes.

use super::memory::{Cached, Memory};
use super::reference::{self, dot, widen};
use crate::{
    Attend, Attention, BufferId, Combine, Embed, Epilogue, Function, Heads, History, KvCache, Map, Multiply, Norm,
    Normalize, Op, PrepareHeads, Sample, Sampling, Spans,
};

impl Memory {
    pub fn run(&self, op: &Op, spans: &Spans) {
        match op {
            Op::Embed(op) => self.embed(op, spans),
            Op::Map(op) => self.map(op, spans),
            Op::Normalize(op) => self.normalize(op, spans),
            Op::Multiply(op) => self.multiply(op, spans),
            Op::PrepareHeads(op) => self.prepare_heads(op, spans),
            Op::Attend(op) => self.attend(op, spans),
            Op::Convolve(op) => spans.all().iter().for_each(|span| self.convolve(op, span)),
            Op::DeltaRule(op) => spans.all().iter().for_each(|span| self.delta_rule(op, span)),
            Op::Sample(op) => self.sample(op, spans),
        }
    }

    fn embed(&self, op: &Embed, spans: &Spans) {
        let ids: Vec<u32> = self.read(op.ids.at(0), spans.rows() as usize);
        for (row, id) in (0..).zip(ids) {
            let Some(weights) = self.weights(&op.table, id) else { continue };
            let share = op.shares.map_or(1.0, |shares| self.row(shares, row, 1)[0]);
            let mut values = self.scaled(widen(&weights), op.gain);
            values.iter_mut().for_each(|value| *value *= f64::from(share) * f64::from(op.factor));
            if op.accumulate { self.add_to_row(op.output, row, values) } else { self.set_row(op.output, row, &values) }
        }
    }

    fn map(&self, &Map { width, input, function, combine, output }: &Map, spans: &Spans) {
        let entry = |buffer, at: usize| f64::from(self.row(buffer, at as u32, 1)[0]);
        for row in 0..spans.rows() {
            let inputs = self.columns(input, row, width * function.terms());
            let mut outputs = self.columns(output, row, width);
            for (column, (&x, output)) in inputs.iter().zip(&mut outputs).enumerate() {
                let value = match function {
                    Function::Activate(activation) => reference::activate(activation, x),
                    Function::Times(factor) => x * f64::from(factor),
                    Function::Gain(gain) => x * entry(gain, column),
                    Function::Clamp([least, most]) => x.max(entry(least, 0)).min(entry(most, 0)),
                    Function::Cap(cap) => f64::from(cap) * (x / f64::from(cap)).tanh(),
                    Function::Mean(terms) => {
                        inputs[column..].iter().step_by(width as usize).sum::<f64>() / f64::from(terms)
                    }
                };
                *output = match combine {
                    Combine::Replace => value,
                    Combine::Add => *output + value,
                    Combine::Multiply => *output * value,
                };
            }
            self.set_columns(output, row, &outputs);
        }
    }

    fn normalize(&self, op: &Normalize, spans: &Spans) {
        for row in 0..spans.rows() {
            let input = self.row(op.input, row, op.parts * op.width);
            let parts = input.chunks(op.width as usize);
            let output: Vec<f64> = parts.flat_map(|part| self.normalized(&op.norm, part)).collect();
            match op.capacity {
                None if op.accumulate => self.add_to_row(op.output, row, output),
                None => self.set_row(op.output, row, &output),
                Some(capacity) => {
                    let keys = Cached { buffer: op.output, capacity, heads: op.parts, head_size: op.width };
                    keys.store(self, spans.place_of(row), &output);
                }
            }
        }
    }

    fn multiply(&self, op: &Multiply, spans: &Spans) {
        let matrix = &op.linear.matrix;
        let input_of = |row| {
            let input = self.row(op.input, row, matrix.width);
            op.norm.map_or_else(|| widen(&input), |first| self.normalized(&first.norm, &input))
        };
        let inputs: Vec<Vec<f64>> = (0..spans.rows()).map(input_of).collect();

        let mut start = op.linear.bias.map_or(Vec::new(), |bias| widen(&self.row(bias, 0, matrix.rows)));
        start.resize(matrix.rows.next_multiple_of(4) as usize, 0.0);
        let mut outputs = vec![start; inputs.len()];
        for column in 0..matrix.rows {
            let weights = self.weights(matrix, column).expect("a matrix's segments have all its rows");
            for (input, output) in inputs.iter().zip(&mut outputs) {
                output[column as usize] += dot(input, &weights);
            }
        }
        for (row, output) in (0..).zip(outputs) {
            self.finish(op.epilogue, row, spans.place_of(row), output);
        }
    }

    fn prepare_heads(&self, op: &PrepareHeads, spans: &Spans) {
        let PrepareHeads { attention, rotations, .. } = *op;
        let size = attention.heads.size;
        let gains =
            [Some(op.query_gain), op.key_gain].map(|gain| gain.map_or(Vec::new(), |gain| self.row(gain, 0, size)));
        for row in 0..spans.rows() {
            let mut outputs = reference::normalize_heads(op, &self.row(op.input, row, op.input_width), &gains);
            if op.key_gain.is_some() {
                self.finish(Epilogue::Qkv { attention, rotations }, row, spans.place_of(row), outputs);
                continue;
            }
            if let Some(rotations) = rotations {
                reference::rotate(&mut outputs, &self.row(rotations, row, size));
            }
            self.set_row(attention.queries, row, &outputs);
        }
    }

    fn finish(&self, epilogue: Epilogue, row: u32, slot: (u32, u32), mut outputs: Vec<f64>) {
        match epilogue {
            Epilogue::Write(activation, buffer) => {
                outputs.iter_mut().for_each(|value| *value = reference::activate(activation, *value));
                self.set_row(buffer, row, &outputs);
            }
            Epilogue::Add { stream, gain } => self.add_to_row(stream, row, self.scaled(outputs, gain)),
            Epilogue::Gated(activation, buffer) => self.set_row(buffer, row, &reference::gate(activation, &outputs)),
            Epilogue::Keys(heads, cache) => keys_of(heads, cache).store(self, slot, &outputs),
            Epilogue::Values(heads, cache) => values_of(heads, cache).store(self, slot, &outputs),
            Epilogue::Qkv { attention: Attention { heads, queries, cache }, rotations } => {
                let (turned, values) = outputs.split_at_mut((heads.query_width() + heads.kv_width()) as usize);
                if let Some(rotations) = rotations {
                    reference::rotate(turned, &self.row(rotations, row, heads.size));
                }
                let (own_queries, keys) = turned.split_at(heads.query_width() as usize);
                self.set_row(queries, row, own_queries);
                keys_of(heads, cache).store(self, slot, keys);
                values_of(heads, cache).store(self, slot, values);
            }
        }
    }

    fn attend(&self, op: &Attend, spans: &Spans) {
        let Attention { heads, queries, cache } = op.attention;
        for head in 0..heads.query {
            let kv_head = head / (heads.query / heads.kv);
            for span in spans.all() {
                let keys = keys_of(heads, cache).load(self, span.state, kv_head, span.keys.end);
                let values = values_of(heads, cache).load(self, span.state, kv_head, span.keys.end);
                for row in span.rows.clone() {
                    let seen = span.keys_within(row, op.window);
                    let seen = (seen.start * heads.size) as usize..(seen.end * heads.size) as usize;
                    // Here each head of each row is a row of its own.
                    let index = row * heads.query + head;
                    let query = self.row(queries, index, heads.size);
                    self.set_row(op.output, index, &reference::attend(&query, &keys[seen.clone()], &values[seen]));
                }
            }
        }
    }

    fn sample(&self, op: &Sample, spans: &Spans) {
        let logits = self.row(op.logits, 0, op.vocabulary);
        if !logits.iter().all(|logit| logit.is_finite()) {
            return self.write(op.ids.at(0), &[op.vocabulary]);
        }
        let sampling: Sampling = self.read(op.sampler.settings.at(0), 1)[0];
        let mut history: Vec<History> = self.read(op.sampler.history.at(0), logits.len());
        let allowed: Vec<u32> = self.read(op.sampler.allowed.at(0), logits.len().div_ceil(32));
        let score = |token: usize| {
            if sampling.flags & Sampling::USES_ALLOWED != 0 && allowed[token / 32] >> (token % 32) & 1 == 0 {
                f32::MIN
            } else if sampling.flags & Sampling::USES_HISTORY != 0 {
                reference::score(&sampling, logits[token], history[token])
            } else {
                logits[token]
            }
        };
        let scored = (0..op.vocabulary).map(|token| (token, score(token as usize)));

        let candidates: Vec<(u32, f64)> = if sampling.temperature > 0.0 {
            let noise = |token| reference::noise(sampling.seed, spans.position() + 1, token);
            let kept = reference::filter(&sampling, scored.collect());
            kept.into_iter().map(|(token, log_weight)| (token, log_weight + noise(token))).collect()
        } else {
            scored.map(|(token, score)| (token, score.into())).collect()
        };
        // The first of equals wins.
        let best = candidates.iter().fold(candidates[0], |best, &other| if other.1 > best.1 { other } else { best });
        self.write(op.ids.at(0), &[best.0]);
        history[best.0 as usize].seen += 2;
        self.write(op.sampler.history.at(0), &history);
    }

    fn normalized(&self, norm: &Norm, values: &[f32]) -> Vec<f64> {
        let vector = |buffer| self.row(buffer, 0, values.len() as u32);
        reference::normalize(values, &vector(norm.gain), norm.bias.map(vector).as_deref(), norm.epsilon)
    }

    fn scaled(&self, mut values: Vec<f64>, gain: Option<BufferId>) -> Vec<f64> {
        if let Some(gain) = gain {
            let factors = self.row(gain, 0, values.len() as u32);
            values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= f64::from(factor));
        }
        values
    }

    fn add_to_row(&self, buffer: BufferId, row: u32, mut terms: Vec<f64>) {
        let before = self.row(buffer, row, terms.len() as u32);
        terms.iter_mut().zip(before).for_each(|(term, before)| *term += f64::from(before));
        self.set_row(buffer, row, &terms);
    }
}

fn keys_of(heads: Heads, cache: KvCache) -> Cached {
    Cached { buffer: cache.keys, capacity: cache.capacity, heads: heads.kv, head_size: heads.size }
}

fn values_of(heads: Heads, cache: KvCache) -> Cached {
    Cached { buffer: cache.values, ..keys_of(heads, cache) }
}
