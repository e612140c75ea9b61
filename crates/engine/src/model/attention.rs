//! The body of a layer in which rows attend to each other. A run's spans say which rows those are.

use ocellus_formats::Dtype;
use ocellus_plan::{Attention, BufferId, Epilogue, Heads, KvCache, Linear, NormFirst, Op, PrepareHeads, Program};

use super::{Body, Builder, LayerSpec, Qkv, Scratch};
use crate::Result;
use crate::checkpoint::Rows;

pub(crate) struct SelfAttention {
    heads: Heads,
    qkv: Linear,
    /// Those of the norms of a query and of a key, if there are such norms.
    head_gains: Option<[BufferId; 2]>,
    epsilon: f32,
    output: Linear,
    cache: KvCache,
}

impl SelfAttention {
    pub fn load(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str, cache: KvCache) -> Result<Self> {
        let qkv = load_qkv(builder, spec, prefix)?;
        let head_gains = load_head_gains(builder, spec, prefix)?;
        let name = format!("{prefix}{}", spec.names.attention_output);
        let output =
            builder.linear(&name, spec.width, spec.heads.query_width(), spec.precision.at_least(Dtype::Q5_0))?;
        Ok(Self { heads: spec.heads, qkv, head_gains, epsilon: spec.epsilon, output, cache })
    }

    fn inputs(&self, scratch: &Scratch) -> Attention {
        Attention { heads: self.heads, queries: scratch.wide, cache: self.cache }
    }
}

impl Body for SelfAttention {
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, onto: Epilogue) {
        self.record_keys(program, scratch, norm);
        program.attend(self.inputs(scratch), scratch.narrow);
        program.linear(scratch.narrow, &self.output, onto);
    }

    fn record_keys(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst) {
        let (attention, rotations) = (self.inputs(scratch), scratch.rotations);
        let Some((gains, input)) = self.head_gains.zip(scratch.heads) else {
            return program.norm_linear(scratch.stream, norm, &self.qkv, Epilogue::Qkv { attention, rotations });
        };
        program.norm_linear(scratch.stream, norm, &self.qkv, Epilogue::write(input));
        program.record(Op::PrepareHeads(PrepareHeads { input, gains, epsilon: self.epsilon, attention, rotations }));
    }
}

/// They are reordered as the dimensions of a head are.
fn load_head_gains(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str) -> Result<Option<[BufferId; 2]>> {
    let Some([query, key]) = spec.names.head_norms else { return Ok(None) };
    let mut load = |name: &str| -> Result<BufferId> {
        let gain = builder.rows(&format!("{prefix}{name}.weight"), spec.heads.size, 1)?;
        Ok(builder.vector(if spec.rotary { gain.pair_rotary(spec.heads.size) } else { gain }))
    };
    Ok(Some([load(query)?, load(key)?]))
}

/// The queries' rows, then the keys', then the values'.
fn load_qkv(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str) -> Result<Linear> {
    let LayerSpec { width, heads, precision, .. } = *spec;
    let (queries, keys) = (heads.query_width(), heads.kv_width());
    // Values suffer the most from rounding. Where heads share them, they are few, and more bits cost little.
    let precision = precision.at_least(if keys < queries { Dtype::Q6_0 } else { Dtype::Q5_0 });
    let join = |[query, key, value]: [Rows; 3]| {
        let turned = query.then(key);
        if spec.rotary { turned.pair_rotary(heads.size) } else { turned }.then(value)
    };
    let (name, groups) = match spec.names.qkv {
        Qkv::Separate(names) => {
            let [query, key, value] = names.map(|name| format!("{prefix}{name}"));
            return builder.fused([(&query, queries), (&key, keys), (&value, keys)], width, precision, join);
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
