//! What a parameter's schema says about a value that is written without quotes, where `1` may be a number or a string.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

/// What a value may be.
#[derive(Default)]
pub(super) struct Kinds {
    /// The names of types, as in a schema. With none, it may be anything.
    types: HashSet<String>,
    /// The strings that the schema lists.
    listed: HashSet<String>,
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.as_f64().is_some_and(|number| number.fract() == 0.0) => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// These schemas, and all that they refer to or are made of.
fn with_branches<'a>(root: &'a Value, mut waiting: Vec<&'a Value>) -> Vec<&'a Value> {
    let (mut all, mut followed) = (Vec::new(), HashSet::new());
    while let Some(schema) = waiting.pop() {
        let reference = schema["$ref"].as_str().filter(|reference| followed.insert(*reference));
        waiting.extend(reference.and_then(|reference| root.pointer(reference.strip_prefix('#')?)));
        waiting
            .extend(["anyOf", "oneOf", "allOf"].into_iter().filter_map(|keyword| schema[keyword].as_array()).flatten());
        all.push(schema);
    }
    all
}

impl Kinds {
    pub fn of_parameter(parameters: Option<&Map<String, Value>>, key: &str) -> Self {
        let root = &json!(parameters);
        let objects = with_branches(root, vec![root]).into_iter();
        let own = objects.filter_map(|object| object["properties"].get(key).or(object.get("additionalProperties")));
        let mut kinds = Self::default();
        for schema in with_branches(root, own.collect()) {
            let types = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
            kinds.types.extend(types.iter().filter_map(Value::as_str).map(str::to_owned));
            for value in schema["enum"].as_array().into_iter().flatten().chain(schema.get("const")) {
                kinds.types.insert(type_of(value).to_owned());
                kinds.listed.extend(value.as_str().map(str::to_owned));
            }
        }
        kinds
    }

    /// Whether it can only be a string.
    pub fn is_string(&self) -> bool {
        self.types.len() == 1 && self.types.contains("string")
    }

    /// The JSON for `text`. It is a string unless it reads as something else that is allowed.
    pub fn read(&self, text: &str) -> String {
        let spelled = match text {
            "True" => "true",
            "False" => "false",
            "None" => "null",
            other => other,
        };
        let allows = |name: &str| self.types.is_empty() || self.types.contains(name);
        let is_other = serde_json::from_str(spelled).is_ok_and(|value| match type_of(&value) {
            "string" => false,
            name => allows(name) || (name == "integer" && allows("number")),
        });
        if (is_other || !allows("string")) && !self.listed.contains(text) {
            spelled.to_owned()
        } else {
            json!(text).to_string()
        }
    }
}
