//! Tool calls in a template's own format and in the usual one: the prompt, the grammar, and the reply.

mod support;

use ocellus_chat::*;
use serde_json::json;
use support::{Model, render, request};

/// Calls between tags, several to a message.
const TAGGED: &str = "\
{% for tool in tools or [] %}{{ tool | tojson }}\n{% endfor %}\
{% for turn in messages %}<|im_start|>{{ turn.role }}\n{{ turn.content }}\
{% for call in turn.tool_calls or [] %}<call>{{ call.function.name }}({{ call.function.arguments | tojson }})</call>{% endfor %}\
<|im_end|>{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}";
/// One call, as bare JSON.
const BARE: &str = "\
{{ tools | tojson(indent=4) }}{% for turn in messages %}<|im_start|>{{ turn.role }}\n\
{% if turn.tool_calls %}{{ raise_exception('One call.') if turn.tool_calls | length > 1 }}\
{{ {'name': turn.tool_calls[0].function.name, 'parameters': turn.tool_calls[0].function.arguments} | tojson }}\
{% else %}{{ turn.content }}{% endif %}<|im_end|>{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}";
const PLAIN: &str = "{% for turn in messages %}[{{ turn.role }}]{{ turn.content }}{% endfor %}";

fn model_with(template: &str) -> Model {
    let model = Model::of("qwen2", template, "<|im_end|>");
    assert_eq!(model.format == ToolFormat::default(), template == PLAIN);
    model
}

#[test]
fn calls_follow_the_templates_tags_and_their_schemas() {
    let model = model_with(TAGGED);
    let two = r#"<call>weather({"city": "a}\"<call>é"})</call><call>weather_map({})</call>"#;
    let calls = json!([r#"call_0 weather {"city": "a}\"<call>é"}"#, "call_1 weather_map {}"]);
    assert_eq!(model.say(json!({}), two), Some(json!([null, calls, "tool_calls"])));
    assert_eq!(model.say(json!({}), &format!("Let me see.\n{two}")), Some(json!(["Let me see.", calls, "tool_calls"])));
    assert_eq!(model.say(json!({}), "1 <c <call "), Some(json!(["1 <c <call ", [], "stop"])));
    let named = json!({"tool_choice": {"type": "function", "function": {"name": "weather_map"}}});
    assert!(model.say(named.clone(), "<call>weather_map({})</call>").is_some());
    for (fields, text) in [
        (json!({}), "<call>rain({})</call>"),
        (json!({}), "<call>weather({})</call>"),
        (json!({}), "<call>weather_map({\"a\": 1})</call>"),
        (json!({}), "<call>weather_map({})"),
        (json!({"tool_choice": "required"}), "Hello"),
        (json!({"parallel_tool_calls": false}), two),
        (named, "<call>weather({\"city\": \"a\"})</call>"),
    ] {
        assert_eq!(model.say(fields, text), None, "{text}");
    }
}

#[test]
fn a_bare_call_is_the_whole_answer() {
    let (model, call) = (model_with(BARE), r#"{"name": "weather", "parameters": {"city":"Oslo"}}"#);
    assert_eq!(model.say(json!({}), call), Some(json!([null, [r#"call_0 weather {"city":"Oslo"}"#], "tool_calls"])));
    assert_eq!(model.say(json!({}), &format!("As {call}")), Some(json!([format!("As {call}"), [], "stop"])));
    assert_eq!(model.say(json!({}), &call.repeat(2)), None);
    let (json_too, object) = (json!({"response_format": {"type": "json_object"}}), r#"{"name": "weather", "age": 1}"#);
    assert_eq!(model.say(json_too.clone(), &format!(" {object}")), Some(json!([object, [], "stop"])));
    assert!(model.say(json_too.clone(), call).is_some() && model.say(json_too, "Hello").is_none());
}

#[test]
fn a_template_without_tools_gets_them_as_text() {
    let call = |id: &str| json!({"id": id, "type": "function", "function": {"name": "weather_map", "arguments": "{}"}});
    let messages = json!([
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": null, "tool_calls": [call("a"), call("b")]},
        {"role": "tool", "tool_call_id": "a", "content": "Sun"},
        {"role": "tool", "tool_call_id": "b", "content": "Rain"},
    ]);
    let request = request(json!({"messages": messages}));
    let prompt = |model: &Model| {
        let (turns, tools) = model.format.turns(&request);
        render(&model.template, &turns, tools, true).unwrap()
    };
    let (model, written) =
        (model_with(PLAIN), "<tool_call>\n{\"name\": \"weather_map\", \"arguments\": {}}\n</tool_call>");
    let results = "<tool_response>\nSun\n</tool_response>\n<tool_response>\nRain\n</tool_response>";
    assert!(
        prompt(&model).starts_with("[system]You can call these functions:\n{\"name\": \"weather\", \"parameters\": {")
    );
    assert!(prompt(&model).ends_with(&format!("[user]Hi[assistant]{written}\n{written}[user]{results}")));
    assert_eq!(model.say(json!({}), written), Some(json!([null, ["call_0 weather_map {}"], "tool_calls"])));
    assert!(
        prompt(&model_with(TAGGED)).contains("<call>weather_map({})</call><|im_end|><|im_start|>tool\nSun<|im_end|>")
    );
}

#[test]
fn a_schema_that_cannot_be_enforced_is_named() {
    let model = model_with(PLAIN);
    let grammars = model.grammars();
    let deep = (0..70).fold(json!({}), |inner, _| json!({"items": inner}));
    for (schema, mention) in [
        (json!({"type": "array", "uniqueItems": true}), "uniqueItems"),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "minimum"),
        (json!({"type": "string", "pattern": "("}), "`pattern` ("),
        (json!({"$ref": "#/$defs/absent"}), "absent"),
        (json!({"$ref": "https://schemas.invalid/a.json"}), "schemas.invalid"),
        (deep, "nests"),
    ] {
        let format = json!({"type": "json_schema", "json_schema": {"schema": schema, "strict": true}});
        let request = request(json!({"tools": null, "response_format": format}));
        let message = grammars.constraint(AnswerForm::of(&request)).err().map(|error| error.to_string());
        assert!(message.as_ref().is_some_and(|message| message.contains(mention)), "{message:?}");
    }
}
