//! `ocellus serve` with several models, and its log.

use std::io::{BufRead, BufReader, Read};

use serde_json::{Value, json};

use crate::command::{fails, ocellus, succeeds};
use crate::server::Server;
use crate::support::*;

fn greeting(model: Value) -> Value {
    question(json!("A secret word"), json!({"model": model}))
}

/// The loads and drops of the server's log, until it has logged so many requests.
fn comings_and_goings(server: &mut Server, requests: usize) -> Vec<String> {
    let lines = server.log_of(requests);
    let moves = lines.iter().filter(|line| line.starts_with("Loaded") || line.starts_with("Dropped"));
    moves.map(|line| line.split(' ').take(2).collect::<Vec<_>>().join(" ")).collect()
}

/// What these models take together.
fn memory_of(models: &[&str]) -> String {
    let cache = tempfile::tempdir().unwrap();
    let total = |model: &&str| {
        let report = succeeds(&mut ocellus(cache.path(), &["inspect", model, "--json"]));
        serde_json::from_str::<Value>(&report).unwrap()["memory"]["total"].as_u64().unwrap()
    };
    models.iter().map(total).sum::<u64>().to_string()
}

#[test]
fn a_request_chooses_its_model_which_is_loaded_on_first_use_and_no_content_is_logged() {
    let broken = changed("qwen3", "config.json", json!({"model_type": "other"}));
    let broken = format!("broken={}", broken.path().display());
    let mut server = Server::start(&["models/qwen2", "team/small=models/llama2", "models/siglip", &broken]);
    let listed = server.get("models").1;
    let ids: Vec<&Value> = listed["data"].as_array().unwrap().iter().map(|model| &model["id"]).collect();
    assert_eq!(ids, ["qwen2", "team/small", "siglip", "broken"]);
    assert_eq!([server.get("models/team/small").0, server.get("models/secret").0], [200, 404]);

    assert_eq!(server.post(&greeting(json!("team/small"))).1["model"], "team/small");
    assert_eq!(server.post(&greeting(Value::Null)).1["model"], "qwen2");
    assert_eq!(server.post(&greeting(json!("secret"))).1["error"]["code"], "not_found");
    assert_eq!(server.post(&greeting(json!("broken"))).1["error"]["code"], "unsupported_model");
    assert_eq!(server.post_to("embeddings", &json!({"model": "siglip", "input": "secret"})).1["model"], "siglip");
    assert_eq!(
        server.post_to("responses", &json!({"model": "team/small", "input": "secret", "max_output_tokens": 2})).1["model"],
        "team/small"
    );
    assert_eq!(server.get("secret?secret").0, 404);

    let log = server.log_of(10).join("\n");
    assert!(
        !log.contains("secret") && log.find("Loaded llama2") < log.find("Loaded qwen2") && !log.contains("Dropped"),
        "{log}"
    );
    for line in [
        "ms model=qwen2 prompt_tokens=",
        "completion_tokens=6",
        "POST /v1/chat/completions 404",
        "error=unsupported_model",
    ] {
        assert!(log.contains(line), "{line} is not in {log}");
    }
}

#[test]
fn the_idle_model_that_was_used_longest_ago_makes_room() {
    let budget = memory_of(&["models/qwen2", "models/qwen2"]);
    let models = ["a", "b", "c"].map(|name| format!("{name}=models/qwen2"));
    let mut server =
        Server::start(&[&models[0], &models[1], &models[2], "--parallel", "1", "--memory-budget", &budget]);
    for name in ["a", "b", "a", "c", "a", "b"] {
        assert_eq!(server.post(&greeting(json!(name))).0, 200);
    }
    let loaded = "Loaded qwen2";
    assert_eq!(comings_and_goings(&mut server, 6), [loaded, loaded, "Dropped b", loaded, "Dropped c", loaded]);
}

#[test]
fn a_busy_model_finishes_its_answer_before_it_makes_room() {
    let budget = memory_of(&["models/qwen2"]);
    let mut server = Server::start(&["a=models/qwen2", "b=models/qwen2", "--memory-budget", &budget]);
    let long = question(json!("Hi"), json!({"model": "a", "stream": true, "max_tokens": 3000, "ignore_eos": true}));
    let mut response = server.send(&long.to_string());
    assert_eq!(server.post(&greeting(json!("b"))).0, 200);
    let mut events = String::new();
    response.body_mut().as_reader().read_to_string(&mut events).unwrap();
    assert!(events.contains(r#""finish_reason":"length""#) && events.ends_with("[DONE]\n\n"));
    assert_eq!(comings_and_goings(&mut server, 2), ["Loaded qwen2", "Dropped a", "Loaded qwen2"]);
}

#[test]
fn by_default_a_short_request_is_answered_during_an_endless_one() {
    let server = Server::start(&["models/qwen2"]);
    let endless =
        question(json!("Hi"), json!({"stream": true, "max_tokens": null, "n": 128, "logit_bias": {"16": 100}}));
    let mut response = server.send(&endless.to_string());
    let mut events = BufReader::new(response.body_mut().as_reader()).lines().map(Result::unwrap);
    assert_eq!(server.post(&greeting(Value::Null)).0, 200);
    assert_eq!(events.by_ref().take(2000).filter(|line| line.contains("error") || line.contains("[DONE]")).count(), 0);
}

#[test]
fn two_models_of_one_name_are_refused() {
    let cache = tempfile::tempdir().unwrap();
    let log = fails(&mut ocellus(cache.path(), &["serve", "--port", "0", "models/qwen2", "qwen2=models/llama2"]));
    assert!(log.contains("two models are called qwen2"), "{log}");
}
