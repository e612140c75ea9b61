//! Schemas that are malformed, inexact or costly to compile, and large ones that must still work.

use ocellus_chat::*;
use ocellus_grammar::{Constraint, Grammars};
use serde_json::{Map, Value, json};

fn tokenizer() -> Tokenizer {
    let file = std::fs::read("../../tests/fixtures/models/qwen2/tokenizer.json").unwrap();
    TokenizerDraft::from_json(&file, &json!({})).unwrap().finish().unwrap()
}

fn constraint_of(fields: Value) -> Result<Constraint> {
    let mut request = json!({"messages": [{"role": "user", "content": "Hi"}]});
    request.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let tokenizer = tokenizer();
    let lexicon = Lexicon::new(&tokenizer, 1024, &[tokenizer.id("<|im_end|>").unwrap()], &ToolFormat::default());
    let request = ChatRequest::from_json(request.to_string().as_bytes()).unwrap();
    Grammars::new(lexicon.unwrap()).unwrap().constraint(AnswerForm::of(&request))
}

fn constraint(schema: &Value, strict: bool) -> Result<Constraint> {
    constraint_of(
        json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema, "strict": strict}}}),
    )
}

fn allows(schema: &Value, text: &str) -> bool {
    let (tokenizer, mut constraint) = (tokenizer(), constraint(schema, true).unwrap());
    let ids = tokenizer.encode(&format!("{text}<|im_end|>"), &Shield::default()).unwrap();
    ids.iter().enumerate().all(|(index, &id)| {
        constraint.allowed().unwrap()[id as usize / 32] >> (id % 32) & 1 == 1
            && (index + 1 == ids.len() || constraint.push(id).is_ok())
    })
}

fn named(count: usize, each: impl Fn(usize) -> Value) -> Map<String, Value> {
    (0..count).map(|index| (format!("f{index}"), each(index))).collect()
}

fn object(count: usize) -> Value {
    json!({"type": "object", "properties": named(count, |_| json!({"type": "string"}))})
}

/// `count` definitions, each made of a reference to the next. The last refers to `end`.
fn chain(count: usize, end: &str, link: impl Fn(Value) -> Value) -> Value {
    let next = |index: usize| if index + 1 < count { format!("#/$defs/f{}", index + 1) } else { end.to_owned() };
    json!({"$ref": "#/$defs/f0", "$defs": named(count, |index| link(json!({"$ref": next(index)}))), "end": {"type": "object"}})
}

#[test]
fn what_would_overflow_the_stack_or_take_gigabytes_is_refused_by_its_limit() {
    let doubling = |mut next: Value| {
        next["type"] = json!("object");
        json!({"properties": {"a": next, "b": next}})
    };
    let doubled_types = (0..25).fold(json!({}), |inner, _| json!({"type": ["array", "array"], "items": inner}));
    let long_constant =
        json!({"properties": {"a": {"const": "a".repeat(500_000)}}, "anyOf": vec![json!({"type": "object"}); 9000]});
    let mut counted = object(400);
    (counted["minProperties"], counted["additionalProperties"]) = (json!(1), json!(false));
    let cases = [
        (chain(3000, "#/end", |next| next), "128 deep"),
        (chain(3000, "#", |next| json!({"items": next})), "128 deep"),
        (chain(40, "#/end", doubling), "work of compiling"),
        (chain(40, "#/$defs/f0", doubling), "work of compiling"),
        (object(10_000), "limit is 1000"),
        (object(501), "limit is 500"),
        (json!({"allOf": [object(400), object(400), object(400)]}), "limit is 1000"),
        (json!({"const": named(5000, |_| json!(1))}), "limit is 1000"),
        (json!({"prefixItems": vec![json!({}); 30_000]}), "20000 subschemas"),
        (json!({"prefixItems": vec![object(500); 38]}), "work of compiling"),
        (json!({"patternProperties": named(3000, |_| json!({}))}), "work of compiling"),
        (json!({"pattern": "\\p{L}".repeat(100_000)}), "work of compiling"),
        (
            json!({"oneOf": (0..15_000).map(|index| json!({"const": format!("a{index}")})).collect::<Value>()}),
            "work of",
        ),
        (long_constant, "work of compiling"),
        (counted, "work of compiling"),
        (doubled_types, "each type once"),
    ];
    for (schema, mention) in cases {
        let tool = constraint_of(json!({"tools": [{"function": {"name": "f", "parameters": schema}}]}));
        for outcome in [constraint(&schema, false), tool] {
            let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
            assert!(message.contains(mention), "{message:?} for {:.200}", schema.to_string());
        }
    }
}

#[test]
fn schemas_just_within_the_limits_are_enforced() {
    let wide = object(500);
    assert!(allows(&wide, r#"{"f0": "a", "f499": "b"}"#) && !allows(&wide, r#"{"f250": 1}"#));
    let deep = chain(62, "#/end", |next| json!({"type": "array", "items": next}));
    assert!(allows(&deep, "[[[]]]") && !allows(&deep, "[[1]]"));
    let tree = chain(20, "#/$defs/f0", |next| json!({"type": "array", "items": next}));
    assert!(allows(&tree, "[[], [[]]]") && !allows(&tree, "[1]"));
    let many = json!({"type": "string", "enum": (0..10_000).map(|index| format!("a{index}")).collect::<Value>()});
    assert!(allows(&many, r#""a9999""#) && !allows(&many, r#""a10000""#));
    let parts =
        (0..10).map(|index| json!({"properties": {format!("k{index}"): {"type": "array", "items": {"type": "null"}}}}));
    assert!(allows(&json!({"allOf": parts.collect::<Value>()}), r#"{"k3": [null]}"#));
}

#[test]
fn a_keyword_of_the_wrong_type_is_named() {
    for keyword in ["required", "properties", "prefixItems", "minimum", "exclusiveMaximum", "maxLength", "multipleOf"] {
        let message = constraint(&json!({keyword: "é".repeat(60)}), false).err().unwrap().to_string();
        assert!(message.contains(&format!("`{keyword}` must be")), "{message}");
    }
}

#[test]
fn numbers_beyond_what_a_float_holds_are_refused_or_kept_in_range() {
    let odd = 9_007_199_254_740_993_i64;
    for schema in [json!({"const": odd}), json!({"enum": [1, -odd]}), json!({"items": {"const": {"id": [u64::MAX]}}})] {
        assert!(constraint(&schema, false).err().unwrap().to_string().contains("beyond 2^53"));
    }
    assert!(allows(&json!({"const": odd - 2}), "9007199254740991"));
    let range = json!({"type": "integer", "minimum": odd, "maximum": odd + 10});
    assert!(allows(&range, "9007199254740996"));
    assert!(!allows(&range, "9007199254740992") && !allows(&range, "9007199254741004"));
}

#[test]
fn a_count_of_free_keys_is_refused_when_strict_and_else_named_in_a_warning() {
    let free =
        json!({"minProperties": 2, "patternProperties": {"^[ab]$": {"type": "null"}}, "additionalProperties": false});
    for schema in [free.clone(), json!({"items": {"minProperties": 3, "required": ["a"]}})] {
        assert!(constraint(&schema, true).err().unwrap().to_string().contains("`minProperties`"));
        assert!(constraint(&schema, false).unwrap().warnings[0].contains("`minProperties`"));
    }
    assert_eq!(constraint(&json!({"minProperties": 2, "required": ["a"]}), true).unwrap().warnings, [""; 0]);
}

#[test]
fn what_constrains_nothing_or_can_be_said_otherwise_is_taken_even_when_strict() {
    let keyed =
        |names: Value| json!({"type": "object", "propertyNames": names, "additionalProperties": {"type": "null"}});
    let tagged = |tag: &str| json!({"type": "object", "properties": {"k": {"const": tag}}, "required": ["k"]});
    for (schema, valid, invalid) in [
        (json!({"type": "string", "format": "starts_with", "pattern": "^ab.*"}), r#""abc""#, r#""b""#),
        (json!({"format": "date"}), r#""2000-02-29""#, r#""2100-02-29""#),
        (json!({"format": "date"}), r#""2025-02-28""#, r#""0000-10-01""#),
        (json!({"format": "date-time"}), r#""2024-12-31T23:59:59.5Z""#, r#""2024-12-31T09:52:60Z""#),
        (json!({"format": "email"}), r#""a+b@c.example""#, r#""a@b""#),
        (keyed(json!({"type": "string"})), r#"{"a": null}"#, r#"{"a": 1}"#),
        (keyed(json!({"enum": ["a", "b"]})), r#"{"b": null}"#, r#"{"c": null}"#),
        (keyed(json!({"pattern": "^x"})), r#"{"xy": null}"#, r#"{"y": null}"#),
        (json!({"properties": {"a": {"not": {}}}}), "{}", r#"{"a": 1}"#),
        (json!({"type": "integer", "minimum": i64::MIN, "maximum": i64::MAX}), "-12", "1.5"),
        (json!({"oneOf": [tagged("a"), tagged("b")]}), r#"{"k": "b"}"#, r#"{"k": "c"}"#),
        (
            json!({"type": "string", "format": "uuid4"}),
            r#""01234567-89ab-4def-8123-456789abcdef""#,
            r#""01234567-89ab-1def-8123-456789abcdef""#,
        ),
    ] {
        assert!(allows(&schema, valid) && !allows(&schema, invalid), "{schema}");
    }
}

#[test]
fn a_constraint_beyond_a_grammar_is_refused_when_strict_and_else_named_in_a_warning() {
    for (schema, name) in [
        (json!({"type": "array", "uniqueItems": true}), "`uniqueItems`"),
        (json!({"type": "string", "pattern": "^(?!a)"}), "^(?!a)"),
        (json!({"not": {"type": "null"}}), "`not`"),
        (json!({"oneOf": [{"type": "integer"}, {"type": "number"}]}), "`oneOf`"),
        (json!({"propertyNames": {"maxLength": 2}}), "`propertyNames`"),
    ] {
        assert!(constraint(&schema, true).err().unwrap().to_string().contains(name), "{schema}");
        assert!(constraint(&schema, false).unwrap().warnings[0].contains(name), "{schema}");
        let tool = json!({"function": {"name": "f", "parameters": {"type": "object", "properties": {"a": schema}}}});
        assert!(constraint_of(json!({"tools": [tool]})).unwrap().warnings[0].contains(name), "{schema}");
    }
}

#[test]
fn a_form_of_hundreds_of_dates_is_within_the_limits() {
    let form = json!({"properties": named(400, |_| json!({"type": "string", "format": "date-time"}))});
    assert!(allows(&form, r#"{"f399": "2024-02-29T00:00:00Z"}"#));
}
