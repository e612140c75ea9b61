//! The activations that the layers of a stack pass through.

use ocellus_plan::{BufferId, Plan};

use super::{LayerSpec, Rotary};

#[derive(Clone, Copy)]
pub(crate) struct Scratch {
    /// The residual stream.
    pub stream: BufferId,
    /// It has room for a norm's output, or for attention's.
    pub narrow: BufferId,
    /// It has room for queries, or for the inside of the MLP.
    pub wide: BufferId,
    /// It has room for heads before their norms, or for a branch's output before its own.
    pub spare: BufferId,
    /// It has room for a few numbers for each head.
    pub small: BufferId,
    /// It holds the [inputs of each token](super::TokenInputs), in a model that has such.
    pub inputs: BufferId,
    /// It is present if queries and keys are rotated. See [`Epilogue::Qkv`](ocellus_plan::Epilogue::Qkv).
    pub rotations: Option<BufferId>,
    /// What takes its place in layers with a window, if those have other angles.
    pub window_rotations: Option<BufferId>,
}

/// The values in a row of each of a [`Scratch`]'s buffers that have these names.
#[derive(Clone, Copy, Default)]
pub(crate) struct Widths {
    pub narrow: u32,
    pub wide: u32,
    pub spare: u32,
    pub small: u32,
    pub inputs: u32,
}

impl Widths {
    /// Enough for both.
    pub fn or(self, other: Self) -> Self {
        Self {
            narrow: self.narrow.max(other.narrow),
            wide: self.wide.max(other.wide),
            spare: self.spare.max(other.spare),
            small: self.small.max(other.small),
            inputs: self.inputs.max(other.inputs),
        }
    }

    pub fn widest(self) -> u32 {
        self.narrow.max(self.wide).max(self.spare)
    }
}

impl Scratch {
    pub fn new(plan: &mut Plan, spec: &LayerSpec, widths: Widths, rows: u32) -> Self {
        Self {
            stream: plan.rows("the residual stream", rows, spec.width),
            narrow: plan.rows("normalized activations", rows, widths.narrow),
            wide: plan.rows("MLP activations", rows, widths.wide),
            spare: plan.rows("activations before their norms", rows, widths.spare),
            small: plan.rows("the gates of heads", rows, widths.small),
            inputs: plan.rows("the layers' own inputs", rows, widths.inputs),
            rotations: (spec.rotary != Rotary::None).then(|| plan.rows("rotary angles", rows, spec.heads.size)),
            window_rotations: None,
        }
    }

    /// The angles for a layer of this kind.
    pub fn rotations_for(&self, spec: &LayerSpec) -> Option<BufferId> {
        spec.attention.window.and(self.window_rotations).or(self.rotations)
    }
}
