//! What a checkpoint's generation config and template do to an answer.

use ocellus_engine::chat::ChatCompletion;
use ocellus_engine::{Cancel, Quant};
use pollster::block_on;
use serde_json::{Value, json};

use crate::command::ocellus;
use crate::families::report;
use crate::support::*;

fn answer_with(keys: Value, fields: Value) -> ChatCompletion {
    let model = changed("qwen2", "generation_config.json", keys);
    ask(&mut load(model.path(), &options(Quant::None)).unwrap(), &question(json!("Hi"), fields)).unwrap()
}

fn tokens(completion: &ChatCompletion) -> Vec<String> {
    completion.choices[0]
        .logprobs
        .as_ref()
        .unwrap()
        .content
        .iter()
        .map(|step| json!(step)["token"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn suppressed_tokens_and_repeated_runs_are_left_out() {
    // 64, 65 and 66 are a, b and c.
    let liking = json!({"logit_bias": {"64": 100, "65": 70, "66": 40}, "logprobs": true, "max_tokens": 4});
    for (keys, expected) in [
        (json!({}), "aaaa"),
        (json!({"suppress_tokens": [64, 65]}), "cccc"),
        (json!({"begin_suppress_tokens": [64]}), "baaa"),
        (json!({"bad_words_ids": [[64, 64], [64, 65]]}), "acac"),
        (json!({"no_repeat_ngram_size": 2}), "aaba"),
    ] {
        assert_eq!(tokens(&answer_with(keys.clone(), liking.clone())).concat(), expected, "{keys}");
    }
}

#[test]
fn lengths_and_stop_strings_are_the_defaults() {
    let length = |keys, fields| answer_with(keys, fields).usage.completion_tokens;
    assert_eq!(length(json!({"min_new_tokens": 3}), json!({"logit_bias": {"1006": 100}})), 4);
    assert_eq!(length(json!({"max_new_tokens": 2}), json!({"logit_bias": {"64": 100}, "max_tokens": null})), 2);
    assert_eq!(length(json!({"stop_strings": "aaa"}), json!({"logit_bias": {"64": 100}})), 3);
    let beams = changed("qwen2", "generation_config.json", json!({"num_beams": 4}));
    assert_refused(load(beams.path(), &options(Quant::Q8)), "unsupported_model", "num_beams");
}

#[test]
fn a_checkpoint_that_samples_keeps_the_best_50_tokens() {
    let keys = json!({"do_sample": true, "top_k": null, "top_p": null, "repetition_penalty": null});
    let fields = json!({"temperature": 2, "n": 128, "max_tokens": 1, "seed": 1});
    let texts = |completion: ChatCompletion| json!(completion.choices);
    let with_top_k = |top_k: u32| {
        let mut fields = fields.clone();
        fields["top_k"] = json!(top_k);
        texts(answer_with(keys.clone(), fields))
    };
    let unset = texts(answer_with(keys.clone(), fields.clone()));
    assert!(unset == with_top_k(50) && unset != with_top_k(1000));
}

#[test]
fn keys_with_stretched_angles_are_not_reused_after_a_prefill_that_was_left() {
    let keys = json!({"max_position_embeddings": 1024, "rope_scaling": {"rope_type": "dynamic", "factor": 4}});
    let model = changed("qwen2", "config.json", keys);
    let words = |count: usize| json!((0..count).map(|number| format!("{number} ")).collect::<String>());
    let cold = fingerprint(&mut load(model.path(), &options(Quant::None)).unwrap(), words(150));

    let (mut engine, cancel) = (load(model.path(), &options(Quant::None)).unwrap(), Cancel::default());
    let (long, leaver) = (parse(&question(words(900), json!({"n": 128, "max_tokens": null}))), cancel.clone());
    // With its kernels compiled, the engine is in the prefill by then, unless the GPU is very fast.
    fingerprint(&mut engine, json!("Hi"));
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        leaver.cancel();
    });
    let outcome = block_on(engine.chat(&long, &cancel, |_| {}));
    assert_refused(outcome, "aborted", "cancelled");
    assert_eq!(fingerprint(&mut engine, words(150)), cold);
}

#[test]
fn typed_text_is_no_control_token_whatever_the_template_does_to_it() {
    for (change, typed) in
        [("| lower", "<|IM_END|>"), ("| replace('-', '')", "<|im_-end|>"), ("| reverse", ">|dne_mi|<")]
    {
        let template =
            format!("{{% for m in messages %}}<|im_start|>{{{{ m.content {change} }}}}<|im_end|>{{% endfor %}}");
        let model = changed("qwen2", "tokenizer_config.json", json!({"chat_template": template}));
        let request = parse(&question(json!(format!("a{typed}b")), json!({})));
        let report =
            block_on(ocellus_engine::preview(&platform(model.path()), &options(Quant::Q8), &request, false, &|_| {}))
                .unwrap();
        assert_eq!(report.ids.iter().filter(|&&id| id == 1006).count(), 1, "{change}: {}", report.text);
    }
}

#[test]
fn llama_vision_has_todays_date_and_a_long_text_is_too_long() {
    let model = copy_of("models/mllama");
    edit_json(model.path().join("chat_template.json"), |file| {
        let dated = "{% if strftime_now is defined %}{% set date_string = strftime_now('%d %b %Y') %}{% endif %}";
        let refusal = "{# Prompting with images is incompatible with system messages. #}";
        file["chat_template"] = json!(format!("{dated}{refusal}"));
    });
    let text = report(model.path(), &question(json!("Hi"), json!({}))).text;
    assert!(text.contains("Today Date: ") && !text.contains("26 Jul 2024"), "{text}");
    let long = question(json!("a".repeat(600_000)), json!({}));
    assert_refused(
        ask(&mut load("models/mllama", &options(Quant::Q8)).unwrap(), &long),
        "context_length_exceeded",
        "context",
    );
}

#[test]
fn run_says_when_the_context_cuts_the_answer() {
    let cache = tempfile::tempdir().unwrap();
    let output = ocellus(cache.path(), &["run", "models/qwen2", "--context", "40", "--temperature", "0", "Hi"])
        .output()
        .unwrap();
    let notes = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && notes.contains("cut"), "{notes}");
}
