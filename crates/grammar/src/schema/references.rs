//! The parts of a schema that its references lead to, found without recursing through them.

use std::collections::HashMap;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use serde_json::Value;

use super::cost::Meter;
use super::keywords;

/// The whole schema, or a part that a reference leads to.
#[derive(Clone, Copy)]
pub(super) struct Definition<'a> {
    pub reference: &'a str,
    pub schema: &'a Value,
}

pub(super) struct Definitions<'a> {
    /// Those that refer to each other in a circle form a group. A group comes after all that it refers to.
    pub groups: Vec<Vec<Definition<'a>>>,
}

/// Checks every part of `root` that is in use, and orders its definitions.
pub(super) fn definitions<'a>(root: &'a Value, meter: &mut Meter) -> Result<Definitions<'a>, String> {
    let mut graph = DiGraph::<Definition<'a>, ()>::new();
    let whole = graph.add_node(Definition { reference: "#", schema: root });
    let mut known: HashMap<&str, NodeIndex> = HashMap::from([("#", whole)]);
    let mut waiting = vec![(whole, root)];

    while let Some((definition, schema)) = waiting.pop() {
        meter.count_subschema()?;
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            keywords::check(keyword, value)?;
            waiting.extend(keywords::subschemas(keyword, value).into_iter().map(|inner| (definition, inner)));
        }

        let Some(reference) = schema["$ref"].as_str() else { continue };
        if !known.contains_key(reference) {
            let schema = resolve(root, reference)
                .ok_or_else(|| format!("the reference {reference:.200} leads to no part of the schema"))?;
            let target = graph.add_node(Definition { reference, schema });
            known.insert(reference, target);
            waiting.push((target, schema));
        }
        graph.add_edge(definition, known[reference], ());
    }
    let groups = kosaraju_scc(&graph).into_iter().map(|group| group.into_iter().map(|node| graph[node]).collect());
    Ok(Definitions { groups: groups.collect() })
}

/// Follows a reference as the grammar engine does, which decodes no escapes.
pub(crate) fn resolve<'a>(root: &'a Value, reference: &str) -> Option<&'a Value> {
    let path = reference.strip_prefix("#/")?;
    path.split('/').filter(|_| !path.is_empty()).try_fold(root, |value, step| match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(step),
    })
}
