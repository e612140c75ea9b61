//! The keys of transformers' generation config that change an answer. Each is read, or refused.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::base::{overlay, read_config};
use crate::checkpoint::Checkpoint;
use crate::{Error, ErrorCode, Result};

const FILE: &str = "generation_config.json";
/// Older versions of transformers save this `max_length` where none was set.
const UNSET_LENGTH: u32 = 20;
/// The most entries of a list that each step goes through.
const LONGEST_LIST: usize = 4096;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct GenerationConfig {
    pub do_sample: bool,
    pub temperature: Option<f32>,
    pub top_k: Option<i64>,
    pub top_p: Option<f32>,
    pub min_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    pub max_new_tokens: Option<u32>,
    /// These two count the prompt too.
    pub max_length: Option<u32>,
    pub min_length: u32,
    pub min_new_tokens: Option<u32>,
    pub stop_strings: Vec<String>,
    pub suppress_tokens: Vec<u32>,
    /// Tokens that no answer starts with.
    pub begin_suppress_tokens: Vec<u32>,
    /// Runs of tokens that are never completed.
    pub bad_words_ids: Vec<Vec<u32>>,
    /// No run of this many tokens comes twice in prompt and answer. 0 allows all.
    pub no_repeat_ngram_size: usize,
}

impl GenerationConfig {
    /// As in transformers, a checkpoint without the file has these keys in its `config.json`.
    pub fn read(checkpoint: &Checkpoint) -> Result<Self> {
        let (file, layers) = match &checkpoint.generation {
            Value::Null => ("config.json", vec![&checkpoint.config["text_config"], &checkpoint.config]),
            own => (FILE, vec![own]),
        };
        let mut keys = overlay(json!({}), layers.into_iter().filter_map(Value::as_object));
        refuse_unsupported(file, &keys)?;
        if keys["stop_strings"].is_string() {
            keys["stop_strings"] = json!([keys["stop_strings"].take()]);
        }

        let mut config: Self = read_config(file, &keys)?;
        config.max_length.take_if(|length| *length == UNSET_LENGTH);
        let stop_bytes = config.stop_strings.iter().map(String::len).sum();
        let sizes = [
            ("eos_token_id", keys["eos_token_id"].as_array().map_or(0, Vec::len)),
            ("stop_strings", stop_bytes),
            ("bad_words_ids", config.bad_words_ids.len()),
            ("no_repeat_ngram_size", config.no_repeat_ngram_size),
        ];
        match sizes.iter().find(|(_, size)| *size > LONGEST_LIST) {
            Some((key, _)) => Err(Error::in_file(file, format!("has more than {LONGEST_LIST} in {key}"))),
            None => Ok(config),
        }
    }
}

fn refuse_unsupported(file: &str, keys: &Value) -> Result<()> {
    // Each key has the value at which it changes nothing.
    let always = json!({
        "num_beams": 1, "num_beam_groups": 1, "penalty_alpha": 0, "dola_layers": null, "guidance_scale": 1,
        "encoder_repetition_penalty": 1, "encoder_no_repeat_ngram_size": 0, "exponential_decay_length_penalty": null,
        "sequence_bias": [], "force_words_ids": [], "constraints": [], "forced_eos_token_id": null,
        "forced_decoder_ids": [], "token_healing": false, "watermarking_config": null, "max_time": null,
    });
    let in_sampling = json!({"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": null});
    let sampling = in_sampling.as_object().filter(|_| keys["do_sample"] == true);
    let mut unsupported = always.as_object().into_iter().chain(sampling).flatten();
    match unsupported.find(|(key, neutral)| !keys[key].is_null() && keys[key] != **neutral) {
        Some((key, _)) => Err(ErrorCode::UnsupportedModel.with(format!(
            "{file} sets {key}, which changes the answer and is not supported; load a copy without that key"
        ))),
        None => Ok(()),
    }
}
