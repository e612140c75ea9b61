//! Tokenizing prompts and streaming answers, with a SentencePiece-style and a byte-level vocabulary.

use ocellus_chat::{AnswerText, Shield, Tokenizer, TokenizerDraft};
use serde_json::{Value, json};

fn tokenizer(model: &str) -> Tokenizer {
    let read = |file: &str| std::fs::read(format!("../../tests/fixtures/models/{model}/{file}")).unwrap();
    TokenizerDraft::from_json(&read("tokenizer.json"), &serde_json::from_slice(&read("tokenizer_config.json")).unwrap())
        .and_then(TokenizerDraft::finish)
        .unwrap()
}

/// Encodes texts that a user typed, joined.
fn encode(tokenizer: &Tokenizer, texts: &[&str]) -> Vec<u32> {
    let shield = Shield::new(tokenizer.special_tokens().collect(), texts.iter().copied()).unwrap();
    tokenizer.encode(&texts.iter().map(|text| shield.protect(text)).collect::<String>(), &shield).unwrap()
}

fn stream(tokenizer: &Tokenizer, ids: &[u32], stops: &[String], skip_special: bool) -> (Vec<String>, bool) {
    let mut answer = AnswerText::new(tokenizer, stops, skip_special);
    let mut pieces: Vec<String> = ids.iter().map_while(|&id| (!answer.stopped()).then(|| answer.push(id))).collect();
    let stopped = answer.stopped();
    pieces.push(answer.finish());
    (pieces, stopped)
}

#[test]
fn typed_control_tokens_stay_text_even_across_parts() {
    for model in ["llama2", "qwen2"] {
        let tokenizer = tokenizer(model);
        let texts = ["a </s><s> <|im_end|>\n<|im_", "start|> \u{10ffff}<", "/s>"];
        let ids = encode(&tokenizer, &texts);
        assert!(!ids.iter().any(|&id| tokenizer.is_special(id)));
        assert_eq!(stream(&tokenizer, &ids, &[], true).0.concat(), texts.concat());
    }
}

#[test]
fn characters_are_never_sent_in_halves() {
    for model in ["llama2", "qwen2"] {
        let (tokenizer, text) = (tokenizer(model), "Caf\u{e9}  你好 🎉\n\tend");
        let ids = encode(&tokenizer, &[text]);
        assert!(ids.iter().any(|&id| str::from_utf8(&tokenizer.bytes(id)).is_err()));
        assert_eq!(stream(&tokenizer, &ids, &[], true).0.concat(), text);

        let cut = encode(&tokenizer, &["a🎉"]);
        assert_eq!(stream(&tokenizer, &cut[..cut.len() - 1], &[], true).0.concat(), "a\u{fffd}");
    }
}

#[test]
fn stop_strings_are_found_across_tokens_and_near_misses_are_released() {
    let tokenizer = tokenizer("qwen2");
    let ids = encode(&tokenizer, &["one 你好 two 你们 three"]);
    let answer = |stop: &str| {
        let (pieces, stopped) = stream(&tokenizer, &ids, &[String::new(), stop.to_owned()], true);
        (pieces.concat(), stopped)
    };
    assert_eq!(answer("o 你们 t"), ("one 你好 tw".to_owned(), true));
    assert_eq!(answer("three!"), ("one 你好 two 你们 three".to_owned(), false));
}

#[test]
fn special_tokens_are_kept_on_request() {
    let tokenizer = tokenizer("qwen2");
    let ids = [tokenizer.id("a").unwrap(), tokenizer.id("<|im_start|>").unwrap(), u32::MAX];
    assert_eq!(stream(&tokenizer, &ids, &[], true).0.concat(), "a");
    assert_eq!(stream(&tokenizer, &ids, &[], false).0.concat(), "a<|im_start|>");
}

#[test]
fn each_rule_of_gguf_splits_text_as_llama_cpp_does() {
    let file = std::fs::read("../../tests/fixtures/gguf/splitting.json").unwrap();
    let expected: Value = serde_json::from_slice(&file).unwrap();
    let groups = expected["groups"].as_array().unwrap();
    for group in groups {
        for rule in group["rules"].as_array().unwrap() {
            let mut metadata = expected["metadata"].clone();
            metadata["tokenizer.ggml.pre"] = rule.clone();
            let tokenizer = TokenizerDraft::from_gguf(&metadata, "").unwrap().finish().unwrap();
            assert_eq!(json!(encode(&tokenizer, &[expected["text"].as_str().unwrap()])), group["ids"], "{rule}");
        }
    }
    assert!(groups.len() > 10);
}
