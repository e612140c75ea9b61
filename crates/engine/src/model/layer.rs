//! A pre-norm transformer layer, for decoders and vision towers alike.

use ocellus_formats::Dtype;
use ocellus_gpu::{Activation, Attention, BufferId, Epilogue, Heads, KvCache, Linear, Mask, Norm, Plan, Program};

use super::{Builder, Precision};
use crate::checkpoint::Rows;
use crate::{ErrorCode, Result};

/// The names of a layer's parts, after the layer's own prefix.
#[derive(Clone, Copy)]
pub(crate) struct LayerNames {
    pub attention_norm: &'static str,
    pub qkv: Qkv,
    pub attention_output: &'static str,
    pub mlp_norm: &'static str,
    /// Present if the MLP is gated.
    pub gate: Option<&'static str>,
    pub up: &'static str,
    pub down: &'static str,
    pub gains: OutputGains,
}

/// How a checkpoint stores the query, key and value projections.
#[derive(Clone, Copy)]
pub(crate) enum Qkv {
    Separate([&'static str; 3]),
    /// One after the other, in one tensor.
    Stacked(&'static str),
    /// In one tensor: for each kv head, its query heads, its key and its value.
    Grouped(&'static str),
}

/// What multiplies the outputs of attention and of the MLP before they are added to the stream.
#[derive(Clone, Copy)]
pub(crate) enum OutputGains {
    None,
    /// A factor for each column.
    Vectors([&'static str; 2]),
    /// The hyperbolic tangent of one number.
    Gates([&'static str; 2]),
}

/// What all layers of a stack have in common.
#[derive(Clone, Copy)]
pub(crate) struct LayerSpec {
    pub names: LayerNames,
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

impl LayerSpec {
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
            let shape = format!("config.json gives {query} heads of size {size} for a width of {}", self.width);
            let message = format!("{shape}; only multiples of 8 up to {} are supported", Heads::MAX_SIZE);
            return Err(ErrorCode::UnsupportedModel.with(message));
        }
        Ok(self)
    }

    /// The gain of attention (0) or of the MLP (1), if there is one.
    pub fn gain(&self, builder: &mut Builder<'_>, prefix: &str, part: usize) -> Result<Option<BufferId>> {
        Ok(match self.names.gains {
            OutputGains::None => None,
            OutputGains::Vectors(names) => {
                Some(builder.vector(builder.rows(&format!("{prefix}{}", names[part]), self.width, 1)?))
            }
            OutputGains::Gates(names) => {
                Some(builder.gate(&format!("{prefix}{}", names[part]), self.width, f32::tanh)?)
            }
        })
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
    pub fn new(plan: &mut Plan, spec: &LayerSpec, rows: u32) -> Self {
        let narrow = plan.rows("normalized activations", rows, spec.width.max(spec.heads.query_width()));
        let wide = plan.rows("MLP activations", rows, spec.mlp_width.max(spec.heads.query_width()));
        Self { stream: plan.rows("the residual stream", rows, spec.width), narrow, wide, partials: narrow }
    }
}

/// Adds to the residual stream, through `gain` if there is one.
pub(super) fn onto(stream: BufferId, gain: Option<BufferId>) -> Epilogue {
    gain.map_or(Epilogue::Add(stream), |gain| Epilogue::AddScaled(stream, gain))
}

/// The second half of a layer.
pub(super) struct Mlp {
    norm: Norm,
    up: Linear,
    down: Linear,
    gain: Option<BufferId>,
    activation: Activation,
    gated: bool,
}

impl Mlp {
    pub fn load(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str) -> Result<Self> {
        let LayerSpec { names, width, mlp_width, precision, activation, .. } = *spec;
        let name = |part: &str| format!("{prefix}{part}");
        Ok(Self {
            norm: spec.norm(builder, &name(names.mlp_norm))?,
            up: match names.gate {
                Some(gate) => {
                    let layers = [(&*name(gate), mlp_width), (&*name(names.up), mlp_width)];
                    builder.fused(layers, width, precision, |[gate, up]| gate.alternate(up))?
                }
                None => builder.linear(&name(names.up), mlp_width, width, precision)?,
            },
            down: builder.linear(&name(names.down), width, mlp_width, precision)?,
            gain: spec.gain(builder, prefix, 1)?,
            activation,
            gated: names.gate.is_some(),
        })
    }

    pub fn record(&self, program: &mut Program, scratch: &Scratch) {
        let store = if self.gated { Epilogue::Gated } else { Epilogue::Write };
        program.norm_linear(scratch.stream, &self.norm, scratch.narrow, &self.up, store(self.activation, scratch.wide));
        program.linear(scratch.wide, &self.down, onto(scratch.stream, self.gain));
    }
}

pub(crate) struct Layer {
    spec: LayerSpec,
    norm: Norm,
    qkv: Linear,
    output: Linear,
    gain: Option<BufferId>,
    mlp: Mlp,
}

impl Layer {
    /// More than any stack has. It bounds a synthetic checkpoint, which no tensor can contradict.
    pub const MAX_LAYERS: u32 = 1024;

    /// `prefix` ends in a dot.
    pub fn load(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str) -> Result<Self> {
        let (names, name) = (spec.names, |part: &str| format!("{prefix}{part}"));
        Ok(Self {
            spec: *spec,
            norm: spec.norm(builder, &name(names.attention_norm))?,
            qkv: load_qkv(builder, spec, prefix)?,
            output: builder.linear(
                &name(names.attention_output),
                spec.width,
                spec.heads.query_width(),
                spec.precision.at_least(Dtype::Q5_0),
            )?,
            gain: spec.gain(builder, prefix, 0)?,
            mlp: Mlp::load(builder, spec, prefix)?,
        })
    }

    pub fn record(&self, program: &mut Program, scratch: &Scratch, cache: KvCache, rotations: Option<BufferId>) {
        self.record_masked(self.spec.mask, program, scratch, cache, rotations);
    }

    /// Records its first operation alone, which caches keys and values and leaves the stream as it is.
    pub fn record_keys(&self, program: &mut Program, scratch: &Scratch, cache: KvCache, rotations: Option<BufferId>) {
        let attention = Attention { heads: self.spec.heads, mask: self.spec.mask, queries: scratch.wide, cache };
        program.norm_linear(
            scratch.stream,
            &self.norm,
            scratch.narrow,
            &self.qkv,
            Epilogue::Qkv { attention, rotations },
        );
    }

    /// Records it with another mask than its own.
    pub fn record_masked(
        &self,
        mask: Mask,
        program: &mut Program,
        scratch: &Scratch,
        cache: KvCache,
        rotations: Option<BufferId>,
    ) {
        let Scratch { stream, narrow, wide, partials } = *scratch;
        self.record_keys(program, scratch, cache, rotations);
        program.attend(&Attention { heads: self.spec.heads, mask, queries: wide, cache }, partials, narrow);
        program.linear(narrow, &self.output, onto(stream, self.gain));
        self.mlp.record(program, scratch);
    }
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
