//! Which front a client is sent to. The handlers answer as one broker, and this relabels their response for each client.
//! Any front can serve any request, so a client that acts on an old choice loses nothing.

use std::cmp::Reverse;

use bytes::Bytes;
use twox_hash::XxHash32;
use wadi_envelope::Front;
use wadi_protocol::messages::describe_cluster::DescribeClusterBroker;
use wadi_protocol::messages::metadata::MetadataResponseBroker;
use wadi_protocol::{ApiKey, ErrorCode, Request, RequestHeader, Response, UNSHARED_MARK};

const ZONE_MARK: &str = "az=";

/// An empty one changes no response.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Directory {
    /// The live fronts, one for each broker id, starting with this one.
    pub(super) fronts: Vec<Front>,
    /// The broker ids of those that another front may have given up on already.
    pub(super) fading: Vec<i32>,
}

impl Directory {
    pub fn broker_ids(&self) -> Vec<i32> {
        self.fronts.iter().map(|front| front.broker_id).collect()
    }

    /// `request` is needed only for FindCoordinator, whose older responses do not repeat the key.
    pub fn relabel(&self, header: &RequestHeader, request: Option<Bytes>, client_host: &str, body: Bytes) -> Bytes {
        self.relabelled(header, request, client_host, &body).map_or(body, |response| response.encode(header.version))
    }

    pub fn concerns(&self, api: ApiKey) -> bool {
        !self.fronts.is_empty()
            && matches!(
                api,
                ApiKey::Metadata
                    | ApiKey::DescribeCluster
                    | ApiKey::DescribeTopicPartitions
                    | ApiKey::FindCoordinator
                    | ApiKey::ListGroups
                    | ApiKey::ListTransactions
                    | ApiKey::DescribeLogDirs
            )
    }

    fn relabelled(
        &self,
        header: &RequestHeader,
        request: Option<Bytes>,
        client_host: &str,
        body: &Bytes,
    ) -> Option<Response> {
        let own_id = self.fronts.first()?.broker_id;
        let client_id = header.client_id.as_deref().unwrap_or_default();
        let client = format!("{client_host} {client_id}");
        let near = near_to(client_id, self.fronts.iter().collect());
        let leader = choose(&near, &client)?.broker_id;
        // A client whose list of brokers is from another front may ask nobody for a fading one's share.
        let sharing =
            near_to(client_id, self.fronts.iter().filter(|it| !self.fading.contains(&it.broker_id)).collect());
        let wants_all = client_id.ends_with(UNSHARED_MARK);
        let is_own = |key: &str| wants_all || choose(&sharing, key).is_some_and(|front| front.broker_id == own_id);
        let rack = |front: &Front| Some(front.zone.clone()).filter(|zone| !zone.is_empty());
        // Those of other zones are listed too, so that a client has somewhere to ask when its own zone goes.
        let mut all: Vec<&Front> = self.fronts.iter().collect();
        all.sort_by_key(|front| front.broker_id);

        let mut response = Response::decode(header.api_key, header.version, body.clone()).ok()?;
        match &mut response {
            Response::Metadata(metadata) => {
                let broker = |it: &Front| MetadataResponseBroker {
                    node_id: it.broker_id,
                    host: it.host.clone(),
                    port: it.port,
                    rack: rack(it),
                };
                (metadata.brokers, metadata.controller_id) = (all.into_iter().map(broker).collect(), leader);
                for it in metadata.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
                    (it.leader_id, it.replica_nodes, it.isr_nodes) = (leader, vec![leader], vec![leader]);
                }
            }
            Response::DescribeCluster(cluster) if cluster.error_code == ErrorCode::NONE => {
                let broker = |it: &Front| DescribeClusterBroker {
                    broker_id: it.broker_id,
                    host: it.host.clone(),
                    port: it.port,
                    rack: rack(it),
                    is_fenced: false,
                };
                (cluster.brokers, cluster.controller_id) = (all.into_iter().map(broker).collect(), leader);
            }
            Response::DescribeTopicPartitions(described) => {
                for it in described.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
                    (it.leader_id, it.replica_nodes, it.isr_nodes) = (leader, vec![leader], vec![leader]);
                }
            }
            // By key, so that a group's members meet in one front, which gathers their requests into one call.
            Response::FindCoordinator(found) => {
                for it in found.coordinators.iter_mut().filter(|it| it.error_code == ErrorCode::NONE) {
                    let front = choose(&near, &it.key)?;
                    (it.node_id, it.host, it.port) = (front.broker_id, front.host.clone(), front.port);
                }
                if found.coordinators.is_empty()
                    && found.error_code == ErrorCode::NONE
                    && let Ok(Request::FindCoordinator(asked)) =
                        Request::decode(header.api_key, header.version, request?)
                {
                    let front = choose(&near, &asked.key)?;
                    (found.node_id, found.host, found.port) = (front.broker_id, front.host.clone(), front.port);
                }
            }
            // Clients ask every broker for these, and add the answers up.
            Response::ListGroups(listed) => listed.groups.retain(|group| is_own(&group.group_id)),
            Response::ListTransactions(listed) => listed.transaction_states.retain(|it| is_own(&it.transactional_id)),
            Response::DescribeLogDirs(described) if !is_own(&client) => {
                described.results.iter_mut().for_each(|directory| directory.topics.clear());
            }
            _ => return None,
        }
        Some(response)
    }
}

/// The fronts of the zone that the client names, or all of them.
fn near_to<'a>(client_id: &str, fronts: Vec<&'a Front>) -> Vec<&'a Front> {
    let is_boundary = |next: Option<char>| next.is_none_or(|it| !it.is_alphanumeric());
    let mut marks = client_id.match_indices(ZONE_MARK).map(|(at, _)| client_id.split_at(at));
    let named = marks.find(|(before, _)| is_boundary(before.chars().next_back()));
    let named = named.map_or("", |(_, rest)| &rest[ZONE_MARK.len()..]);
    // Streams, Connect and Spring add their own endings to a client id.
    let is_named = |zone: &&str| named.strip_prefix(zone).is_some_and(|rest| is_boundary(rest.chars().next()));
    let zones = fronts.iter().map(|front| front.zone.as_str()).filter(|zone| !zone.is_empty());
    let zone = zones.filter(is_named).max_by_key(|zone| zone.len());
    fronts.iter().copied().filter(|front| zone.is_none_or(|zone| front.zone == zone)).collect()
}

/// Rendezvous hashing: a front that comes or goes moves only its own share. Every release must choose alike.
fn choose<'a>(fronts: &[&'a Front], key: &str) -> Option<&'a Front> {
    let key = XxHash32::oneshot(0, key.as_bytes()).to_be_bytes();
    let weight = |id: i32| XxHash32::oneshot(0, [key, id.to_be_bytes()].as_flattened());
    fronts.iter().copied().max_by_key(|front| (weight(front.broker_id), Reverse(front.broker_id)))
}

#[cfg(test)]
mod tests {
    use wadi_protocol::messages::{find_coordinator, list_groups, metadata};

    use super::*;

    fn directory(fronts: &[(i32, &str)]) -> Directory {
        let front = |&(broker_id, zone): &(i32, &str)| Front {
            broker_id,
            host: format!("host-{broker_id}"),
            zone: zone.to_owned(),
            ..Front::default()
        };
        Directory { fronts: fronts.iter().map(front).collect(), fading: Vec::new() }
    }

    fn relabel(directory: &Directory, client_id: &str, version: i16, request: Request, body: Response) -> Response {
        let (api_key, client_id) = (request.api_key(), Some(client_id.to_owned()));
        let header = RequestHeader { api_key, version, correlation_id: 0, client_id };
        let body = directory.relabel(&header, Some(request.encode(version)), "10.0.0.9", body.encode(version));
        Response::decode(api_key, version, body).unwrap()
    }

    fn leader(directory: &Directory, client_id: &str) -> i32 {
        let topic = metadata::MetadataResponseTopic { partitions: vec![Default::default()], ..Default::default() };
        let body = Response::Metadata(metadata::Response { topics: vec![topic], ..Default::default() });
        let Response::Metadata(told) = relabel(directory, client_id, 12, Request::Metadata(Default::default()), body)
        else {
            panic!("not metadata")
        };
        assert_eq!(told.brokers.len(), directory.fronts.len());
        told.topics[0].partitions[0].leader_id
    }

    #[test]
    fn clients_are_shared_evenly_by_every_front_alike_and_only_a_lost_fronts_clients_move() {
        let (three, seen_from_another) =
            (directory(&[(1, ""), (2, ""), (3, "")]), directory(&[(3, ""), (1, ""), (2, "")]));
        let two = directory(&[(1, ""), (3, "")]);
        let mut counts = [0; 4];
        for client_id in (0..900).map(|n| format!("client-{n}")) {
            let before = leader(&three, &client_id);
            counts[before as usize] += 1;
            assert_eq!(leader(&seen_from_another, &client_id), before);
            assert!(before == 2 || leader(&two, &client_id) == before);
        }
        assert!(counts[1..].iter().all(|count| (240..360).contains(count)), "{counts:?}");
    }

    #[test]
    fn a_client_id_names_a_zone_wherever_it_has_the_mark() {
        let fronts = directory(&[(1, "eu-1"), (2, "eu-1a"), (3, "eu-1a-x"), (4, "")]);
        for (client_id, near) in [
            ("az=eu-1", &[1][..]),
            ("app,az=eu-1a", &[2]),
            ("é_az=eu-1a,k=v", &[2]),
            ("app az=eu-1a-StreamThread-1", &[2]),
            ("topaz=eu-1;az=eu-1a-x", &[3]),
            ("topaz=eu-1", &[1, 2, 3, 4]),
            ("az=eu-1b", &[1, 2, 3, 4]),
            ("az=", &[1, 2, 3, 4]),
            ("", &[1, 2, 3, 4]),
        ] {
            let found = near_to(client_id, fronts.fronts.iter().collect());
            assert_eq!(found.iter().map(|it| it.broker_id).collect::<Vec<_>>(), near, "{client_id}");
        }
    }

    #[test]
    fn a_group_has_one_coordinator_in_every_version_and_only_that_front_lists_it() {
        let fronts = [directory(&[(1, ""), (2, "")]), directory(&[(2, ""), (1, "")])];
        for key in (0..20).map(|n| format!("group-{n}")) {
            let find = |version, coordinators| {
                let asked = find_coordinator::Request { key: key.clone(), ..Default::default() };
                let body = Response::FindCoordinator(find_coordinator::Response { coordinators, ..Default::default() });
                match relabel(&fronts[0], &format!("v{version}"), version, Request::FindCoordinator(asked), body) {
                    Response::FindCoordinator(found) => found,
                    other => panic!("{other:?}"),
                }
            };
            let old = find(0, Vec::new());
            let new = find(4, vec![find_coordinator::Coordinator { key: key.clone(), ..Default::default() }]);
            assert_eq!((old.node_id, &old.host), (new.coordinators[0].node_id, &new.coordinators[0].host));

            for front in &fronts {
                let groups = vec![list_groups::ListedGroup { group_id: key.clone(), ..Default::default() }];
                let all = Response::ListGroups(list_groups::Response { groups, ..Default::default() });
                let listed = relabel(front, "admin", 4, Request::ListGroups(Default::default()), all.clone());
                assert_eq!(listed == all, front.fronts[0].broker_id == old.node_id);
            }
        }
    }

    const GROUPS: usize = 60;

    /// The sum of what these fronts list, as an admin client makes it.
    fn listed_by(fronts: &[&Directory], client_id: &str) -> Vec<usize> {
        let group = |n: usize| list_groups::ListedGroup { group_id: n.to_string(), ..Default::default() };
        let groups = (0..GROUPS).map(group).collect();
        let all = Response::ListGroups(list_groups::Response { groups, ..Default::default() });
        let mut sum = Vec::new();
        for front in fronts {
            match relabel(front, client_id, 4, Request::ListGroups(Default::default()), all.clone()) {
                Response::ListGroups(listed) => {
                    sum.extend(listed.groups.iter().map(|it| it.group_id.parse::<usize>().unwrap()));
                }
                other => panic!("{other:?}"),
            }
        }
        sum.sort();
        sum
    }

    #[test]
    fn each_group_is_listed_once_while_one_front_has_given_a_third_up_and_the_other_has_not() {
        let early = directory(&[(1, "a"), (2, "b")]);
        let late = Directory { fading: vec![3], ..directory(&[(2, "b"), (1, "a"), (3, "c")]) };

        for client_id in ["admin", "az=a", "az=b", "az=c"] {
            assert_eq!(listed_by(&[&early, &late], client_id), Vec::from_iter(0..GROUPS), "{client_id}");
        }
    }

    #[test]
    fn a_client_that_asks_for_all_gets_every_group_from_any_front() {
        let front = directory(&[(1, "a"), (2, "b"), (3, "b")]);

        for client_id in ["admin", "az=b"] {
            assert!(listed_by(&[&front], client_id).len() < GROUPS);
            assert_eq!(listed_by(&[&front], &format!("{client_id}{UNSHARED_MARK}")), Vec::from_iter(0..GROUPS));
        }
    }
}
