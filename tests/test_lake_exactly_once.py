"""Each committed record is in its table once, whatever happens to the writers."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from support.lake import KINDS, numbered, numbers
from support.librdkafka import configuration, produce
from support.waiting import PATIENCE_SECONDS, eventually
from wadi_local.http_server import Request, Response

# The schedule is what takes up a dead writer's task.
SOON = {"upkeep_interval_ms": 500}
RECOVERY_SECONDS = 150


def kinds(*quick: str):
    marked = (pytest.param(kind, marks=[] if kind in quick else [pytest.mark.long]) for kind in KINDS)
    return pytest.mark.parametrize("kind", list(marked))


def is_commit(request: Request) -> bool:
    is_to_a_table = request.method == "POST" and "/tables/" in request.path
    return is_to_a_table or request.headers.get("x-amz-target", "").endswith("UpdateTable")


def kill_the_writer(broker) -> None:
    if broker.shape == "aws":
        broker.deployment.lake_function.kill()
    else:
        broker.restart()


def spread(first: int, end: int, partitions: int) -> list[dict]:
    return [{"value": value, "partition": int(value) % partitions} for value in numbered(first, end)]


@pytest.mark.parametrize("kind", ["iceberg", "delta"])
@pytest.mark.long("aws")
def test_aborted_records_never_appear_and_open_ones_wait(lake_of, kind):
    lake = lake_of(kind)
    topic = lake.create_topic()
    producer = Producer(configuration(lake.broker.address, transactional_id=topic))
    producer.init_transactions(PATIENCE_SECONDS)

    def begin(number: int) -> None:
        producer.begin_transaction()
        producer.produce(topic, str(number))
        assert producer.flush(PATIENCE_SECONDS) == 0

    begin(0)
    producer.commit_transaction(PATIENCE_SECONDS)
    begin(-1)
    producer.abort_transaction(PATIENCE_SECONDS)
    produce(lake.broker.address, topic, [b"1"])
    begin(2)
    produce(lake.broker.address, topic, [b"3"])
    lake.wait_for(topic, 2)
    time.sleep(1)
    assert numbers(lake.rows(topic)) == [0, 1]

    producer.commit_transaction(PATIENCE_SECONDS)

    assert numbers(lake.wait_for(topic, 4)) == [0, 1, 2, 3]


@pytest.mark.timeout(400)
@pytest.mark.parametrize("kind", ["rest", pytest.param("glue", marks=pytest.mark.long)])
@pytest.mark.long("aws")
def test_a_writer_is_killed_just_before_its_commit_and_just_after(start_lake, kind):
    lake = start_lake(kind, **SOON)
    topics = {moment: lake.create_topic() for moment in ("before", "after")}
    for topic in topics.values():
        produce(lake.broker.address, topic, numbered(3))
        lake.wait_for(topic, 3)

    for moment, topic in topics.items():
        arrived, killed = threading.Event(), threading.Event()

        def hold(request, forward, moment=moment, topic=topic, arrived=arrived, killed=killed):
            if not is_commit(request) or topic.encode() not in request.body or arrived.is_set():
                return forward(request)
            if moment == "after":
                assert forward(request).status == 200
            arrived.set()
            killed.wait()

        lake.catalog_proxy.intercept = hold
        produce(lake.broker.address, topic, numbered(3, 6), linger_ms=500)
        assert arrived.wait(PATIENCE_SECONDS)
        kill_the_writer(lake.broker)
        killed.set()

    for topic in topics.values():
        produce(lake.broker.address, topic, numbered(6, 9))
    for topic in topics.values():
        assert numbers(lake.wait_for(topic, 9, RECOVERY_SECONDS)) == list(range(9))


@pytest.mark.timeout(600)
@kinds("iceberg")
@pytest.mark.long("embedded")
def test_a_writer_is_killed_at_random_moments(start_lake, kind):
    lake, pauses = start_lake(kind, **SOON), random.Random(1)
    topic = lake.create_topic(partitions=3)

    for start in range(0, 3000, 1000):
        produce(lake.broker.address, topic, spread(start, start + 1000, 3), enable_idempotence=True)
        time.sleep(pauses.uniform(0, 0.2))
        kill_the_writer(lake.broker)

    assert sorted(numbers(lake.wait_for(topic, 3000, RECOVERY_SECONDS))) == list(range(3000))


@pytest.mark.shape("embedded")
@pytest.mark.parametrize("kind", ["rest", "glue"])
@pytest.mark.long
def test_a_catalog_that_fails_and_loses_its_answers_only_delays_records(start_lake, kind):
    lake = start_lake(kind, **SOON)
    topic, faults = lake.create_topic(), ["refused", "unanswered", "repeated", "applied, with an error"]

    def misbehave(request, forward):
        fault = faults.pop(0) if faults and is_commit(request) else None
        if fault == "refused":
            return Response(503, b"{}")
        answer = forward(request)
        if fault == "repeated":
            return forward(request)
        return {"unanswered": None, "applied, with an error": Response(500, b"{}")}.get(fault, answer)

    lake.catalog_proxy.intercept = misbehave
    for count in itertools.takewhile(lambda _: faults, itertools.count(1)):
        produce(lake.broker.address, topic, numbered(count - 1, count))
        lake.wait_for(topic, count)
    produce(lake.broker.address, topic, numbered(count, count + 1))

    assert numbers(lake.wait_for(topic, count + 1)) == list(range(count + 1))
    assert kind != "glue" or lake.server.archived_versions == 0


@pytest.mark.shape("embedded")
@kinds("iceberg")
def test_two_brokers_write_one_table(start_lake, start_broker, kind):
    lake = start_lake(kind, **SOON)
    brokers = [lake.broker, start_broker(engine=lake.broker.engine, **lake.settings, **SOON)]
    topic = lake.create_topic(partitions=2)

    def write(half: int) -> None:
        for start in range(half * 200, half * 200 + 200, 20):
            produce(brokers[half].address, topic, spread(start, start + 20, 2), enable_idempotence=True)
            time.sleep(0.1)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, (0, 1)))

    assert sorted(numbers(lake.wait_for(topic, 400))) == list(range(400))


@pytest.mark.long
@pytest.mark.timeout(400)
@pytest.mark.shape("embedded")
@pytest.mark.parametrize("kind", ["rest", "glue"])
def test_a_commit_that_arrives_after_its_successor_is_refused(start_lake, kind):
    lake, held = start_lake(kind, **SOON), []
    topic = lake.create_topic()
    produce(lake.broker.address, topic, numbered(1))
    lake.wait_for(topic, 1)

    def keep_one(request, forward):
        return held.append((request, forward)) if is_commit(request) and not held else forward(request)

    lake.catalog_proxy.intercept = keep_one
    produce(lake.broker.address, topic, numbered(1, 2))
    ((request, forward),) = eventually(lambda: held, "a commit")
    lake.wait_for(topic, 2, RECOVERY_SECONDS)

    assert forward(request).status in (400, 409)
    assert numbers(lake.rows(topic)) == [0, 1]
