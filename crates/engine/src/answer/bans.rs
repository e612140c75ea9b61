//! The tokens that a checkpoint's generation config, or a request's `min_tokens`, rules out at each step.

use crate::prompt::GenerationConfig;
use crate::run::Masking;

/// Follows one answer.
#[derive(Clone)]
pub(super) struct Bans<'a> {
    config: &'a GenerationConfig,
    pub stop_tokens: Vec<u32>,
    /// The fewest tokens in an answer.
    least: usize,
    /// A bit for each token that is not suppressed, lowest first.
    unsuppressed: Vec<u32>,
    /// The prompt, and the answer so far.
    ids: Vec<u32>,
    prompt_length: usize,
}

fn ban(allowed: &mut [u32], token: u32) {
    if let Some(word) = allowed.get_mut(token as usize / 32) {
        *word &= !(1 << (token % 32));
    }
}

impl<'a> Bans<'a> {
    /// `min_tokens` is the request's.
    pub fn new(
        config: &'a GenerationConfig,
        stop_tokens: Vec<u32>,
        min_tokens: Option<u32>,
        vocabulary: u32,
        prompt: &[u32],
    ) -> Self {
        let mut unsuppressed = vec![u32::MAX; vocabulary.div_ceil(32) as usize];
        let padding = vocabulary..vocabulary.next_multiple_of(32);
        config.suppress_tokens.iter().copied().chain(padding).for_each(|token| ban(&mut unsuppressed, token));
        let by_length = (config.min_length as usize).saturating_sub(prompt.len());
        let least = min_tokens.or(config.min_new_tokens).map_or(by_length, |count| count as usize);
        Self { config, stop_tokens, least, unsuppressed, ids: prompt.to_vec(), prompt_length: prompt.len() }
    }

    /// How often the allowed tokens change.
    pub fn masking(&self) -> Masking {
        let config = self.config;
        let looks_back = config.no_repeat_ngram_size > 0 || !config.bad_words_ids.is_empty();
        if looks_back || !config.begin_suppress_tokens.is_empty() || self.is_too_short() {
            Masking::EachStep
        } else if config.suppress_tokens.is_empty() {
            Masking::Never
        } else {
            Masking::Once
        }
    }

    pub fn push(&mut self, token: u32) {
        self.ids.push(token);
    }

    fn is_too_short(&self) -> bool {
        self.ids.len() - self.prompt_length < self.least
    }

    /// A bit for each token that may come next.
    pub fn allowed(&self) -> Vec<u32> {
        let (config, stop_tokens, mut allowed) = (self.config, &self.stop_tokens, self.unsuppressed.clone());
        if self.ids.len() == self.prompt_length {
            config.begin_suppress_tokens.iter().for_each(|&token| ban(&mut allowed, token));
        }
        if self.is_too_short() {
            stop_tokens.iter().for_each(|&token| ban(&mut allowed, token));
        }
        // As in transformers, a stop token alone is no bad word.
        let is_stop = |word: &[u32]| matches!(word, [only] if stop_tokens.contains(only));
        let bad_words = config.bad_words_ids.iter().map(Vec::as_slice).filter(|word| !is_stop(word));
        let ngrams = (config.no_repeat_ngram_size > 0).then(|| self.ids.windows(config.no_repeat_ngram_size));
        for (&last, start) in bad_words.chain(ngrams.into_iter().flatten()).filter_map(<[u32]>::split_last) {
            if self.ids.ends_with(start) {
                ban(&mut allowed, last);
            }
        }
        allowed
    }

    /// Those of a grammar's tokens that may come next. If it has no other, the grammar wins.
    pub fn among(&self, grammar: Vec<u32>) -> Vec<u32> {
        let both: Vec<u32> = grammar.iter().zip(self.allowed()).map(|(grammar, allowed)| grammar & allowed).collect();
        if both.iter().any(|&word| word != 0) { both } else { grammar }
    }
}
