//! Thoughts, from checkpoints that are rigged to have them.

use ocellus_engine::{Cancel, Quant};
use serde_json::{Value, json};

use crate::command::{ocellus, succeeds};
use crate::families::{report, rigged};
use crate::support::*;

const SCRIPT: [&str; 6] = ["<think>", "\nHm, no JSON here.\n", "</think>", "\n\n", "{\"a\": 1}", "<|im_end|>"];

#[test]
fn thoughts_come_apart_from_the_answer_also_streamed_and_before_a_schema() {
    let checkpoint = rigged("qwen3", &SCRIPT);
    let engine = load(checkpoint.path(), &options(Quant::None)).unwrap();
    for fields in [json!({}), json!({"response_format": {"type": "json_object"}})] {
        let mut streamed = [String::new(), String::new()];
        let request = parse(&question(json!("Hi"), fields));
        let completion = pollster::block_on(engine.chat(&request, &Cancel::default(), |chunk| {
            streamed[0].extend(chunk.choices[0].delta.reasoning_content.clone());
            streamed[1].extend(chunk.choices[0].delta.content.clone());
        }));
        let completion = json!(completion.unwrap());
        let message = &completion["choices"][0]["message"];
        assert_eq!([&message["reasoning_content"], &message["content"]], ["Hm, no JSON here.", SCRIPT[4]]);
        assert_eq!(streamed, ["Hm, no JSON here.", SCRIPT[4]]);
        assert_eq!(completion["usage"]["completion_tokens_details"]["reasoning_tokens"], 4);
    }
    let printed = succeeds(ocellus(checkpoint.path(), &["run", "--temperature", "0"]).arg(checkpoint.path()).arg("Hi"));
    assert_eq!(printed, format!("{}\n", SCRIPT[4]));
}

#[test]
fn the_effort_switches_thinking_unless_the_templates_variable_does() {
    let thinks = |model: &str, fields: Value| {
        let text = report(format!("models/{model}"), &question(json!("Hi"), fields)).text;
        text.ends_with("<think>\n") || text.contains("<|think|>")
    };
    for (model, usual) in [("qwen35", false), ("qwen35-grouped", true), ("gemma4", false)] {
        assert_eq!(thinks(model, json!({})), usual);
        assert!(
            thinks(model, json!({"reasoning_effort": "low"})) && !thinks(model, json!({"reasoning_effort": "none"}))
        );
        assert!(!thinks(
            model,
            json!({"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": false}})
        ));
    }
}

#[test]
fn an_answer_starts_inside_a_thought_that_its_prompt_has_opened() {
    let mut engine = load("models/qwen35-grouped", &options(Quant::None)).unwrap();
    let message = ask(&mut engine, &question(json!("Hi"), json!({}))).unwrap().choices.remove(0).message;
    assert!(
        message.content.as_deref() == Some("") && message.reasoning_content.is_some_and(|thought| !thought.is_empty())
    );
}
