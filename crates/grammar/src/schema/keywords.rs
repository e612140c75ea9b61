//! What the keywords of one schema hold, and whether the grammar engine can take that.

use serde_json::{Number, Value};

/// From here on, an `f64` does not tell an integer from the next.
const INEXACT: f64 = (1_u64 << 53) as f64;

/// The schemas under one of a schema's keywords.
pub(super) fn subschemas<'a>(keyword: &str, value: &'a Value) -> Vec<&'a Value> {
    match (keyword, value) {
        ("properties" | "patternProperties", Value::Object(named)) => named.values().collect(),
        ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(list)) => list.iter().collect(),
        ("items" | "additionalItems" | "additionalProperties", single) => vec![single],
        _ => Vec::new(),
    }
}

/// Refuses a keyword whose value has the wrong type, or would be changed by rounding.
pub(super) fn check(keyword: &str, value: &Value) -> Result<(), String> {
    let (is_right, expected) = match keyword {
        "$ref" | "pattern" | "format" => (value.is_string(), "a string"),
        "properties" | "patternProperties" => (value.is_object(), "an object"),
        "allOf" | "anyOf" | "oneOf" | "prefixItems" | "enum" => (value.is_array(), "a list"),
        "required" => (value.as_array().is_some_and(|names| names.iter().all(Value::is_string)), "a list of strings"),
        "minimum" | "maximum" | "multipleOf" => (value.is_number(), "a number"),
        "exclusiveMinimum" | "exclusiveMaximum" => (value.is_number() || value.is_boolean(), "a number"),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties" => {
            (value.is_u64(), "a whole number")
        }
        _ => (true, ""),
    };
    if !is_right {
        return Err(format!("`{keyword}` must be {expected}"));
    }
    match matches!(keyword, "const" | "enum").then(|| inexact_number_in(value)).flatten() {
        Some(number) => Err(format!("`{keyword}` has the number {number}, which is beyond 2^53; make it a string")),
        None => Ok(()),
    }
}

fn is_inexact(number: &Number) -> bool {
    number.as_f64().is_none_or(|number| number.abs() >= INEXACT)
}

fn inexact_number_in(value: &Value) -> Option<&Number> {
    match value {
        Value::Number(number) => Some(number).filter(|number| is_inexact(number)),
        Value::Array(items) => items.iter().find_map(inexact_number_in),
        Value::Object(fields) => fields.values().find_map(inexact_number_in),
        _ => None,
    }
}

/// Moves each bound that rounding could widen to the next `f64` inside its range.
pub(super) fn narrow_inexact_bounds(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(narrow_inexact_bounds),
        Value::Object(fields) => {
            for (key, field) in fields {
                let inexact = field.as_number().filter(|number| is_inexact(number)).and_then(Number::as_f64);
                match (key.as_str(), inexact) {
                    ("minimum" | "exclusiveMinimum", Some(bound)) => *field = bound.next_up().into(),
                    ("maximum" | "exclusiveMaximum", Some(bound)) => *field = bound.next_down().into(),
                    _ => narrow_inexact_bounds(field),
                }
            }
        }
        _ => {}
    }
}
