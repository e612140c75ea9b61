//! Whether no value can follow two branches of a `oneOf`. Then it means the same as `anyOf`, which a grammar can express.

use std::collections::HashSet;

use serde_json::Value;

use super::references::resolve;

/// A set of values that a branch allows: one value, or all of a type.
enum Kind<'a> {
    Value(&'a Value),
    Type(&'a str),
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// What a chain of references leads to. Keywords beside a reference only narrow it.
fn target<'a>(root: &'a Value, schema: &'a Value) -> &'a Value {
    let chain = std::iter::successors(Some(schema), |schema| resolve(root, schema["$ref"].as_str()?));
    chain.take(8).last().unwrap_or(schema)
}

/// `None` if the schema may allow any type.
fn kinds(schema: &Value) -> Option<Vec<Kind<'_>>> {
    if let Some(value) = schema.get("const") {
        return Some(vec![Kind::Value(value)]);
    }
    if let Some(values) = schema["enum"].as_array() {
        return Some(values.iter().map(Kind::Value).collect());
    }
    let names = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    names
        .iter()
        .map(|name| Some(Kind::Type(name.as_str().map(|name| if name == "integer" { "number" } else { name })?)))
        .collect()
}

/// Whether these schemas differ in their types or their values. Those that allow any object count only with `objects_too`.
fn differ<'a>(schemas: impl Iterator<Item = &'a Value>, objects_too: bool, work_left: &mut usize) -> bool {
    let (mut types, mut values, mut types_of_values) = (HashSet::new(), HashSet::new(), HashSet::new());
    for schema in schemas {
        let Some(kinds) = kinds(schema) else { return false };
        for kind in kinds {
            *work_left = work_left.saturating_sub(1);
            let is_new = match kind {
                Kind::Type(name) => types.insert(name) || (name == "object" && !objects_too),
                Kind::Value(Value::Array(_) | Value::Object(_)) => false,
                Kind::Value(value) => {
                    types_of_values.insert(type_of(value));
                    // 1 and 1.0 are one value.
                    values.insert(value.as_f64().map_or_else(|| value.to_string(), |number| number.to_string()))
                }
            };
            if !is_new || *work_left == 0 {
                return false;
            }
        }
    }
    types.is_disjoint(&types_of_values)
}

/// True if the branches differ in type or value, and those for objects in a key that each requires.
pub(super) fn are_disjoint(root: &Value, branches: &[Value], work_left: &mut usize) -> bool {
    let branches: Vec<&Value> = branches.iter().map(|branch| target(root, branch)).collect();
    if branches.len() < 2 {
        return true;
    }
    if !differ(branches.iter().copied(), false, work_left) {
        return false;
    }
    let takes_objects =
        |branch: &&Value| kinds(branch).into_iter().flatten().any(|kind| matches!(kind, Kind::Type("object")));
    let objects: Vec<&Value> = branches.into_iter().filter(takes_objects).collect();
    let [first, _, ..] = objects[..] else { return true };
    let mut tells_apart = |key: &Value| {
        let Some(name) = key.as_str() else { return false };
        let requires = |object: &&Value| {
            let required = object["required"].as_array().map_or(&[][..], Vec::as_slice);
            *work_left = work_left.saturating_sub(1 + required.len() / 16);
            *work_left > 0 && required.contains(key)
        };
        objects.iter().all(requires)
            && differ(objects.iter().map(|object| target(root, &object["properties"][name])), true, work_left)
    };
    first["required"].as_array().into_iter().flatten().any(&mut tells_apart)
}
