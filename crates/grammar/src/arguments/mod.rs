//! Lark rules that hold a call's arguments to their schema, in a syntax other than JSON.
//!
//! The grammar engine compiles schemas only to JSON. Here it gets the numbers, and the strings that are written as in JSON.

mod spelling;
mod strings;

use std::collections::{BTreeSet, HashMap};

use ocellus_chat::{Result, Syntax};
use serde_json::{Map, Value, json};

use crate::json_rule;
use crate::schema::{resolve, unusable};
use spelling::{Place, Spelling, quote};

type Keywords = Map<String, Value>;

const TYPES: [&str; 6] = ["string", "number", "boolean", "null", "array", "object"];
const NUMBER_KEYWORDS: [&str; 5] = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"];
const STRING_KEYWORDS: [&str; 4] = ["minLength", "maxLength", "pattern", "format"];
const OTHER_KEYWORDS: [&str; 8] =
    ["properties", "required", "additionalProperties", "items", "minItems", "maxItems", "enum", "const"];
/// The constraints that only JSON is held to.
const BEYOND: [&str; 5] = ["prefixItems", "additionalItems", "patternProperties", "minProperties", "maxProperties"];

fn constrains(keyword: &str) -> bool {
    [&NUMBER_KEYWORDS[..], &STRING_KEYWORDS, &OTHER_KEYWORDS, &BEYOND].iter().any(|list| list.contains(&keyword))
}

/// Writes the rules for one function.
pub(crate) struct Writer<'a> {
    syntax: Syntax,
    /// All rules of the grammar.
    rules: &'a mut Vec<String>,
    /// The places in `rules` that are kept for the targets of references. The empty reference is that to any value.
    references: HashMap<(String, Place), usize>,
    /// Those whose rules are still to be written. This keeps the recursion as shallow as the schema's JSON is.
    waiting: Vec<(String, Place)>,
    lost: BTreeSet<String>,
}

impl<'a> Writer<'a> {
    /// Adds the rules for arguments that follow `root`. It gives their name, and the constraints that are not enforced.
    pub fn write(syntax: Syntax, root: &'a Value, rules: &'a mut Vec<String>) -> Result<(String, BTreeSet<String>)> {
        let (references, waiting, lost) = Default::default();
        let mut writer = Self { syntax, rules, references, waiting, lost };
        let name = writer.reference("#", Place::Arguments);
        while let Some((reference, place)) = writer.waiting.pop() {
            let target = match reference.as_str() {
                "" => Some(&Value::Bool(true)),
                "#" => Some(root),
                _ => resolve(root, &reference),
            };
            let body = writer.value(target.unwrap_or(&Value::Bool(false)), place)?;
            let body = body.ok_or_else(|| unusable(format!("no value satisfies {reference:.100}")))?;
            let index = writer.references[&(reference, place)];
            writer.rules[index] = format!("part_{index}: {body}");
        }
        Ok((name, writer.lost))
    }

    fn reference(&mut self, reference: &str, place: Place) -> String {
        let key = (reference.to_owned(), place);
        let index = *self.references.entry(key.clone()).or_insert_with(|| {
            self.waiting.push(key);
            self.rules.push(String::new());
            self.rules.len() - 1
        });
        format!("part_{index}")
    }

    fn rule(&mut self, body: &str) -> String {
        self.rules.push(format!("part_{}: {body}", self.rules.len()));
        format!("part_{}", self.rules.len() - 1)
    }

    /// A terminal, which is matched as one piece.
    fn terminal(&mut self, body: &str) -> String {
        self.rules.push(format!("PART_{}: {body}", self.rules.len()));
        format!("PART_{}", self.rules.len() - 1)
    }

    fn either(&mut self, options: Vec<String>) -> Option<String> {
        (!options.is_empty()).then(|| self.rule(&options.join(" | ")))
    }

    fn spelling(&self, place: Place) -> Spelling {
        Spelling { syntax: self.syntax, place }
    }

    /// The rule for values that follow `schema`, unless there are none.
    fn value(&mut self, schema: &Value, place: Place) -> Result<Option<String>> {
        let keywords = match schema {
            Value::Object(keywords) => keywords,
            Value::Bool(false) => return Ok(None),
            _ => &Keywords::new(),
        };
        if let Some(reference) = schema["$ref"].as_str() {
            self.lose_others(keywords, "$ref");
            return Ok(Some(self.reference(reference, place)));
        }
        let branching =
            ["allOf", "anyOf", "oneOf"].into_iter().find_map(|keyword| Some((keyword, schema[keyword].as_array()?)));
        if let Some((keyword, branches)) = branching {
            let mut rest = keywords.clone();
            rest.shift_remove(keyword);
            if keyword == "allOf" {
                let all = branches.iter().fold(rest.into(), |all, branch| self.combine(all, branch));
                return self.value(&all, place);
            }
            let mut options = Vec::new();
            for branch in branches {
                let both = self.combine(rest.clone().into(), branch);
                options.extend(self.value(&both, place)?);
            }
            return Ok(self.either(options));
        }
        self.plain_value(schema, keywords, place)
    }

    /// The same for a schema without references and branches.
    fn plain_value(&mut self, schema: &Value, keywords: &Keywords, place: Place) -> Result<Option<String>> {
        let types: Vec<&str> = match &schema["type"] {
            _ if place == Place::Arguments => vec!["object"],
            Value::String(name) => vec![name],
            Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
            _ => TYPES.into(),
        };
        let spelling = self.spelling(place);
        let listed = schema.get("const").map(std::slice::from_ref).or(schema["enum"].as_array().map(Vec::as_slice));
        if let Some(listed) = listed {
            self.lose_others(keywords, if keywords.contains_key("const") { "const" } else { "enum" });
            let allowed = listed.iter().filter(|value| types.iter().any(|name| has_type(value, name)));
            return Ok(self.either(allowed.flat_map(|value| spelling.literals(value)).collect()));
        }
        self.lost.extend(
            BEYOND.iter().filter(|keyword| keywords.contains_key(**keyword)).map(|keyword| format!("`{keyword}`")),
        );

        let only = |name: &str, kept: &[&str]| -> Value {
            let kept = keywords.iter().filter(|(keyword, _)| kept.contains(&keyword.as_str()));
            kept.map(|(keyword, value)| (keyword.as_str(), value.clone())).chain([("type", json!(name))]).collect()
        };
        let mut options = Vec::new();
        for name in types {
            let before_end = match name {
                "string" => {
                    options.extend(self.string(&only(name, &STRING_KEYWORDS), spelling));
                    None
                }
                "boolean" | "null" => {
                    let values = if name == "null" { vec![Value::Null] } else { vec![true.into(), false.into()] };
                    options.extend(values.iter().flat_map(|value| spelling.literals(value)));
                    None
                }
                "array" => self.array(schema, spelling)?,
                "object" => self.object(schema, spelling)?,
                _ => Some(self.rule(&json_rule(only(name, &NUMBER_KEYWORDS)))),
            };
            options.extend(before_end.map(|rule| format!("{rule} {}", quote(spelling.value_end()))));
        }
        Ok(self.either(options))
    }

    fn lose_others(&mut self, keywords: &Keywords, kept: &str) {
        let others = keywords.keys().filter(|keyword| *keyword != kept && constrains(keyword));
        self.lost.extend(others.map(|keyword| format!("`{keyword}` beside `{kept}`")));
    }

    /// One schema with the keywords of both. Where those clash, the second's stand.
    fn combine(&mut self, first: Value, second: &Value) -> Value {
        let (mut all, more) = match (first, second) {
            (Value::Object(all), Value::Object(more)) => (all, more),
            (_, Value::Bool(false)) => return false.into(),
            (first, _) => return first,
        };
        for (keyword, value) in more {
            match (all.get_mut(keyword), value) {
                (Some(Value::Array(own)), Value::Array(more)) if keyword == "required" => {
                    own.extend(more.iter().cloned())
                }
                (Some(Value::Object(own)), Value::Object(more)) if keyword == "properties" => {
                    for (key, schema) in more {
                        let both = own.get(key).map_or_else(|| schema.clone(), |own| json!({"allOf": [own, schema]}));
                        own.insert(key.clone(), both);
                    }
                }
                (own, _) => {
                    let is_idle = !constrains(keyword) && !keyword.ends_with("Of") && keyword != "$ref";
                    if own.is_some_and(|own| own != value) && !is_idle {
                        self.lost.insert(format!("`{keyword}` on both sides of a combination"));
                    }
                    all.insert(keyword.clone(), value.clone());
                }
            }
        }
        all.into()
    }

    /// The rule for what lies inside an array or an object. Without a schema, that is any value.
    fn inner(&mut self, schema: &Value, spelling: Spelling) -> Result<Option<String>> {
        match schema {
            Value::Null | Value::Bool(true) => Ok(Some(self.reference("", spelling.inner_place()))),
            _ => self.value(schema, spelling.inner_place()),
        }
    }

    fn array(&mut self, schema: &Value, spelling: Spelling) -> Result<Option<String>> {
        if schema["items"].is_array() {
            self.lost.insert("a list of `items`".to_owned());
        }
        let (least, most) = (schema["minItems"].as_u64().unwrap_or(0), schema["maxItems"].as_u64());
        let mut options = Vec::from_iter((least == 0).then(|| quote("[") + " " + &quote("]")));
        let item = self.inner(if schema["items"].is_array() { &Value::Null } else { &schema["items"] }, spelling)?;
        if let Some(item) = item.filter(|_| most.is_none_or(|most| most >= least.max(1))) {
            let further = match most {
                Some(1) => String::new(),
                _ => {
                    let most = most.map_or(String::new(), |most| (most - 1).to_string());
                    format!("({} {item}){{{},{most}}}", quote(spelling.between_items()), least.saturating_sub(1))
                }
            };
            options.push(format!("\"[\" {item} {further} \"]\""));
        }
        Ok(self.either(options))
    }

    /// Listed keys come in one order, and no others do. An object that lists none may have any plain names.
    fn object(&mut self, schema: &Value, spelling: Spelling) -> Result<Option<String>> {
        let required: BTreeSet<&str> =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let listed = schema["properties"].as_object().into_iter().flatten().map(|(key, own)| (key.as_str(), own));
        let unlisted = required.iter().filter(|key| schema["properties"].get(key).is_none());
        let mut members: Vec<(&str, &Value)> =
            listed.chain(unlisted.map(|key| (*key, &schema["additionalProperties"]))).collect();
        if self.syntax == Syntax::Gemma {
            members.sort_by_key(|(key, _)| key.to_lowercase());
        }

        let (between, [open, close]) = (quote(spelling.between_members()), spelling.brackets().map(quote));
        // The rules for all that is left, where no member has been written yet and where one has.
        let (mut as_first, mut as_later) = (close.clone(), close.clone());
        if members.is_empty()
            && let Some(value) = self.inner(&schema["additionalProperties"], spelling)?
        {
            let key = self.terminal(&spelling.any_key());
            as_first = self.rule(&format!("{close} | {key} {value} ({between} {key} {value})* {close}"));
        }
        for (key, own) in members.into_iter().rev() {
            let is_required = required.contains(key);
            let Some(value) = self.inner(own, spelling)? else { if is_required { return Ok(None) } else { continue } };
            let unwritable = || unusable(format!("this model's calls cannot have the key {key:.100?}"));
            let written = spelling.key(key).ok_or_else(unwritable)?;
            let mut rule = |before: &str, without: &str| {
                let with = format!("{} {value} {as_later}", quote(&[before, &written].concat()));
                self.rule(&if is_required { with } else { format!("{with} | {without}") })
            };
            (as_first, as_later) = (rule("", &as_first), rule(spelling.between_members(), &as_later));
        }
        Ok(Some(self.rule(&format!("{open} {as_first}"))))
    }
}

fn has_type(value: &Value, name: &str) -> bool {
    match name {
        "string" => value.is_string(),
        "integer" => value.as_f64().is_some_and(|number| number.fract() == 0.0),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => value.is_null(),
    }
}
