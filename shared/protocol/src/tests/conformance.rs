//! Every message at every version against the `kafka-protocol` crate, which is generated from Kafka's own definitions.

use std::collections::BTreeMap;
use std::fmt::Debug;

use bytes::{Bytes, BytesMut};

use super::{Source, every_version};
use crate::messages::consumer_protocol::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use crate::{ApiKey, ErrorCode, Request, RequestHeader, Response};

/// What the other codec makes of some bytes.
struct Reading {
    debug: String,
    encoded: Bytes,
    /// Fields of ours that this release of it doesn't have.
    lacks: &'static [&'static str],
}

macro_rules! reader {
    ($name:ident, $release:ident, lacks $lacks:expr) => {
        fn $name<M>(version: i16, mut bytes: Bytes) -> Option<Reading>
        where
            M: $release::protocol::Message + $release::protocol::Decodable + $release::protocol::Encodable + Debug,
        {
            (M::VERSIONS.min..=M::VERSIONS.max).contains(&version).then(|| {
                let name = std::any::type_name::<M>();
                let message =
                    M::decode(&mut bytes, version).unwrap_or_else(|error| panic!("{name} {version}: {error}"));
                assert!(bytes.is_empty(), "{name} {version} left bytes unread");
                let mut encoded = BytesMut::new();
                message.encode(&mut encoded, version).unwrap();
                Reading { debug: format!("{message:#?}"), encoded: encoded.freeze(), lacks: &$lacks }
            })
        }
    };
}

reader!(new, kafka_protocol, lacks ["commit_timestamp", "is_default", "max_num_offsets", "old_style_offsets"]);
reader!(old, kafka_protocol_old, lacks ["high_watermark", "timeout_ms", "topic_id"]);

/// Maps the path of each value in `{:#?}` text, such as `topics.0.name`, to that value.
fn values_by_path(debug: &str) -> BTreeMap<String, String> {
    let mut values = BTreeMap::new();
    let mut open = vec![(String::new(), 0)];
    for line in debug.lines().map(|line| line.trim().trim_end_matches(',')) {
        if line.starts_with(['}', ']', ')']) {
            open.pop();
            continue;
        }
        let (parent, position) = open.last_mut().unwrap();
        let (name, value) =
            line.split_once(": ").map_or((position.to_string(), line), |(name, value)| (name.into(), value));
        *position += 1;
        let path = format!("{parent}.{name}");
        if value.ends_with(['{', '[', '(']) {
            values.insert(path.clone(), value[value.len() - 1..].to_owned());
            open.push((path, 0));
        } else if value == format!("{:?}", ErrorCode::NONE) {
            values.insert(path, "0".to_owned());
        } else {
            values.insert(path, value.trim_start_matches("ErrorCode(").trim_end_matches(')').to_owned());
        }
    }
    values
}

/// Equal bytes alone would miss two fields of one type that changed places, so values are compared by name too.
fn assert_agrees(ours: &dyn Debug, encoded: &Bytes, theirs: &Reading, case: &str) {
    assert_eq!(&theirs.encoded, encoded, "{case}");
    let their_values = values_by_path(&theirs.debug);
    for (path, value) in values_by_path(&format!("{ours:#?}")) {
        match their_values.get(&path) {
            Some(their_value) => assert_eq!(&value, their_value, "{case} {path}"),
            None => assert!(theirs.lacks.iter().any(|name| path.ends_with(name)), "{case} {path} is only ours"),
        }
    }
}

macro_rules! conformance {
    ($($module:ident: $request:ident, $response:ident $(+ $old:ident)?;)*) => {
        $(#[test]
        fn $module() {
            let api = Request::from(crate::messages::$module::Request::default()).api_key();
            for (version, seed) in api.versions().flat_map(|version| (0..12).map(move |seed| (version, seed))) {
                let source = &mut Source::new(version, seed);
                conformance!(@check $module, Request, $request, api, version, seed, source $(, $old)?);
                conformance!(@check $module, Response, $response, api, version, seed, source $(, $old)?);
            }
        })*

        /// An arbitrary request and response of every API.
        pub(super) fn samples(api: ApiKey, source: &mut Source) -> (Request, Response) {
            $(if Request::from(crate::messages::$module::Request::default()).api_key() == api {
                use crate::messages::$module;
                return (source.next::<$module::Request>().into(), source.next::<$module::Response>().into());
            })*
            panic!("{api} has no conformance test");
        }
    };
    (@check $module:ident, $kind:ident, $theirs:ident, $api:ident, $version:ident, $seed:ident, $source:ident $(, $old:ident)?) => {
        let case = format!("{} {} seed {}", stringify!($theirs), $version, $seed);
        let fields: crate::messages::$module::$kind = $source.next();
        let message = $kind::from(fields.clone());
        let encoded = message.encode($version);
        let theirs = new::<kafka_protocol::messages::$theirs>($version, encoded.clone())
            $(.or_else(|| $old::<kafka_protocol_old::messages::$theirs>($version, encoded.clone())))?
            .unwrap_or_else(|| panic!("{case}: no release has this version"));
        assert_agrees(&fields, &encoded, &theirs, &case);
        assert_eq!($kind::decode($api, $version, theirs.encoded), Ok(message), "{case}");
    };
}

conformance! {
    produce: ProduceRequest, ProduceResponse + old;
    fetch: FetchRequest, FetchResponse + old;
    list_offsets: ListOffsetsRequest, ListOffsetsResponse + old;
    metadata: MetadataRequest, MetadataResponse;
    offset_commit: OffsetCommitRequest, OffsetCommitResponse + old;
    offset_fetch: OffsetFetchRequest, OffsetFetchResponse + old;
    find_coordinator: FindCoordinatorRequest, FindCoordinatorResponse;
    join_group: JoinGroupRequest, JoinGroupResponse;
    heartbeat: HeartbeatRequest, HeartbeatResponse;
    leave_group: LeaveGroupRequest, LeaveGroupResponse;
    sync_group: SyncGroupRequest, SyncGroupResponse;
    describe_groups: DescribeGroupsRequest, DescribeGroupsResponse;
    list_groups: ListGroupsRequest, ListGroupsResponse;
    sasl_handshake: SaslHandshakeRequest, SaslHandshakeResponse;
    sasl_authenticate: SaslAuthenticateRequest, SaslAuthenticateResponse;
    api_versions: ApiVersionsRequest, ApiVersionsResponse;
    create_topics: CreateTopicsRequest, CreateTopicsResponse + old;
    delete_topics: DeleteTopicsRequest, DeleteTopicsResponse + old;
    delete_records: DeleteRecordsRequest, DeleteRecordsResponse;
    init_producer_id: InitProducerIdRequest, InitProducerIdResponse;
    offset_for_leader_epoch: OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse + old;
    add_partitions_to_txn: AddPartitionsToTxnRequest, AddPartitionsToTxnResponse;
    add_offsets_to_txn: AddOffsetsToTxnRequest, AddOffsetsToTxnResponse;
    end_txn: EndTxnRequest, EndTxnResponse;
    txn_offset_commit: TxnOffsetCommitRequest, TxnOffsetCommitResponse;
    describe_acls: DescribeAclsRequest, DescribeAclsResponse + old;
    create_acls: CreateAclsRequest, CreateAclsResponse + old;
    delete_acls: DeleteAclsRequest, DeleteAclsResponse + old;
    describe_client_quotas: DescribeClientQuotasRequest, DescribeClientQuotasResponse;
    alter_client_quotas: AlterClientQuotasRequest, AlterClientQuotasResponse;
    describe_user_scram_credentials: DescribeUserScramCredentialsRequest, DescribeUserScramCredentialsResponse;
    alter_user_scram_credentials: AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse;
    describe_configs: DescribeConfigsRequest, DescribeConfigsResponse + old;
    alter_configs: AlterConfigsRequest, AlterConfigsResponse;
    describe_log_dirs: DescribeLogDirsRequest, DescribeLogDirsResponse + old;
    create_partitions: CreatePartitionsRequest, CreatePartitionsResponse;
    delete_groups: DeleteGroupsRequest, DeleteGroupsResponse;
    elect_leaders: ElectLeadersRequest, ElectLeadersResponse;
    incremental_alter_configs: IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse;
    list_partition_reassignments: ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse;
    offset_delete: OffsetDeleteRequest, OffsetDeleteResponse;
    describe_cluster: DescribeClusterRequest, DescribeClusterResponse;
    describe_producers: DescribeProducersRequest, DescribeProducersResponse;
    describe_transactions: DescribeTransactionsRequest, DescribeTransactionsResponse;
    list_transactions: ListTransactionsRequest, ListTransactionsResponse;
    consumer_group_heartbeat: ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse;
    consumer_group_describe: ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse;
    describe_topic_partitions: DescribeTopicPartitionsRequest, DescribeTopicPartitionsResponse;
}

#[test]
fn consumer_protocol() {
    for (version, seed) in (0..=3).flat_map(|version| (0..12).map(move |seed| (version, seed))) {
        let source = &mut Source::new(version, seed);
        macro_rules! check {
            ($name:ident) => {
                let ours: $name = source.next();
                let encoded = ours.encode(version);
                assert_eq!(encoded[..2], version.to_be_bytes());
                let theirs = new::<kafka_protocol::messages::$name>(version, encoded.slice(2..)).unwrap();
                assert_agrees(&ours, &encoded.slice(2..), &theirs, stringify!($name));
                assert_eq!($name::decode(encoded), Ok(ours));
            };
        }
        check!(ConsumerProtocolSubscription);
        check!(ConsumerProtocolAssignment);
    }
}

#[test]
fn headers() {
    use kafka_protocol::messages as theirs;
    use kafka_protocol::protocol::Decodable;

    for (api_key, version) in every_version() {
        let their_api = theirs::ApiKey::try_from(api_key.code()).unwrap();
        assert_eq!(format!("{their_api:?}"), api_key.name());
        let client_id = (version % 2 == 0).then(|| "client".to_owned());
        let header = RequestHeader { api_key, version, correlation_id: 77, client_id };

        let frame = header.frame(b"body");
        assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
        let mut rest = frame.slice(4..);
        let read = theirs::RequestHeader::decode(&mut rest, their_api.request_header_version(version)).unwrap();
        assert_eq!(
            (read.request_api_key, read.request_api_version, read.correlation_id),
            (api_key.code(), version, 77)
        );
        assert_eq!((read.client_id.as_deref(), &rest[..]), (header.client_id.as_deref(), &b"body"[..]));
        assert_eq!(RequestHeader::decode(frame.slice(4..)), Ok((header.clone(), rest)));

        let frame = Bytes::from([&header.response_prefix(4)[..], b"body"].concat());
        assert_eq!(frame[..4], (frame.len() as u32 - 4).to_be_bytes());
        let mut rest = frame.slice(4..);
        let read = theirs::ResponseHeader::decode(&mut rest, their_api.response_header_version(version)).unwrap();
        assert_eq!((read.correlation_id, &rest[..]), (77, &b"body"[..]));
        assert_eq!(header.response_body(frame.slice(4..)), Ok(rest));
    }
}

#[test]
fn error_codes() {
    for code in (-1..=200).filter(|&code| code != 0) {
        let theirs = format!("{:?}", kafka_protocol::ResponseError::try_from_code(code).unwrap());
        let ours = format!("{:?}", ErrorCode(code));
        assert_eq!(ours.replace('_', "").to_lowercase(), theirs.replace("Unknown(", "ErrorCode(").to_lowercase());
    }
}
