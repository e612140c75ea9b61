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
    /// Taken off the logit of a token that has been picked.
    pub presence_penalty: f32,
    /// Taken off it for each time.
    pub frequency_penalty: f32,
    /// Shrinks the logit of a token that has been picked or is in the prompt, before those two apply.
    pub repetition_penalty: f32,
    /// [`Self::USES_HISTORY`] and [`Self::USES_ALLOWED`].
    pub flags: u32,
}

impl Sampling {
    /// Always picks the best token.
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        seed: 0,
        presence_penalty: 0.0,
        frequency_penalty: 0.0,
        repetition_penalty: 1.0,
        flags: 0,
    };
    /// Biases and penalties apply, by [`Sampler::history`].
    pub const USES_HISTORY: u32 = 1;
    /// Only the tokens of [`Sampler::allowed`] are picked.
    pub const USES_ALLOWED: u32 = 2;
}

/// What changes one token's logit.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct History {
    /// Added before any penalty.
    pub bias: f32,
    /// 1 if it is in the prompt, else 0. Each pick adds 2.
    pub seen: u32,
}

/// The buffers of the sampling kernels.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    /// Holds a [`Sampling`].
    pub settings: BufferId,
    /// Holds a [`History`] for each token.
    pub history: BufferId,
    /// Holds a bit for each token, lowest first.
    pub allowed: BufferId,
    scores: BufferId,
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
    pub fn sampler(&mut self, vocabulary: u32) -> Sampler {
        Sampler {
            settings: self.rows("sampling settings", 1, 10),
            history: self.rows("token history", vocabulary, 2),
            allowed: self.rows("allowed tokens", 1, vocabulary.div_ceil(32)),
            scores: self.rows("token scores", 1, vocabulary),
            parts: self.rows("best logits", PARTS, 2),
        }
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
                .bind("history", sampler.history)
                .bind("allowed", sampler.allowed)
                .bind("scores", sampler.scores)
                .bind("parts", sampler.parts)
                .bind("ids", ids);
        }
    }
}
