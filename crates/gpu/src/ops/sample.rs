//! Picking the next token on the GPU.

use ocellus_shaders::Variant;

use crate::program::Count;
use crate::{BufferId, Plan, Program};

/// How a token is picked. The contents of [`Sampler::settings`].
#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Sampling {
    /// Divides the logits. 0 picks the best token.
    pub temperature: f32,
    /// Keeps this many of the best tokens, and their equals. 0 keeps all.
    pub top_k: u32,
    /// Then keeps the fewest best tokens that have this share of the probability.
    pub top_p: f32,
    /// Then keeps tokens with at least this fraction of the best one's probability.
    pub min_p: f32,
    /// With the position, decides the draw.
    pub seed: u64,
}

impl Sampling {
    /// Always picks the best token.
    pub const GREEDY: Self = Self { temperature: 0.0, top_k: 0, top_p: 1.0, min_p: 0.0, seed: 0 };
}

/// The buffers of the sampling kernels.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    /// Holds a [`Sampling`].
    pub settings: BufferId,
    parts: BufferId,
}

/// Workgroups that search the vocabulary for its best logit.
const PARTS: u32 = 32;

impl Sampler {
    /// The largest vocabulary for which the fixed-point sums of `shaders/sampling/cutoff.wgsl` hold.
    pub const MAX_VOCABULARY: u32 = (1 << 20) - 1;
}

impl Plan {
    /// Declares the buffers for [`Program::sample`].
    pub fn sampler(&mut self) -> Sampler {
        Sampler { settings: self.rows("sampling settings", 1, 6), parts: self.rows("best logits", PARTS, 2) }
    }
}

impl Program {
    /// Writes the picked token to `ids[0]`, and moves the span on to the one row after it.
    /// If a logit is not finite, the token is `vocabulary`.
    pub fn sample(&mut self, sampler: &Sampler, logits: BufferId, vocabulary: u32, ids: BufferId) {
        for (kernel, groups) in [("sampling/scan", PARTS), ("sampling/pick", 1)] {
            let variant = Variant::of(kernel)
                .number("THREADS", self.tuning.threads)
                .number("PARTS", PARTS)
                .number("VOCABULARY", vocabulary);
            self.dispatch(variant, [Count::Fixed(groups), Count::Fixed(1)])
                .bind("settings", sampler.settings)
                .bind("logits", logits)
                .bind("parts", sampler.parts)
                .bind("ids", ids);
        }
    }
}
