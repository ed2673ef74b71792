"""Metadata, CreateTopics and DeleteTopics."""

import uuid

import pytest
from kafka.protocol.admin import DeleteTopicsRequest

from support import codes
from support.librdkafka import produce
from support.waiting import eventually, unique
from support.wire import LATEST, batch


def test_metadata_names_a_live_leader_for_every_partition(broker, wire):
    topic = wire.create_topic(partitions=5)
    metadata = wire.metadata([topic])
    nodes = {node.node_id: f"{node.host}:{node.port}" for node in metadata.brokers}
    assert set(nodes.values()) == {broker.address}
    assert metadata.cluster_id
    assert metadata.controller_id in nodes
    (described,) = metadata.topics
    assert described.topic_id not in (None, uuid.UUID(int=0))
    assert sorted(partition.partition_index for partition in described.partitions) == list(range(5))
    assert all(p.leader_id in nodes and p.leader_id in p.isr_nodes for p in described.partitions)
    assert topic in [listed.name for listed in wire.metadata(None).topics]
    assert wire.metadata([]).topics == []


def test_a_topic_is_auto_created_only_if_the_client_allows_it(wire):
    topic = unique()
    assert wire.metadata([topic]).topics[0].error_code == codes.UNKNOWN_TOPIC_OR_PARTITION
    assert topic not in [listed.name for listed in wire.metadata(None).topics]
    wire.metadata([topic], create=True)
    assert len(eventually(lambda: wire.metadata([topic]).topics[0].partitions, "the topic")) == 1


def test_a_producer_needs_no_topic_beforehand(broker, wire):
    topic = unique()
    produce(broker.address, topic, [b"v"])
    assert wire.values(topic) == [b"v"]


def test_create_topics_refuses_what_kafka_refuses(wire):
    assert wire.try_create_topic(wire.create_topic()).error_code == codes.TOPIC_ALREADY_EXISTS
    assert wire.try_create_topic(unique(), partitions=0).error_code == codes.INVALID_PARTITIONS
    for name in ("", ".", "..", "a/b", "../up", "a b", "é", "x" * 250):
        assert wire.try_create_topic(name).error_code == codes.INVALID_TOPIC_EXCEPTION, name
        assert wire.metadata([name], create=True).topics[0].error_code == codes.INVALID_TOPIC_EXCEPTION, name


def test_similar_and_long_names_are_different_topics(wire):
    stem = unique()
    names = [stem, stem.upper(), f"{stem}-0", f"{stem}..", stem.ljust(249, "x")]
    for name in names:
        assert wire.try_create_topic(name).error_code == 0
        wire.append(name, name.encode())
    assert [wire.values(name) for name in names] == [[name.encode()] for name in names]


def test_a_deleted_topic_is_gone_and_its_name_starts_afresh(wire):
    topic, group = wire.create_topic(partitions=2), unique("g")
    old_id = wire.topic_id(topic)
    wire.append(topic, b"old")
    assert wire.values(topic) == [b"old"]
    assert wire.commit(group, topic, 1) == 0

    assert wire.delete_topic(topic) == 0
    unknown = codes.UNKNOWN_TOPIC_OR_PARTITION
    assert wire.metadata([topic]).topics[0].error_code == unknown
    assert wire.produce(topic, batch(b"lost")).error_code == unknown
    assert wire.fetch(topic).error_code == unknown
    assert wire.list_offset(topic, LATEST).error_code == unknown
    assert wire.delete_topic(topic) == unknown

    assert wire.try_create_topic(topic).error_code == 0
    assert wire.topic_id(topic) != old_id
    assert wire.append(topic, b"new") == 0
    assert wire.values(topic) == [b"new"]
    assert wire.committed(group, topic).committed_offset == -1
    assert wire.fetch(topic, version=13, topic_id=old_id).error_code == codes.UNKNOWN_TOPIC_ID
    assert wire.produce(topic, batch(b"lost"), version=13, topic_id=old_id).error_code == codes.UNKNOWN_TOPIC_ID


@pytest.mark.parametrize(("exists", "code"), [(True, 0), (False, codes.UNKNOWN_TOPIC_ID)])
def test_a_topic_can_be_deleted_by_its_id(wire, exists, code):
    topic = wire.create_topic()
    named = DeleteTopicsRequest.DeleteTopicState(name=None, topic_id=wire.topic_id(topic) if exists else uuid.uuid4())
    (result,) = wire.call(DeleteTopicsRequest(version=6, topics=[named], timeout_ms=30_000)).responses
    assert result.error_code == code
    assert wire.metadata([topic]).topics[0].error_code == (codes.UNKNOWN_TOPIC_OR_PARTITION if exists else 0)
