//! Picking the next token, in several dispatches that share the vocabulary among workgroups.

use ocellus_plan::{Draw, Sample};
use ocellus_shaders::KernelKey;

use super::{Count, Dispatch, Lowering, Own};

impl Lowering<'_> {
    pub(super) fn sample(&mut self, op: &Sample) {
        let threads = self.tuning.threads;
        let parts = self.vocabulary_parts(op);
        self.reserve(Own::Scores, op.vocabulary.into());
        self.reserve(Own::BestTokens, 2 * u64::from(parts));
        self.reserve(Own::DrawnTokens, 2 * u64::from(parts));
        // A part has 256 bins of two words, and one more such row holds the state of the search.
        let [mut previous, mut next] = [0, 1].map(|turn| self.reserve(Own::Search(turn), 512 * u64::from(parts + 1)));

        self.sampling_pass(op, "sampling/scan", threads, parts).bind("passes", previous);
        let searches = match op.draw {
            Draw::Best | Draw::Unfiltered => 0,
            Draw::OneFilter => 1,
            Draw::TwoFilters => 2,
        };
        for _ in 0..3 * searches {
            self.sampling_pass(op, "sampling/count", threads, parts).bind("previous", previous).bind("next", next);
            std::mem::swap(&mut previous, &mut next);
        }
        if op.draw != Draw::Best {
            self.sampling_pass(op, "sampling/draw", threads, parts).bind("previous", previous);
        }
        self.sampling_pass(op, "sampling/pick", parts, 1);
    }

    /// The workgroups that share the vocabulary, a power of two. Each has at least about 1,000 tokens.
    fn vocabulary_parts(&self, op: &Sample) -> u32 {
        self.tuning.sample_parts.min((op.vocabulary / 1024).next_power_of_two())
    }

    fn sampling_pass(&mut self, op: &Sample, kernel: &'static str, threads: u32, groups: u32) -> &mut Dispatch {
        let variant = KernelKey::of(kernel)
            .number("THREADS", threads)
            .number("PARTS", self.vocabulary_parts(op))
            .number("VOCABULARY", op.vocabulary);
        self.dispatch(variant, [Count::Fixed(groups), Count::Fixed(1)])
            .bind("settings", op.sampler.settings)
            .bind("logits", op.logits)
            .bind("history", op.sampler.history)
            .bind("allowed", op.sampler.allowed)
            .bind("scores", Own::Scores)
            .bind("parts", Own::BestTokens)
            .bind("drawn", Own::DrawnTokens)
            .bind("ids", op.ids)
    }
}
