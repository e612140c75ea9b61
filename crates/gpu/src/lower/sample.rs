//! Picking the next token on the GPU.

use ocellus_shaders::KernelKey;

use super::Op;
use super::program::{Count, Dispatch};
use crate::{BufferId, Plan, Program, Tuning};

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

    /// The dispatches that these settings need.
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
    /// The best token of each part of the vocabulary.
    parts: BufferId,
    /// The token that was drawn from each part.
    drawn: BufferId,
    /// The passes of a search take turns to write these.
    progress: [BufferId; 2],
}

impl Sampler {
    /// The largest vocabulary for which the fixed-point sums of `shaders/sampling/count.wgsl` hold.
    pub const MAX_VOCABULARY: u32 = (1 << 20) - 1;
}

/// The workgroups that share a vocabulary, a power of two. Each has at least about 1,000 tokens.
fn part_count(tuning: &Tuning, vocabulary: u32) -> u32 {
    tuning.sample_parts.min((vocabulary / 1024).next_power_of_two())
}

impl Plan {
    /// Declares the buffers for [`Program::sample`].
    pub fn sampler(&mut self, tuning: Tuning, vocabulary: u32) -> Sampler {
        let parts = part_count(&tuning, vocabulary);
        // A part has 256 bins of two words, and one more such row holds the state of the search.
        let progress = [(); 2].map(|()| self.rows("a search for the tokens to keep", parts + 1, 512));
        Sampler {
            settings: self.rows("sampling settings", 1, 10),
            history: self.rows("token history", vocabulary, 2),
            allowed: self.rows("allowed tokens", 1, vocabulary.div_ceil(32)),
            scores: self.rows("token scores", 1, vocabulary),
            parts: self.rows("best tokens", parts, 2),
            drawn: self.rows("drawn tokens", parts, 2),
            progress,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub sampler: Sampler,
    pub draw: Draw,
    pub logits: BufferId,
    pub vocabulary: u32,
    pub ids: BufferId,
}

impl Program {
    /// Writes the picked token to `ids[0]`, and moves the span on to the one row after it. `draw` must be
    /// [that of the settings](Sampling::draw). If a logit is not finite, the token is `vocabulary`.
    pub fn sample(&mut self, sampler: &Sampler, draw: Draw, logits: BufferId, vocabulary: u32, ids: BufferId) {
        self.record(Op::Sample(Sample { sampler: *sampler, draw, logits, vocabulary, ids }));
    }
}

impl Sample {
    pub(super) fn lower(&self, program: &mut Program) {
        let (threads, parts) = (program.tuning.threads, part_count(&program.tuning, self.vocabulary));
        let [mut previous, mut next] = self.sampler.progress;
        self.dispatch(program, "sampling/scan", threads, parts).bind("passes", previous);
        let searches = match self.draw {
            Draw::Best | Draw::Unfiltered => 0,
            Draw::OneFilter => 1,
            Draw::TwoFilters => 2,
        };
        for _ in 0..3 * searches {
            self.dispatch(program, "sampling/count", threads, parts).bind("previous", previous).bind("next", next);
            std::mem::swap(&mut previous, &mut next);
        }
        if self.draw != Draw::Best {
            self.dispatch(program, "sampling/draw", threads, parts).bind("previous", previous);
        }
        self.dispatch(program, "sampling/pick", parts, 1);
    }

    fn dispatch<'a>(
        &self,
        program: &'a mut Program,
        kernel: &'static str,
        threads: u32,
        groups: u32,
    ) -> &'a mut Dispatch {
        let variant = KernelKey::of(kernel)
            .number("THREADS", threads)
            .number("PARTS", part_count(&program.tuning, self.vocabulary))
            .number("VOCABULARY", self.vocabulary);
        program
            .dispatch(variant, [Count::Fixed(groups), Count::Fixed(1)])
            .bind("settings", self.sampler.settings)
            .bind("logits", self.logits)
            .bind("history", self.sampler.history)
            .bind("allowed", self.sampler.allowed)
            .bind("scores", self.sampler.scores)
            .bind("parts", self.sampler.parts)
            .bind("drawn", self.sampler.drawn)
            .bind("ids", self.ids)
    }
}
