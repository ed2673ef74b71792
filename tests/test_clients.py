"""Eight unmodified clients, on their default settings, each do the whole job."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from support import tools
from support.tools import CLIENTS
from support.waiting import unique
from support.wire import CODECS, LATEST, Connection


def java():
    return tools.java_client(CLIENTS / "Driver.java")


def kafkajs():
    return tools.kafkajs_client(CLIENTS / "kafkajs_driver.js")


def kcat():
    tools.kcat()
    return [CLIENTS / "kcat.sh"]


def python(name):
    return lambda: [sys.executable, CLIENTS / "python_driver.py", name]


def go(name):
    return lambda: [tools.go_program(CLIENTS / "go"), name]


@dataclass(frozen=True)
class Client:
    install: Callable[[], list]
    codecs: Sequence[str] = CODECS
    headers: str = "h=1,h=2"
    partitions: int = 3


ALL = {
    "confluent-kafka": Client(python("confluent-kafka")),
    "kcat": Client(kcat, partitions=1),
    "java": Client(java),
    "kafka-python": Client(python("kafka-python")),
    "aiokafka": Client(python("aiokafka")),
    "kafkajs": Client(kafkajs, codecs=("none", "gzip")),
    "sarama": Client(go("sarama")),
    "kafka-go": Client(go("kafka-go"), codecs=("none", "gzip", "snappy"), headers=""),
}


class Seen(NamedTuple):
    partition: int
    offset: int
    key: str
    value: str
    headers: str


class Driver:
    def __init__(self, client: Client, address: str) -> None:
        self.client, self.topic = client, unique()
        self._command, self._address = client.install(), address

    def run(self, verb: str, *arguments: str, text: str = "") -> str:
        command = [*self._command, verb, self._address, self.topic, *arguments]
        env = os.environ | {"KAFKAJS_NO_PARTITIONER_WARNING": "1"}
        done = subprocess.run(command, input=text, env=env, stdout=subprocess.PIPE, text=True, timeout=90, check=True)
        return done.stdout

    def produce(self, numbers: range, *codecs: str) -> None:
        self.run("produce", *codecs, text="".join(f"k{n} {value(n)}\n" for n in numbers))

    def consume(self, group: str, count: int) -> list[Seen]:
        lines = [line.split(" ") for line in self.run("consume", group, str(count)).splitlines()]
        return sorted(Seen(int(partition), int(offset), *rest) for partition, offset, *rest in lines)


def value(number: int) -> str:
    """Repetitive, because clients send a batch uncompressed unless that is longer."""
    return f"{number}:" + "wadi" * 100


@pytest.fixture(params=ALL)
def driver(request, broker) -> Driver:
    return Driver(ALL[request.param], broker.address)


def test_creates_produces_consumes_in_a_group_commits_and_resumes(driver, wire):
    do_the_whole_job(driver, wire)


@pytest.mark.long
@pytest.mark.parametrize("client", ALL)
def test_does_the_same_with_leases_off(start_broker, client):
    broker = start_broker(leases=False)
    with Connection(broker.address) as wire:
        do_the_whole_job(Driver(ALL[client], broker.address), wire)


def do_the_whole_job(driver: Driver, wire: Connection) -> None:
    client, topic, group = driver.client, driver.topic, unique("g")
    partitions = range(client.partitions)

    def stored() -> list[Seen]:
        return [
            Seen(p, r.offset, r.key.decode(), r.value.decode(), ",".join(f"{k}={v.decode()}" for k, v in r.headers))
            for p in partitions
            for r in wire.read_all(topic, p)
        ]

    driver.run("create")
    assert len(wire.metadata([topic]).topics[0].partitions) == client.partitions

    driver.produce(range(60), "none")
    first = driver.consume(group, 60)
    assert sorted(seen[2:] for seen in first) == sorted((f"k{n}", value(n), client.headers) for n in range(60))
    assert first == stored()
    for p in partitions:
        numbers = [int(seen.key[1:]) for seen in first if seen.partition == p]
        assert numbers == sorted(numbers)
        assert wire.committed(group, topic, p).committed_offset == wire.list_offset(topic, LATEST, p).offset

    # The second round goes once through each codec that the client has.
    driver.produce(range(60, 80), *client.codecs)
    second = driver.consume(group, 20 * len(client.codecs))
    expected = [(f"k{n}", value(n), client.headers) for n in range(60, 80)] * len(client.codecs)
    assert sorted(seen[2:] for seen in second) == sorted(expected)
    assert sorted(first + second) == stored()

    kept = {CODECS[each.compression_type] for p in partitions for each in wire.read_batches(topic, p)}
    assert kept == set(client.codecs)
