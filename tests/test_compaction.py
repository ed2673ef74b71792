"""Compaction, as real clients read its results."""

import time

import kafka
import pytest
from confluent_kafka import Producer

from support.librdkafka import configuration, produce
from support.upkeep import QUICK, configure, create_topic, is_merged, objects, read_all, stored_bytes, watermarks
from support.waiting import PATIENCE_SECONDS, eventually, unique

COMPACT = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"}


@pytest.fixture
def quick(start_broker):
    return start_broker(**QUICK)


def send(broker, topic, pairs, **settings):
    messages = [{"key": key, "value": value} for key, value in pairs]
    return produce(broker.address, topic, messages, enable_idempotence=True, **settings)


def pairs(broker, topic, **settings):
    return [(message.key(), message.value()) for message in read_all(broker, topic, check_crcs=True, **settings)]


def test_the_latest_record_of_each_key_stays_as_it_was_in_every_codec(quick):
    topic, latest = create_topic(quick, COMPACT), {}
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"]:
        messages = [
            {
                "key": f"{codec}-{number % 10}".encode(),
                "value": b"%d" % number * 300,
                "headers": [("n", b"%d" % number)],
            }
            for number in range(500)
        ]
        sent = produce(quick.address, topic, messages, enable_idempotence=True, compression_type=codec)
        for message, fields in zip(sent, messages, strict=True):
            latest[message.key()] = (message.offset(), message.timestamp(), message.value(), fields["headers"])

    eventually(lambda: len(read_all(quick, topic)) == len(latest), "compaction")

    kept = read_all(quick, topic, check_crcs=True)
    assert {m.key(): (m.offset(), m.timestamp(), m.value(), m.headers()) for m in kept} == latest
    assert watermarks(quick, topic) == (0, 2500)
    eventually(lambda: stored_bytes(quick) < 50_000, "storage to shrink")


def test_a_tombstone_goes_after_its_time_and_consumers_still_reach_the_end(quick):
    topic = create_topic(quick, COMPACT | {"delete.retention.ms": "10000"})
    started = time.monotonic()
    send(quick, topic, [(b"gone", b"1"), (b"kept", b"2")])
    send(quick, topic, [(b"gone", None)])

    eventually(lambda: pairs(quick, topic) == [(b"kept", b"2"), (b"gone", None)], "the value to go")
    eventually(lambda: pairs(quick, topic) == [(b"kept", b"2")], "the tombstone to go")

    assert time.monotonic() - started > 10
    other, partition = kafka.KafkaConsumer(bootstrap_servers=quick.address), kafka.TopicPartition(topic, 0)
    other.assign([partition])
    other.seek(partition, 0)
    keys = []

    def is_at_the_end():
        keys.extend(record.key for record in other.poll(100).get(partition, []))
        return other.position(partition) == 3

    eventually(is_at_the_end, "kafka-python to pass the emptied batch")
    other.close()
    assert keys == [b"kept"]


def test_aborted_records_go_and_shadow_nothing(quick):
    topic = create_topic(quick, COMPACT | {"delete.retention.ms": "0"})
    producer = Producer(configuration(quick.address, transactional_id=unique()))
    producer.init_transactions(PATIENCE_SECONDS)
    for value, commits in [(b"old", True), (b"kept", True), (b"aborted", False), (None, False)]:
        producer.begin_transaction()
        producer.produce(topic, key=b"key", value=value)
        assert producer.flush(PATIENCE_SECONDS) == 0
        (producer.commit_transaction if commits else producer.abort_transaction)(PATIENCE_SECONDS)

    def is_clean():
        assert pairs(quick, topic, isolation_level="read_committed")[-1] == (b"key", b"kept")
        return pairs(quick, topic, isolation_level="read_uncommitted") == [(b"key", b"kept")]

    eventually(is_clean, "compaction")
    assert watermarks(quick, topic) == (0, 8)


def test_the_policy_switches_on_a_live_topic(quick):
    topic = create_topic(quick, {})
    send(quick, topic, [(b"a", b"1"), (None, b"no key"), (b"a", b"2")])
    eventually(lambda: is_merged(quick), "the merge")
    assert len(pairs(quick, topic)) == 3

    configure(quick, topic, COMPACT)
    eventually(lambda: pairs(quick, topic) == [(b"a", b"2")], "compaction")

    configure(quick, topic, {"cleanup.policy": "compact,delete", "retention.ms": "1000"})
    eventually(lambda: not objects(quick), "retention")
    assert watermarks(quick, topic) == (3, 3)
