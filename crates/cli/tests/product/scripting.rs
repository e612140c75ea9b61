//! The command line in scripts and pipes.

use std::fs;
use std::io::{Read, Seek, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{fails, ocellus, succeeds};
use crate::host::Host;
use crate::support::*;

/// A command with `input` as its standard input.
fn piped(cache: &TempDir, arguments: &str, input: &[u8]) -> Command {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let mut command = ocellus(cache.path(), &arguments.split(' ').collect::<Vec<_>>());
    command.stdin(file);
    command
}

/// What of `run --json` depends on the question alone.
fn outcome(command: &mut Command) -> Value {
    let completion: Value = serde_json::from_str(&succeeds(command.args(["--json", "--max-tokens", "12"]))).unwrap();
    assert_eq!(completion["object"], "chat.completion");
    json!([completion["choices"], completion["usage"], completion["model"]])
}

#[test]
fn piped_text_follows_the_prompt_or_is_the_prompt() {
    let cache = tempfile::tempdir().unwrap();
    let run = |input: &[u8]| piped(&cache, "run models/llama2 --temperature 0", input);
    let expected = outcome(run(b"").arg("Summarise\n\nOne.\n/clear\nTwo."));
    assert_eq!(expected[2], "llama2");
    assert_eq!(outcome(run(b"\xef\xbb\xbfOne.\r\n/clear\r\nTwo.\r\n").arg("Summarise")), expected);
    assert_eq!(outcome(&mut run(b"Summarise\n\nOne.\n/clear\nTwo.\n")), expected);

    assert!(fails(run(&fs::read(fixture("images/cat.png")).unwrap()).arg("Hi")).contains("-i -"));
    assert!(fails(&mut run(b"")).contains("nothing to ask"));
}

#[test]
fn a_picture_is_a_file_a_url_or_standard_input() {
    let (cache, host) = (tempfile::tempdir().unwrap(), Host::start(&fixture("images")));
    let run = |input: &[u8]| piped(&cache, "run models/smolvlm --temperature 0 --detail low Hi -i", input);
    let expected = outcome(run(b"").arg("images/cat.png"));
    assert_eq!(outcome(run(&fs::read(fixture("images/cat.png")).unwrap()).arg("-")), expected);
    assert_eq!(outcome(run(b"").arg(format!("{}/cat.png", host.url))), expected);
    assert_ne!(outcome(run(b"").arg("images/sign.png")), expected);
}

#[test]
fn mistakes_are_refused_before_the_model_is_looked_for() {
    let cache = tempfile::tempdir().unwrap();
    for (arguments, mention) in [
        ("-i images/cat.png images/sign.png", "its own -i"),
        ("-i images/cat.png images/sign.png Hi", "its own -i"),
        ("-i request.json Hi", "unknown format"),
        ("What is this", "in quotes"),
        ("-i - --schema - Hi", "only one standard input"),
        ("--schema images/CREDITS Hi", "is not a JSON schema"),
        ("--temperature 9 Hi", "temperature"),
    ] {
        let message = fails(&mut piped(&cache, &format!("run ./absent {arguments}"), b""));
        assert!(message.contains(mention), "{message}");
    }
}

#[test]
fn system_schema_and_seed_are_the_fields_of_a_request() {
    let cache = tempfile::tempdir().unwrap();
    let schema = json!({"enum": ["one", "two", "three", "four", "five"]});
    let flags = "run models/qwen2 --system Brief --schema - --seed 7 --temperature 2 Hi";
    let by_flags = outcome(&mut piped(&cache, flags, schema.to_string().as_bytes()));
    let request = json!({"system": "Brief", "format": schema, "seed": 7, "temperature": 2});
    let request = question(json!("Hi"), request).to_string();
    assert_eq!(outcome(&mut piped(&cache, "run models/qwen2 --request -", request.as_bytes())), by_flags);
    let said: Value = serde_json::from_str(by_flags[0][0]["message"]["content"].as_str().unwrap()).unwrap();
    assert!(schema["enum"].as_array().unwrap().contains(&said));

    let drawn = |seed| outcome(&mut piped(&cache, &format!("run models/qwen2 --temperature 2 --seed {seed} Hi"), b""));
    assert_ne!(drawn(7), drawn(8));
}

#[test]
fn a_cut_answer_has_a_note_and_a_reader_may_leave() {
    let cache = tempfile::tempdir().unwrap();
    let output = piped(&cache, "run models/qwen2 --temperature 0 --max-tokens 2 Hi", b"").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cut at 2 tokens; raise --max-tokens"));

    let endless = question(json!("Hi"), json!({"max_tokens": null, "logit_bias": {"64": 100}})).to_string();
    let mut run = piped(&cache, "run models/qwen2 --request -", endless.as_bytes());
    let mut child = run.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 5]).unwrap();
    let output = child.wait_with_output().unwrap();
    let notes = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !notes.contains("error") && !notes.contains("tokens/s"), "{notes}");
}

#[test]
fn inspect_takes_a_bare_config_and_says_in_json_what_is_wrong() {
    let cache = tempfile::tempdir().unwrap();
    let inspect = |model: &str| piped(&cache, &format!("inspect --json {model}"), b"");
    let json = |command: &mut Command| serde_json::from_slice::<Value>(&command.output().unwrap().stdout).unwrap();
    let (whole, config) = (json(&mut inspect("models/qwen2")), cache.path().join("config.json"));
    fs::copy(fixture("models/qwen2/config.json"), &config).unwrap();
    let bare = json(ocellus(cache.path(), &["inspect", "--json"]).arg(config));
    let plan = |report: &Value| json!([report["family"], report["context"], report["memory"]["cache"], report["fits"]]);
    assert!(bare["fits"] == true && bare["memory"]["cache"].is_u64() && plan(&bare) == plan(&whole), "{bare}");

    assert_eq!(json(&mut inspect("./absent"))["error"]["code"], "not_found");
    // OpenGL is not compiled in, so asking for it alone leaves no adapter.
    let plan = json(inspect("models/qwen2 --device gpu").env("WGPU_BACKEND", "gl"));
    assert!(plan["fits"] == false && plan["problem"].as_str().unwrap().contains("cannot run here"), "{plan}");
}
