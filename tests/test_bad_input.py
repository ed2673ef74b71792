"""Bad input costs its own request or connection, and nothing else."""

import gzip
import random
import re
import socket
import struct
from contextlib import ExitStack, suppress
from pathlib import Path

import crc32c
import lz4.frame
import pytest
import zstandard

from support import codes
from support.wire import (
    CODECS,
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

INT_MAX = 2**31 - 1
REFUSALS = (codes.CORRUPT_MESSAGE, codes.INVALID_RECORD)
# Where a batch keeps its fields.
LENGTH_AT, MAGIC_AT, CHECKSUM_AT, ATTRIBUTES_AT, LAST_OFFSET_AT, COUNT_AT, RECORDS_AT = 8, 16, 17, 21, 23, 57, 61


def frame(api_key: int, version: int, body: bytes) -> bytes:
    return struct.pack(">ihhih", 10 + len(body), api_key, version, 1, -1) + body


def patched(data: bytes, at: int, layout: str, value: int) -> bytes:
    return data[:at] + struct.pack(layout, value) + data[at + struct.calcsize(layout) :]


def sealed(records: bytes) -> bytes:
    """With a true length and checksum, so that the broker has to look inside."""
    records = patched(records, LENGTH_AT, ">i", len(records) - 12)
    return patched(records, CHECKSUM_AT, ">I", crc32c.crc32c(records[ATTRIBUTES_AT:]))


def with_payload(codec: str, payload: bytes) -> bytes:
    return sealed(patched(batch(b"v")[:RECORDS_AT], ATTRIBUTES_AT, ">h", CODECS.index(codec)) + payload)


def assert_serves(wire: Connection) -> None:
    topic = wire.create_topic()
    wire.append(topic, b"still here")
    assert wire.values(topic) == [b"still here"]


def peak_memory(broker) -> int:
    """The most that any of the broker's processes has held."""
    functions = broker.deployment.broker_function.processes if broker.shape == "aws" else []
    statuses = [Path(f"/proc/{process.pid}/status").read_text() for process in (broker.process, *functions)]
    return max(int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) for status in statuses) * 1024


BAD_FRAMES = {
    "http": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "tls": bytes.fromhex("1603010200010001fc0303") + bytes(506),
    "ssh": b"SSH-2.0-OpenSSH_9.2\r\n",
    "negative frame length": struct.pack(">i", -1),
    "huge frame length": struct.pack(">i", INT_MAX),
    "empty frame": struct.pack(">i", 0),
    "half a header": struct.pack(">ih", 2, 3),
    "unknown api": frame(9999, 0, b""),
    "negative api": frame(-1, 0, b""),
    "unknown version": frame(3, 999, b"\0" * 8),
    "client id longer than the frame": struct.pack(">ihhih", 10, 3, 1, 1, 30_000),
    "missing body": frame(3, 1, b""),
    "array count that lies": frame(3, 1, struct.pack(">i", INT_MAX)),
    "compact array count that lies": frame(3, 9, b"\0\xff\xff\xff\xff\x07"),
    "endless varint": frame(3, 9, b"\0" + b"\xff" * 64),
    "string length that lies": frame(3, 1, struct.pack(">ih", 1, 30_000) + b"t"),
    "tagged field length that lies": frame(3, 9, b"\x01\x00\xff\xff\xff\xff\x07"),
    "records length that lies": frame(0, 3, struct.pack(">hhiih1siii", -1, 1, 1000, 1, 1, b"t", 1, 0, INT_MAX)),
    "group request cut short": frame(11, 0, struct.pack(">h1s", 1, b"g")),
}


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_a_malformed_request_closes_its_connection(broker, wire, name):
    with Connection(broker.address) as bad:
        bad.socket.sendall(BAD_FRAMES[name])
        assert bad.is_closed_by_broker()
    assert_serves(wire)


def test_a_truncated_frame_writes_nothing(broker, wire):
    topic = wire.create_topic()
    with Connection(broker.address) as bad:
        bad.socket.sendall(bad.frame(produce_request(topic, {0: batch(b"cut")}))[:-1])
        assert wire.append(topic, b"while it waits") == 0
        bad.socket.shutdown(socket.SHUT_WR)
        assert bad.is_closed_by_broker()
    assert wire.values(topic) == [b"while it waits"]


def test_a_request_may_arrive_a_byte_at_a_time(wire):
    topic = wire.create_topic()
    for byte in wire.frame(produce_request(topic, {0: batch(b"slow")})):
        wire.socket.sendall(bytes([byte]))
    wire.receive()
    assert wire.values(topic) == [b"slow"]


def test_a_bad_checksum_is_a_corrupt_message(wire):
    topic = wire.create_topic()
    for magic, version in ((0, 0), (1, 2), (2, 9)):
        flipped = batch(b"value", magic=magic).replace(b"value", b"valve")
        result = wire.produce(topic, flipped, version=version)
        assert (result.error_code, result.base_offset) == (codes.CORRUPT_MESSAGE, -1), magic
    assert wire.append(topic, b"good") == 0


def test_a_malformed_batch_fails_only_its_request(wire):
    topic, good = wire.create_topic(), batch(Record(b"value", b"key", [("h", b"1")]), b"second")
    bad = {
        "no bytes": b"",
        "cut in the header": good[:30],
        "cut in a record": sealed(good[:-3]),
        "length too long": patched(good, LENGTH_AT, ">i", INT_MAX),
        "length negative": patched(good, LENGTH_AT, ">i", -1),
        "unknown magic": patched(good, MAGIC_AT, ">b", 9),
        "count too high": sealed(patched(patched(good, COUNT_AT, ">i", INT_MAX), LAST_OFFSET_AT, ">i", INT_MAX - 1)),
        "count too low": sealed(patched(patched(good, COUNT_AT, ">i", 1), LAST_OFFSET_AT, ">i", 0)),
        "count negative": sealed(patched(good, COUNT_AT, ">i", -1)),
        "offsets that skip": sealed(patched(good, LAST_OFFSET_AT, ">i", 1000)),
        "record length that lies": with_payload("none", b"\xfe\xff\xff\xff\x0f" + bytes(6)),
        "a forged control batch": sealed(patched(good, ATTRIBUTES_AT, ">h", 0x20)),
    } | {f"not {codec}": with_payload(codec, b"\x20this is not compressed") for codec in CODECS[1:]}
    results = {name: wire.produce(topic, records) for name, records in bad.items()}
    assert {name: r.error_code for name, r in results.items() if r.error_code not in REFUSALS} == {}
    assert {result.base_offset for result in results.values()} == {-1}
    assert wire.produce(topic, good).base_offset == 0


def test_mangled_requests_never_take_the_broker_down(start_broker):
    broker, generator = start_broker(), random.Random(3)
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        requests = [produce_request(topic, {0: batch(b"v")}), fetch_request(topic, {0: 0})]
        with Connection(broker.address) as encoder:
            frames = [encoder.frame(request) for request in requests]
        for _ in range(200):
            mangled = bytearray(generator.choice(frames))
            for _ in range(generator.randint(1, 3)):
                mangled[generator.randrange(4, len(mangled))] = generator.choice((0, 1, 0x7F, 0x80, 0xFF))
            with Connection(broker.address) as bad, suppress(ConnectionError):
                bad.socket.sendall(mangled)
                bad.socket.shutdown(socket.SHUT_WR)
                bad.socket.recv(1)
        assert set(wire.values(topic)) <= {b"v"}
        assert_serves(wire)


def test_a_compression_bomb_is_refused_without_being_unpacked_whole(start_broker):
    broker = start_broker()
    # One record that claims nearly 2 GiB of zeros, and has them: compressed streams can be joined end to end.
    start, zeros, pieces = b"\xf4\xff\xff\xfd\x0f\0\0\0\x01\xe0\xff\xff\xfd\x0f", bytes(16 * MIB), 128
    bombs = {
        "gzip": gzip.compress(start) + gzip.compress(zeros) * pieces,
        "zstd": zstandard.compress(start) + zstandard.compress(zeros) * pieces,
        "lz4": lz4.frame.compress(start + zeros * 16),
        "snappy": b"\xff\xff\xff\xff\x07" + bytes(100),
    }
    with Connection(broker.address) as wire:
        topic = wire.create_topic(configs={"max.message.bytes": 4 * MIB})
        for codec, bomb in bombs.items():
            assert wire.produce(topic, with_payload(codec, bomb)).error_code in (*REFUSALS, codes.MESSAGE_TOO_LARGE)
        assert wire.append(topic, b"good") == 0
    assert peak_memory(broker) < 1024 * MIB


def test_pipelined_bombs_cost_only_their_own_connection(start_broker):
    start = b"\xf4\xff\xff\xfd\x0f\0\0\0\x01\xe0\xff\xff\xfd\x0f"
    bomb = with_payload("zstd", zstandard.compress(start) + zstandard.compress(bytes(129 * MIB)))
    broker = start_broker()
    with Connection(broker.address) as wire, Connection(broker.address) as bomber:
        topic = wire.create_topic()
        bomber.send(*[produce_request(topic, {0: bomb})] * 200)

        offsets = [wire.append(topic, b"good", codec="zstd") for _ in range(10)]

        assert offsets == list(range(10))
        assert all(produced(bomber.receive())[0].error_code for _ in range(200))


def test_announced_lengths_reserve_no_memory(start_broker):
    broker = start_broker()
    with ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(Connection(broker.address)).socket.sendall(struct.pack(">ihh", 30 * MIB, 0, 9))
        assert_serves(stack.enter_context(Connection(broker.address)))
    assert peak_memory(broker) < 1024 * MIB


def test_a_client_that_stops_reading_holds_up_nobody_else(start_broker):
    broker, value = start_broker(), random.Random(4).randbytes(900_000)
    with Connection(broker.address) as wire, Connection(broker.address) as deaf:
        topic = wire.create_topic()
        wire.append(topic, value)
        deaf.socket.settimeout(3)
        # It asks for over 100 GiB. The broker must stop reading its requests, or drop it.
        with pytest.raises(OSError):
            for _ in range(200):
                deaf.socket.sendall(deaf.frame(fetch_request(topic, {0: 0})) * 5_000)
        assert_serves(wire)
        assert values_in(fetched(wire.call(fetch_request(topic, {0: 0})))[0].records) == [value]
    assert peak_memory(broker) < 1024 * MIB
