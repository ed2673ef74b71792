//! Which topics the members want, by name or by regular expression, and which of them exist.

use std::collections::{BTreeMap, BTreeSet};

use prost::Message;
use regex::{Regex, RegexBuilder};
use uuid::Uuid;
use wadi_protocol::ErrorCode;
use wadi_protocol::messages::consumer_protocol::ConsumerProtocolSubscription;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::groups::limits::{COMPILED_REGEX_BYTES_MAX, REGEX_BYTES_MAX, TOPICS_PER_MEMBER_MAX};
use crate::groups::packs::Shelf;
use crate::groups::state::{Group, Profile, hash};
use crate::topics;

/// What a group wants, and what that came to when its targets were made.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Interests {
    #[prost(string, repeated, tag = "1")]
    pub names: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub regexes: Vec<String>,
    /// In order of name.
    #[prost(message, repeated, tag = "3")]
    pub topics: Vec<KnownTopic>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct KnownTopic {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    id: Vec<u8>,
    #[prost(int32, tag = "3")]
    pub partitions: i32,
}

impl KnownTopic {
    pub fn id(&self) -> Uuid {
        Uuid::from_slice(&self.id).unwrap_or_default()
    }
}

impl Interests {
    /// Looks up the topics as they are now.
    pub async fn resolve(cx: &Context<'_>, names: Vec<String>, regexes: Vec<String>) -> Result<Self> {
        let found = if regexes.is_empty() {
            topics::find_named(cx, &names).await?.into_iter().flatten().collect()
        } else {
            let all = topics::list(cx).await?;
            let mut is_wanted: Vec<bool> = all.iter().map(|topic| names.binary_search(&topic.name).is_ok()).collect();
            // One at a time, since each may take much memory.
            for regex in &regexes {
                let regex = compile(regex)?;
                for (topic, is_wanted) in all.iter().zip(&mut is_wanted) {
                    *is_wanted = *is_wanted || regex.is_match(&topic.name);
                }
            }
            all.into_iter()
                .zip(is_wanted)
                .filter_map(|(topic, is_wanted)| is_wanted.then_some(topic))
                .collect::<Vec<_>>()
        };
        let known = |topic: topics::Topic| KnownTopic {
            name: topic.name,
            id: topic.id.as_bytes().to_vec(),
            partitions: topic.partitions,
        };
        Ok(Self { names, regexes, topics: found.into_iter().map(known).collect() })
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.topics.binary_search_by(|topic| topic.name.as_str().cmp(name)).ok()
    }

    /// The positions in `topics` of those that one member wants.
    pub fn wanted_by(&self, profile: &Profile) -> Result<BTreeSet<usize>> {
        let mut wanted: BTreeSet<usize> =
            named_topics(profile)?.iter().filter_map(|name| self.position(name)).collect();
        if !profile.regex.is_empty() {
            let regex = compile(&profile.regex)?;
            wanted.extend((0..self.topics.len()).filter(|index| regex.is_match(&self.topics[*index].name)));
        }
        Ok(wanted)
    }
}

/// The names of the topics in the group's targets.
pub fn topic_names(group: &Group, shelf: &Shelf) -> Result<BTreeMap<Uuid, String>> {
    Ok(shelf.read::<Interests>(&group.interests)?.topics.into_iter().map(|topic| (topic.id(), topic.name)).collect())
}

/// What a classic consumer put in its JoinGroup.
pub fn classic_subscription(profile: &Profile) -> Result<ConsumerProtocolSubscription> {
    let metadata = profile.protocols.first().map(|protocol| protocol.metadata.clone()).unwrap_or_default();
    ConsumerProtocolSubscription::decode(metadata)
        .map_err(|cause| Error::kafka(ErrorCode::INCONSISTENT_GROUP_PROTOCOL, cause.to_string()))
}

/// Sorted, for a member of either protocol.
pub fn named_topics(profile: &Profile) -> Result<Vec<String>> {
    if profile.protocols.is_empty() {
        return Ok(profile.topics.clone());
    }
    Ok(BTreeSet::from_iter(classic_subscription(profile)?.topics).into_iter().collect())
}

/// Stands for all in a profile that bears on the targets.
pub fn digest(profile: &Profile) -> Result<u64> {
    let (regex, assignor) = (profile.regex.clone(), profile.assignor.clone());
    Ok(hash(Profile { topics: named_topics(profile)?, regex, assignor, ..Profile::default() }.encode_to_vec()))
}

pub fn check_topic_count(count: usize) -> Result<()> {
    if count > TOPICS_PER_MEMBER_MAX {
        let message = format!("A member may name at most {TOPICS_PER_MEMBER_MAX} topics.");
        return Err(Error::kafka(ErrorCode::INVALID_REQUEST, message));
    }
    Ok(())
}

/// As in Kafka, the expression has to match a whole name.
pub fn compile(regex: &str) -> Result<Regex> {
    let refuse = |why: String| Error::kafka(ErrorCode::INVALID_REGULAR_EXPRESSION, why);
    if regex.len() > REGEX_BYTES_MAX {
        return Err(refuse(format!("A regular expression takes at most {REGEX_BYTES_MAX} bytes.")));
    }
    let build = |pattern: &str| {
        let built = RegexBuilder::new(pattern).size_limit(COMPILED_REGEX_BYTES_MAX).build();
        built.map_err(|cause| refuse(format!("The regular expression is not valid: {cause}")))
    };
    let regex = from_re2(regex);
    // Alone first, or `a)(b` would pass by pairing up with the brackets around it.
    build(&regex)?;
    build(&format!("^(?:{regex})$"))
}

/// Rewrites what RE2 has and the `regex` crate lacks or reads otherwise: `\Q...\E`, and classes that are ASCII there
/// and would be thousands of times larger here.
fn from_re2(regex: &str) -> String {
    let (mut rewritten, mut rest) = (String::new(), regex);
    while let Some((plain, escaped)) = rest.split_once('\\') {
        rewritten.push_str(plain);
        let mut characters = escaped.chars();
        let letter = characters.next();
        rest = characters.as_str();
        match letter {
            Some('Q') => {
                let (literal, after) = rest.split_once(r"\E").unwrap_or((rest, ""));
                rewritten.push_str(&regex::escape(literal));
                rest = after;
            }
            Some('w') => rewritten.push_str("[[:word:]]"),
            Some('W') => rewritten.push_str("[[:^word:]]"),
            Some('d') => rewritten.push_str("[[:digit:]]"),
            Some('D') => rewritten.push_str("[[:^digit:]]"),
            _ => rewritten.extend(['\\'].into_iter().chain(letter)),
        }
    }
    rewritten + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expressions_match_whole_names_as_re2_does() {
        for (regex, name, matches) in [
            ("orders.*", "orders.eu", true),
            ("orders", "orders.eu", false),
            ("a|b", "ab", false),
            ("(^a.*)|(^b.*)", "bc", true),
            (r"\Qa.b\E-\d+", "a.b-12", true),
            (r"\Qa.b\E", "axb", false),
            (r"[\w.]{1,249}", "a_b.c", true),
            (r"a\\d", "a1", false),
        ] {
            assert_eq!(compile(regex).unwrap().is_match(name), matches, "{regex} on {name}");
        }
    }

    #[test]
    fn broken_and_oversized_expressions_are_refused() {
        for regex in ["[", "a)(b", "a\\", r"(a)\1", "(?=a)", "((a{100}){100}){100}", &"a".repeat(REGEX_BYTES_MAX + 1)] {
            assert!(matches!(compile(regex), Err(Error::Kafka(ErrorCode::INVALID_REGULAR_EXPRESSION, _))), "{regex}");
        }
    }
}
