"""Whole programs that rely on transactions."""

import json
import random
import subprocess
import time
from itertools import accumulate

import pytest
from confluent_kafka import KafkaException, Producer, TopicPartition

from support import tools
from support.librdkafka import configuration, consumer, produce, take
from support.waiting import PATIENCE_SECONDS, eventually, unique
from support.wire import LATEST, Connection
from wadi_local import ROOT, install
from wadi_local.process import Process, clean_environment

PROGRAMS = ROOT / "tests/transactions"


@pytest.fixture(scope="module")
def java():
    return tools.java_client(PROGRAMS / "Transactions.java")


@pytest.fixture(scope="module")
def quix():
    return [install.python_environment("quix", PROGRAMS / "quix-requirements.txt") / "python", PROGRAMS / "quix_job.py"]


@pytest.mark.parametrize("group_protocol", ["classic", "consumer"])
def test_java_commits_aborts_is_fenced_and_recovers_from_a_time_out(broker, wire, java, group_protocol):
    source, sink = wire.create_topic(), wire.create_topic()
    wire.append(source, b"a", b"b", b"c")

    command = [*java, broker.address, source, sink, group_protocol]
    done = subprocess.run(command, capture_output=True, text=True, timeout=150, check=False)

    assert done.returncode == 0, done.stderr
    # An epoch that rises with each transaction shows that the client is using KIP-890.
    assert done.stdout.splitlines() == [
        "CompleteCommit at epoch 1, offset 1",
        "CompleteCommit at epoch 2, offset 2",
        "CompleteAbort at epoch 3, offset 2",
        "written at 6, open since 6, listed as Ongoing",
        "ProducerFencedException",
        "CompleteCommit at epoch 9",
    ]
    with consumer(broker.address, sink) as client:
        assert [message.value() for message in take(client, 3)] == [b"a", b"b", b"last"]


def read_to_the_end(address: str, topic: str, partitions: int) -> list:
    """What a `read_committed` consumer gets, once no transaction is open."""
    with Connection(address) as wire:
        for partition in range(partitions):

            def is_stable(partition=partition):
                found = wire.fetch(topic, 0, partition, isolation_level=1)
                return found.last_stable_offset == found.high_watermark

            eventually(is_stable, "every transaction to end")
    messages, ended, deadline = [], set(), time.monotonic() + PATIENCE_SECONDS
    with consumer(address, enable_partition_eof=True) as client:
        client.assign([TopicPartition(topic, partition, 0) for partition in range(partitions)])
        while len(ended) < partitions:
            assert time.monotonic() < deadline
            if (message := client.poll(0.1)) is not None:
                if message.error():
                    assert message.error().name() == "_PARTITION_EOF"
                    ended.add(message.partition())
                else:
                    messages.append(message)
    return messages


@pytest.mark.timeout(400)
def test_a_quix_streams_job_that_is_killed_again_and_again_yields_each_result_once(broker, wire, quix, tmp_path, log):
    source, sink = wire.create_topic(2), wire.create_topic(2)
    numbers = {b"even": range(0, 800, 2), b"odd": range(1, 800, 2)}
    records = [{"key": key, "value": b"%d" % n, "partition": n % 2} for key in numbers for n in numbers[key]]
    produce(broker.address, source, records)

    def start() -> Process:
        return Process("quix", [*quix, broker.address, source, sink], clean_environment(), tmp_path, log)

    def written() -> int:
        return sum(wire.list_offset(sink, LATEST, partition).offset for partition in range(2))

    def consumed() -> int:
        return sum(wire.committed(f"{sink}-job", source, partition).committed_offset for partition in range(2))

    for progress in (60, 20, 100, 50):
        target = written() + progress
        with start() as job:
            eventually(lambda target=target: written() >= target or not job.running, "the job to make progress")
            assert job.running, job.output
            job.kill()
    with start() as job:
        eventually(lambda: consumed() == len(records) or not job.running, "the job to finish", 150)

    results = read_to_the_end(broker.address, sink, 2)
    for key, sent in numbers.items():
        expected = [list(pair) for pair in zip(sent, accumulate(sent), strict=True)]
        assert [json.loads(message.value()) for message in results if message.key() == key] == expected
    stored = [record for partition in range(2) for record in wire.read_all(sink, partition)]
    assert sum(record.key in numbers for record in stored) > len(results), "no kill met an open transaction"


@pytest.mark.timeout(400)
def test_transactions_stay_whole_while_the_broker_is_killed(start_broker):
    broker, chance = start_broker(), random.Random(1)
    with Connection(broker.address) as wire:
        topic = wire.create_topic(3)
    settings = configuration(broker.address, transactional_id=unique("x"), reconnect_backoff_max_ms=200)
    # If it bootstraps anew, librdkafka 2.16 goes on waiting for the group coordinator's old connection.
    producer = Producer(settings | {"metadata.recovery.strategy": "none"})
    producer.init_transactions(PATIENCE_SECONDS)

    def commit_through_a_crash() -> None:
        try:
            producer.commit_transaction(chance.uniform(0.001, 0.02))
        except KafkaException as interrupted:
            assert interrupted.args[0].retriable()
            broker.restart()
            producer.commit_transaction(PATIENCE_SECONDS)
        else:
            broker.restart()

    with consumer(broker.address) as client:
        for number in range(1, 9):
            producer.begin_transaction()
            for partition in range(3):
                producer.produce(topic, b"%d" % number, partition=partition)
            assert producer.flush(PATIENCE_SECONDS) == 0
            position = [TopicPartition(topic, 0, number)]
            producer.send_offsets_to_transaction(position, client.consumer_group_metadata(), PATIENCE_SECONDS)
            if number % 2:
                commit_through_a_crash()
            else:
                producer.abort_transaction(PATIENCE_SECONDS)
        assert client.committed([TopicPartition(topic, 0)], PATIENCE_SECONDS)[0].offset == 7

    found = sorted((message.partition(), message.value()) for message in read_to_the_end(broker.address, topic, 3))
    assert found == [(partition, b"%d" % number) for partition in range(3) for number in (1, 3, 5, 7)]
