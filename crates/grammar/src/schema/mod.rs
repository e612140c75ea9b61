//! Checks a request's JSON schemas before the grammar engine gets them.
//!
//! That engine recurses through references, copies a schema for each branch that it is combined with, holds numbers
//! as `f64`, and panics on some malformed keywords. What it could not take in bounded time, memory and stack, or
//! would get wrong, is refused here.

mod cost;
mod disjoint;
mod formats;
mod keywords;
mod references;
mod relax;

use std::collections::BTreeSet;

use ocellus_chat::{Error, Result, Schema};
use serde_json::{Map, Value};

pub(crate) use cost::MOST_KEYS;
use cost::Meter;
pub(crate) use references::resolve;
use relax::Relaxer;

const MOST_WARNINGS: usize = 32;
const MOST_BYTES: usize = 1 << 20;
/// How deep a schema's JSON may nest, whatever its references do.
const MOST_NESTING: usize = 64;

/// The schemas of one request, which share its limits.
#[derive(Default)]
pub(crate) struct Schemas {
    bytes: usize,
    meter: Meter,
    pub warnings: Vec<String>,
}

impl Schemas {
    /// The schema as the grammar engine should get it. If it is strict, all of it must be enforced.
    pub fn admit(&mut self, Schema { keywords, is_strict }: Schema) -> Result<Value> {
        let mut schema = Value::Object(keywords);
        if nesting(&schema) > MOST_NESTING {
            return Err(unusable(format!("it nests more than {MOST_NESTING} deep")));
        }
        self.bytes += schema.to_string().len();
        if self.bytes > MOST_BYTES {
            return Err(unusable("the schemas are larger than 1 MiB"));
        }
        let given = schema.clone();
        let mut relaxer = Relaxer::new(&given);
        relaxer.relax(&mut schema);
        keywords::narrow_inexact_bounds(&mut schema);

        let definitions = references::definitions(&schema, &mut self.meter).map_err(unusable)?;
        self.meter.measure(&definitions).map_err(unusable)?;
        self.report(relaxer.lost, is_strict, "a grammar")?;
        Ok(schema)
    }

    /// Warns of the constraints that `grammar` does not enforce, or refuses them.
    pub fn report(&mut self, lost: BTreeSet<String>, is_strict: bool, grammar: &str) -> Result<()> {
        for constraint in lost {
            if is_strict {
                return Err(unusable(format!("{grammar} cannot express {constraint}; leave that out, or `strict`")));
            }
            let warning = format!("the answer may break its schema, since {constraint} is not enforced");
            let is_new = self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning);
            self.warnings.extend(is_new.then_some(warning));
        }
        Ok(())
    }
}

fn nesting(value: &Value) -> usize {
    let inside = value.as_object().into_iter().flat_map(Map::values).chain(value.as_array().into_iter().flatten());
    inside.map(|value| 1 + nesting(value)).max().unwrap_or(0)
}

/// The refusal of a schema, for a reason of ours or of the grammar engine.
pub(crate) fn unusable(error: impl std::fmt::Display) -> Error {
    let text = error.to_string();
    let cause = text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default();
    // The rest of a parser's message quotes our own grammar.
    let cause = cause.split_once("): ").filter(|_| cause.starts_with("at ")).map_or(cause, |(_, rest)| rest);
    Error::Request(format!("the schema of response_format or of a tool cannot be enforced: {cause:.400}"))
}
