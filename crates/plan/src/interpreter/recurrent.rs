//! What the operations with a state compute.

use super::memory::Memory;
use super::reference::{activate, widen};
use crate::{Activation, Columns, Convolve, DeltaHeads, DeltaRule, Span};

/// The values, divided by their length.
fn direction(values: &[f32]) -> Vec<f64> {
    let values = widen(values);
    let length = (values.iter().map(|value| value * value).sum::<f64>() + 1e-6).sqrt();
    values.iter().map(|value| value / length).collect()
}

impl Memory {
    pub(super) fn convolve(&self, op: &Convolve, span: &Span) {
        let gate = |row: u32, which: usize| match op.gates {
            Some(firsts) => self.columns(Columns { first: firsts[which], ..op.input }, row, op.width),
            None => vec![1.0; op.width as usize],
        };
        let weights: Vec<Vec<f32>> = (0..op.taps).map(|tap| self.row(op.weights, tap, op.width)).collect();
        let history = span.state * (op.taps - 1)..(span.state + 1) * (op.taps - 1);
        let mut recent: Vec<Vec<f64>> =
            history.clone().map(|row| widen(&self.row(op.history, row, op.width))).collect();
        for row in span.rows.clone() {
            let input = self.columns(op.input, row, op.width);
            recent.push(input.iter().zip(gate(row, 0)).map(|(value, gate)| value * gate).collect());
            let sum = |column: usize| {
                (recent.iter().zip(&weights)).map(|(row, tap)| row[column] * f64::from(tap[column])).sum()
            };
            let output =
                gate(row, 1).into_iter().enumerate().map(|(column, gate)| gate * activate(op.activation, sum(column)));
            self.set_row(op.output, row, &output.collect::<Vec<_>>());
            recent.remove(0);
        }
        history.zip(recent).for_each(|(row, values)| self.set_row(op.history, row, &values));
    }

    pub(super) fn delta_rule(&self, op: &DeltaRule, span: &Span) {
        const BLOCK: usize = DeltaHeads::BLOCK as usize;
        let heads = op.heads;
        let (key_size, value_size) = (heads.key_size as usize, heads.value_size as usize);
        let place = |key: usize, value: usize| (value / BLOCK * key_size + key) * BLOCK + value % BLOCK;
        for head in 0..heads.values {
            let own = span.state * heads.values + head;
            let mut matrix = widen(&self.row(op.state, own, heads.key_size * heads.value_size));
            let [bias, rate] = [op.fade_bias, op.fade_rates].map(|buffer| f64::from(self.row(buffer, head, 1)[0]));
            for row in span.rows.clone() {
                let input = self.row(op.input, row, heads.qkv_width());
                let (queries, rest) = input.split_at(heads.key_width() as usize);
                let (keys, values) = rest.split_at(heads.key_width() as usize);
                let [query, key] =
                    [queries, keys].map(|all| direction(&all[heads.key_head(head) as usize * key_size..][..key_size]));
                let gates = widen(&self.row(op.gates, row, heads.gate_width()));
                let strength = activate(Activation::Sigmoid, gates[head as usize]);
                let fade = (-rate.abs() * (gates[(heads.values + head) as usize] + bias).exp().ln_1p()).exp();

                matrix.iter_mut().for_each(|entry| *entry *= fade);
                let mut output = Vec::new();
                for (column, &value) in values[head as usize * value_size..][..value_size].iter().enumerate() {
                    let read = |matrix: &[f64], with: &[f64]| {
                        (0..key_size).map(|at| matrix[place(at, column)] * with[at]).sum::<f64>()
                    };
                    let correction = strength * (f64::from(value) - read(&matrix, &key));
                    (0..key_size).for_each(|at| matrix[place(at, column)] += key[at] * correction);
                    output.push(read(&matrix, &query) / (key_size as f64).sqrt());
                }
                self.set_row(op.output, row * heads.values + head, &output);
            }
            self.set_row(op.state, own, &matrix);
        }
    }
}
