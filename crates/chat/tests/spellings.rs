//! Requests as other servers' clients write them: each field has its effect, or is refused by name.

use ocellus_chat::{ChatRequest, Detail, Responses, Result};
use serde_json::{Value, json};

fn read(fields: &Value) -> Result<ChatRequest> {
    let mut request = json!({"messages": [{"role": "user", "content": "Hi"}]});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let request = ChatRequest::from_json(request.to_string().as_bytes())?;
    request.validate().map(|()| request)
}

#[track_caller]
fn assert_all_mean(standard: Value, spellings: &[Value]) {
    assert_ne!(read(&standard).unwrap(), read(&json!({})).unwrap());
    for spelling in spellings {
        assert_eq!(read(spelling), read(&standard), "{spelling}");
    }
}

fn schema() -> Value {
    json!({"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]})
}

fn chat(messages: Value) -> Value {
    json!({"messages": messages})
}

#[test]
fn a_schema_counts_wherever_it_is_given() {
    assert_all_mean(
        json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema()}}}),
        &[
            json!({"response_format": {"type": "json_object", "schema": schema()}}),
            json!({"response_format": {"type": "json_object", "schema": schema().to_string()}}),
            json!({"response_format": {"type": "json_schema", "schema": schema()}}),
            json!({"text": {"format": {"type": "json_schema", "schema": schema()}}}),
            json!({"format": schema()}),
            json!({"json_schema": schema()}),
            json!({"extra_body": {"guided_json": schema()}}),
            json!({"structured_outputs": {"json": schema()}}),
        ],
    );
    assert_all_mean(json!({"response_format": {"type": "json_object"}}), &[json!({"format": "json"})]);
}

#[test]
fn limits_and_sampling_have_their_other_names() {
    let limits = ["n_predict", "num_predict", "max_new_tokens", "max_output_tokens"].map(|name| json!({name: 2}));
    assert_all_mean(json!({"max_completion_tokens": 2}), &limits);
    assert_eq!(read(&json!({"max_tokens": 8, "n_predict": 2})).unwrap().token_limit(), Some(2));
    assert_eq!(read(&json!({"max_tokens": -1})).unwrap().token_limit(), None);
    assert_all_mean(
        json!({"repetition_penalty": 1.5, "stop": ["a"], "seed": 3}),
        &[
            json!({"repeat_penalty": 1.5, "stop_sequences": ["a"], "random_seed": 3}),
            json!({"options": {"repeat_penalty": 1.5, "stop": "a", "seed": 3.0}}),
        ],
    );
}

#[test]
fn messages_have_their_other_forms() {
    let hi = json!({"role": "user", "content": "Hi"});
    assert_all_mean(
        chat(json!([{"role": "system", "content": "Be brief"}, hi])),
        &[json!({"system": "Be brief"}), json!({"system": [{"type": "text", "text": "Be brief"}]})],
    );
    let with_picture = |picture| chat(json!([{"role": "user", "content": [picture, {"type": "text", "text": "Hi"}]}]));
    assert_all_mean(
        with_picture(json!({"type": "image_url", "image_url": "data:;base64,AAAA"})),
        &[
            chat(json!([{"role": "user", "content": "Hi", "images": ["AAAA"]}])),
            with_picture(json!({"type": "image_url", "image_url": {"url": "data:;base64,AAAA", "detail": "original"}})),
        ],
    );
    let ending_in = |last| chat(json!([hi, last]));
    assert_all_mean(
        json!({"messages": [hi, {"role": "assistant", "content": "No"}], "continue_final_message": true}),
        &[ending_in(json!({"role": "assistant", "content": "No", "prefix": true}))],
    );
    assert_all_mean(
        ending_in(json!({"role": "assistant", "content": "No"})),
        &[
            ending_in(json!({"role": "assistant", "content": null, "refusal": "No"})),
            ending_in(json!({"role": "assistant", "content": [{"type": "refusal", "refusal": "No"}]})),
        ],
    );
}

#[test]
fn tool_history_has_its_other_forms() {
    let history = |call: Value, result: Value| {
        chat(json!([{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]))
    };
    let call = |arguments: Value| json!({"function": {"name": "f", "arguments": arguments}});
    assert_all_mean(
        history(call(json!("{}")), json!("")),
        &[
            history(call(json!("")), Value::Null),
            history(call(Value::Null), json!([])),
            history(json!({"id": null, "type": null, "function": {"name": "f"}}), json!("")),
            chat(
                json!([{"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}, {"role": "function"}]),
            ),
        ],
    );
    assert_all_mean(
        history(call(json!(r#"{"ok":true}"#)), json!("a")),
        &[history(call(json!({"ok": true})), json!("a"))],
    );

    let tool = |name| json!({"type": "function", "function": {"name": name, "parameters": schema()}});
    let allowed = json!({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [tool("g")]}});
    assert_all_mean(
        json!({"tools": [tool("g")], "tool_choice": "required"}),
        &[
            json!({"tools": [tool("f"), tool("g")], "tool_choice": allowed}),
            json!({"tools": [{"name": "g", "input_schema": schema()}], "tool_choice": {"type": "any"}}),
        ],
    );
}

#[test]
fn what_has_no_effect_here_is_refused_by_name() {
    for (fields, name) in [
        (json!({"regex": "a+"}), "`regex`"),
        (json!({"ebnf": "root ::= \"a\""}), "`ebnf`"),
        (json!({"options": {"mirostat": 2}}), "`mirostat`"),
        (json!({"images": ["AAAA"]}), "`images`"),
        (json!({"structured_outputs": {"choice": ["a"]}}), "`structured_outputs`"),
        (json!({"response_format": {"type": "json_object", "grammar": "a"}}), "response_format.grammar"),
        (json!({"response_format": {"type": "regex"}}), "response_format"),
        (json!({"format": "json", "json_schema": schema()}), "disagree"),
        (chat(json!([{"role": "user", "content": "Hi", "videos": ["a"]}])), "messages[0].videos"),
        (
            chat(json!([{"role": "assistant", "content": "a", "prefix": true}, {"role": "user", "content": "b"}])),
            "`prefix`",
        ),
        (json!({"chat_template_kwargs": {"messages": []}}), "chat_template_kwargs"),
    ] {
        let message = read(&fields).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
    assert_eq!(read(&json!({"regex": null, "mirostat": 0, "user": "a", "keep_alive": "5m"})), read(&json!({})));

    let utf16: Vec<u8> = "\u{feff}{}".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert!(ChatRequest::from_json(&utf16).unwrap_err().to_string().contains("not UTF-8"));
}

#[test]
fn a_request_of_the_responses_api_is_the_same_chat() {
    let read_response = |request: Value| Ok(Responses::default().read(request.to_string().as_bytes(), Detail::Low)?.0);
    let response: Result<_> = read_response(json!({
        "instructions": "Be brief", "max_output_tokens": 5, "store": false,
        "text": {"format": {"type": "json_schema", "schema": schema(), "strict": true}},
        "tools": [{"type": "function", "name": "f", "parameters": schema()}],
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": "data:,", "detail": "auto"}]},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": "Done."},
        ],
    }));
    let chat = read(&json!({
        "max_completion_tokens": 5, "stream_options": {"include_usage": true},
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema(), "strict": true}},
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema()}}],
        "messages": [
            {"role": "system", "content": "Be brief"},
            {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,", "detail": "low"}}]},
            {"role": "assistant", "content": "Wait.", "tool_calls": [{"id": "1", "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "1", "content": "Done."},
        ],
    }));
    assert_eq!(response.unwrap(), chat.unwrap());

    for (request, name) in [
        (json!({"input": "Hi", "previous_response_id": "resp_1"}), "previous_response_id"),
        (json!({"input": "Hi", "background": true}), "background"),
        (json!({"input": "Hi", "tools": [{"type": "web_search"}]}), "web_search"),
        (json!({"input": [{"type": "computer_call"}]}), "computer_call"),
        (json!({"input": [{"type": "item_reference", "id": "msg_1"}]}), "store: false"),
        (json!({}), "`input`"),
    ] {
        let message = read_response(request).unwrap_err().to_string();
        assert!(message.contains(name), "{message}");
    }
}
