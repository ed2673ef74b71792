"""Figures for tenants' isolation and cost. docs/front.md has the command. No figure is checked against a target."""

import os
import resource
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support.brokers import Broker
from support.flood import RECORD_BYTES, flood
from support.processes import resident_bytes
from support.tenants import User, log_in, new_user, wadi
from support.wire import LATEST, MIB, Connection

SECONDS = float(os.environ.get("WADI_BENCHMARK_SECONDS", "10"))
TENANTS = int(os.environ.get("WADI_BENCHMARK_TENANTS", "10000"))
CONNECTED = TENANTS // 10
FLOOD_CONNECTIONS = 8
QUIET_PAUSE_SECONDS = 0.02

pytestmark = pytest.mark.timeout(3600)


def report(broker: Broker, what: str, figures: str) -> None:
    print(f"\n{broker.shape}: {what}: {figures}", end="")


def resident_mib(broker: Broker) -> float:
    """Of the process that listens. In the embedded shape it holds the handlers and their caches too."""
    return resident_bytes(broker.process.pid) / MIB


def latencies(wire: Connection, topic: str) -> str:
    """Of one small record at a time."""
    taken_ms, end = [], time.monotonic() + SECONDS
    while time.monotonic() < end or len(taken_ms) < 2:
        started = time.monotonic()
        wire.append(topic, bytes(100))
        taken_ms.append((time.monotonic() - started) * 1000)
        time.sleep(QUIET_PAUSE_SECONDS)
    percentiles = statistics.quantiles(taken_ms, n=100, method="inclusive")
    return f"median {percentiles[49]:.1f} ms, p99 {percentiles[98]:.1f} ms, of {len(taken_ms)}"


def test_a_quiet_tenants_latency_beside_a_flood(start_broker):
    broker = start_broker(authentication=True)
    flooder = new_user(broker)
    with log_in(broker, new_user(broker)) as quiet, log_in(broker, flooder) as neighbour:
        topic, flooded = quiet.create_topic(), neighbour.create_topic(FLOOD_CONNECTIONS)
        quiet.append(topic, b"warm up")
        report(broker, "a quiet tenant alone", latencies(quiet, topic))

        started = time.monotonic()
        with flood([log_in(broker, flooder) for _ in range(FLOOD_CONNECTIONS)], flooded):
            # Time for the backlog to build up.
            time.sleep(1)
            report(broker, "beside a flood", latencies(quiet, topic))
            stored = sum(neighbour.list_offset(flooded, LATEST, index).offset for index in range(FLOOD_CONNECTIONS))
            rate = stored * RECORD_BYTES / MIB / (time.monotonic() - started)
            report(broker, "the flood", f"{rate:.1f} MiB/s stored, front {resident_mib(broker):.0f} MiB")
        assert stored > 0


def test_the_fronts_memory_with_many_tenants(start_broker):
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    broker = start_broker(authentication=True)
    report(broker, "no tenants", f"{resident_mib(broker):.1f} MiB")

    names = [f"tenant-{number}" for number in range(TENANTS)]
    with ThreadPoolExecutor(4) as pool, ExitStack() as stack:
        list(pool.map(lambda start: wadi(broker, "tenant", "create", *names[start::20]), range(min(20, TENANTS))))
        users = list(pool.map(lambda name: new_user(broker, name), names[:CONNECTED]))
        report(broker, f"{TENANTS} tenants, none connected", f"{resident_mib(broker):.1f} MiB")

        def connect_and_produce(user: User) -> None:
            wire = stack.enter_context(log_in(broker, user))
            wire.append(wire.create_topic(), b"one")

        list(pool.map(connect_and_produce, users))
        report(broker, f"{CONNECTED} of them connected, each having produced", f"{resident_mib(broker):.1f} MiB")
