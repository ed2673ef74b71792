"""Every version from Kafka 3.9's minimums to 4.1's maximums, and the old message formats."""

import struct

import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition
from kafka.protocol.consumer import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest
from kafka.protocol.metadata import ApiVersionsRequest, FindCoordinatorRequest

from support import codes
from support.waiting import unique
from support.wire import CODECS, EARLIEST, LATEST, Record, batch, batches_in, records_in

# Name: API key and Kafka 4.1's highest version. Kafka 3.9 serves each from version 0.
APIS = {
    "Produce": (0, 13),
    "Fetch": (1, 18),
    "ListOffsets": (2, 10),
    "Metadata": (3, 13),
    "OffsetCommit": (8, 9),
    "OffsetFetch": (9, 9),
    "FindCoordinator": (10, 6),
    "JoinGroup": (11, 9),
    "Heartbeat": (12, 4),
    "LeaveGroup": (13, 5),
    "SyncGroup": (14, 5),
    "ApiVersions": (18, 4),
    "CreateTopics": (19, 7),
    "DeleteTopics": (20, 6),
    "InitProducerId": (22, 5),
}
TEXT = b"wadi" * 100


def versions(name: str) -> range:
    return range(APIS[name][1] + 1)


def test_api_versions_advertises_the_whole_range(wire):
    for version in versions("ApiVersions"):
        reply = wire.call(ApiVersionsRequest(version=version, client_software_name="t", client_software_version="1"))
        served = {api.api_key: (api.min_version, api.max_version) for api in reply.api_keys}
        assert {key: served[key] for key, _ in APIS.values()} == {key: (0, last) for key, last in APIS.values()}


def test_too_new_an_api_versions_is_answered_in_version_0(wire):
    request = struct.pack(">hhih", 18, 999, 7, -1) + b"\x00unknown layout"
    wire.socket.sendall(struct.pack(">i", len(request)) + request)
    assert struct.unpack_from(">ih", wire.receive_frame()) == (7, codes.UNSUPPORTED_VERSION)
    assert wire.call(ApiVersionsRequest(version=0)).error_code == 0


def test_every_version_of_produce_is_read_by_every_version_of_fetch(wire):
    topic = wire.create_topic()
    topic_id = wire.topic_id(topic)
    for version in versions("Produce"):
        records = batch(Record(b"v%d" % version, b"key"), magic={0: 0, 1: 0, 2: 1}.get(version, 2))
        result = wire.produce(topic, records, version=version, topic_id=topic_id)
        assert (result.error_code, result.base_offset) == (0, version)
    for version in versions("Fetch"):
        result = wire.fetch(topic, version=version, topic_id=topic_id)
        assert (result.error_code, result.high_watermark) == (0, 14), version
        assert [(r.offset, r.key, r.value) for r in records_in(result.records)] == [
            (n, b"key", b"v%d" % n) for n in range(14)
        ], version
        newest_format = 0 if version < 2 else 1 if version < 4 else 2
        assert max(each.magic for each in batches_in(result.records)) == newest_format, version


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4"])
def test_old_message_formats_convert_both_ways(wire, codec):
    topic = wire.create_topic()
    records = [Record(TEXT, b"a", timestamp=1_000), Record(None, b"b", timestamp=2_000), Record(TEXT, timestamp=3_000)]
    for magic, version in ((0, 1), (1, 2), (2, 3)):
        result = wire.produce(topic, batch(*records, codec=codec, magic=magic), version=version)
        assert (result.error_code, result.base_offset) == (0, 3 * magic)
    for version in (1, 3, 4):
        read = records_in(wire.fetch(topic, version=version).records)
        assert [(r.offset, r.key, r.value) for r in read] == [(n, r.key, r.value) for n, r in enumerate(records * 3)]
        if version > 1:
            assert [record.timestamp for record in read] == [-1] * 3 + [1_000, 2_000, 3_000] * 2
    assert {CODECS[each.compression_type] for each in wire.read_batches(topic)} == {codec}


def test_zstd_is_kept_from_versions_that_do_not_know_it(wire):
    topic, records = wire.create_topic(), batch(TEXT, codec="zstd")
    assert wire.produce(topic, records, version=6).error_code == codes.UNSUPPORTED_COMPRESSION_TYPE
    assert wire.produce(topic, records, version=7).error_code == 0
    assert wire.fetch(topic, version=3).error_code == codes.UNSUPPORTED_COMPRESSION_TYPE
    assert wire.fetch(topic, version=10).error_code == 0


def test_every_version_of_the_topic_apis(broker, wire):
    names = [unique() for _ in versions("CreateTopics")]
    for version, name in enumerate(names):
        assert wire.try_create_topic(name, 2, version=version).error_code == 0, version
    for version in versions("Metadata"):
        reply = wire.metadata(names, version=version, create=version < 4)
        assert {(t.name, t.error_code, len(t.partitions)) for t in reply.topics} == {(name, 0, 2) for name in names}
        assert reply.brokers[0].port == broker.port
    for version in versions("DeleteTopics"):
        assert wire.delete_topic(names[version], version) == 0, version
    assert [t.name for t in wire.metadata(names).topics if t.error_code == 0] == names[-1:]


def test_every_version_of_the_offset_apis(wire):
    topic, group = wire.create_topic(), unique("g")
    wire.append(topic, b"a", b"b")
    assert [wire.list_offset(topic, at, version=0).old_style_offsets for at in (EARLIEST, LATEST)] == [[0], [2]]
    for version in versions("ListOffsets")[1:]:
        assert [wire.list_offset(topic, at, version=version).offset for at in (EARLIEST, LATEST)] == [0, 2], version
    for version in versions("OffsetCommit"):
        assert wire.commit(group, topic, 100 + version, version=version) == 0, version
        assert wire.committed(group, topic, version=version).committed_offset == 100 + version


def test_every_version_of_init_producer_id(wire):
    topic = wire.create_topic()
    for version in versions("InitProducerId"):
        assert wire.append(topic, b"v", base_sequence=0, **wire.init_producer(version)) == version


def test_every_version_of_find_coordinator(broker, wire):
    for version in versions("FindCoordinator"):
        reply = wire.call(FindCoordinatorRequest(version=version, key="g", coordinator_keys=["g"]))
        (found,) = reply.coordinators if version >= 4 else [reply]
        assert (found.error_code, f"{found.host}:{found.port}") == (0, broker.address), version


def test_every_version_of_the_classic_group_protocol(wire):
    group = unique("g")

    def call(request_class, version, **fields):
        return wire.call(request_class(version=min(version, request_class.max_version), group_id=group, **fields))

    def join(version, member):
        protocols = [JoinGroupRequest.JoinGroupRequestProtocol(name="p", metadata=b"opaque %d" % version)]
        timeouts = {"session_timeout_ms": 30_000, "rebalance_timeout_ms": 30_000}
        fields = {"member_id": member, "group_instance_id": None, "protocol_type": "test", "protocols": protocols}
        return call(JoinGroupRequest, version, **timeouts, **fields)

    for version in versions("JoinGroup"):
        joined = join(version, "")
        if version >= 4:
            assert joined.error_code == codes.MEMBER_ID_REQUIRED
            joined = join(version, joined.member_id)
        member = joined.member_id
        assert (joined.error_code, joined.leader, joined.protocol_name) == (0, member, "p"), version
        assert [(m.member_id, m.metadata) for m in joined.members] == [(member, b"opaque %d" % version)]

        me = {"member_id": member, "group_instance_id": None, "generation_id": joined.generation_id}
        shares = [SyncGroupRequest.SyncGroupRequestAssignment(member_id=member, assignment=b"share")]
        synced = call(SyncGroupRequest, version, **me, protocol_type="test", protocol_name="p", assignments=shares)
        assert (synced.error_code, synced.assignment) == (0, b"share"), version
        assert call(HeartbeatRequest, version, **me).error_code == 0
        stale = me | {"generation_id": joined.generation_id - 1}
        assert call(HeartbeatRequest, version, **stale).error_code == codes.ILLEGAL_GENERATION

        leaving = [LeaveGroupRequest.MemberIdentity(member_id=member, group_instance_id=None)]
        assert call(LeaveGroupRequest, version, member_id=member, members=leaving).error_code == 0
        assert call(HeartbeatRequest, version, **me).error_code == codes.UNKNOWN_MEMBER_ID


@pytest.mark.parametrize("release", [(0, 9), (0, 10, 0), (0, 10, 2), (0, 11), (2, 1)], ids=str)
def test_a_client_that_speaks_as_an_old_release(broker, wire, release):
    topic, group, values = wire.create_topic(), unique("g"), [b"%d" % n + TEXT for n in range(50)]
    settings = {"bootstrap_servers": broker.address, "api_version": release}
    with KafkaProducer(**settings, compression_type="gzip", enable_idempotence=release >= (0, 11)) as producer:
        sent = [producer.send(topic, value) for value in values]
        assert [each.get(60).offset for each in sent] == list(range(50))
    with KafkaConsumer(topic, **settings, group_id=group, auto_offset_reset="earliest") as client:
        assert [next(client).value for _ in values] == values
        client.commit()
        assert client.committed(TopicPartition(topic, 0)) == 50
    assert wire.committed(group, topic).committed_offset == 50
