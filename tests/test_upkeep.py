"""Merging, retention and erasure, as clients and the bucket show them."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import TopicPartition

from support.admin import admin_client, answer
from support.librdkafka import consumer, produce, take
from support.upkeep import QUICK, configure, create_topic, is_merged, objects, read_all, stored_bytes, watermarks
from support.waiting import eventually

HOUR_MS = 3_600_000


@pytest.fixture
def quick(start_broker):
    return start_broker(**QUICK)


def send(broker, topic, messages, batch=10):
    return produce(broker.address, topic, messages, enable_idempotence=True, batch_num_messages=batch)


def values(broker, topic):
    return [message.value() for message in read_all(broker, topic)]


def test_many_flushes_become_few_objects(quick):
    topic = create_topic(quick, {})
    sent = [str(number).encode() for number in range(150)]
    produce(quick.address, topic, sent, enable_idempotence=True, batch_num_messages=1, max_in_flight=1)

    eventually(lambda: is_merged(quick), "the merge")

    assert len(objects(quick)) <= 2
    quick.restart()
    assert values(quick, topic) == sent


def test_a_consumer_skips_nothing_while_upkeep_moves_the_records(quick):
    topic = create_topic(quick, {})
    rounds = [[os.urandom(2000) for _ in range(40)] for _ in range(20)]
    sent = [value for values_ in rounds for value in values_]

    def write():
        for values_ in rounds:
            send(quick, topic, values_)
            time.sleep(0.3)

    with ThreadPoolExecutor() as pool, consumer(quick.address, max_partition_fetch_bytes=30_000) as follower:
        follower.assign([TopicPartition(topic, 0)])
        writing, followed = pool.submit(write), pool.submit(take, follower, len(sent), 150)
        while not writing.done() or not is_merged(quick):
            replayed = values(quick, topic)
            assert replayed == sent[: len(replayed)]
        writing.result()
        assert [(message.offset(), message.value()) for message in followed.result()] == list(enumerate(sent))
    assert values(quick, topic) == sent


def test_old_records_expire_and_young_ones_stay(quick):
    topic = create_topic(quick, {"retention.ms": str(HOUR_MS)})
    long_ago = int(time.time() * 1000) - 2 * HOUR_MS
    send(quick, topic, [{"value": os.urandom(10_000), "timestamp": long_ago} for _ in range(100)])
    send(quick, topic, [b"young"])

    eventually(lambda: is_merged(quick) and stored_bytes(quick) < 1000, "the old records to go")
    assert watermarks(quick, topic) == (100, 101)
    assert values(quick, topic) == [b"young"]

    configure(quick, topic, {"retention.ms": "1000"})
    eventually(lambda: not objects(quick), "the last record to go")
    assert watermarks(quick, topic) == (101, 101)
    assert send(quick, topic, [b"next"])[0].offset() == 101


def test_a_partition_shrinks_to_its_size_limit_and_no_further(quick):
    topic = create_topic(quick, {"retention.bytes": "200000"})
    sent = [os.urandom(10_000) for _ in range(200)]
    send(quick, topic, sent, batch=1)

    eventually(lambda: is_merged(quick) and watermarks(quick, topic) == (180, 200), "the start to rise")

    eventually(lambda: stored_bytes(quick) < 410_000, "storage to shrink")
    assert values(quick, topic) == sent[180:]


def test_deleted_records_and_topics_free_their_objects(quick):
    admin = admin_client(quick)
    cut, deleted = create_topic(quick, {}), create_topic(quick, {}, partitions=4)
    sent = [os.urandom(10_000) for _ in range(100)]
    send(quick, cut, sent)
    send(quick, deleted, [{"value": value, "partition": number % 4} for number, value in enumerate(sent)])
    eventually(lambda: is_merged(quick), "the merge")
    send(quick, deleted, [b"not merged yet"])

    answer(admin.delete_records([TopicPartition(cut, 0, 95)]))
    answer(admin.delete_topics([deleted]))

    eventually(lambda: len(objects(quick)) == 1 and stored_bytes(quick) < 160_000, "storage to shrink")
    assert values(quick, cut) == sent[95:]
    answer(admin.delete_topics([cut]))
    eventually(lambda: not objects(quick), "the last object to go")


def test_the_storage_class_switches_on_a_live_topic(start_broker):
    broker = start_broker(upkeep_settle_ms=HOUR_MS)
    topic, sent = create_topic(broker, {}), []
    for storage_class in ["inline", "object", "inline", "object"]:
        configure(broker, topic, {"wadi.storage.class": storage_class})
        before = len(objects(broker))
        sent.append(f"{storage_class} {len(sent)}".encode())
        send(broker, topic, sent[-1:])
        assert len(objects(broker)) - before == (storage_class == "object")
    assert values(broker, topic) == sent

    # The sweep that is listed already is an hour or two away. An upload lists an earlier one.
    broker.restart(**QUICK)
    sent.append(b"last")
    send(broker, topic, sent[-1:])

    eventually(lambda: is_merged(broker), "the merge")
    assert values(broker, topic) == sent
