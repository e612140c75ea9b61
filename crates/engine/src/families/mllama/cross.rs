//! A decoder layer that attends to pictures instead of to the text.

use ocellus_gpu::{Activation, Attention, BufferId, Epilogue, KvCache, Linear, Mask, Norm, Program};

use super::layer::{Mlp, onto};
use super::{Builder, LayerNames, LayerSpec, OutputGains, Scratch};
use crate::Result;

pub(super) struct CrossLayer {
    spec: LayerSpec,
    norm: Norm,
    query: Linear,
    query_norm: Norm,
    key: Linear,
    key_norm: Norm,
    value: Linear,
    output: Linear,
    gain: Option<BufferId>,
    mlp: Mlp,
}

impl CrossLayer {
    pub fn load(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str) -> Result<Self> {
        let gains = OutputGains::Gates(["cross_attn_attn_gate", "cross_attn_mlp_gate"]);
        let spec = LayerSpec { names: LayerNames { gains, ..spec.names }, ..*spec };
        let LayerSpec { width, heads, precision, epsilon, .. } = spec;
        let name = |part: &str| format!("{prefix}cross_attn.{part}");
        Ok(Self {
            norm: spec.norm(builder, &format!("{prefix}{}", spec.names.attention_norm))?,
            query: builder.linear(&name("q_proj"), heads.query_width(), width, precision)?,
            query_norm: builder.rms_norm(&name("q_norm"), heads.size, epsilon)?,
            key: builder.linear(&name("k_proj"), heads.kv_width(), width, precision)?,
            key_norm: builder.rms_norm(&name("k_norm"), heads.size, epsilon)?,
            value: builder.linear(&name("v_proj"), heads.kv_width(), width, precision)?,
            output: builder.linear(&name("o_proj"), width, heads.query_width(), precision)?,
            gain: spec.gain(builder, prefix, 0)?,
            mlp: Mlp::load(builder, &spec, prefix)?,
            spec,
        })
    }

    /// Caches the keys and values of the picture rows in the stream, which it leaves as they are.
    pub fn record_picture(&self, program: &mut Program, scratch: &Scratch, cache: KvCache) {
        program.linear(scratch.stream, &self.key, Epilogue::Write(Activation::Identity, scratch.narrow));
        program.norm_keys(&self.key_norm, self.spec.heads, scratch.narrow, cache);
        program.linear(scratch.stream, &self.value, Epilogue::Values(self.spec.heads, cache));
    }

    pub fn record(&self, program: &mut Program, scratch: &Scratch, cache: KvCache) {
        let (Scratch { stream, narrow, wide, partials }, heads) = (*scratch, self.spec.heads);
        program.norm_linear(stream, &self.norm, narrow, &self.query, Epilogue::Write(Activation::Identity, wide));
        program.norm_queries(&self.query_norm, heads, wide, narrow);
        program.attend(&Attention { heads, mask: Mask::Cross, queries: narrow, cache }, partials, wide);
        program.linear(wide, &self.output, onto(stream, self.gain));
        self.mlp.record(program, scratch);
    }
}
