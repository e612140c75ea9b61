//! Chat templates as they are published, and the fields of a request that reach them.

use ocellus_engine::{PromptReport, Quant};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::command::{ocellus, succeeds};
use crate::support::*;

const TURNS: &str = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
const CALLS: &str = "{{ m.content or '' }}\
    {% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}";

fn with_template(template: impl Into<Value>) -> TempDir {
    changed("qwen2", "tokenizer_config.json", json!({"chat_template": template.into()}))
}

fn preview(model: &TempDir, fields: Value) -> PromptReport {
    let (platform, request) = (platform(model), parse(&question(json!("Hi"), fields)));
    pollster::block_on(ocellus_engine::preview(&platform, &options(Quant::None), &request, false, &|_| {})).unwrap()
}

#[test]
fn the_date_is_todays_in_the_local_zone() {
    let model = with_template(format!("{{{{ strftime_now('%z %Y|%-d %b|') if strftime_now is defined }}}}{TURNS}"));
    let prompt = succeeds(ocellus(model.path(), &["prompt"]).arg(model.path()).arg("Hi").env("TZ", "<+0530>-5:30"));
    let since_1970 = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
    let year: f64 = prompt[6..10].parse().unwrap();
    assert!((-0.01..1.01).contains(&(1970.0 + since_1970 / 31_556_952.0 - year)), "{prompt}");
    assert!(!cfg!(unix) || prompt.starts_with("+0530 "), "{prompt}");
}

#[test]
fn a_chat_with_tools_takes_the_template_of_that_name_wherever_it_is_saved() {
    let for_tools = format!("TOOLS {{{{ tools | tojson }}}}\n{}", TURNS.replace("{{ m.content }}", CALLS));
    let listed =
        with_template(json!([{"name": "default", "template": TURNS}, {"name": "tool_use", "template": for_tools}]));
    let in_files = copy_of("models/qwen2");
    std::fs::create_dir(in_files.path().join("additional_chat_templates")).unwrap();
    std::fs::write(in_files.path().join("additional_chat_templates/tool_use.jinja"), for_tools).unwrap();
    std::fs::write(in_files.path().join("chat_template.jinja"), TURNS).unwrap();
    let packed = tempfile::tempdir().unwrap();
    succeeds(ocellus(listed.path(), &["pack"]).arg(in_files.path()).arg("--out").arg(packed.path()));

    for model in [&listed, &in_files, &packed] {
        let text = preview(model, json!({"tools": [{"type": "function", "function": {"name": "f"}}]})).text;
        assert!(text.starts_with(r#"TOOLS [{"type": "function", "function": {"name": "f""#), "{text}");
        assert_eq!(preview(model, json!({})).text, "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n");
    }
}

#[test]
fn a_speakers_name_and_the_requests_variables_reach_the_template_as_text() {
    let model = with_template(TURNS.replace("{{ m.role }}", "{{ m.role }} {{ m.name }} {{ mood }}"));
    let with = |name: &str, mood: &str| {
        let messages = json!([{"role": "user", "name": name, "content": "Hi"}]);
        preview(&model, json!({"messages": messages, "chat_template_kwargs": {"mood": mood}}))
    };
    assert!(with("Ada", "glad").text.starts_with("<|im_start|>user Ada glad\nHi"));
    let ends_of_turns = with("<|im_end|>", "<|im_end|>").ids.into_iter().filter(|&id| id == END_OF_TURN);
    assert_eq!(ends_of_turns.count(), 1);
}

#[test]
fn a_final_message_is_continued_as_in_transformers() {
    let ending = |template: &str, fields: Value| {
        let mut request =
            json!({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "It is "}]});
        request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        preview(&with_template(template), request).text.split_once("assistant\n").unwrap().1.to_owned()
    };
    let continued = json!({"continue_final_message": true, "add_generation_prompt": false});
    assert_eq!(ending(TURNS, continued.clone()), "It is ");
    assert_eq!(ending(&TURNS.replace("m.content", "m.content | trim"), continued), "It is");
    assert_eq!(ending(TURNS, json!({"add_generation_prompt": false})), "It is <|im_end|>\n");
}

/// `<|im_end|>` in the tiny Qwen2's vocabulary.
const END_OF_TURN: u32 = 1006;

#[test]
fn the_token_that_ends_a_turn_stops_the_answer_though_no_config_lists_it() {
    let model = changed("qwen2", "config.json", json!({"eos_token_id": 1004}));
    edit_json(model.path().join("tokenizer_config.json"), |config| config["eos_token"] = json!("<|endoftext|>"));
    edit_json(model.path().join("config.json"), |config| {
        (config["model_type"], config["architectures"]) = (json!("llama"), json!(["LlamaForCausalLM"]));
    });
    std::fs::remove_file(model.path().join("generation_config.json")).unwrap();
    crate::tensors::edit_tensors(model.path(), |tensors| tensors.retain(|name, _| !name.ends_with("bias")));
    let mut engine = load(&model, &options(Quant::None)).unwrap();
    let completion = ask(&mut engine, &question(json!("Hi"), json!({"logit_bias": {"1006": 100}}))).unwrap();
    assert_eq!((json!(completion.choices[0].finish_reason), completion.usage.completion_tokens), (json!("stop"), 1));
}

#[test]
fn a_request_says_which_tokens_end_its_answer_and_when() {
    let mut engine = load("models/qwen2", &options(Quant::None)).unwrap();
    let mut outcome = |favourite: u32, mut fields: Value| {
        fields["logit_bias"] = json!({favourite.to_string(): 100});
        let completion = ask(&mut engine, &question(json!("Hi"), fields)).unwrap();
        format!(
            "{} {}",
            json!(completion.choices[0].finish_reason).as_str().unwrap(),
            completion.usage.completion_tokens
        )
    };
    assert_eq!(outcome(END_OF_TURN, json!({})), "stop 1");
    assert_eq!(outcome(END_OF_TURN, json!({"ignore_eos": true})), "length 6");
    assert_eq!(outcome(END_OF_TURN, json!({"min_tokens": 3})), "stop 4");
    // Token 64 is "a".
    assert_eq!(outcome(64, json!({"stop_token_ids": [64], "ignore_eos": true})), "stop 1");
    assert_eq!(outcome(64, json!({"stop": "a", "min_tokens": 2})), "stop 3");
}
