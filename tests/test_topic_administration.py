"""Validation, assignments, growth and paging of topics. The basics are in test_topics.py."""

import uuid

import pytest
from confluent_kafka import TopicCollection
from confluent_kafka.admin import NewPartitions, NewTopic
from kafka import KafkaAdminClient
from kafka.protocol.admin import (
    CreatePartitionsRequest,
    CreateTopicsRequest,
    DeleteTopicsRequest,
    DescribeTopicPartitionsRequest,
)
from kafka.protocol.metadata import MetadataRequest

from support import codes
from support.admin import BROKER_ID, admin_client, answer, refusal
from support.librdkafka import produce
from support.waiting import unique
from support.wire import Connection


def partition_count(wire, topic):
    (found,) = wire.metadata([topic]).topics
    assert found.error_code == 0
    return len(found.partitions)


def test_a_topic_with_three_replicas_is_accepted_and_takes_writes(broker):
    admin, topic = admin_client(broker), unique()
    new = NewTopic(topic, 4, replication_factor=3, config={"min.insync.replicas": "2"})

    answer(admin.create_topics([new]))

    described = answer(admin.describe_topics(TopicCollection([topic]), include_authorized_operations=True))
    assert [(p.id, p.leader.id, len(p.isr)) for p in described.partitions] == [(n, BROKER_ID, 1) for n in range(4)]
    assert {operation.name for operation in described.authorized_operations} == {
        *("READ", "WRITE", "CREATE", "DELETE", "ALTER", "DESCRIBE", "DESCRIBE_CONFIGS", "ALTER_CONFIGS")
    }
    assert produce(broker.address, topic, [b"one"], acks="all")[0].offset() == 0
    assert refusal(admin.create_topics([new])).name() == "TOPIC_ALREADY_EXISTS"
    answer(admin.delete_topics([topic]))
    assert topic not in admin.list_topics().topics


def test_creation_echoes_the_topic(wire):
    result = wire.try_create_topic(unique(), -1, {"retention.ms": -1})

    assert (result.error_code, result.num_partitions, result.replication_factor) == (0, 1, 1)
    assert result.topic_id == wire.topic_id(result.name)
    configs = {config.name: (config.value, config.config_source) for config in result.configs}
    assert (configs["retention.ms"], configs["cleanup.policy"]) == (("-1", 1), ("delete", 5))


def test_every_version_creates_shows_grows_and_deletes(wire):
    for version in range(14):
        topic = unique()
        assert wire.try_create_topic(topic, 2, version=min(version, 7)).error_code == 0
        grown = CreatePartitionsRequest.CreatePartitionsTopic(name=topic, count=3, assignments=None)
        assert wire.call(CreatePartitionsRequest(version=min(version, 3), topics=[grown])).results[0].error_code == 0

        (found,) = wire.metadata([topic], version=version).topics

        assert (found.name, [partition.leader_id for partition in found.partitions]) == (topic, [BROKER_ID] * 3)
        assert wire.delete_topic(topic, version=min(version, 6)) == 0
        assert wire.delete_topic(topic, version=min(version, 6)) == codes.UNKNOWN_TOPIC_OR_PARTITION


def test_bad_names_are_refused_and_the_longest_is_not(wire):
    for name in ("", ".", "..", "a/b", "a b", "é", "x" * 250, "\x01" * 32_767):
        assert wire.try_create_topic(name).error_code == codes.INVALID_TOPIC_EXCEPTION
        assert wire.metadata([name], create=True).topics[0].error_code == codes.INVALID_TOPIC_EXCEPTION
    longest = unique(".").ljust(249, ".")
    assert wire.try_create_topic(longest).error_code == 0
    assert wire.append(longest, b"one") == 0

    collision = wire.try_create_topic(longest.replace(".", "_"))

    assert (collision.error_code, longest in collision.error_message) == (codes.INVALID_TOPIC_EXCEPTION, True)


def test_counts_and_assignments_are_checked(wire):
    new = CreateTopicsRequest.CreatableTopic
    cases = [
        (-1, -1, [(1, [1]), (0, [1])], 0),
        (0, 1, [], codes.INVALID_PARTITIONS),
        (-2, 1, [], codes.INVALID_PARTITIONS),
        (2**31 - 1, 1, [], codes.INVALID_PARTITIONS),
        (1, 0, [], codes.INVALID_REPLICATION_FACTOR),
        (1, -1, [(0, [1])], codes.INVALID_REQUEST),
        (-1, -1, [(1, [1])], codes.INVALID_REPLICA_ASSIGNMENT),
        (-1, -1, [(0, [1]), (0, [1])], codes.INVALID_REPLICA_ASSIGNMENT),
        (-1, -1, [(0, [2])], codes.INVALID_REPLICA_ASSIGNMENT),
        (-1, -1, [(0, [1, 1])], codes.INVALID_REPLICA_ASSIGNMENT),
        (-1, -1, [(0, [])], codes.INVALID_REPLICA_ASSIGNMENT),
    ]
    topics = [
        new(
            name=unique(),
            num_partitions=count,
            replication_factor=factor,
            assignments=[new.CreatableReplicaAssignment(partition_index=p, broker_ids=ids) for p, ids in assigned],
        )
        for count, factor, assigned, _ in cases
    ]

    results = wire.call(CreateTopicsRequest(version=7, topics=topics)).topics

    assert [result.error_code for result in results] == [case[-1] for case in cases]
    assert partition_count(wire, topics[0].name) == 2


def test_validating_changes_nothing(broker, wire):
    admin, old, new = admin_client(broker), wire.create_topic(), unique()

    answer(admin.create_topics([NewTopic(new, 1)], validate_only=True))
    answer(admin.create_partitions([NewPartitions(old, 2)], validate_only=True))

    assert wire.metadata([new]).topics[0].error_code == codes.UNKNOWN_TOPIC_OR_PARTITION
    assert partition_count(wire, old) == 1


def test_partitions_are_added_and_never_removed(broker, wire):
    admin, topic = admin_client(broker), wire.create_topic(2)
    wire.append(topic, b"kept", partition=1)

    answer(admin.create_partitions([NewPartitions(topic, 4)]))
    answer(admin.create_partitions([NewPartitions(topic, 5, [[BROKER_ID]])]))

    for wanted, error in [
        (NewPartitions(topic, 3), codes.INVALID_PARTITIONS),
        (NewPartitions(topic, 5), codes.INVALID_PARTITIONS),
        (NewPartitions(topic, 7, [[BROKER_ID]]), codes.INVALID_REPLICA_ASSIGNMENT),
        (NewPartitions(topic, 6, [[9]]), codes.INVALID_REPLICA_ASSIGNMENT),
        (NewPartitions(unique(), 2), codes.UNKNOWN_TOPIC_OR_PARTITION),
    ]:
        assert refusal(admin.create_partitions([wanted])).code() == error
    assert len(admin.list_topics(topic).topics[topic].partitions) == 5
    assert (wire.append(topic, b"new", partition=4), wire.values(topic, 1)) == (0, [b"kept"])


def test_a_topic_is_found_and_deleted_by_id(wire):
    topic = wire.create_topic()
    ids = [wire.topic_id(topic), uuid.uuid4()]
    asked = [MetadataRequest.MetadataRequestTopic(name=None, topic_id=each) for each in ids]
    doomed = [DeleteTopicsRequest.DeleteTopicState(name=None, topic_id=each) for each in ids]

    found = wire.call(MetadataRequest(version=12, topics=asked)).topics
    deleted = wire.call(DeleteTopicsRequest(version=6, topics=doomed)).responses

    for results in (found, deleted):
        assert [(each.name, each.topic_id, each.error_code) for each in results] == [
            (topic, ids[0], 0),
            (None, ids[1], codes.UNKNOWN_TOPIC_ID),
        ]
    assert wire.call(MetadataRequest(version=12, topics=asked)).topics[0].error_code == codes.UNKNOWN_TOPIC_ID


def test_an_empty_list_means_every_topic_only_in_version_0(wire):
    topic = wire.create_topic()

    assert topic in [each.name for each in wire.metadata([], version=0).topics]
    assert topic in [each.name for each in wire.metadata(None, version=1).topics]
    assert wire.metadata([], version=1).topics == []


def test_auto_creation_needs_both_the_client_and_the_setting(start_broker):
    broker = start_broker(default_partitions=3)
    with Connection(broker.address) as wire:
        assert wire.metadata(["asked"]).topics[0].error_code == codes.UNKNOWN_TOPIC_OR_PARTITION
        assert (
            wire.metadata(["__consumer_offsets"], create=True).topics[0].error_code == codes.UNKNOWN_TOPIC_OR_PARTITION
        )
        (created,) = wire.metadata(["asked", "asked"], create=True).topics
        assert (created.error_code, len(created.partitions)) == (0, 3)

    broker.restart(auto_create_topics="false")

    with Connection(broker.address) as wire:
        assert wire.metadata(["other"], create=True).topics[0].error_code == codes.UNKNOWN_TOPIC_OR_PARTITION
        assert [(each.name, each.topic_id) for each in wire.metadata(None).topics] == [("asked", created.topic_id)]


def test_a_cursor_visits_every_partition_once(wire):
    counts = {wire.create_topic(count): count for count in (1, 2, 3, 5)}
    asked = [DescribeTopicPartitionsRequest.TopicRequest(name=name) for name in (*counts, "no-such-topic")]
    for limit in (1, 2, 3, 11):
        seen, failed, cursor = [], [], None
        while True:
            fields = {"topics": asked, "response_partition_limit": limit, "cursor": cursor}
            page = wire.call(DescribeTopicPartitionsRequest(version=0, **fields))
            partitions = [(topic.name, each.partition_index) for topic in page.topics for each in topic.partitions]
            assert len(partitions) <= limit
            seen += partitions
            failed += [(topic.name, topic.error_code) for topic in page.topics if topic.error_code]
            if (end := page.next_cursor) is None:
                break
            cursor = DescribeTopicPartitionsRequest.Cursor(
                topic_name=end.topic_name, partition_index=end.partition_index
            )
        assert seen == [(name, index) for name in sorted(counts) for index in range(counts[name])]
        assert failed == [("no-such-topic", codes.UNKNOWN_TOPIC_OR_PARTITION)]


def test_kafka_python_administers_a_topic(broker):
    admin, topic = KafkaAdminClient(bootstrap_servers=broker.address), unique()
    try:
        admin.create_topics({topic: {"num_partitions": 2, "replication_factor": 3}})
        admin.create_partitions({topic: 3})
        assert len(admin.describe_topics([topic])[0]["partitions"]) == 3
        admin.delete_topics([topic])
        assert topic not in admin.list_topics()
    finally:
        admin.close()


@pytest.mark.long
def test_a_topic_of_10000_partitions_comes_and_goes(start_broker):
    with Connection(start_broker().address) as wire:
        topic = wire.create_topic(10_000)
        assert (partition_count(wire, topic), wire.append(topic, b"last", partition=9_999)) == (10_000, 0)

        # On slow storage the work takes several calls, each of which goes on from the last.
        while (code := wire.delete_topic(topic)) == codes.REQUEST_TIMED_OUT:
            assert wire.metadata([topic]).topics[0].error_code == codes.UNKNOWN_TOPIC_OR_PARTITION

        assert code == 0
        assert wire.try_create_topic(topic).error_code == 0
