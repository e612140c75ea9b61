//! The body of a layer in which rows attend to each other. A run's spans say which rows those are.

use ocellus_formats::Dtype;
use ocellus_plan::{
    Activation, Attend, Attention, BufferId, Columns, Combine, Epilogue, Function, Heads, KvCache, Linear, NormFirst,
    Op, PrepareHeads, Program,
};

use super::{Body, Builder, Carried, LayerSpec, Qkv, Scratch, Widths};
use crate::Result;
use crate::checkpoint::Rows;

pub(crate) struct SelfAttention {
    spec: LayerSpec,
    /// Its outputs are the queries, then the keys and values unless it borrows them, and then any gates.
    input: Linear,
    head_norms: Option<HeadNorms>,
    output: Linear,
    cache: KvCache,
}

/// The gains of the RMS norms of a query and of a key. They are reordered as the dimensions of a head are.
#[derive(Clone, Copy)]
pub(crate) struct HeadNorms {
    query: BufferId,
    key: Option<BufferId>,
}

impl HeadNorms {
    pub fn load(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str) -> Result<Option<Self>> {
        let Some([query, key]) = spec.names.head_norms else { return Ok(None) };
        let mut load = |name: &str| -> Result<BufferId> {
            let gain = spec.norm_gain(builder, &format!("{prefix}{name}"), spec.heads.size)?;
            Ok(builder.vector(spec.pair_rotary(gain)))
        };
        Ok(Some(Self { query: load(query)?, key: (!spec.attention.borrows_keys).then(|| load(key)).transpose()? }))
    }

    /// Normalizes, rotates and stores the heads in the rows of `input`.
    pub fn record(
        self,
        program: &mut Program,
        spec: &LayerSpec,
        input: Columns,
        attention: Attention,
        scratch: &Scratch,
    ) {
        program.record(Op::PrepareHeads(PrepareHeads {
            input: input.buffer,
            input_width: input.row_width,
            query_gain: self.query,
            key_gain: self.key,
            query_factor: spec.attention.query_factor,
            normalizes_values: spec.attention.normalizes_values,
            epsilon: spec.epsilon,
            attention,
            rotations: scratch.rotations_for(spec),
        }));
    }
}

impl SelfAttention {
    pub fn load(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str, cache: KvCache) -> Result<Self> {
        let input = load_input(builder, spec, prefix)?;
        let head_norms = HeadNorms::load(builder, spec, prefix)?;
        let name = format!("{prefix}{}", spec.names.attention_output);
        let output =
            builder.linear(&name, spec.width, spec.heads.query_width(), spec.precision.at_least(Dtype::Q5_0))?;
        Ok(Self { spec: *spec, input, head_norms, output, cache })
    }

    fn inputs(&self, scratch: &Scratch) -> Attention {
        Attention { heads: self.spec.heads, queries: scratch.wide, cache: self.cache }
    }

    /// Where the first linear layer's outputs wait, if heads have norms.
    fn waiting(&self, scratch: &Scratch) -> Columns {
        Columns::of(scratch.spare, self.input.matrix.rows)
    }
}

impl Body for SelfAttention {
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, onto: Epilogue) {
        let LayerSpec { heads, attention: form, .. } = self.spec;
        self.record_keys(program, scratch, norm);
        program.record(Op::Attend(Attend {
            attention: self.inputs(scratch),
            window: form.window,
            output: scratch.narrow,
        }));
        if form.is_gated {
            let (gates, width) = (self.waiting(scratch).skip(heads.qkv_width()), heads.query_width());
            let open = Function::Activate(Activation::Sigmoid);
            program.map(width, gates, open, Combine::Multiply, Columns::of(scratch.narrow, width));
        }
        program.linear(scratch.narrow, &self.output, onto);
    }

    fn record_keys(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst) {
        let attention = self.inputs(scratch);
        let Some(head_norms) = self.head_norms else {
            let rotations = scratch.rotations_for(&self.spec);
            return program.norm_linear(scratch.stream, norm, &self.input, Epilogue::Qkv { attention, rotations });
        };
        program.norm_linear(scratch.stream, norm, &self.input, Epilogue::write(scratch.spare));
        head_norms.record(program, &self.spec, self.waiting(scratch), attention, scratch);
    }

    fn widths(&self) -> Widths {
        self.spec.widths()
    }

    fn own_cache(&self) -> Option<(KvCache, Heads)> {
        (!self.spec.attention.borrows_keys).then_some((self.cache, self.spec.heads))
    }

    fn carried(&self) -> Vec<Carried> {
        let window = self.spec.attention.window.filter(|_| !self.spec.attention.borrows_keys);
        window.map(|window| Carried::Ring { cache: self.cache, heads: self.spec.heads, window }).into_iter().collect()
    }
}

fn load_input(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str) -> Result<Linear> {
    let LayerSpec { width, heads, precision, attention: form, .. } = *spec;
    let (queries, keys) = (heads.query_width(), heads.kv_width());
    // Values suffer the most from rounding. Where heads share them, they are few, and more bits cost little.
    let precision = precision.at_least(if keys < queries { Dtype::Q6_0 } else { Dtype::Q5_0 });
    let join = |[query, key, value]: [Rows; 3]| spec.pair_rotary(query.then(key)).then(value);
    let (name, groups) = match spec.names.qkv {
        Qkv::Separate(names) => {
            let [query, key, value] = names.map(|name| format!("{prefix}{name}"));
            if form.borrows_keys {
                return builder.fused([(&query, queries)], width, precision, |[query]| spec.pair_rotary(query));
            }
            if !form.is_gated {
                return builder.fused([(&query, queries), (&key, keys), (&value, keys)], width, precision, join);
            }
            // Each head's gates follow its query.
            let halves = |both: Rows| {
                [0, heads.size].map(|start| both.clone().select(queries, move |row| 2 * row - row % heads.size + start))
            };
            return builder.fused(
                [(&query, 2 * queries), (&key, keys), (&value, keys)],
                width,
                precision,
                |[both, key, value]| {
                    let [query, gates] = halves(both);
                    join([query, key, value]).then(gates)
                },
            );
        }
        Qkv::Stacked(name) => (name, 1),
        Qkv::Grouped(name) => (name, heads.kv),
    };
    let total = queries + 2 * keys;
    builder.fused([(&format!("{prefix}{name}"), total)], width, precision, |[all]| {
        join([(0, queries), (queries, keys), (queries + keys, keys)].map(|(before, count)| {
            let (stride, start, run) = (total / groups, before / groups, count / groups);
            all.clone().select(count, move |row| row / run * stride + start + row % run)
        }))
    })
}
