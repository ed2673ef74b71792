"""Exactly once and in order, while processes die and flushes are delivered twice."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from support.librdkafka import configuration
from support.proxy import invocation_kind
from support.waiting import eventually
from support.wire import Connection, batch, produce_request, produced
from wadi_local.process import free_port

pytestmark = pytest.mark.shape("aws")

PARTITIONS = 3


class Repeater:
    """Delivers flushes twice: one after the other, side by side, late, or with the first reply lost."""

    def __init__(self, seed: int) -> None:
        self._random, self._late = random.Random(seed), []
        self.done = Counter()

    def __call__(self, request, forward):
        if invocation_kind(request) != "flush":
            return forward(request)
        how = self._random.choice(["once", "once", "again", "beside", "late", "reply lost"])
        self.done[how] += 1
        if how in ("beside", "late"):
            copy = threading.Timer(0 if how == "beside" else self._random.uniform(0.2, 2), forward, [request])
            copy.start()
            self._late.append(copy)
        if how in ("again", "reply lost"):
            forward(request)
        return None if how == "reply lost" else forward(request)

    def wait_for_copies(self) -> None:
        for copy in self._late:
            copy.join()


def write_until(stopping: threading.Event, address: str, topic: str, name: int) -> list[tuple[int, int, bytes]]:
    """The partition, offset and value of every record sent, all of which must be acknowledged in the end."""
    producer = Producer(configuration(address, enable_idempotence=True, reconnect_backoff_max_ms=300))
    reports, sent = [], 0
    while not stopping.is_set():
        if len(producer) < 200:
            value, partition = b"%d:%d" % (name, sent), sent % PARTITIONS
            producer.produce(topic, value, partition=partition, on_delivery=lambda *report: reports.append(report))
            sent += 1
        producer.poll(0.005)
    assert producer.flush(120) == 0
    assert [error for error, _ in reports] == [None] * sent
    return [(message.partition(), message.offset(), message.value()) for _, message in reports]


@pytest.mark.timeout(1200)
@pytest.mark.parametrize(("seed", "rounds"), [(1, 6), pytest.param(2, 40, marks=pytest.mark.long)])
def test_every_acknowledged_record_is_there_once_in_order_at_its_offset(start_broker, seed, rounds):
    broker, generator, repeater = start_broker(proxied=True), random.Random(seed), Repeater(seed)
    second_port = free_port()
    fronts = {broker.port: broker.process, second_port: broker.start_front(second_port)}
    ports = list(fronts)
    with Connection(broker.address) as wire:
        topic = wire.create_topic(PARTITIONS)
    broker.invoke.intercept = repeater

    def let_flushes_pass() -> None:
        target = repeater.done.total() + generator.randint(8, 16)
        eventually(lambda: repeater.done.total() >= target or any(writer.done() for writer in writers), "more flushes")
        time.sleep(generator.uniform(0, 0.05))

    stopping = threading.Event()
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write_until, stopping, f"127.0.0.1:{ports[n % 2]}", topic, n) for n in range(4)]
        try:
            for n in range(rounds):
                let_flushes_pass()
                broker.deployment.broker_function.kill()
                let_flushes_pass()
                port = ports[n % 2]
                fronts[port].kill()
                fronts[port] = broker.start_front(port)
            let_flushes_pass()
        finally:
            stopping.set()
        by_writer = [writer.result() for writer in writers]
    repeater.wait_for_copies()

    assert len(repeater.done) == 5
    assert all(by_writer)
    with Connection(broker.address) as wire:
        for partition in range(PARTITIONS):
            stored = [(record.offset, record.value) for record in wire.read_all(topic, partition)]
            acknowledged = [(offset, value) for each in by_writer for p, offset, value in each if p == partition]
            assert stored == sorted(acknowledged)
            assert [offset for offset, _ in stored] == list(range(len(stored)))
            for name in range(4):
                numbers = [int(value.split(b":")[1]) for _, value in stored if value.startswith(b"%d:" % name)]
                assert numbers == list(range(partition, len(by_writer[name]), PARTITIONS))


def test_a_repeated_flush_does_not_duplicate_a_producer_that_is_not_idempotent(start_broker):
    broker, repeater = start_broker(proxied=True), Repeater(seed=3)
    values = [b"%d" % n for n in range(120)]
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        broker.invoke.intercept = repeater
        for start in range(0, len(values), 3):
            wire.send(*(produce_request(topic, {0: batch(value)}) for value in values[start : start + 3]))
            assert [produced(wire.receive())[0].base_offset for _ in range(3)] == list(range(start, start + 3))
        repeater.wait_for_copies()
        assert len(repeater.done) == 5
        assert wire.values(topic) == values
