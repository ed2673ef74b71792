"""The request counts of docs/cost.md, taken at the endpoints and scaled to a month. None has a target."""

import time

import pytest

from support.librdkafka import consumer, produce, take
from support.metering import Endpoints, merge
from support.wire import Connection
from support.workloads import following, send_evenly

MONTH_SECONDS = 730 * 3600
UPKEEP_SECONDS = 300
STEADY_SECONDS = 60
SETTLE_MS = 5000

pytestmark = [pytest.mark.shape("aws"), pytest.mark.timeout(1800)]


@pytest.fixture
def counted(start_broker):
    broker = start_broker(proxied=True, upkeep_interval_ms=3_600_000, upkeep_settle_ms=SETTLE_MS)
    with Connection(broker.address) as wire:
        return broker, wire.create_topic(), Endpoints(broker)


def report(what: str, endpoints: Endpoints, times_a_month: float) -> None:
    print(f"\n{what}, times {times_a_month:,.0f}:")
    for name, count in endpoints.counts.items():
        print(f"  {name:13}{count:8,}{count * times_a_month:16,.0f}")


def test_no_clients(counted):
    broker, _, endpoints = counted
    broker.deployment.upkeep_function.invoke(b"{}")
    endpoints.reset()
    for _ in range(12):
        time.sleep(5)
        broker.deployment.upkeep_function.invoke(b"{}")
    report("12 runs of the schedule", endpoints, MONTH_SECONDS / UPKEEP_SECONDS / 12)


def test_quiet_clients(counted):
    broker, topic, endpoints = counted
    produce(broker.address, topic, [b"v"])
    with consumer(broker.address, topic) as client:
        take(client, 1)
        client.poll(60)
        endpoints.reset()
        client.poll(180)
        report("180 s of a quiet consumer", endpoints, MONTH_SECONDS / 180)


def test_a_million_events_in_bursts(counted):
    broker, topic, endpoints = counted
    for burst in range(4):
        if burst == 1:
            endpoints.reset()
        with following(broker.address, topic, 1000):
            send_evenly(broker.address, topic, per_second=100, seconds=10, linger_ms=50)
        merge(broker, SETTLE_MS)
    report("3 bursts of 1,000 events", endpoints, 1000 / 3)


def test_a_steady_megabyte_a_second(counted):
    broker, topic, endpoints = counted
    with following(broker.address, topic, 1000 * STEADY_SECONDS):
        endpoints.reset()
        send_evenly(broker.address, topic, per_second=1000, seconds=STEADY_SECONDS, linger_ms=50)
    merge(broker, SETTLE_MS)
    report(f"{STEADY_SECONDS} s of 1 MB/s", endpoints, MONTH_SECONDS / STEADY_SECONDS)
