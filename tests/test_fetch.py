"""Fetch and ListOffsets: long polls, byte limits, and finding an offset."""

import select
import time

import pytest

from support import codes
from support.waiting import unique
from support.wire import (
    CODECS,
    EARLIEST,
    LATEST,
    MAX_TIMESTAMP,
    Connection,
    Record,
    batch,
    fetch_request,
    fetched,
    produce_request,
    records_in,
    values_in,
)

LONGER_THAN_ANY_TEST_MS = 600_000


def stays_silent(connection: Connection, seconds: float = 1.0) -> bool:
    return not select.select([connection.socket], [], [], seconds)[0]


def test_an_empty_fetch_waits_its_time_and_reports_the_watermarks(wire):
    topic = wire.create_topic()
    wire.append(topic, b"a", b"b")
    started = time.monotonic()
    result = wire.fetch(topic, 2, max_wait_ms=700, min_bytes=1)
    assert time.monotonic() - started >= 0.65
    assert (result.error_code, result.high_watermark, result.last_stable_offset, result.log_start_offset) == (
        0,
        2,
        2,
        0,
    )
    assert result.records == b""


def test_a_write_to_any_of_its_partitions_wakes_every_long_poll(broker, wire):
    topic = wire.create_topic(partitions=3)
    with Connection(broker.address) as one, Connection(broker.address) as other:
        for waiting in (one, other):
            waiting.send(fetch_request(topic, {0: 0, 1: 0, 2: 0}, max_wait_ms=LONGER_THAN_ANY_TEST_MS, min_bytes=1))
        assert stays_silent(one)
        wire.append(topic, b"wake", partition=1)
        for waiting in (one, other):
            assert [values_in(p.records) for p in fetched(waiting.receive())] == [[], [b"wake"], []]


@pytest.mark.shape("aws")
def test_a_write_through_another_front_wakes_a_long_poll(start_broker):
    broker = start_broker()
    second = broker.start_front(0)
    with Connection(broker.address) as waiting, Connection(f"127.0.0.1:{second.wait_for_port()}") as writer:
        topic = writer.create_topic()
        waiting.send(fetch_request(topic, {0: 0}, max_wait_ms=LONGER_THAN_ANY_TEST_MS, min_bytes=1))
        assert stays_silent(waiting)
        writer.append(topic, b"wake")
        assert values_in(fetched(waiting.receive())[0].records) == [b"wake"]


def test_a_long_poll_holds_out_for_min_bytes(broker, wire):
    topic = wire.create_topic()
    with Connection(broker.address) as waiting:
        waiting.send(fetch_request(topic, {0: 0}, max_wait_ms=LONGER_THAN_ANY_TEST_MS, min_bytes=1000))
        wire.append(topic, b"small")
        assert stays_silent(waiting)
        wire.append(topic, b"x" * 1000)
        assert values_in(fetched(waiting.receive())[0].records) == [b"small", b"x" * 1000]


def test_too_few_bytes_are_returned_when_the_wait_ends(wire):
    topic = wire.create_topic()
    wire.append(topic, b"small")
    assert values_in(wire.fetch(topic, max_wait_ms=300, min_bytes=1000).records) == [b"small"]


def test_errors_do_not_wait(wire):
    topic, wait = wire.create_topic(), {"max_wait_ms": LONGER_THAN_ANY_TEST_MS, "min_bytes": 1}
    wire.append(topic, b"a")
    assert wire.fetch(topic, 2, **wait).error_code == codes.OFFSET_OUT_OF_RANGE
    assert wire.fetch(topic, -5, **wait).error_code == codes.OFFSET_OUT_OF_RANGE
    assert wire.fetch(topic, partition=1, **wait).error_code == codes.UNKNOWN_TOPIC_OR_PARTITION
    assert wire.fetch(unique(), **wait).error_code == codes.UNKNOWN_TOPIC_OR_PARTITION


def test_the_partition_limit_cuts_from_the_end(wire):
    topic, values = wire.create_topic(), [b"a" * 1000, b"b" * 1000, b"c" * 5000, b"d"]
    for value in values:
        wire.append(topic, value)
    result = wire.fetch(topic, partition_max_bytes=2500)
    assert len(result.records) <= 2500
    assert values_in(result.records) == values[:2]
    assert result.high_watermark == 4


def test_only_the_first_batch_of_a_response_may_pass_the_limits(wire):
    topic = wire.create_topic(partitions=3)
    for partition in (1, 1, 2):
        wire.append(topic, b"x" * 1000, partition=partition)
    for limit in ({"max_bytes": 1}, {"partition_max_bytes": 1}):
        results = fetched(wire.call(fetch_request(topic, {0: 0, 1: 0, 2: 0}, **limit)))
        assert [(len(values_in(p.records)), p.high_watermark) for p in results] == [(0, 0), (1, 2), (0, 1)]


def test_the_response_limit_is_spent_in_the_order_of_the_request(wire):
    topic = wire.create_topic(partitions=3)
    for partition in range(3):
        wire.append(topic, b"x" * 1000, partition=partition)
    results = fetched(wire.call(fetch_request(topic, {2: 0, 0: 0, 1: 0}, max_bytes=2500)))
    assert {p.partition_index: len(values_in(p.records)) for p in results} == {2: 1, 0: 1, 1: 0}


def test_every_offset_of_a_long_log_is_found(wire):
    topic = wire.create_topic()
    for n in range(0, 450, 3):
        wire.append(topic, *(Record(b"%d" % offset, timestamp=1_000 + offset) for offset in range(n, n + 3)))
    for offset in range(0, 450, 13):
        records = records_in(wire.fetch(topic, offset, partition_max_bytes=1).records)
        assert [(r.offset, int(r.value)) for r in records] == [
            (n, n) for n in range(offset // 3 * 3, offset // 3 * 3 + 3)
        ]
        assert wire.list_offset(topic, 1_000 + offset).offset == offset
    assert wire.values(topic) == [b"%d" % n for n in range(450)]


def test_a_reply_behind_a_long_poll_waits_its_turn(wire):
    topic = wire.create_topic(partitions=2)
    wire.send(fetch_request(topic, {0: 0}, max_wait_ms=500, min_bytes=1), produce_request(topic, {1: batch(b"v")}))
    assert [type(wire.receive()).__name__ for _ in range(2)] == ["FetchResponse", "ProduceResponse"]


def test_list_offsets_of_an_empty_or_missing_partition(wire):
    topic = wire.create_topic()
    assert [wire.list_offset(topic, query).offset for query in (EARLIEST, LATEST, 0)] == [0, 0, -1]
    for missing in (wire.list_offset(topic, LATEST, partition=1), wire.list_offset(unique(), LATEST)):
        assert (missing.error_code, missing.offset) == (codes.UNKNOWN_TOPIC_OR_PARTITION, -1)


@pytest.mark.parametrize("codec", CODECS[:2])
def test_list_offsets_finds_the_first_record_at_or_after_a_time(wire, codec):
    topic = wire.create_topic()
    for times in ([100, 300, 200], [150], [900, 400], [500]):
        wire.append(topic, *(Record(b"v" * 200, timestamp=t) for t in times), codec=codec)
    expected = {
        EARLIEST: (0, -1),
        LATEST: (7, -1),
        MAX_TIMESTAMP: (4, 900),
        0: (0, 100),
        101: (1, 300),
        300: (1, 300),
        301: (4, 900),
        901: (-1, -1),
    }
    found = {query: wire.list_offset(topic, query) for query in expected}
    assert {query: (result.offset, result.timestamp) for query, result in found.items()} == expected
