//! Estimates, from above, what compiling a schema takes.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::keywords::subschemas;
use super::references::Definitions;

/// The most keys that one object may list.
pub(crate) const MOST_KEYS: u64 = 1000;
/// The most of those that may be optional. Compiling takes time by their square.
const MOST_OPTIONAL_KEYS: u64 = 500;
/// The most schemas within a request's schemas.
const MOST_SUBSCHEMAS: u64 = 20_000;
/// How deep schemas may nest through references. A level takes a few kilobytes of stack.
const MOST_DEPTH: u64 = 128;
/// The unit of work is copying one subschema, which takes about a microsecond and some hundred bytes.
const MOST_WORK: u64 = 500_000;

/// A schema with its references written out.
#[derive(Clone, Copy)]
struct Shape {
    /// Its subschemas, with one more for each 128 bytes of text.
    size: u64,
    /// How many copies of another schema's parts it may make when the two are combined.
    fan: u64,
    depth: u64,
    /// The keys that it lists, if it is an object.
    keys: u64,
    /// Its references that lead back to it, which cannot be written out.
    circular: u64,
}

impl Shape {
    const LEAF: Self = Self { size: 1, fan: 1, depth: 0, keys: 0, circular: 0 };

    fn of_constant(value: &Value) -> Self {
        let inside = match value {
            Value::String(text) => return Self { size: 1 + text.len() as u64 / 128, ..Self::LEAF },
            Value::Array(items) => items.iter().collect(),
            Value::Object(fields) => fields.values().collect(),
            _ => Vec::new(),
        };
        let keys = value.as_object().map_or(0, |fields| fields.len() as u64);
        Self { keys, ..inside.into_iter().map(Self::of_constant).fold(Self::LEAF, Self::holding) }
    }

    /// It, with `part` as the schema of a key or an item.
    fn holding(self, part: Self) -> Self {
        Self {
            size: self.size.saturating_add(part.size),
            fan: self.fan.max(part.fan),
            depth: self.depth.max(part.depth + 1),
            keys: self.keys,
            circular: self.circular + part.circular,
        }
    }

    fn any_of(branches: &[Self]) -> Self {
        let whole = branches.iter().copied().fold(Self::LEAF, Self::holding);
        let fan = branches.iter().map(|branch| branch.fan).fold(0, u64::saturating_add).max(1);
        Self { fan, keys: branches.iter().map(|branch| branch.keys).max().unwrap_or(0), ..whole }
    }

    fn and(self, other: Self) -> Self {
        Self {
            size: self.size.saturating_mul(other.fan).saturating_add(other.size.saturating_mul(self.fan)),
            fan: self.fan.saturating_mul(other.fan),
            depth: self.depth.max(other.depth),
            keys: self.keys.saturating_add(other.keys),
            circular: self.circular + other.circular,
        }
    }
}

/// The shapes of the definitions that have been measured, by their references.
type Known<'a> = HashMap<&'a str, Shape>;

/// What a request's schemas have cost so far.
#[derive(Default)]
pub(super) struct Meter {
    subschemas: u64,
    work: u64,
    /// How many times over the group that is being measured may be copied into itself.
    copies: u64,
}

impl Meter {
    pub fn count_subschema(&mut self) -> Result<(), String> {
        self.subschemas += 1;
        match self.subschemas > MOST_SUBSCHEMAS {
            true => Err(format!("the schemas have more than the limit of {MOST_SUBSCHEMAS} subschemas")),
            false => Ok(()),
        }
    }

    fn spend(&mut self, work: u64, on: &str) -> Result<(), String> {
        self.work = self.work.saturating_add(work);
        match self.work > MOST_WORK {
            true => Err(format!("its {on} would pass the limit on the work of compiling; simplify it")),
            false => Ok(()),
        }
    }

    pub fn measure(&mut self, definitions: &Definitions<'_>) -> Result<(), String> {
        let mut known = Known::new();
        for group in &definitions.groups {
            self.copies = 1;
            let shapes = group.iter().map(|definition| self.shape(definition.schema, &known));
            let shapes = shapes.collect::<Result<Vec<Shape>, String>>()?;
            // One path may lead through every member of a circle, and then out of it.
            let own_depths = group.iter().map(|definition| depth_of_references(definition.schema)).sum::<u64>();
            let deepest = shapes.iter().map(|shape| shape.depth).max().unwrap_or(0);
            let depth = if group.len() > 1 { deepest + own_depths } else { deepest };
            if depth > MOST_DEPTH {
                return Err(format!("it nests more than the limit of {MOST_DEPTH} deep through its references"));
            }
            let size = shapes.iter().map(|shape| shape.size).fold(0, u64::saturating_add);
            self.spend(size.saturating_mul(self.copies - 1), "circular references")?;
            let size = size.saturating_mul(self.copies);
            for (definition, shape) in group.iter().zip(shapes) {
                known.insert(definition.reference, Shape { size, depth, circular: 0, ..shape });
            }
        }
        Ok(())
    }

    /// A schema is its own keywords, combined with each of those that apply other schemas in place.
    fn shape(&mut self, schema: &Value, known: &Known<'_>) -> Result<Shape, String> {
        let Some(keywords) = schema.as_object() else { return Ok(Shape::LEAF) };
        let mut factors: Vec<Shape> = self.own_shape(keywords, known)?.into_iter().collect();
        for (keyword, value) in keywords {
            match keyword.as_str() {
                "$ref" => {
                    let target = value.as_str().and_then(|reference| known.get(reference).copied());
                    let target = target.unwrap_or(Shape { circular: 1, ..Shape::LEAF });
                    factors.push(Shape { depth: target.depth + 1, ..target });
                }
                "const" => factors.push(self.constant(value)?),
                "enum" => {
                    let options = value.as_array().into_iter().flatten().map(|option| self.constant(option));
                    factors.push(Shape::any_of(&options.collect::<Result<Vec<_>, _>>()?));
                }
                "allOf" => {
                    let members = self.shapes(keyword, value, known)?.into_iter();
                    factors.extend(members.map(|member| Shape { depth: member.depth + 1, ..member }));
                }
                "anyOf" => factors.push(Shape::any_of(&self.shapes(keyword, value, known)?)),
                "oneOf" => {
                    // Each two branches are compared.
                    let whole = Shape::any_of(&self.shapes(keyword, value, known)?);
                    let written = value.to_string().len() as u64 / 32;
                    self.spend(whole.fan.min(written).saturating_mul(written) / 64, "`oneOf`")?;
                    factors.push(whole);
                }
                _ => {}
            }
        }

        let mut factors = factors.into_iter();
        let mut whole = factors.next().unwrap_or(Shape::LEAF);
        let mut is_combined = false;
        for factor in factors {
            (whole, is_combined) = (whole.and(factor), true);
            self.spend(whole.size, "combined schemas")?;
        }
        if is_combined {
            self.copies = self.copies.saturating_mul(whole.circular.saturating_mul(whole.fan).saturating_add(1));
            self.list_keys(whole.keys, whole.fan.min(whole.size / whole.keys.max(1)))?;
        }
        Ok(whole)
    }

    fn shapes(&mut self, keyword: &str, value: &Value, known: &Known<'_>) -> Result<Vec<Shape>, String> {
        subschemas(keyword, value).into_iter().map(|schema| self.shape(schema, known)).collect()
    }

    /// The shape of the keywords that describe a value directly, if it has any.
    fn own_shape(&mut self, keywords: &Map<String, Value>, known: &Known<'_>) -> Result<Option<Shape>, String> {
        const OTHERS: [&str; 14] = [
            "$ref",
            "const",
            "enum",
            "allOf",
            "anyOf",
            "oneOf",
            "$defs",
            "definitions",
            "$schema",
            "$id",
            "title",
            "description",
            "default",
            "examples",
        ];
        let own: Vec<_> = keywords.iter().filter(|(keyword, _)| !OTHERS.contains(&keyword.as_str())).collect();
        let mut shape = Shape::LEAF;
        for &(keyword, value) in &own {
            let parts = self.shapes(keyword, value, known)?;
            shape = parts.iter().copied().fold(shape, Shape::holding);
            let names: Vec<&String> = value.as_object().into_iter().flat_map(Map::keys).collect();
            let name_bytes = names.iter().map(|name| name.len() as u64).sum::<u64>();
            shape.size = shape.size.saturating_add(name_bytes / 128);
            match keyword.as_str() {
                "pattern" => self.spend(regex_work(value.as_str().unwrap_or_default()), "patterns")?,
                "patternProperties" => {
                    // Each two patterns are checked for overlap.
                    let each = names.iter().map(|pattern| regex_work(pattern)).sum::<u64>();
                    self.spend(each * names.len() as u64, "`patternProperties`")?;
                }
                _ => {}
            }
            if matches!(keyword.as_str(), "pattern" | "required") {
                shape.size = shape.size.saturating_add(Shape::of_constant(value).size);
            }
            // These stand for any number of keys or items, each of which may get a copy.
            if matches!(keyword.as_str(), "additionalProperties" | "patternProperties" | "items" | "additionalItems") {
                shape.fan = parts.iter().map(|part| part.size).fold(shape.fan, u64::max);
            }
        }

        let listed = keywords.get("properties").and_then(Value::as_object);
        let required = keywords.get("required").and_then(Value::as_array).into_iter().flatten();
        let unlisted =
            required.filter_map(Value::as_str).filter(|name| listed.is_none_or(|all| !all.contains_key(*name)));
        shape.keys = (listed.map_or(0, Map::len) + unlisted.count()) as u64;
        // With a bound on their number, the keys are listed once for each that may be the only one.
        let is_counted = keywords.contains_key("minProperties") || keywords.contains_key("maxProperties");
        self.list_keys(shape.keys, if is_counted { shape.keys } else { 1 })?;
        let optional =
            shape.keys.saturating_sub(keywords.get("required").and_then(Value::as_array).map_or(0, Vec::len) as u64);
        if optional > MOST_OPTIONAL_KEYS {
            return Err(format!(
                "an object lists {optional} optional properties, and the limit is {MOST_OPTIONAL_KEYS}"
            ));
        }

        // A schema is compiled once for each type that it names, with all that it holds.
        let types: Vec<&Value> = keywords.get("type").and_then(Value::as_array).into_iter().flatten().collect();
        if types.len() > 7 || (1..types.len()).any(|index| types[..index].contains(&types[index])) {
            return Err("`type` must name each type once".to_owned());
        }
        shape.fan = shape.fan.saturating_add(types.len().saturating_sub(1) as u64);
        Ok(Some(shape).filter(|_| !own.is_empty()))
    }

    fn constant(&mut self, value: &Value) -> Result<Shape, String> {
        let mut waiting = vec![value];
        while let Some(value) = waiting.pop() {
            self.list_keys(value.as_object().map_or(0, Map::len) as u64, 1)?;
            self.spend(10, "constants")?;
            waiting.extend(value.as_object().into_iter().flat_map(Map::values));
            waiting.extend(value.as_array().into_iter().flatten());
        }
        Ok(Shape::of_constant(value))
    }

    /// Pays for an object with so many `keys`, which is compiled so many `times`.
    fn list_keys(&mut self, keys: u64, times: u64) -> Result<(), String> {
        if keys > MOST_KEYS {
            return Err(format!("an object lists {keys} properties, and the limit is {MOST_KEYS}"));
        }
        self.spend((keys * keys / 16).saturating_mul(times), "objects with many properties")
    }
}

/// A class such as `\p{L}` stands for hundreds of ranges.
fn regex_work(pattern: &str) -> u64 {
    50 + pattern.len() as u64 + 100 * pattern.matches('\\').count() as u64
}

/// How deep the deepest reference lies in a schema, counting the reference as a level.
fn depth_of_references(schema: &Value) -> u64 {
    let inside = schema.as_object().into_iter().flatten().flat_map(|(keyword, value)| subschemas(keyword, value));
    let deeper = inside.map(depth_of_references).filter(|&depth| depth > 0).max();
    deeper.map_or(u64::from(!schema["$ref"].is_null()), |depth| depth + 1)
}
