"""Produce: offsets, acknowledgements, idempotence, order and size."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka.protocol.metadata import ApiVersionsRequest

from support import codes
from support.librdkafka import consumer, produce, take
from support.waiting import eventually, unique
from support.wire import (
    CODECS,
    LATEST,
    MIB,
    Connection,
    Record,
    batch,
    fetch_request,
    fetched,
    produce_request,
    produced,
    values_in,
)


def numbered(count: int) -> list[bytes]:
    return [b"%d" % n for n in range(count)]


def test_offsets_are_dense_and_count_records(wire):
    topic = wire.create_topic(partitions=2)
    assert [wire.append(topic, *numbered(count)) for count in (1, 5, 2)] == [0, 1, 6]
    assert wire.append(topic, b"elsewhere", partition=1) == 0
    assert [record.offset for record in wire.read_all(topic)] == list(range(8))


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_every_acks_setting_delivers_in_order(broker, wire, acks):
    topic, values = wire.create_topic(), numbered(300)
    reports = produce(broker.address, topic, values, acks=acks, batch_num_messages=7)
    eventually(lambda: wire.list_offset(topic, LATEST).offset == 300, "all records")
    assert wire.values(topic) == values
    if acks != "0":
        assert {report.offset(): report.value() for report in reports} == dict(enumerate(values))


def test_acks_0_gets_no_reply(wire):
    topic = wire.create_topic()
    wire.send(produce_request(topic, {0: batch(b"quiet")}, acks=0))
    assert wire.append(topic, b"loud") == 1


def test_acks_0_is_written_though_the_client_leaves_at_once(broker, wire):
    topic = wire.create_topic()
    with Connection(broker.address) as hasty:
        hasty.send(*(produce_request(topic, {0: batch(value)}, acks=0) for value in numbered(20)))
    eventually(lambda: wire.values(topic) == numbered(20), "all records")


def test_acks_0_failure_closes_the_connection(wire):
    wire.send(produce_request(unique(), {0: batch(b"lost")}, acks=0))
    assert wire.is_closed_by_broker()


@pytest.mark.parametrize("codec", CODECS)
def test_records_come_back_exactly_as_sent(wire, codec):
    topic = wire.create_topic()
    records = [
        Record(b"wadi" * 500, b"key", [("h", b"1"), ("other", None), ("h", b"2"), ("h", b"1"), ("", b"")], 1_000),
        Record(None, b"tombstone", [], 3_000),
        Record(b"", None, [("ключ", bytes(range(256)))], 2_000),
        Record(bytes(range(256)), b"", [], 0),
    ]
    wire.append(topic, b"first")
    wire.append(topic, *records, codec=codec)
    (stored,) = wire.read_batches(topic, offset=1)
    assert CODECS[stored.compression_type] == codec
    assert [(r.offset, Record(r.value, r.key, r.headers, r.timestamp)) for r in stored] == list(enumerate(records, 1))


def test_refusals_carry_kafkas_code_and_no_offset(wire):
    topic = wire.create_topic(configs={"max.message.bytes": 1000})
    refused = [
        (wire.produce(unique(), batch(b"v")), codes.UNKNOWN_TOPIC_OR_PARTITION),
        (wire.produce(topic, batch(b"v"), partition=1), codes.UNKNOWN_TOPIC_OR_PARTITION),
        (wire.produce(topic, batch(b"v"), partition=-1), codes.UNKNOWN_TOPIC_OR_PARTITION),
        (wire.produce(topic, batch(b"v"), acks=2), codes.INVALID_REQUIRED_ACKS),
        (wire.produce(topic, batch(b"v" * 1000)), codes.MESSAGE_TOO_LARGE),
    ]
    assert [(result.error_code, result.base_offset) for result, _ in refused] == [(code, -1) for _, code in refused]
    assert wire.append(topic, b"v") == 0


def test_one_refused_partition_does_not_fail_the_others(wire):
    topic = wire.create_topic(partitions=3)
    batches = {0: batch(b"a"), 1: batch(b"x" * 2 * MIB), 2: batch(b"c"), 3: batch(b"d")}
    results = produced(wire.call(produce_request(topic, batches)))
    assert {result.index: result.error_code for result in results} == {
        0: 0,
        1: codes.MESSAGE_TOO_LARGE,
        2: 0,
        3: codes.UNKNOWN_TOPIC_OR_PARTITION,
    }
    assert [wire.values(topic, p) for p in range(3)] == [[b"a"], [], [b"c"]]


def test_a_repeat_of_any_of_the_last_five_batches_gets_its_first_offset(wire):
    topic, producer = wire.create_topic(), wire.init_producer()
    batches = [batch(b"a", b"b", base_sequence=2 * n, **producer) for n in range(7)]
    assert [wire.produce(topic, each).base_offset for each in batches] == [0, 2, 4, 6, 8, 10, 12]
    for _ in range(40):
        wire.append(topic, b"from other producers", base_sequence=0, **wire.init_producer())
    end = wire.list_offset(topic, LATEST).offset
    repeats = [wire.produce(topic, each) for each in batches[2:]]
    assert [(result.error_code, result.base_offset) for result in repeats] == [(0, n) for n in (4, 6, 8, 10, 12)]
    assert wire.list_offset(topic, LATEST).offset == end


def test_a_gap_in_sequences_is_refused_with_all_that_follows_it(wire):
    topic, producer = wire.create_topic(), wire.init_producer()
    wire.send(*(produce_request(topic, {0: batch(b"%d" % n, base_sequence=n, **producer)}) for n in (0, 2, 3, 1, 2)))
    gap = codes.OUT_OF_ORDER_SEQUENCE_NUMBER
    assert [produced(wire.receive())[0].error_code for _ in range(5)] == [0, gap, gap, 0, 0]
    assert wire.values(topic) == numbered(3)


def test_a_producer_may_raise_its_own_epoch_which_fences_the_old_one(wire):
    topic, old = wire.create_topic(), wire.init_producer()
    new = old | {"producer_epoch": old["producer_epoch"] + 1}
    assert wire.append(topic, b"old", base_sequence=0, **old) == 0
    assert wire.append(topic, b"new", base_sequence=0, **new) == 1
    assert wire.produce(topic, batch(b"late", base_sequence=1, **old)).error_code == codes.INVALID_PRODUCER_EPOCH


def test_producer_ids_are_distinct(wire):
    assert len({wire.init_producer()["producer_id"] for _ in range(30)}) == 30


def test_pipelined_requests_take_effect_and_are_answered_in_order(wire):
    topic, values = wire.create_topic(), numbered(500)
    wire.send(*(produce_request(topic, {0: batch(value)}) for value in values))
    assert [produced(wire.receive())[0].base_offset for _ in values] == list(range(500))
    assert wire.values(topic) == values


def test_a_pipelined_fetch_sees_the_writes_before_it_and_none_after(wire):
    topic = wire.create_topic()
    for value in numbered(10):
        wire.send(
            produce_request(topic, {0: batch(value)}), ApiVersionsRequest(version=0), fetch_request(topic, {0: 0})
        )
    for n in range(10):
        assert produced(wire.receive())[0].base_offset == n
        assert wire.receive().error_code == 0
        assert values_in(fetched(wire.receive())[0].records) == numbered(n + 1)


def test_concurrent_connections_get_distinct_offsets(broker, wire):
    topic = wire.create_topic()

    def write(writer: int) -> dict[int, bytes]:
        with Connection(broker.address) as own:
            return {own.append(topic, value): value for value in (b"%d:%d" % (writer, n) for n in range(25))}

    with ThreadPoolExecutor(8) as pool:
        acknowledged = sorted(pair for written in pool.map(write, range(8)) for pair in written.items())
    assert [(record.offset, record.value) for record in wire.read_all(topic)] == acknowledged
    assert len(acknowledged) == 200


def test_a_16_mib_message_goes_there_and_back(broker, wire):
    limit = 16 * MIB + 1024
    topic = wire.create_topic(configs={"max.message.bytes": limit})
    values = [b"before", random.Random(1).randbytes(16 * MIB), b"after"]
    produce(broker.address, topic, values, message_max_bytes=limit, enable_idempotence=True)
    with consumer(broker.address, topic) as client:
        assert [hash(message.value()) for message in take(client, 3)] == [hash(value) for value in values]
    assert wire.produce(topic, batch(bytes(limit))).error_code == codes.MESSAGE_TOO_LARGE


def test_a_request_larger_than_an_invocation_is_split_both_ways(wire):
    topic, generator = wire.create_topic(partitions=12), random.Random(2)
    values = {partition: generator.randbytes(900_000) for partition in range(12)}
    results = produced(wire.call(produce_request(topic, {p: batch(value) for p, value in values.items()})))
    assert [(result.error_code, result.base_offset) for result in results] == [(0, 0)] * 12
    while values:
        served = [p for p in fetched(wire.call(fetch_request(topic, dict.fromkeys(values, 0)))) if p.records]
        assert served
        for partition in served:
            assert list(map(hash, values_in(partition.records))) == [hash(values.pop(partition.partition_index))]
