//! A layer of a decoder or a vision tower: a list of branches, each of which adds to the residual stream.

use ocellus_plan::{BufferId, Epilogue, Heads, KvCache, Norm, NormFirst, Normalize, Op, Program};

use super::{Builder, Carried, LayerSpec, Mlp, Scratch, SelfAttention, Widths};
use crate::Result;

/// Records some operations on a stack's activations.
pub(crate) type Recorder = Box<dyn Fn(&mut Program, &Scratch)>;

/// What a branch computes. It owns its weights, and whatever it keeps from one run to the next.
pub(crate) trait Body {
    /// Records it. Its first linear layer reads the stream through `norm`, and its last one ends in `onto`.
    fn record(&self, program: &mut Program, scratch: &Scratch, norm: NormFirst, onto: Epilogue);

    /// Records only what stores keys and values for the rows in the stream. The stream stays as it is.
    fn record_keys(&self, _program: &mut Program, _scratch: &Scratch, _norm: NormFirst) {}

    /// What it needs of the scratch buffers, if that may be more than its stack's [usual layer](LayerSpec::widths) does.
    fn widths(&self) -> Widths {
        Widths::default()
    }

    /// The cache that it stores the keys and values of its rows in, with the heads of that.
    fn own_cache(&self) -> Option<(KvCache, Heads)> {
        None
    }

    /// What it keeps that later tokens overwrite.
    fn carried(&self) -> Vec<Carried> {
        Vec::new()
    }

    /// If it attends to pictures in place of its own rows, the picture rows that its cache holds.
    fn picture_slots(&self) -> Option<u32> {
        None
    }
}

/// `stream += gain * body(norm(stream))`, or `stream += output_norm(body(norm(stream)))`.
struct Branch {
    pub norm: Norm,
    pub body: Box<dyn Body>,
    /// A factor for each column.
    pub gain: Option<BufferId>,
    pub output_norm: Option<Norm>,
}

impl Branch {
    fn norm_first(&self, scratch: &Scratch) -> NormFirst {
        NormFirst { norm: self.norm, scratch: scratch.narrow }
    }
}

pub(crate) struct Layer {
    width: u32,
    branches: Vec<Branch>,
    /// What follows them, in a family whose layers do more.
    pub ending: Option<Recorder>,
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
        Self::of_bodies(builder, spec, prefix, first_body, |builder| Ok(Box::new(Mlp::load(builder, spec, prefix)?)))
    }

    /// The same, with another body in the place of the MLP too.
    pub fn of_bodies(
        builder: &mut Builder<'_>,
        spec: &LayerSpec,
        prefix: &str,
        first_body: impl FnOnce(&mut Builder<'_>) -> Result<Box<dyn Body>>,
        second_body: impl FnOnce(&mut Builder<'_>) -> Result<Box<dyn Body>>,
    ) -> Result<Self> {
        let norm = |builder: &mut Builder<'_>, name: &str| spec.norm(builder, &format!("{prefix}{name}"));
        let output_norm = |builder: &mut Builder<'_>, branch: usize| {
            spec.names.output_norms.map(|names| norm(builder, names[branch])).transpose()
        };
        let first_norm = norm(builder, spec.names.attention_norm)?;
        let first_body = first_body(builder)?;
        let gains = spec.gains(builder, prefix)?;
        let first =
            Branch { norm: first_norm, body: first_body, gain: gains.attention, output_norm: output_norm(builder, 0)? };
        let second = Branch {
            norm: norm(builder, spec.names.mlp_norm)?,
            body: second_body(builder)?,
            gain: gains.mlp,
            output_norm: output_norm(builder, 1)?,
        };
        Ok(Self { width: spec.width, branches: vec![first, second], ending: None })
    }

    pub fn record(&self, program: &mut Program, scratch: &Scratch) {
        for branch in &self.branches {
            let onto = match branch.output_norm {
                Some(_) => Epilogue::write(scratch.spare),
                None => Epilogue::Add { stream: scratch.stream, gain: branch.gain },
            };
            branch.body.record(program, scratch, branch.norm_first(scratch), onto);
            if let Some(norm) = branch.output_norm {
                Self::add_normalized(program, scratch, norm, self.width);
            }
        }
        if let Some(ending) = &self.ending {
            ending(program, scratch);
        }
    }

    /// Adds the rows in the spare buffer to the stream, through a norm.
    pub fn add_normalized(program: &mut Program, scratch: &Scratch, norm: Norm, width: u32) {
        let normalize = Normalize::rows(norm, width, scratch.spare, scratch.stream);
        program.record(Op::Normalize(Normalize { accumulate: true, ..normalize }));
    }

    pub fn bodies(&self) -> impl Iterator<Item = &dyn Body> {
        self.branches.iter().map(|branch| &*branch.body)
    }

    /// See [`Body::record_keys`].
    pub fn record_keys(&self, program: &mut Program, scratch: &Scratch) {
        for branch in &self.branches {
            branch.body.record_keys(program, scratch, branch.norm_first(scratch));
        }
    }

    /// See [`Body::picture_slots`]. A token that sees no picture skips the whole of such a layer.
    pub fn picture_slots(&self) -> Option<u32> {
        self.bodies().find_map(Body::picture_slots)
    }
}
