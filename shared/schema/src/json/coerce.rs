//! Turns CSV cells into the types that a JSON schema asks for.

use std::collections::HashSet;

use serde_json::Value;

use super::documents::Node;
use crate::DEPTH_MAX;
use crate::input::Input;

/// These schemas, and all that may apply to the same value through them.
fn applicable<'a>(nodes: &[Node<'a>]) -> Vec<Node<'a>> {
    let (mut pending, mut seen, mut all) = (nodes.to_vec(), HashSet::new(), Vec::new());
    while let Some(node) = pending.pop() {
        if seen.insert(node.identity()) {
            pending.extend(node.conjuncts_and_alternatives());
            all.push(node);
        }
    }
    all
}

fn declared_types<'a>(nodes: &[Node<'a>]) -> Vec<&'a str> {
    let of_value = |value: &Value| match value {
        Value::String(_) => "string",
        Value::Null => "null",
        _ => "other",
    };
    let mut types = Vec::new();
    for node in nodes {
        types.extend(node.get("type").into_iter().chain(node.list("type")).filter_map(|name| name.schema.as_str()));
        types.extend(node.get("const").into_iter().chain(node.list("enum")).map(|value| of_value(value.schema)));
    }
    types
}

pub fn coerce(nodes: &[Node<'_>], input: &Input<'_>, depth: usize) -> Input<'static> {
    let nodes = applicable(nodes);
    match input {
        _ if depth > DEPTH_MAX => input.to_static(),
        Input::String(cell) => {
            let types = declared_types(&nodes);
            let stays_text =
                types.is_empty() || (types.contains(&"string") && !(cell.is_empty() && types.contains(&"null")));
            Input::of_cell(cell).filter(|_| !stays_text).map_or_else(|| input.to_static(), |meant| meant.to_static())
        }
        Input::Array(items) => {
            let nodes: Vec<_> = nodes.iter().filter_map(|node| node.get("items")).collect();
            Input::Array(items.iter().map(|item| coerce(&nodes, item, depth + 1)).collect())
        }
        Input::Object(members) => {
            let member = |(name, value): &(String, Input<'_>)| {
                let own = nodes.iter().filter_map(|node| {
                    node.get("properties")
                        .and_then(|fields| fields.get(name))
                        .or_else(|| node.get("additionalProperties"))
                });
                let own: Vec<_> = own.collect();
                let is_absent = value.is_empty_string()
                    && !nodes.iter().any(|node| node.requires(name))
                    && !declared_types(&applicable(&own)).contains(&"null");
                (!is_absent).then(|| (name.clone(), coerce(&own, value, depth + 1)))
            };
            Input::Object(members.iter().filter_map(member).collect())
        }
        _ => input.to_static(),
    }
}
