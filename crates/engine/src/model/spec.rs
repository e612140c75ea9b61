//! The shape of a stack of layers, and the names of their tensors.

use ocellus_plan::{Activation, BufferId, Heads, Norm};

use super::{Builder, Precision};
use crate::{ErrorCode, Result};

/// The names of a layer's parts, after the layer's own prefix.
#[derive(Clone, Copy)]
pub(crate) struct LayerNames {
    pub attention_norm: &'static str,
    pub qkv: Qkv,
    /// Present if each head of the queries, and each of the keys, has an RMS norm.
    pub head_norms: Option<[&'static str; 2]>,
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
    Vectors {
        attention: &'static str,
        mlp: &'static str,
    },
    /// The hyperbolic tangent of one number.
    Gates {
        attention: &'static str,
        mlp: &'static str,
    },
}

/// The gains of one layer's two branches.
#[derive(Default)]
pub(crate) struct Gains {
    pub attention: Option<BufferId>,
    pub mlp: Option<BufferId>,
}

/// What all layers of a stack have in common.
#[derive(Clone, Copy)]
pub(crate) struct LayerSpec {
    pub names: LayerNames,
    pub width: u32,
    pub mlp_width: u32,
    pub heads: Heads,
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

    /// The values in the widest row of activations.
    pub fn widest(&self) -> u32 {
        let heads = if self.names.head_norms.is_some() { self.heads.qkv_width() } else { self.heads.query_width() };
        self.width.max(self.mlp_width).max(heads)
    }

    /// Declares the gains of the layer whose names start with `prefix`.
    pub fn gains(&self, builder: &mut Builder<'_>, prefix: &str) -> Result<Gains> {
        let (OutputGains::Vectors { attention, mlp } | OutputGains::Gates { attention, mlp }) = self.names.gains else {
            return Ok(Gains::default());
        };
        let mut gain = |part: &str| {
            let name = format!("{prefix}{part}");
            match self.names.gains {
                OutputGains::Gates { .. } => builder.gate(&name, self.width, f32::tanh),
                _ => Ok(builder.vector(builder.rows(&name, self.width, 1)?)),
            }
        };
        Ok(Gains { attention: Some(gain(attention)?), mlp: Some(gain(mlp)?) })
    }

    pub fn norm(&self, builder: &mut Builder<'_>, name: &str) -> Result<Norm> {
        if self.layer_norm {
            builder.layer_norm(name, self.width, self.epsilon)
        } else {
            builder.rms_norm(name, self.width, self.epsilon)
        }
    }
}
