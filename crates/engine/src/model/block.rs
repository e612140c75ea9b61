//! A pre-norm transformer layer, for decoders and vision towers alike.

use ocellus_gpu::{Activation, Attention, BufferId, Heads, KvCache, Linear, Mask, Norm, Plan, Program, Store};

use crate::load::{Builder, Precision, Rows};
use crate::{ErrorCode, Result};

/// The names of a layer's parts, after the layer's own prefix.
#[derive(Clone, Copy)]
pub(crate) struct BlockNames {
    pub attention_norm: &'static str,
    pub qkv: [&'static str; 3],
    pub attention_output: &'static str,
    pub mlp_norm: &'static str,
    /// Present if the MLP is gated.
    pub gate: Option<&'static str>,
    pub up: &'static str,
    pub down: &'static str,
}

/// What all layers of a stack have in common.
#[derive(Clone, Copy)]
pub(crate) struct BlockSpec {
    pub names: BlockNames,
    pub width: u32,
    pub mlp_width: u32,
    pub heads: Heads,
    pub mask: Mask,
    pub activation: Activation,
    pub layer_norm: bool,
    pub epsilon: f32,
    pub rotary: bool,
    pub precision: Precision,
}

/// Keeps products of dimensions within `u32`.
const MAX_WIDTH: u32 = 1 << 20;

impl BlockSpec {
    pub fn activation_named(name: &str) -> Result<Activation> {
        match name {
            "silu" | "swish" => Ok(Activation::Silu),
            "gelu" => Ok(Activation::Gelu),
            "gelu_pytorch_tanh" | "gelu_new" | "gelu_fast" => Ok(Activation::GeluTanh),
            "quick_gelu" => Ok(Activation::QuickGelu),
            _ => Err(ErrorCode::UnsupportedModel.with(format!("the activation {name:?} is not supported"))),
        }
    }

    pub fn validate(self) -> Result<Self> {
        let Heads { query, kv, size } = self.heads;
        if ![self.width, self.mlp_width, query, kv].iter().all(|count| (1..=MAX_WIDTH).contains(count))
            || query % kv != 0
        {
            let widths = format!("{} wide with an MLP of {}", self.width, self.mlp_width);
            return Err(crate::Error::in_file(
                "config.json",
                format!("describes layers {widths}, {query} heads and {kv} kv heads"),
            ));
        }
        if !(8..=Heads::MAX_SIZE).contains(&size) || size % 8 != 0 {
            let message =
                format!("heads of size {size} are not supported, only multiples of 8 up to {}", Heads::MAX_SIZE);
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        Ok(self)
    }

    pub fn norm(&self, builder: &mut Builder<'_>, name: &str) -> Result<Norm> {
        if self.layer_norm {
            builder.layer_norm(name, self.width, self.epsilon)
        } else {
            builder.rms_norm(name, self.width, self.epsilon)
        }
    }
}

/// The activations that the layers of a stack pass through.
#[derive(Clone, Copy)]
pub(crate) struct Scratch {
    /// The residual stream.
    pub stream: BufferId,
    /// A norm's output, and between norms attention's.
    pub narrow: BufferId,
    /// Queries, and then the inside of the MLP.
    pub wide: BufferId,
    /// See [`Program::attend`].
    pub partials: BufferId,
}

impl Scratch {
    pub fn new(plan: &mut Plan, spec: &BlockSpec, rows: u32) -> Self {
        let narrow = plan.rows("normalized activations", rows, spec.width.max(spec.heads.query_width()));
        let wide = plan.rows("MLP activations", rows, spec.mlp_width.max(spec.heads.query_width()));
        Self { stream: plan.rows("the residual stream", rows, spec.width), narrow, wide, partials: narrow }
    }
}

pub(crate) struct Block {
    spec: BlockSpec,
    attention_norm: Norm,
    qkv: Linear,
    attention_output: Linear,
    mlp_norm: Norm,
    up: Linear,
    down: Linear,
}

impl Block {
    /// `prefix` ends in a dot.
    pub fn load(builder: &mut Builder<'_>, spec: &BlockSpec, prefix: &str) -> Result<Self> {
        let BlockSpec { names, width, mlp_width, heads, precision, .. } = *spec;
        let name = |part: &str| format!("{prefix}{part}");
        let [query, key, value] = names.qkv.map(name);
        let qkv = [(&*query, heads.query_width()), (&*key, heads.kv_width()), (&*value, heads.kv_width())];
        let rotary = |rows: Rows| if spec.rotary { rows.pair_rotary(heads.size) } else { rows };
        Ok(Self {
            spec: *spec,
            attention_norm: spec.norm(builder, &name(names.attention_norm))?,
            qkv: builder.fused(qkv, width, precision, |[query, key, value]| rotary(query.then(key)).then(value))?,
            attention_output: builder.linear(&name(names.attention_output), width, heads.query_width(), precision)?,
            mlp_norm: spec.norm(builder, &name(names.mlp_norm))?,
            up: match names.gate {
                Some(gate) => {
                    let layers = [(&*name(gate), mlp_width), (&*name(names.up), mlp_width)];
                    builder.fused(layers, width, precision, |[gate, up]| gate.alternate(up))?
                }
                None => builder.linear(&name(names.up), mlp_width, width, precision)?,
            },
            down: builder.linear(&name(names.down), width, mlp_width, precision)?,
        })
    }

    pub fn record(&self, program: &mut Program, scratch: &Scratch, cache: KvCache, rotations: Option<BufferId>) {
        let (Scratch { stream, narrow, wide, partials }, spec) = (*scratch, &self.spec);
        let attention = Attention { heads: spec.heads, mask: spec.mask, queries: wide, cache };
        program.norm_linear(
            stream,
            &self.attention_norm,
            narrow,
            &self.qkv,
            Store::Qkv { attention: &attention, rotations },
        );
        program.attend(&attention, partials, narrow);
        program.linear(narrow, &self.attention_output, Store::Add(stream));

        let store = if spec.names.gate.is_some() { Store::Gated } else { Store::Write };
        program.norm_linear(stream, &self.mlp_norm, narrow, &self.up, store(spec.activation, wide));
        program.linear(wide, &self.down, Store::Add(stream));
    }
}
