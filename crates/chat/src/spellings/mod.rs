//! The fields of other servers' clients, rewritten to OpenAI's spelling before a request is read.
//!
//! A field that would change the answer either gets its effect here, or is refused by name.

mod format;
mod messages;
mod thinking;
mod tools;

use serde_json::{Map, Value, json};

use crate::{Detail, Error, Result};

pub(crate) type Fields = Map<String, Value>;

/// Other names for our fields.
const ALIASES: [(&str, &str); 7] = [
    ("repeat_penalty", "repetition_penalty"),
    ("stop_sequences", "stop"),
    ("random_seed", "seed"),
    ("min_new_tokens", "min_tokens"),
    ("n_cmpl", "n"),
    ("num_return_sequences", "n"),
    ("instructions", "system"),
];
/// Other names for the limit on an answer's tokens.
const LIMITS: [&str; 6] =
    ["n_predict", "num_predict", "max_new_tokens", "max_output_tokens", "max_tokens_to_sample", "max_gen_len"];

/// The fields of OpenAI, vLLM, SGLang, llama.cpp, Ollama and others that are not supported, each with the values at
/// which it changes nothing. Null, an empty list, an empty object and an empty text change nothing in any.
const UNSUPPORTED: &str = r#"{
    "functions": [], "function_call": ["none"], "modalities": [["text"]], "audio": [], "web_search_options": [],
    "verbosity": ["medium"], "previous_response_id": [],
    "prompt": [], "input": [], "images": [], "image_data": [], "documents": [], "suffix": [], "raw": [false],
    "template": [], "chat_template": [], "add_special_tokens": [false], "truncate_prompt_tokens": [], "max_length": [],
    "best_of": [1], "use_beam_search": [false], "num_beams": [1], "length_penalty": [1], "do_sample": [true],
    "include_stop_str_in_output": [false], "no_stop_trim": [false], "stop_regex": [], "echo": [false],
    "bad_words": [], "allowed_token_ids": [], "logits_processors": [], "custom_logit_processor": [],
    "prompt_logprobs": [], "n_probs": [0], "lora": [], "lora_path": [],
    "guided_regex": [], "guided_choice": [], "guided_grammar": [], "structured_outputs": [], "structural_tag": [],
    "grammar": [], "regex": [], "ebnf": [], "output_config": [],
    "typical_p": [1], "tfs_z": [1], "top_a": [0], "top_n_sigma": [-1, 0], "mirostat": [0], "samplers": [],
    "dynatemp_range": [0], "xtc_probability": [0], "dry_multiplier": [0], "no_repeat_ngram_size": [0], "repeat_last_n": [-1]
}"#;

/// Takes a field out. A null counts as none.
pub(crate) fn take(fields: &mut Fields, name: &str) -> Option<Value> {
    fields.shift_remove(name).filter(|value| !value.is_null())
}

pub(crate) fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
}

pub(crate) fn unsupported(name: impl std::fmt::Display) -> Error {
    Error::Unsupported(format!("`{name:.100}`"))
}

/// Sets the field `name` to what was given as `given_as`, unless the request has set it otherwise.
fn set(fields: &mut Fields, name: &str, value: Value, given_as: &str) -> Result<()> {
    match fields.insert(name.to_owned(), value) {
        Some(earlier) if !earlier.is_null() && earlier != fields[name] => {
            Err(Error::Request(format!("`{given_as:.100}` and `{name:.100}` disagree; give one of them")))
        }
        _ => Ok(()),
    }
}

/// A picture that names no `detail` gets `usual_detail`.
pub(crate) fn rewrite(fields: &mut Fields, usual_detail: Detail) -> Result<()> {
    // Ollama has its sampling settings in the first. OpenAI's clients merge the second in, and others send it as it is.
    for group in ["options", "extra_body"] {
        if let Some(Value::Object(inner)) = take(fields, group) {
            inner.into_iter().try_for_each(|(name, value)| set(fields, &name, value, &format!("{group}.{name}")))?;
        }
    }
    // Clients that compute a count often send it as `100.0`.
    for field in fields.values_mut() {
        if let Some(whole) = field.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15) {
            *field = (whole as i64).into();
        }
    }
    for (alias, name) in ALIASES {
        take(fields, alias).map_or(Ok(()), |value| set(fields, name, value, alias))?;
    }
    limit_tokens(fields)?;
    format::rewrite(fields)?;
    tools::rewrite(fields)?;
    thinking::rewrite(fields)?;
    messages::rewrite(fields, usual_detail)?;
    refuse_unsupported(fields)
}

/// The lowest limit under any name holds. As in llama.cpp and Ollama, -1 and -2 set none.
fn limit_tokens(fields: &mut Fields) -> Result<()> {
    for name in ["max_tokens", "max_completion_tokens"].into_iter().chain(LIMITS) {
        if fields.get(name).is_some_and(|limit| limit == -1 || limit == -2) {
            fields.shift_remove(name);
        }
    }
    for name in LIMITS {
        let Some(limit) = take(fields, name) else { continue };
        let limit = limit.as_u64().ok_or_else(|| Error::Request(format!("`{name}` must be a whole number")))?;
        let earlier = ["max_completion_tokens", "max_tokens"].into_iter().find_map(|name| fields.get(name)?.as_u64());
        fields.insert("max_completion_tokens".to_owned(), json!(limit.min(earlier.unwrap_or(u64::MAX))));
    }
    Ok(())
}

fn refuse_unsupported(fields: &Fields) -> Result<()> {
    for (name, neutral) in serde_json::from_str::<Fields>(UNSUPPORTED).into_iter().flatten() {
        let changes_nothing =
            |value: &Value| is_empty(value) || neutral.as_array().is_some_and(|values| values.contains(value));
        if !fields.get(&name).is_none_or(changes_nothing) {
            return Err(unsupported(name));
        }
    }
    Ok(())
}
