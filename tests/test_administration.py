"""What tools ask about the cluster and its logs, and deleting records."""

import re
import subprocess
from pathlib import Path

from confluent_kafka import ElectionType, TopicPartition
from kafka.protocol.admin import DescribeClusterRequest, DescribeLogDirsRequest
from kafka.protocol.consumer import OffsetForLeaderEpochRequest
from kafka.protocol.metadata import ApiVersionsRequest

from support import codes
from support.admin import BROKER_ID, admin_client, answer, refusal
from support.tools import CLIENTS, java_client
from support.waiting import PATIENCE_SECONDS, unique
from support.wire import EARLIEST, Record, batch

APIS_PAGE = Path(__file__).parent.parent / "docs" / "apis.md"


def log_sizes(wire, topic, partitions, version=4):
    """With `partitions` of None, asks about every topic."""
    named = DescribeLogDirsRequest.DescribableLogDirTopic
    topics = None if partitions is None else [named(topic=topic, partitions=partitions)]
    (directory,) = wire.call(DescribeLogDirsRequest(version=version, topics=topics)).results
    assert directory.error_code == 0
    found = [partition for each in directory.topics if each.name == topic for partition in each.partitions]
    return {partition.partition_index: partition.partition_size for partition in found}


def test_the_manual_lists_the_versions_that_are_advertised(wire):
    rows = re.findall(r"^\| (\d+) \| \w+ \| (.*?) ?\| (.*?) ?\|$", APIS_PAGE.read_text(), re.M)

    advertised = wire.call(ApiVersionsRequest(version=0)).api_keys

    assert [int(key) for key, _, _ in rows] == list(range(93))
    assert all(versions or reason for _, versions, reason in rows)
    assert {int(key): versions for key, versions, _ in rows if versions} == {
        api.api_key: f"{api.min_version}-{api.max_version}" for api in advertised
    }


def test_the_cluster_is_described_alike_by_both_apis(broker, wire):
    admin = admin_client(broker)

    cluster = admin.describe_cluster(include_authorized_operations=True).result(PATIENCE_SECONDS)

    assert [(node.id, f"{node.host}:{node.port}") for node in cluster.nodes] == [(BROKER_ID, broker.address)]
    assert {operation.name for operation in cluster.authorized_operations} == {
        *("CREATE", "ALTER", "DESCRIBE", "CLUSTER_ACTION", "DESCRIBE_CONFIGS", "ALTER_CONFIGS", "IDEMPOTENT_WRITE")
    }
    for version in range(3):
        reply = wire.call(DescribeClusterRequest(version=version))
        assert (reply.cluster_id, reply.controller_id) == (cluster.cluster_id, cluster.controller.id)
        assert [f"{node.host}:{node.port}" for node in reply.brokers] == [broker.address]
    assert [wire.call(DescribeClusterRequest(version=1, endpoint_type=kind)).error_code for kind in (2, 3)] == [
        114,
        115,
    ]


def test_records_are_deleted_up_to_the_middle_of_a_batch(broker, wire):
    admin, topic = admin_client(broker), wire.create_topic()
    wire.append(topic, *(b"%d" % n for n in range(10)))

    assert answer(admin.delete_records([TopicPartition(topic, 0, 5)])).low_watermark == 5

    assert (wire.list_offset(topic, EARLIEST).offset, wire.fetch(topic, 4).error_code) == (5, codes.OFFSET_OUT_OF_RANGE)
    assert wire.values(topic) == [b"5", b"6", b"7", b"8", b"9"]
    assert answer(admin.delete_records([TopicPartition(topic, 0, 2)])).low_watermark == 5
    assert refusal(admin.delete_records([TopicPartition(topic, 0, 11)])).code() == codes.OFFSET_OUT_OF_RANGE
    assert answer(admin.delete_records([TopicPartition(topic, 0, -1)])).low_watermark == 10
    assert (wire.append(topic, b"next"), wire.values(topic)) == (10, [b"next"])


def test_records_of_a_topic_that_only_compacts_are_not_deleted(broker, wire):
    admin, topic = admin_client(broker), wire.create_topic(configs={"cleanup.policy": "compact"})
    wire.append(topic, Record(b"kept", key=b"key"))

    assert refusal(admin.delete_records([TopicPartition(topic, 0, 1)])).name() == "POLICY_VIOLATION"
    assert wire.values(topic) == [b"kept"]


def test_log_sizes_are_the_bytes_of_the_batches(broker, wire):
    admin, topic = admin_client(broker), wire.create_topic(3)
    small, large = batch(b"x" * 10), batch(b"x" * 5000)
    for partition, records in [(0, small), (0, large), (1, small)]:
        assert wire.produce(topic, records, partition).error_code == 0

    assert log_sizes(wire, topic, None) == {0: len(small) + len(large), 1: len(small), 2: 0}
    for version in range(5):
        assert log_sizes(wire, topic, [1, 1, 3, -1], version) == {1: len(small)}
    assert log_sizes(wire, unique(), [0]) == {}
    answer(admin.delete_records([TopicPartition(topic, 0, 1)]))
    assert log_sizes(wire, topic, [0]) == {0: len(large)}


def test_the_one_leader_epoch_ends_where_the_log_does(wire):
    topic = wire.create_topic()
    wire.append(topic, b"a", b"b")
    named = OffsetForLeaderEpochRequest.OffsetForLeaderTopic

    def ask(version=4, partition=0, **epochs):
        topics = [named(topic=topic, partitions=[named.OffsetForLeaderPartition(partition=partition, **epochs)])]
        (result,) = wire.call(OffsetForLeaderEpochRequest(version=version, topics=topics)).topics[0].partitions
        return result.error_code, result.end_offset

    assert [ask(version, leader_epoch=0) for version in range(5)] == [(0, 2)] * 5
    assert ask(leader_epoch=1) == (0, -1)
    assert ask(leader_epoch=0, current_leader_epoch=1) == (codes.UNKNOWN_LEADER_EPOCH, -1)
    assert ask(partition=1, leader_epoch=0) == (codes.UNKNOWN_TOPIC_OR_PARTITION, -1)


def test_no_election_is_ever_needed(broker, wire):
    admin, topic = admin_client(broker), wire.create_topic()

    elected = admin.elect_leaders(ElectionType.PREFERRED, [TopicPartition(topic, 0), TopicPartition(topic, 1)])

    results = {asked.partition: error.code() for asked, error in elected.result(PATIENCE_SECONDS).items()}
    assert results == {0: codes.ELECTION_NOT_NEEDED, 1: codes.UNKNOWN_TOPIC_OR_PARTITION}


def test_javas_admin_client_takes_a_topic_through_its_life(broker):
    command = [*java_client(CLIENTS / "AdminTour.java"), broker.address, unique()]

    tour = subprocess.run(command, capture_output=True, text=True, timeout=2 * PATIENCE_SECONDS, check=False)

    assert tour.stdout.splitlines() == [
        "created with retention.ms=5000",
        "partitions by name: 5",
        "partitions by id: 5",
        "cleanup.policy=delete,compact LIST DYNAMIC_TOPIC_CONFIG",
        "broker.id=1",
        "logs: 5",
        "reassignments: 0",
        "elections: 0",
        "listed after deletion: false",
    ], tour.stderr
