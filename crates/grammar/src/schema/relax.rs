//! Rewrites a schema to the keywords that the grammar engine enforces, and names the constraints that this loses.

use std::collections::BTreeSet;

use llguidance::derivre::{RegexAst, RegexBuilder};
use serde_json::{Map, Value, json};

use super::disjoint::are_disjoint;
use super::formats;
use super::references::resolve;

type Keywords = Map<String, Value>;

/// Keywords that say nothing about which values are valid, or only go with another one.
const IDLE: [&str; 9] = [
    "deprecated",
    "contentSchema",
    "$vocabulary",
    "$dynamicAnchor",
    "$recursiveAnchor",
    "then",
    "else",
    "minContains",
    "maxContains",
];
/// Constraints that a grammar cannot express.
const BEYOND: [&str; 12] = [
    "not",
    "if",
    "contains",
    "uniqueItems",
    "propertyNames",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "unevaluatedItems",
    "unevaluatedProperties",
    "$dynamicRef",
    "$recursiveRef",
];
/// The engine takes no bound from 10^18 on. A range that is narrowed to this still gives valid answers.
const WIDEST_BOUND: f64 = 1e17;
/// Longer patterns are left for the limit on a schema's work to judge.
const LONGEST_TRIED_PATTERN: usize = 4096;
/// Bounds the time for following references and trying patterns, before the schema has been measured.
const MOST_WORK: usize = 200_000;

pub(super) struct Relaxer<'a> {
    /// The schema as it was given, which references point into.
    root: &'a Value,
    work_left: usize,
    /// The constraints that are not enforced.
    pub lost: BTreeSet<String>,
}

fn allows_all(schema: &Value) -> bool {
    *schema == true || schema.as_object().is_some_and(Map::is_empty)
}

impl<'a> Relaxer<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, work_left: MOST_WORK, lost: BTreeSet::new() }
    }

    pub fn relax(&mut self, schema: &mut Value) {
        let Some(keywords) = schema.as_object_mut() else { return };
        // Before its branches change.
        if keywords
            .get("oneOf")
            .and_then(Value::as_array)
            .is_some_and(|branches| !are_disjoint(self.root, branches, &mut self.work_left))
        {
            self.lost.insert("that only one branch of a `oneOf` holds".to_owned());
        }
        for (keyword, value) in keywords.iter_mut() {
            match (keyword.as_str(), value) {
                ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                    named.values_mut().for_each(|inner| self.relax(inner));
                }
                ("allOf" | "anyOf" | "oneOf" | "prefixItems" | "items", Value::Array(list)) => {
                    list.iter_mut().for_each(|inner| self.relax(inner));
                }
                ("items" | "additionalItems" | "additionalProperties", inner) => self.relax(inner),
                _ => {}
            }
        }
        drop_idle(keywords);
        narrow_bounds(keywords);
        self.translate_key_names(keywords);
        self.drop_hard_patterns(keywords);
        formats::rewrite(keywords);
        self.drop_hard_counts(keywords);
        if keywords.get("not").is_some_and(allows_all) {
            *keywords = Map::from_iter([("allOf".to_owned(), json!([false]))]);
        }
        BEYOND.into_iter().for_each(|keyword| self.lose(keywords, keyword));
    }

    fn lose(&mut self, keywords: &mut Keywords, keyword: &str) {
        self.lost.extend(keywords.shift_remove(keyword).map(|_| format!("`{keyword}`")));
    }

    fn spend(&mut self, work: usize) -> bool {
        self.work_left = self.work_left.saturating_sub(work);
        self.work_left > 0
    }

    /// Writes `propertyNames` as listed keys or as a pattern, for an object whose keys are otherwise free.
    fn translate_key_names(&mut self, keywords: &mut Keywords) {
        let Some(given) = keywords.get("propertyNames") else { return };
        let names = given["$ref"].as_str().and_then(|reference| resolve(self.root, reference)).unwrap_or(given);
        let constrains = |(keyword, value): &(&String, &Value)| match keyword.as_str() {
            "title" | "description" => false,
            "type" => *value != "string",
            "format" => value.as_str().is_some_and(formats::is_enforced),
            _ => true,
        };
        let constraints: Vec<_> = names.as_object().into_iter().flatten().filter(constrains).take(2).collect();
        let values = keywords.get("additionalProperties").cloned().unwrap_or(json!(true));
        let is_free = !keywords.contains_key("properties") && !keywords.contains_key("patternProperties");
        let translated = match constraints[..] {
            [] if *names != false => None,
            [(keyword, Value::Array(keys))]
                if is_free && keyword == "enum" && self.spend(keys.len() * values.to_string().len() / 8) =>
            {
                Some(("properties", keys.iter().filter_map(Value::as_str).map(|key| (key, values.clone())).collect()))
            }
            [(keyword, Value::String(key))] if is_free && keyword == "const" => {
                Some(("properties", json!({key: values})))
            }
            [(keyword, Value::String(pattern))] if is_free && keyword == "pattern" && self.takes(pattern) => {
                Some(("patternProperties", json!({pattern: values})))
            }
            _ => return,
        };
        keywords.shift_remove("propertyNames");
        if let Some((keyword, schemas)) = translated {
            keywords.extend([(keyword.to_owned(), schemas), ("additionalProperties".to_owned(), json!(false))]);
        }
    }

    /// Whether the engine takes a pattern. It has no look-around, no word boundary and no back-reference.
    fn takes(&mut self, pattern: &str) -> bool {
        if pattern.len() > LONGEST_TRIED_PATTERN
            || !self.spend(20 + pattern.len() + 100 * pattern.matches("\\p").count())
        {
            return true;
        }
        RegexBuilder::new().mk(&RegexAst::SearchRegex(llguidance::regex_to_lark(pattern, "dw"))).is_ok()
    }

    fn drop_hard_patterns(&mut self, keywords: &mut Keywords) {
        if let Some(pattern) = keywords.get("pattern").and_then(Value::as_str).filter(|pattern| !self.takes(pattern)) {
            self.lost.insert(format!("the `pattern` {pattern:.100}"));
            keywords.shift_remove("pattern");
        }
        let patterns = keywords.get("patternProperties").and_then(Value::as_object);
        if patterns.is_some_and(|patterns| !patterns.keys().all(|pattern| self.takes(pattern))) {
            self.lose(keywords, "patternProperties");
            // It would now apply to the keys of those patterns too.
            self.lose(keywords, "additionalProperties");
        }
    }

    fn drop_hard_counts(&mut self, keywords: &mut Keywords) {
        let count = |keyword| keywords.get(keyword).and_then(Value::as_u64);
        let required = keywords.get("required").and_then(Value::as_array).map_or(0, Vec::len) as u64;
        let listed = keywords.get("properties").and_then(Value::as_object).map_or(0, Map::len) as u64;
        let is_closed =
            keywords.get("additionalProperties") == Some(&json!(false)) && !keywords.contains_key("patternProperties");
        let (least, most) = (count("minProperties").unwrap_or(0).saturating_sub(required), count("maxProperties"));
        if is_closed && most.is_some_and(|most| most >= listed) {
            keywords.shift_remove("maxProperties");
        }
        // Of optional keys, the engine counts only up to one.
        let most = most.filter(|_| keywords.contains_key("maxProperties")).map(|most| most.saturating_sub(required));
        if listed > required && (least > 0 || most.is_some()) && !(is_closed && least <= 1 && most.unwrap_or(1) == 1) {
            ["minProperties", "maxProperties"].into_iter().for_each(|keyword| self.lose(keywords, keyword));
        } else if !is_closed && least > 1 {
            // A grammar cannot remember which keys have come, so it counts a repeated key twice.
            self.lost.insert("`minProperties`".to_owned());
        }
    }
}

/// Drops what constrains nothing.
fn drop_idle(keywords: &mut Keywords) {
    let has_branch = keywords.contains_key("then") || keywords.contains_key("else");
    let has_one_item = keywords.get("maxItems").and_then(Value::as_u64).is_some_and(|most| most <= 1);
    keywords.retain(|keyword, value| match keyword.as_str() {
        "uniqueItems" => *value != false && !has_one_item,
        "not" => *value != false,
        "if" => has_branch,
        "unevaluatedItems" | "unevaluatedProperties" | "dependencies" | "dependentRequired" | "dependentSchemas" => {
            !allows_all(value)
        }
        keyword => !IDLE.contains(&keyword),
    });
}

/// Narrows bounds such as those of a 64-bit integer, where that leaves a range.
fn narrow_bounds(keywords: &mut Keywords) {
    let sides = [(["maximum", "exclusiveMaximum"], 1.0), (["minimum", "exclusiveMinimum"], -1.0)];
    for (side, (names, sign)) in sides.into_iter().enumerate() {
        let is_beyond = |bound: &Value| bound.as_f64().is_some_and(|bound| sign * bound >= WIDEST_BOUND);
        if sides[1 - side].0.iter().any(|&other| keywords.get(other).is_some_and(is_beyond)) {
            continue;
        }
        for (_, bound) in
            keywords.iter_mut().filter(|(keyword, bound)| names.contains(&keyword.as_str()) && is_beyond(bound))
        {
            *bound = json!(sign * WIDEST_BOUND);
        }
    }
}
