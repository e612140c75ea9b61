//! What a checkpoint says about generating: its stop tokens and sampling settings.

use ocellus_chat::ChatRequest;
use ocellus_plan::Sampling;
use serde_json::Value;

use super::{GenerationConfig, TextFiles};
use crate::checkpoint::Checkpoint;
use crate::model::Style;

/// Temperatures below this are greedy, which keeps the division by them finite.
const LEAST_TEMPERATURE: f32 = 1e-5;
/// What transformers samples from where a checkpoint gives no `top_k`.
const USUAL_TOP_K: i64 = 50;

pub(crate) struct Defaults {
    pub stop_tokens: Vec<u32>,
    pub config: GenerationConfig,
}

impl Defaults {
    pub fn new(checkpoint: &Checkpoint, config: GenerationConfig, text: &TextFiles, style: &Style) -> Self {
        let configs = [&checkpoint.generation, &checkpoint.config, &checkpoint.config["text_config"]];
        let listed = configs
            .into_iter()
            .map(|config| &config["eos_token_id"])
            .find(|ids| !ids.is_null())
            .unwrap_or(&Value::Null);
        let listed = listed.as_array().map_or(std::slice::from_ref(listed), Vec::as_slice);
        let mut stop_tokens: Vec<u32> = listed.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect();
        stop_tokens.extend(text.named_tokens.get("eos_token").and_then(|token| text.tokenizer.id(token.as_str()?)));
        stop_tokens.extend(style.stops.iter().filter_map(|token| text.tokenizer.id(token)));
        Self { stop_tokens, config }
    }

    /// The tokens that end this request's answers. A grammar's end is always one of the model's own.
    pub fn stop_tokens_for(&self, request: &ChatRequest) -> Vec<u32> {
        let own = self.stop_tokens.iter().filter(|_| request.ignore_eos != Some(true) || request.is_constrained());
        own.chain(request.stop_token_ids.iter().flatten()).copied().collect()
    }

    /// The most tokens in an answer to a prompt of this length, if the context holds them.
    pub fn token_limit(&self, request: &ChatRequest, prompt: u32) -> u32 {
        let by_length = self.config.max_length.filter(|&length| length > prompt).map(|length| length - prompt);
        request
            .token_limit()
            .or(self.config.max_new_tokens.filter(|&count| count > 0))
            .or(by_length)
            .unwrap_or(u32::MAX)
    }

    /// The request's settings, with unset ones from `generation_config.json`. As in transformers, a
    /// checkpoint without `do_sample` is greedy; setting any of the request's values asks for sampling.
    pub fn sampling(&self, request: &ChatRequest, fresh_seed: u64) -> Sampling {
        let config = &self.config;
        let asks = request.temperature.or(request.top_p).or(request.min_p).is_some() || request.top_k.is_some();
        let temperature = request.temperature.or(config.temperature).unwrap_or(1.0);
        // `temperature: 0` takes nothing from the checkpoint.
        let usual_penalty = config
            .repetition_penalty
            .filter(|factor| (0.01..=100.0).contains(factor) && request.temperature != Some(0.0));
        let greedy = Sampling {
            presence_penalty: request.presence_penalty.unwrap_or(0.0),
            frequency_penalty: request.frequency_penalty.unwrap_or(0.0),
            repetition_penalty: request.repetition_penalty.or(usual_penalty).unwrap_or(1.0),
            ..Sampling::GREEDY
        };
        if temperature < LEAST_TEMPERATURE || !(asks || config.do_sample) {
            return greedy;
        }
        Sampling {
            temperature,
            top_k: request
                .top_k
                .or(config.top_k)
                .or(config.do_sample.then_some(USUAL_TOP_K))
                .and_then(|count| count.try_into().ok())
                .unwrap_or(0),
            top_p: request.top_p.or(config.top_p).unwrap_or(1.0),
            min_p: request.min_p.or(config.min_p).unwrap_or(0.0),
            seed: request.seed.map_or(fresh_seed, i64::cast_unsigned),
            ..greedy
        }
    }
}
