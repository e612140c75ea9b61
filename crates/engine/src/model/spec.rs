//! The shape of a stack of layers, and the names of their tensors.

use ocellus_plan::{Activation, BufferId, Heads, Norm};

use super::{Builder, Precision, Widths};
use crate::checkpoint::Rows;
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
    /// Present if the outputs of attention and of the MLP pass norms of their own.
    pub output_norms: Option<[&'static str; 2]>,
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

/// Which dimensions of a query or a key are rotated. Within each part, one pairs with that half a part away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rotary {
    None,
    /// The whole head is one part.
    Whole,
    /// So many first dimensions are one part, and the others stay.
    First(u32),
    /// Each half of the head is a part.
    Halves,
}

/// How attention differs from the plainest. All but the window need [norms on the heads](LayerNames::head_norms).
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct AttentionForm {
    /// A token sees so many tokens, itself included.
    pub window: Option<u32>,
    /// What scores are multiplied by, besides being divided by the root of the head size.
    pub query_factor: f32,
    /// Whether values pass an RMS norm without a gain.
    pub normalizes_values: bool,
    /// Whether each query comes with gates for its head's output.
    pub is_gated: bool,
    /// Whether it has only queries, and its cache is that of an earlier layer.
    pub borrows_keys: bool,
}

impl AttentionForm {
    pub const PLAIN: Self =
        Self { window: None, query_factor: 1.0, normalizes_values: false, is_gated: false, borrows_keys: false };
}

/// The shape of a layer. Most stacks have one for all.
#[derive(Clone, Copy)]
pub(crate) struct LayerSpec {
    pub names: LayerNames,
    pub width: u32,
    pub mlp_width: u32,
    pub heads: Heads,
    pub activation: Activation,
    pub layer_norm: bool,
    pub epsilon: f32,
    /// Whether its norms multiply by 1 more than their weights.
    pub norms_add_one: bool,
    pub rotary: Rotary,
    pub attention: AttentionForm,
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
            || u64::from(query) * u64::from(size.min(Heads::MAX_SIZE)) > 128 * u64::from(MAX_WIDTH)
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

    /// What the usual layer of this shape needs.
    pub fn widths(&self) -> Widths {
        let queries = self.heads.query_width();
        let heads = self.heads.qkv_width() + if self.attention.is_gated { queries } else { 0 };
        let spare = self.names.head_norms.map_or(0, |_| heads).max(self.names.output_norms.map_or(0, |_| self.width));
        Widths { narrow: self.width.max(queries), wide: self.mlp_width.max(queries), spare, ..Widths::default() }
    }

    /// Puts each dimension of these heads beside its rotary partner.
    pub fn pair_rotary(&self, rows: Rows) -> Rows {
        let size = self.heads.size;
        match self.rotary {
            Rotary::None => rows,
            Rotary::Whole => rows.pair_rotary(size, size),
            Rotary::First(turned) => rows.pair_rotary(size, turned),
            Rotary::Halves => rows.pair_rotary(size / 2, size / 2),
        }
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
            let gain = self.norm_gain(builder, name, self.width)?;
            builder.rms_norm_with(gain, self.epsilon)
        }
    }

    /// What the RMS norm `name` multiplies by.
    pub fn norm_gain(&self, builder: &Builder<'_>, name: &str, width: u32) -> Result<Rows> {
        let weights = builder.rows(&format!("{name}.weight"), width, 1)?;
        // A GGUF file has the 1 added already.
        Ok(if self.norms_add_one && !builder.checkpoint.is_gguf() {
            weights.mapped(|weight| 1.0 + weight)
        } else {
            weights
        })
    }
}
