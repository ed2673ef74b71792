"""Committed offsets."""

from confluent_kafka import OFFSET_INVALID, ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient
from kafka.protocol.consumer import OffsetDeleteRequest

from support import codes
from support.admin import admin_client
from support.librdkafka import configuration, consumer, take
from support.waiting import PATIENCE_SECONDS, eventually, unique
from support.wire import Connection


def all_offsets(address: str, group: str) -> dict[tuple[str, int], int]:
    admin = AdminClient(configuration(address))
    found = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result(PATIENCE_SECONDS)
    return {(each.topic, each.partition): each.offset for each in found.topic_partitions}


def delete_offset(wire: Connection, group: str, topic: str) -> int:
    named = OffsetDeleteRequest.OffsetDeleteRequestTopic
    topics = [named(name=topic, partitions=[named.OffsetDeleteRequestPartition(partition_index=0)])]
    reply = wire.call(OffsetDeleteRequest(version=0, group_id=group, topics=topics))
    return reply.error_code or reply.topics[0].partitions[0].error_code


def test_metadata_and_leader_epoch_come_back(broker, wire):
    topic = wire.create_topic(2)
    with consumer(broker.address) as client:
        client.commit(offsets=[TopicPartition(topic, 0, 7, "état 7", 0)], asynchronous=False)

        kept, none = client.committed([TopicPartition(topic, 0), TopicPartition(topic, 1)], PATIENCE_SECONDS)

    assert (kept.offset, kept.metadata, kept.leader_epoch, none.offset) == (7, "état 7", 0, OFFSET_INVALID)


def test_every_version_commits_and_fetches(wire):
    topic, group = wire.create_topic(), unique("../g|é ")
    for version in range(10):
        assert wire.commit(group, topic, version, metadata=f"v{version}", version=version) == 0
        found = wire.committed(group, topic, version=version)
        assert (found.committed_offset, found.metadata) == (version, f"v{version}")


def test_a_refused_commit_changes_nothing(wire):
    topic, group = wire.create_topic(), unique("g")
    assert wire.commit(group, topic, 1, metadata="x" * 4096) == 0

    assert wire.commit(group, topic, 2, metadata="x" * 4097) == codes.OFFSET_METADATA_TOO_LARGE
    assert wire.commit(group, topic, 2, partition=1) == codes.UNKNOWN_TOPIC_OR_PARTITION
    assert wire.commit(group, unique(), 2) == codes.UNKNOWN_TOPIC_OR_PARTITION

    assert wire.committed(group, topic).committed_offset == 1


def test_a_recreated_topic_starts_without_offsets(broker, wire):
    topic, kept, group = wire.create_topic(), wire.create_topic(40), unique("g")
    assert (wire.commit(group, topic, 5), wire.commit(group, kept, 6), wire.commit(group, kept, 7, 39)) == (0, 0, 0)

    assert (wire.delete_topic(topic), wire.try_create_topic(topic).error_code) == (0, 0)

    assert wire.committed(group, topic).committed_offset == -1
    assert all_offsets(broker.address, group) == {(kept, 0): 6, (kept, 39): 7}


def test_offsets_are_deleted_unless_a_member_needs_them(broker, wire):
    used, unused, group = wire.create_topic(), wire.create_topic(), unique("g")
    assert delete_offset(wire, group, used) == codes.GROUP_ID_NOT_FOUND
    assert (wire.commit(group, used, 0), wire.commit(group, unused, 5)) == (0, 0)
    wire.append(used, b"a")

    with consumer(broker.address, used, group_id=group, enable_auto_commit=False) as client:
        take(client, 1)
        assert delete_offset(wire, group, used) == codes.GROUP_SUBSCRIBED_TO_TOPIC
        assert delete_offset(wire, group, unused) == 0

    assert all_offsets(broker.address, group) == {(used, 0): 0}


def test_a_deleted_groups_offsets_do_not_come_back_with_its_name(broker, wire):
    topic, group, admin = wire.create_topic(2), unique("g"), admin_client(broker)
    assert wire.commit(group, topic, 5) == 0

    admin.delete_consumer_groups([group])[group].result(PATIENCE_SECONDS)

    assert wire.commit(group, topic, 6, partition=1) == 0
    assert all_offsets(broker.address, group) == {(topic, 1): 6}


def test_offsets_survive_a_crash_and_expire_in_upkeep(start_broker):
    broker, group = start_broker(), unique("g")
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        assert wire.commit(group, topic, 5) == 0

    broker.restart(upkeep_interval_ms=200, offsets_retention_ms=60_000)

    with Connection(broker.address) as wire:
        assert wire.committed(group, topic).committed_offset == 5
        assert wire.commit(group, topic, 6, version=2, retention_time_ms=0) == 0
        eventually(lambda: wire.committed(group, topic).committed_offset == -1, "the offset to expire")
