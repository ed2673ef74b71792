//! Whether a dotted path names a field.

use std::collections::HashSet;

use super::Json;
use super::documents::Node;
use crate::select::{after, after_any_key};

impl Json {
    /// JSON Schema allows any other member unless it says so. But a schema that lists some properties is taken to list
    /// all, or it could never tell of a misspelt name.
    pub fn has_field(&self, path: &str) -> bool {
        let (mut pending, mut seen) = (vec![(self.node(), path)], HashSet::new());
        while let Some((node, rest)) = pending.pop() {
            if node.schema == false || !seen.insert((node.identity(), rest)) {
                continue;
            }
            let mut same_path = node.conjuncts_and_alternatives();
            same_path.extend(["items", "prefixItems"].into_iter().flat_map(|keyword| node.list(keyword)));
            let single = ["then", "else", "items"].into_iter().filter_map(|keyword| node.get(keyword));
            same_path.extend(single.filter(|inner| !inner.schema.is_array()));
            if rest.is_empty() || (same_path.is_empty() && is_free_form(node)) {
                return true;
            }
            pending.extend(same_path.into_iter().map(|inner| (inner, rest)));
            pending.extend(node.members("properties").filter_map(|(name, inner)| Some((inner, after(rest, name)?))));
            let others = node.members("patternProperties").map(|(_, inner)| inner);
            for inner in others.chain(node.get("additionalProperties")) {
                pending.extend(after_any_key(rest).map(|rest| (inner, rest)));
            }
        }
        false
    }
}

fn is_free_form(node: Node<'_>) -> bool {
    let nests = |name: &serde_json::Value| name == "object" || name == "array";
    let may_nest = match &node.schema["type"] {
        serde_json::Value::Null => true,
        serde_json::Value::Array(names) => names.iter().any(nests),
        name => nests(name),
    };
    let telling = ["properties", "patternProperties", "additionalProperties", "enum", "const"];
    may_nest && telling.into_iter().all(|keyword| node.get(keyword).is_none())
}
