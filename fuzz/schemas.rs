//! Requests with schemas. Any is refused or accepted, and an accepted one's finished answers are valid.

use libfuzzer_sys::arbitrary::{Result, Unstructured};
use ocellus_chat::{AnswerForm, ChatRequest, Lexicon, Tokenizer, TokenizerDraft, ToolFormat};
use ocellus_grammar::Grammars;
use serde_json::{Map, Value, json};

const VOCABULARY: u32 = 1024;
const STOP: u32 = 1006;
const KEYS: [&str; 4] = ["a", "b", "é", "a/b"];
const TOKENIZER_FILE: &[u8] = include_bytes!("../tests/fixtures/models/qwen2/tokenizer.json");

thread_local! {
    static TOKENIZER: Tokenizer = TokenizerDraft::from_json(TOKENIZER_FILE, &json!({})).unwrap().finish().unwrap();
    static GRAMMARS: Grammars =
        TOKENIZER.with(|tokenizer| Lexicon::new(tokenizer, VOCABULARY, &[STOP], &ToolFormat::default())).and_then(Grammars::new).unwrap();
}

fn bytes_of(token: u32) -> Vec<u8> {
    TOKENIZER.with(|tokenizer| tokenizer.bytes(token))
}

fn any_value(input: &mut Unstructured<'_>) -> Result<Value> {
    let values = json!([null, true, 0, 1, -3, 2.5, 9_007_199_254_740_993_u64, 1e300, "", "a", "é".repeat(60), [], [1, "a"], {}, {"a": 1}]);
    input.choose(values.as_array().unwrap()).cloned()
}

/// Random bytes are almost never JSON, so they choose the keywords of a schema instead.
fn any_schema(input: &mut Unstructured<'_>, depth: u32) -> Result<Value> {
    let mut schema = Map::new();
    for _ in 0..input.int_in_range(0..=if depth == 0 { 1 } else { 4 })? {
        let inner = |input: &mut Unstructured<'_>| {
            if depth == 0 { Ok(json!(input.arbitrary::<bool>()?)) } else { any_schema(input, depth - 1) }
        };
        let (keys, value): (&[&str], _) = match input.int_in_range(0..=10)? {
            0 => (
                &["type"],
                json!(input.choose(&["object", "array", "string", "integer", "number", "boolean", "null"])?),
            ),
            1 => (
                &["properties", "$defs"],
                json!({*input.choose(&KEYS)?: inner(input)?, *input.choose(&KEYS)?: inner(input)?}),
            ),
            2 => (&["items", "additionalProperties"], inner(input)?),
            3 => (&["anyOf", "allOf", "oneOf", "prefixItems"], json!([inner(input)?, inner(input)?])),
            4 => (&["$ref"], json!(input.choose(&["#", "#/$defs/a", "#/$defs/b", "#/properties/a", "#/items"])?)),
            5 => (&["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"], json!(input.arbitrary::<i8>()?)),
            6 => (
                &["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"],
                json!(input.int_in_range(0..=3)?),
            ),
            7 => (&["required"], json!([input.choose(&KEYS)?])),
            8 => (&["patternProperties"], json!({*input.choose(&["^[ab]$", "^x"])?: inner(input)?})),
            9 => (&["enum"], json!([any_value(input)?, any_value(input)?])),
            _ => (
                &["const", "type", "required", "properties", "items", "pattern", "minimum", "$ref", "anyOf"],
                any_value(input)?,
            ),
        };
        schema.insert((*input.choose(keys)?).to_owned(), value);
    }
    Ok(schema.into())
}

/// An answer whose tokens `input` chooses, if it ends soon.
fn answer(request: &ChatRequest, input: &mut Unstructured<'_>) -> Option<Vec<u8>> {
    let (mut constraint, mut text) =
        (GRAMMARS.with(|grammars| grammars.constraint(AnswerForm::of(request))).ok()?, Vec::new());
    for _ in 0..40 {
        let mask = constraint.allowed().ok()?;
        let allowed: Vec<u32> = (0..VOCABULARY).filter(|id| mask[*id as usize / 32] >> (id % 32) & 1 == 1).collect();
        assert!(!allowed.is_empty(), "no token may follow {}", String::from_utf8_lossy(&text));
        let closes = allowed.iter().find(|&&id| matches!(bytes_of(id)[..], [b'"' | b']' | b'}']));
        let token = match closes {
            _ if allowed.contains(&STOP) => return Some(text),
            Some(token) if input.ratio(1, 2).ok()? => *token,
            _ => *input.choose(&allowed).ok()?,
        };
        constraint.push(token).ok()?;
        text.extend(bytes_of(token));
    }
    None
}

pub fn request_with_schema(bytes: &[u8]) -> Result<()> {
    let mut input = Unstructured::new(bytes);
    let (is_tool, schema) = (input.ratio(1, 8)?, any_schema(&mut input, 3)?);
    let mut request = json!({"messages": [{"role": "user", "content": "Hi"}]});
    match is_tool {
        true => {
            request["tools"] =
                json!([{"type": "function", "function": {"name": "f", "parameters": schema, "strict": true}}])
        }
        false => {
            request["response_format"] =
                json!({"type": "json_schema", "json_schema": {"schema": schema, "strict": true}})
        }
    }
    let request = ChatRequest::from_json(request.to_string().as_bytes()).unwrap();
    let Some(text) = answer(&request, &mut input).filter(|_| !is_tool) else { return Ok(()) };
    let text = String::from_utf8(text).unwrap();
    serde_json::from_str::<serde::de::IgnoredAny>(&text).unwrap_or_else(|error| panic!("{text} is no JSON: {error}"));
    // The validator would not end on a circle of references, and it holds no number past the range of `f64`.
    if !schema.to_string().contains("$ref")
        && let (Ok(validator), Ok(value)) = (jsonschema::validator_for(&schema), serde_json::from_str::<Value>(&text))
    {
        assert!(validator.is_valid(&value), "{text} breaks {schema}");
    }
    Ok(())
}
