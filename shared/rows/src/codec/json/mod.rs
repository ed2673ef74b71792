//! JSON Schema's types as columns.

mod decode;
pub mod scan;
mod template;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::Value;
use wadi_schema::Invalid;
use wadi_schema::inside::{Json, Node};

pub use self::decode::decode;
pub use self::template::encode;
use crate::limits::Room;
use crate::names::EXTRA;
use crate::shape::{Member, Presence, Shape};

/// How many schemas are consulted about one value. What others declare is kept as JSON text.
const FACETS_MAX: usize = 64;

pub enum Plan {
    /// JSON text.
    Any,
    Bool,
    Long,
    Double,
    Text,
    Date,
    Timestamp,
    List(Box<Plan>),
    Map(Box<Plan>),
    /// The cell after the properties' is for all other members.
    Object {
        positions: HashMap<String, usize>,
        properties: Vec<Plan>,
    },
}

pub fn plan(json: &Json) -> Result<(Plan, Shape), Invalid> {
    Room::deepest(|levels, room| Planner { room, holders: Vec::new() }.plan(vec![json.node()], levels))
}

/// The types besides null that a schema names, itself or by its constants.
fn named_types(node: Node<'_>) -> Option<BTreeSet<&str>> {
    let type_of = |value: &Value| match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_i64() => "integer",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) | Value::Object(_) => "any",
    };
    let mut types: BTreeSet<&str> = match (&node.schema["type"], &node.schema["enum"]) {
        (Value::String(name), _) => [name.as_str()].into(),
        (Value::Array(names), _) => names.iter().filter_map(Value::as_str).collect(),
        (_, Value::Array(values)) => values.iter().map(type_of).collect(),
        _ => [type_of(node.schema.get("const")?)].into(),
    };
    types.remove("null");
    Some(types)
}

/// The branches of `anyOf` and `oneOf` that are not just null.
fn alternatives(node: Node<'_>) -> Vec<Node<'_>> {
    let branches = node.list("anyOf").into_iter().chain(node.list("oneOf"));
    branches.filter(|branch| named_types(*branch).is_none_or(|types| !types.is_empty())).collect()
}

/// All the schemas that a value of these must fit, unless it is null.
fn facets(mut nodes: Vec<Node<'_>>) -> Vec<Node<'_>> {
    let mut next = 0;
    while let Some(node) = nodes.get(next).copied() {
        let sole = Some(alternatives(node)).filter(|branches| branches.len() == 1).unwrap_or_default();
        for implied in node.conjuncts().into_iter().chain(sole) {
            if nodes.len() < FACETS_MAX && nodes.iter().all(|known| known.identity() != implied.identity()) {
                nodes.push(implied);
            }
        }
        next += 1;
    }
    nodes
}

fn sole_type(mut types: BTreeSet<&str>) -> Option<&str> {
    if types.contains("number") {
        types.remove("integer");
    }
    types.first().copied().filter(|_| types.len() == 1)
}

fn declared_type<'a>(facets: &[Node<'a>]) -> Option<&'a str> {
    facets.iter().find_map(|facet| sole_type(named_types(*facet)?))
}

fn type_of<'a>(nodes: &[Node<'a>]) -> Option<&'a str> {
    let has = |keyword: &str| nodes.iter().any(|node| node.get(keyword).is_some());
    // Such as an enum that is written as a `oneOf` of constants.
    let shared_by_branches = |node: &Node<'a>| {
        let branches = Some(alternatives(*node)).filter(|branches| branches.len() <= FACETS_MAX)?;
        let types = branches.into_iter().map(|branch| declared_type(&facets(vec![branch])));
        sole_type(types.collect::<Option<_>>()?).filter(|name| !matches!(*name, "object" | "array"))
    };
    declared_type(nodes).or_else(|| match () {
        () if has("type") => None,
        () if has("properties") => Some("object"),
        () if has("items") => Some("array"),
        () => nodes.iter().find_map(shared_by_branches),
    })
}

struct Planner<'a> {
    room: &'a mut Room,
    /// What describes each object and array that holds the value being planned.
    holders: Vec<Vec<*const Value>>,
}

impl Planner<'_> {
    fn plan(&mut self, nodes: Vec<Node<'_>>, levels: usize) -> Option<(Plan, Shape)> {
        self.room.take_column()?;
        let facets = facets(nodes);
        Some(match type_of(&facets) {
            Some("boolean") => (Plan::Bool, Shape::Bool),
            Some("integer") => (Plan::Long, Shape::Long),
            Some("number") => (Plan::Double, Shape::Double),
            Some("string") => match facets.iter().find_map(|facet| facet.schema["format"].as_str()) {
                Some("date") => (Plan::Date, Shape::Date),
                Some("date-time") => (Plan::Timestamp, Shape::Timestamp),
                _ => (Plan::Text, Shape::Text),
            },
            Some(kind @ ("object" | "array")) if levels > 0 => {
                let has_contents = |node: &&Node<'_>| {
                    ["properties", "additionalProperties", "items"].iter().any(|k| node.get(k).is_some())
                };
                let identity: Vec<_> = facets.iter().filter(has_contents).map(|facet| facet.identity()).collect();
                if self.holders.contains(&identity) {
                    return Some((Plan::Any, Shape::Text));
                }
                self.holders.push(identity);
                let planned = if kind == "array" { self.array(&facets, levels) } else { self.object(&facets, levels) };
                self.holders.pop();
                planned?
            }
            _ => (Plan::Any, Shape::Text),
        })
    }

    fn array(&mut self, facets: &[Node<'_>], levels: usize) -> Option<(Plan, Shape)> {
        let is_tuple = facets.iter().any(|facet| facet.get("prefixItems").is_some());
        let items = if is_tuple { Vec::new() } else { subschemas(facets, "items") };
        let (plan, shape) = self.plan(items, levels - 1)?;
        Some((Plan::List(Box::new(plan)), Shape::List(Box::new(shape))))
    }

    fn object(&mut self, facets: &[Node<'_>], levels: usize) -> Option<(Plan, Shape)> {
        let mut declared: BTreeMap<&str, Vec<Node<'_>>> = BTreeMap::new();
        for (name, node) in facets.iter().flat_map(|facet| facet.members("properties")) {
            declared.entry(name).or_default().push(node);
        }
        let map_of = |value| Shape::Map(Box::new(Shape::Text), Box::new(value));
        if declared.is_empty() {
            return Some(match self.plan(subschemas(facets, "additionalProperties"), levels - 1)? {
                (Plan::Any, _) => (Plan::Any, Shape::Text),
                (plan, shape) => (Plan::Map(Box::new(plan)), map_of(shape)),
            });
        }
        let (mut positions, mut properties, mut members) = (HashMap::new(), Vec::new(), Vec::new());
        for (name, nodes) in declared {
            let (plan, shape) = self.plan(nodes, levels - 1)?;
            positions.insert(name.to_owned(), properties.len());
            properties.push(plan);
            members.push(Member::new(name, shape));
        }
        members.push(Member { is_renamed: true, ..Member::new(EXTRA, map_of(Shape::Text)).with(Presence::OnDemand) });
        Some((Plan::Object { positions, properties }, Shape::Struct(members)))
    }
}

fn subschemas<'a>(facets: &[Node<'a>], keyword: &str) -> Vec<Node<'a>> {
    facets.iter().filter_map(|facet| facet.get(keyword)).filter(|node| node.schema.is_object()).collect()
}
