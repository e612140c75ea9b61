//! The decoder layers that attend to pictures in place of the text.

use ocellus_plan::{Attention, Epilogue, Heads, KvCache, Linear, Norm, NormFirst, Program, Role};

use crate::Result;
use crate::model::{Body, Builder, DecoderPlan, Layer, LayerNames, LayerSite, LayerSpec, OutputGains, Scratch};

/// Slots for picture rows, for each token of context. At the default context, the published model holds five adjacent
/// pictures of four tiles, in as much memory as its text takes.
const PICTURE_SLOTS_PER_TOKEN: u32 = 4;

struct CrossAttention {
    heads: Heads,
    query: Linear,
    query_norm: Norm,
    key: Linear,
    key_norm: Norm,
    value: Linear,
    output: Linear,
    cache: KvCache,
}

pub(super) fn load_layer(builder: &mut Builder<'_>, site: &LayerSite<'_>) -> Result<Layer> {
    let gains = OutputGains::Gates { attention: "cross_attn_attn_gate", mlp: "cross_attn_mlp_gate" };
    let spec = LayerSpec { names: LayerNames { gains, ..site.spec.names }, ..*site.spec };
    let LayerSpec { width, heads, precision, epsilon, .. } = spec;
    let slot_bytes = 2 * u64::from(heads.kv_width()) * u64::from(builder.plan.states);
    let slots = (PICTURE_SLOTS_PER_TOKEN * site.context).min(builder.plan.rows_in_a_buffer(slot_bytes));
    let name = |part: &str| format!("{}cross_attn.{part}", site.prefix);
    Layer::around(builder, &spec, &site.prefix, |builder| {
        Ok(Box::new(CrossAttention {
            heads,
            query: builder.linear(&name("q_proj"), heads.query_width(), width, precision)?,
            query_norm: builder.rms_norm(&name("q_norm"), heads.size, epsilon)?,
            key: builder.linear(&name("k_proj"), heads.kv_width(), width, precision)?,
            key_norm: builder.rms_norm(&name("k_norm"), heads.size, epsilon)?,
            value: builder.linear(&name("v_proj"), heads.kv_width(), width, precision)?,
            output: builder.linear(&name("o_proj"), width, heads.query_width(), precision)?,
            cache: builder.plan.kv_cache(Role::Cache, heads, slots),
        }))
    })
}

impl Body for CrossAttention {
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, onto: Epilogue) {
        let Scratch { stream, narrow, wide, .. } = *scratch;
        program.norm_linear(stream, norm, &self.query, Epilogue::write(wide));
        program.norm_queries(&self.query_norm, self.heads, wide, narrow);
        program.list = DecoderPlan::PICTURE_KEYS;
        program.attend(Attention { heads: self.heads, queries: narrow, cache: self.cache }, wide);
        program.list = DecoderPlan::TEXT_KEYS;
        program.linear(wide, &self.output, onto);
    }

    /// The stream holds a picture's rows, which pass no norm.
    fn record_keys(&self, program: &mut Program, scratch: &Scratch, _: NormFirst) {
        program.linear(scratch.stream, &self.key, Epilogue::write(scratch.narrow));
        program.norm_keys(&self.key_norm, self.heads, scratch.narrow, self.cache);
        program.linear(scratch.stream, &self.value, Epilogue::Values(self.heads, self.cache));
    }

    fn picture_slots(&self) -> Option<u32> {
        Some(self.cache.capacity)
    }
}
