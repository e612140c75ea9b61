//! A layer of a decoder or a vision tower: a list of branches, each of which adds to the residual stream.

use ocellus_plan::{BufferId, Epilogue, KvCache, Norm, NormFirst, Plan, Program};

use super::{Builder, LayerSpec, Mlp, SelfAttention};
use crate::Result;

/// The activations that the layers of a stack pass through.
#[derive(Clone, Copy)]
pub(crate) struct Scratch {
    /// The residual stream.
    pub stream: BufferId,
    /// It has room for a norm's output, or for attention's.
    pub narrow: BufferId,
    /// It has room for queries, or for the inside of the MLP.
    pub wide: BufferId,
    /// It is present if heads have norms, and has room for queries, keys and values.
    pub heads: Option<BufferId>,
    /// It is present if queries and keys are rotated. See [`Epilogue::Qkv`].
    pub rotations: Option<BufferId>,
}

impl Scratch {
    pub fn new(plan: &mut Plan, spec: &LayerSpec, rows: u32) -> Self {
        Self {
            stream: plan.rows("the residual stream", rows, spec.width),
            narrow: plan.rows("normalized activations", rows, spec.width.max(spec.heads.query_width())),
            wide: plan.rows("MLP activations", rows, spec.mlp_width.max(spec.heads.query_width())),
            heads: spec.names.head_norms.map(|_| plan.rows("heads before their norms", rows, spec.heads.qkv_width())),
            rotations: spec.rotary.then(|| plan.rows("rotary angles", rows, spec.heads.size)),
        }
    }
}

/// What a branch computes. It owns its weights, and whatever it keeps from one run to the next.
pub(crate) trait Body {
    /// Records it. Its first linear layer reads the stream through `norm`, and its last one ends in `onto`.
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, onto: Epilogue);

    /// Records only what stores keys and values for the rows in the stream. The stream stays as it is.
    fn record_keys(&self, _program: &mut Program, _scratch: &Scratch, _norm: NormFirst) {}

    /// If it attends to pictures in place of its own rows, the picture rows that its cache holds.
    fn picture_slots(&self) -> Option<u32> {
        None
    }
}

/// `stream += gain * body(norm(stream))`.
pub(crate) struct Branch {
    pub norm: Norm,
    pub body: Box<dyn Body>,
    /// A factor for each column.
    pub gain: Option<BufferId>,
}

impl Branch {
    fn norm_first(&self, scratch: &Scratch) -> NormFirst {
        NormFirst { norm: self.norm, scratch: scratch.narrow }
    }
}

pub(crate) struct Layer {
    pub branches: Vec<Branch>,
}

impl Layer {
    /// More than any stack has. It bounds a synthetic checkpoint, which no tensor can contradict.
    pub const MAX_LAYERS: u32 = 1024;

    /// The usual layer: self-attention with this `cache`, and then an MLP. `prefix` ends in a dot.
    pub fn load(builder: &mut Builder<'_>, spec: &LayerSpec, prefix: &str, cache: KvCache) -> Result<Self> {
        Self::around(builder, spec, prefix, |builder| Ok(Box::new(SelfAttention::load(builder, spec, prefix, cache)?)))
    }

    /// The same, with another body in the place of self-attention.
    pub fn around(
        builder: &mut Builder<'_>,
        spec: &LayerSpec,
        prefix: &str,
        first_body: impl FnOnce(&mut Builder<'_>) -> Result<Box<dyn Body>>,
    ) -> Result<Self> {
        let first_norm = spec.norm(builder, &format!("{prefix}{}", spec.names.attention_norm))?;
        let first_body = first_body(builder)?;
        let gains = spec.gains(builder, prefix)?;
        let first = Branch { norm: first_norm, body: first_body, gain: gains.attention };
        let second = Branch {
            norm: spec.norm(builder, &format!("{prefix}{}", spec.names.mlp_norm))?,
            body: Box::new(Mlp::load(builder, spec, prefix)?),
            gain: gains.mlp,
        };
        Ok(Self { branches: vec![first, second] })
    }

    pub fn record(&self, program: &mut Program, scratch: &Scratch) {
        for branch in &self.branches {
            let onto = Epilogue::Add { stream: scratch.stream, gain: branch.gain };
            branch.body.record(program, scratch, branch.norm_first(scratch), onto);
        }
    }

    /// See [`Body::record_keys`].
    pub fn record_keys(&self, program: &mut Program, scratch: &Scratch) {
        for branch in &self.branches {
            branch.body.record_keys(program, scratch, branch.norm_first(scratch));
        }
    }

    /// See [`Body::picture_slots`]. A token that sees no picture skips the whole of such a layer.
    pub fn picture_slots(&self) -> Option<u32> {
        self.branches.iter().find_map(|branch| branch.body.picture_slots())
    }
}
