//! Tool calls that are no JSON, in the formats of the tiny Qwen3.5, Gemma 4 and LFM2.5-VL.

mod support;

use ocellus_chat::*;
use serde_json::{Value, json};
use support::Model;

fn model(name: &str) -> Model {
    let template = std::fs::read_to_string(format!("../../tests/fixtures/models/{name}/chat_template.jinja")).unwrap();
    Model::of(name, &template, if name == "gemma4" { "<|tool_response>" } else { "<|im_end|>" })
}

fn models() -> [Model; 3] {
    let models = ["qwen35", "gemma4", "lfm2vl"].map(model);
    assert_eq!(models.each_ref().map(|model| model.format.syntax), [Syntax::Tags, Syntax::Gemma, Syntax::Python]);
    models
}

fn offering(parameters: &Value, fields: Value) -> Value {
    let mut request =
        json!({"tools": [{"function": {"name": "f", "parameters": parameters}}, {"function": {"name": "f_2"}}]});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    request
}

/// What the model's own template writes for these calls, each a name and arguments.
fn written(model: &Model, calls: &[(&str, &Value)]) -> String {
    let calls: Vec<Value> = calls
        .iter()
        .map(|(name, arguments)| json!({"id": "a", "function": {"name": name, "arguments": arguments}}))
        .collect();
    let messages = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": calls}]);
    let request = support::request(json!({"messages": messages}));
    let text = support::render(&model.template, &model.format.turns(&request).0, &[], false).unwrap();
    let (start, end) = (text.find(&model.format.open).unwrap(), text.rfind(&model.format.close).unwrap());
    text[start..end + model.format.close.len()].to_owned()
}

/// The arguments of each call, if the grammar lets the model say `text`.
fn arguments_in(model: &Model, parameters: &Value, text: &str) -> Option<Vec<Value>> {
    let said = model.say(offering(parameters, json!({})), text)?;
    let calls = said[1].as_array().unwrap().iter().map(|call| call.as_str().unwrap().splitn(3, ' ').nth(2).unwrap());
    Some(
        calls
            .map(|arguments| serde_json::from_str(arguments).unwrap_or_else(|_| panic!("{arguments} is from {text}")))
            .collect(),
    )
}

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

#[test]
fn what_a_template_writes_is_allowed_and_read_back() {
    let mut parameters = object(
        json!({
            "city": {"type": "string"},
            "code": {"type": "string", "pattern": "^[0-9]{3}$"},
            "count": {"type": "integer", "minimum": 1},
            "day": {"type": "string", "format": "date"},
            "days": {"type": "array", "items": {"type": "number"}},
            "exact": {"type": "boolean"},
            "free": {},
            "names": {"type": "array", "items": {"type": "string"}, "minItems": 1},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "tree": {"$ref": "#/$defs/tree"},
            "unit": {"enum": ["1", "c", 2]},
        }),
        &["city"],
    );
    parameters["$defs"] = json!({"tree": object(json!({"id": {"type": "integer"}, "kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}), &["id"])});
    let all = [
        json!({"city": ""}),
        json!({"city": "Tromsø, {T} <|>): None", "code": "007", "count": 12, "day": "2028-02-29", "days": [1, -2.5], "exact": false}),
        json!({"city": "True", "days": [], "free": {"a": [1, "b", {"c": true}]}, "names": ["A \"B\"", "C"], "note": "Fine"}),
        json!({"city": "1", "free": 3, "tree": {"id": 1, "kids": [{"id": 2}, {"id": 3, "kids": []}]}, "unit": "1"}),
        json!({"city": "x", "exact": true, "unit": 2}),
    ];
    for model in models() {
        for arguments in &all {
            let text = written(&model, &[("f", arguments), ("f_2", &json!({}))]);
            assert_eq!(arguments_in(&model, &parameters, &text), Some(vec![arguments.clone(), json!({})]), "{text}");
        }
        let text = format!("Let me see.\n{}", written(&model, &[("f_2", &json!({}))]));
        assert_eq!(
            model.say(offering(&parameters, json!({})), &text),
            Some(json!(["Let me see.", ["call_0 f_2 {}"], "tool_calls"]))
        );
    }
}

#[test]
fn a_bare_string_keeps_its_quotes_and_lines_and_a_missing_value_is_null() {
    let parameters = object(json!({"a": {"type": "string"}, "b": {"type": ["integer", "null"]}}), &[]);
    let texts = [
        "<tool_call>\n<function=f>\n<parameter=a>\n\"\\\n\n</b>\n\n</parameter>\n<parameter=b>\nNone\n</parameter>\n</function>\n</tool_call>",
        "<|tool_call>call:f{a:<|\"|>\"\\\n\n</b>\n<|\"|>,b:null}<tool_call|>",
        r#"<|tool_call_start|>[f(a="\"\\\n\n</b>\n", b=None)]<|tool_call_end|>"#,
    ];
    for (model, text) in models().iter().zip(texts) {
        assert_eq!(
            arguments_in(model, &parameters, text),
            Some(vec![json!({"a": "\"\\\n\n</b>\n", "b": null})]),
            "{text}"
        );
    }
}

#[test]
fn arguments_that_break_their_schema_cannot_be_written() {
    let cases = [
        (json!({"type": "integer", "maximum": 5}), json!(6)),
        (json!({"type": "integer"}), json!("a")),
        (json!({"type": "string", "maxLength": 2}), json!("abc")),
        (json!({"type": "string", "pattern": "^a+$"}), json!("ab")),
        (json!({"type": "string", "format": "date"}), json!("2027-02-29")),
        (json!({"enum": ["a", "b"]}), json!("c")),
        (json!({"type": "array", "maxItems": 1}), json!([1, 2])),
        (json!({"type": "array", "items": {"type": "boolean"}}), json!([1])),
        (object(json!({"b": {"type": "null"}}), &["b"]), json!({})),
        (json!({"allOf": [{"type": "integer"}, {"minimum": 3}]}), json!(2)),
    ];
    for model in models() {
        for (schema, value) in &cases {
            let (parameters, text) =
                (object(json!({"a": schema}), &["a"]), written(&model, &[("f", &json!({"a": value}))]));
            assert_eq!(arguments_in(&model, &parameters, &text), None, "{text}");
            assert!(arguments_in(&model, &object(json!({"a": {}}), &[]), &text).is_some(), "{text}");
        }
        for arguments in [json!({}), json!({"a": 1, "b": 1})] {
            assert_eq!(
                arguments_in(&model, &object(json!({"a": {}}), &["a"]), &written(&model, &[("f", &arguments)])),
                None
            );
        }
    }
}

#[test]
fn what_only_json_is_held_to_gives_a_warning_or_with_strict_an_error() {
    let parameters = object(json!({"a": {"type": "array", "prefixItems": [{"type": "integer"}]}}), &[]);
    for model in models() {
        let constraint = |strict: bool| {
            let tools = json!([{"function": {"name": "f", "parameters": parameters, "strict": strict}}]);
            model.grammars().constraint(AnswerForm::of(&support::request(json!({"tools": tools}))))
        };
        assert!(constraint(false).unwrap().warnings[0].contains("`prefixItems`"));
        assert!(constraint(true).err().unwrap().to_string().contains("`prefixItems`"));
    }
}
