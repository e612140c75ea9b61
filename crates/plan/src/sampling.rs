//! The settings and the state that decide the next token.

use crate::BufferId;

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

    /// The work that these settings need.
    pub fn draw(&self) -> Draw {
        match (self.temperature > 0.0, self.top_k != 0, self.top_p < 1.0) {
            (false, ..) => Draw::Best,
            (true, false, false) => Draw::Unfiltered,
            (true, true, true) => Draw::TwoFilters,
            (true, ..) => Draw::OneFilter,
        }
    }
}

/// How much work picking a token is. Top-k and top-p each take a search of the vocabulary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Draw {
    /// The temperature is 0.
    Best,
    /// There are both top-k and top-p.
    TwoFilters,
    /// There is one of them.
    OneFilter,
    /// There is neither.
    Unfiltered,
}

impl Draw {
    /// Every kind, in the order of their numbers.
    pub const ALL: [Self; 4] = [Self::Best, Self::TwoFilters, Self::OneFilter, Self::Unfiltered];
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

/// The buffers that the host fills before a sequence's tokens are picked.
#[derive(Clone, Copy, Debug)]
pub struct Sampler {
    /// Holds a [`Sampling`].
    pub settings: BufferId,
    /// Holds a [`History`] for each token.
    pub history: BufferId,
    /// Holds a bit for each token, lowest first.
    pub allowed: BufferId,
}

impl Sampler {
    /// The largest vocabulary that every back end takes. Past it, the sums of `shaders/sampling/count.wgsl` overflow.
    pub const MAX_VOCABULARY: u32 = (1 << 20) - 1;
}
