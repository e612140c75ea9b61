//! JSON as Python and editors write it.

use serde_json::Value;

use crate::{Error, Result, impostor};

/// The most values in a request or a config. A parsed value takes up to a hundred times its bytes.
pub const MOST_VALUES: usize = 1 << 20;

/// About how many values a text has, without parsing it: the commas and opening brackets outside strings.
pub fn count_values(json: &[u8]) -> usize {
    let (mut bytes, mut quoted, mut count) = (json.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => _ = bytes.next(),
            b'"' => quoted = !quoted,
            b',' | b'[' | b'{' if !quoted => count += 1,
            _ => {}
        }
    }
    count
}

/// Refuses a text with more than `most` values.
pub fn limit_values(json: &[u8], most: usize) -> Result<()> {
    match json.len() > most && count_values(json) > most {
        true => Err(Error(format!("has more than {most} JSON values"))),
        false => Ok(()),
    }
}

/// Parses a checkpoint's JSON file. A byte-order mark is skipped, and Python's `NaN` and `Infinity`
/// count as null. A key whose value is null is dropped, so that it takes its default, and `128.0` is `128`.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    let bytes = without_mark(bytes);
    limit_values(bytes, MOST_VALUES)?;
    let mut value = serde_json::from_slice(bytes)
        .or_else(|_| serde_json::from_slice(&null_non_finite(bytes)))
        .map_err(|error| impostor(bytes).unwrap_or_else(|| Error(format!("is not valid JSON: {error}"))))?;
    tidy(&mut value);
    Ok(value)
}

/// The text of a file without its UTF-8 byte-order mark.
pub fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

fn null_non_finite(mut rest: &[u8]) -> Vec<u8> {
    let (mut output, mut in_string) = (Vec::with_capacity(rest.len()), false);
    while let Some(&byte) = rest.first() {
        let word = ["NaN", "Infinity", "-Infinity"].iter().find(|word| !in_string && rest.starts_with(word.as_bytes()));
        let length = word.map_or(if byte == b'\\' { rest.len().min(2) } else { 1 }, |word| word.len());
        output.extend(if word.is_some() { b"null" } else { &rest[..length] });
        in_string ^= byte == b'"';
        rest = &rest[length..];
    }
    output
}

fn tidy(value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.retain(|_, value| !value.is_null());
            object.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        _ => {
            if let Some(whole) = value.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15) {
                *value = (whole as i64).into();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn marks_nulls_and_python_numbers_are_accepted() {
        let text = "\u{feff}{\r\n\"a\": NaN, \"n\": [128.0, 0.5], \"b\": {\"c\": null, \"d\": -Infinity}, \"e\": \"NaN \\\" Infinity\"}";
        assert_eq!(parse(text.as_bytes()).unwrap(), json!({"n": [128, 0.5], "b": {}, "e": "NaN \" Infinity"}));
    }

    #[test]
    fn impostors_and_deep_nesting_are_named() {
        assert!(parse(b"\n<!DOCTYPE html>").unwrap_err().to_string().contains("HTML page"));
        assert!(parse("[".repeat(100_000).as_bytes()).unwrap_err().to_string().contains("recursion limit"));
        let long = format!("[{}0]", "0,".repeat(MOST_VALUES));
        assert!(parse(long.as_bytes()).unwrap_err().to_string().contains("1048576 JSON values"));
    }
}
