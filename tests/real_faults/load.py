"""Clients that keep working through a fault, and the check of what they were told against what is stored."""

import itertools
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Self

from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from kafka.protocol.producer import InitProducerIdRequest

from support import codes
from support.librdkafka import configuration, consumer
from support.waiting import eventually, unique
from support.wire import LATEST, Connection, batch

PARTITIONS = 3
RECOVERY_SECONDS = 120
OUTLAST_ANY_FAULT_MS = 600_000
QUICK_TO_RECONNECT = {"reconnect_backoff_max_ms": 500, "socket_timeout_ms": 30_000}
CLOSED = "connection closed"
RETRIABLE = {
    "produce": {codes.NOT_ENOUGH_REPLICAS, codes.REQUEST_TIMED_OUT},
    "fetch": {codes.KAFKA_STORAGE_ERROR},
    "list offsets": {codes.KAFKA_STORAGE_ERROR},
    "metadata": {codes.LEADER_NOT_AVAILABLE},
    "commit": {codes.COORDINATOR_NOT_AVAILABLE},
    "init producer": {codes.COORDINATOR_NOT_AVAILABLE},
}
# librdkafka gives these to the application, and goes on by itself.
CONSUMER_RETRIES = {KafkaError._TRANSPORT, KafkaError._TIMED_OUT, codes.COORDINATOR_NOT_AVAILABLE}

Stored = tuple[int, int, bytes]
"""Partition, offset and value."""


class Load:
    """An idempotent producer, a transactional one and a group of each protocol, all librdkafka, on one topic.

    A library hides the errors that it retries, so raw probes, which never retry, ask the first address as well.
    """

    def __init__(self, *addresses: str, padding_bytes: int = 0) -> None:
        self._probed, self._bootstrap, self._padding = addresses[0], ",".join(addresses), bytes(padding_bytes)
        with Connection(self._probed) as wire:
            self.topic, self._probe_topic = wire.create_topic(PARTITIONS), wire.create_topic()
        self._groups = {protocol: unique(protocol) for protocol in ("classic", "consumer")}
        self.acknowledged: dict[str, list[Stored]] = {"idempotent": [], "transactional": []}
        self.received: dict[str, list[Stored]] = {protocol: [] for protocol in self._groups}
        self.answers: dict[str, Counter] = {question: Counter() for question in RETRIABLE}
        self.between_transactions = threading.Lock()
        self._probe_writes: dict[bytes, int | str] = {}
        self._stop_writing, self._stop_reading = threading.Event(), threading.Event()

    def __enter__(self) -> Self:
        self._pool = ThreadPoolExecutor(32)
        self._writers = [self._pool.submit(self._write), self._pool.submit(self._write_transactions)]
        self._writers += [self._pool.submit(self._probe, *question) for question in self._questions().items()]
        self._readers = [self._pool.submit(self._read, protocol) for protocol in 2 * list(self._groups)]
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_writing.set()
        self._stop_reading.set()
        self._pool.shutdown(wait=False)

    def _producer(self, **settings: object) -> Producer:
        return Producer(configuration(self._bootstrap, **QUICK_TO_RECONNECT, **settings))

    def _send(self, producer: Producer, name: str, number: int, reports: list) -> None:
        value = b"%s:%d:%s" % (name.encode(), number, self._padding)
        producer.produce(self.topic, value, partition=number % PARTITIONS, on_delivery=lambda *it: reports.append(it))

    def _note(self, name: str, reports: list) -> None:
        assert [error for error, _ in reports if error] == []
        self.acknowledged[name] += [(sent.partition(), sent.offset(), sent.value()) for _, sent in reports]
        reports.clear()

    def _write(self) -> None:
        producer, reports = self._producer(enable_idempotence=True, message_timeout_ms=OUTLAST_ANY_FAULT_MS), []
        numbers = itertools.count()
        while not self._stop_writing.wait(0.1):
            if len(producer) < 300:
                self._send(producer, "idempotent", next(numbers), reports)
            producer.poll(0)
            self._note("idempotent", reports)
        assert producer.flush(RECOVERY_SECONDS) == 0
        self._note("idempotent", reports)

    def _write_transactions(self) -> None:
        """Every third is aborted, and its records must never be read."""
        producer = self._producer(transactional_id=unique(), transaction_timeout_ms=OUTLAST_ANY_FAULT_MS)
        producer.init_transactions(RECOVERY_SECONDS)
        numbers = itertools.count()
        for commits in itertools.cycle([True, True, False]):
            if self._stop_writing.wait(1):
                return
            reports = []
            with self.between_transactions:
                producer.begin_transaction()
                for _ in range(PARTITIONS):
                    self._send(producer, "transactional", next(numbers), reports)
                assert producer.flush(2 * RECOVERY_SECONDS) == 0
                (producer.commit_transaction if commits else producer.abort_transaction)(2 * RECOVERY_SECONDS)
            if commits:
                self._note("transactional", reports)

    def _read(self, protocol: str) -> None:
        settings = {"group_id": self._groups[protocol], "group_protocol": protocol, "auto_commit_interval_ms": 2500}
        settings |= {"session_timeout_ms": 10_000} if protocol == "classic" else {}
        with consumer(self._bootstrap, self.topic, **QUICK_TO_RECONNECT, **settings) as client:
            while not self._stop_reading.is_set():
                for message in client.consume(100, 0.1):
                    if not message.error():
                        self.received[protocol].append((message.partition(), message.offset(), message.value()))
                    elif message.error().code() not in CONSUMER_RETRIES:
                        raise KafkaException(message.error())

    def _questions(self) -> dict[str, Callable[[Connection, int], int]]:
        topic, init = self._probe_topic, {"version": 4, "transaction_timeout_ms": 60_000}

        def produce(wire: Connection, number: int) -> int:
            value = b"%d" % number
            self._probe_writes[value] = CLOSED
            self._probe_writes[value] = wire.produce(topic, batch(value), timeout_ms=5_000).error_code
            return self._probe_writes[value]

        return {
            "produce": produce,
            "fetch": lambda wire, _: wire.fetch(topic, partition_max_bytes=1).error_code,
            "list offsets": lambda wire, _: wire.list_offset(topic, LATEST).error_code,
            "metadata": lambda wire, _: wire.metadata([topic]).topics[0].error_code,
            "commit": lambda wire, number: wire.commit(topic, topic, number),
            "init producer": lambda wire, _: (
                wire.call(InitProducerIdRequest(transactional_id=topic, **init)).error_code
            ),
        }

    def _probe(self, question: str, ask: Callable[[Connection, int], int]) -> None:
        """A probe that gets no answer within its socket's time-out fails the test."""
        for number in itertools.count():
            if self._stop_writing.wait(2.5):
                return
            answer = CLOSED
            with suppress(ConnectionError), Connection(self._probed) as wire:
                wire.socket.settimeout(RECOVERY_SECONDS)
                answer = ask(wire, number)
            self.answers[question][answer] += 1

    def _wait_for(self, check: Callable[[], object], what: str) -> None:
        def check_and_raise() -> object:
            for client in self._writers + self._readers:
                if client.done():
                    client.result()
            return check()

        eventually(check_and_raise, what, RECOVERY_SECONDS)

    def refusals(self, question: str = "produce") -> int:
        return self.answers[question].total() - self.answers[question][0]

    def wait_for_refusal(self, question: str = "produce") -> None:
        before = self.refusals(question)
        self._wait_for(lambda: self.refusals(question) > before, f"the fault to fail a {question}")

    def wait_for_service(self, *, probes: bool = True) -> None:
        """Until both producers have new records acknowledged, both groups have read those, and every probe succeeds."""
        started, succeeded = time.monotonic(), {question: counts[0] for question, counts in self.answers.items()}
        for name, records in self.acknowledged.items():
            wanted = len(records) + 2 * PARTITIONS
            self._wait_for(lambda it=records, n=wanted: len(it) >= n, f"the {name} producer to go on")
        self._wait_until_read()
        for question, before in succeeded.items() if probes else ():
            self._wait_for(lambda q=question, n=before: self.answers[q][0] > n, f"a {question} to succeed")
        print(f"in service after {time.monotonic() - started:.0f} s")

    def _wait_until_read(self) -> None:
        written = set().union(*self.acknowledged.values())
        for protocol, records in self.received.items():
            self._wait_for(lambda it=records: written.issubset(it.copy()), f"the {protocol} group to catch up")

    def finish_and_check(self) -> None:
        self._stop_writing.set()
        for writer in self._writers:
            writer.result(3 * RECOVERY_SECONDS)
        self._wait_until_read()
        self._stop_reading.set()
        for reader in self._readers:
            reader.result(RECOVERY_SECONDS)
        print("the probes' answers:", {question: dict(counts) for question, counts in self.answers.items()})

        for question, counts in self.answers.items():
            assert counts.keys() <= RETRIABLE[question] | {0, CLOSED}, question
        written = sorted(itertools.chain(*self.acknowledged.values()))
        assert sorted(self._read_log()) == written
        for protocol, records in self.received.items():
            # A group may repeat what it had not committed when it lost its partitions.
            assert sorted(set(records)) == written, protocol
        numbers = defaultdict(list)
        for partition, _, value in written:
            name, number, _ = value.split(b":", 2)
            numbers[name, partition].append(int(number))
        assert all(each == sorted(set(each)) for each in numbers.values())
        self._check_probe_writes()

    def _read_log(self) -> list[Stored]:
        records, ended = [], set()
        with consumer(self._bootstrap, enable_partition_eof=True) as client:
            client.assign([TopicPartition(self.topic, partition) for partition in range(PARTITIONS)])

            def read_more() -> bool:
                for message in client.consume(10_000, 0.1):
                    if not message.error():
                        records.append((message.partition(), message.offset(), message.value()))
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        ended.add(message.partition())
                    else:
                        raise KafkaException(message.error())
                return len(ended) == PARTITIONS

            eventually(read_more, "the end of the log", RECOVERY_SECONDS)
        return records

    def _check_probe_writes(self) -> None:
        """These are not idempotent, so only the broker keeps them from doubling. "Not written" must be true."""
        with Connection(self._probed) as wire:
            stored = Counter(wire.values(self._probe_topic))
        for value, answer in self._probe_writes.items():
            allowed = {0: {1}, codes.NOT_ENOUGH_REPLICAS: {0}}.get(answer, {0, 1})
            assert stored[value] in allowed, (value, answer)
