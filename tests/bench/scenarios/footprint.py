"""Time to start, and memory."""

import os
import socket
import statistics
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress

from kafka.protocol.metadata import ApiVersionsRequest

from bench.driver import Work, drive
from bench.lab import PEER, Lab
from bench.results import Figure, Target
from support.flood import flood
from support.processes import resident_bytes
from support.wire import LATEST, MIB, Connection, batch, fetch_request

BUDGETS_MIB = (768, 256)
"""The default, and a small one."""
LARGEST_BATCH_BYTES = 17 * MIB


def megabytes(pid: int, *, peak: bool = False) -> float:
    return resident_bytes(pid, peak=peak) / 1e6


def start(lab: Lab) -> Iterator[Figure]:
    """From exec to the first Metadata reply, with nothing stored and with much."""
    work = Work(lab.size(500_000, 1000), lab.size(100, 3), reading="none")
    for engine in (each for each in lab.engines if each != "sqlite-unsynced"):
        targets = dict.fromkeys(("empty", "full"), Target("at most", 10))
        for who in lab.contenders:
            with lab.run(who, engine) as system, ExitStack() as stack:
                for state in targets:
                    if state == "full":
                        client = stack.enter_context(drive(work, system.address))
                        client.produce()
                        client.close()
                    taken = []
                    for _ in range(lab.size(5, 1)):
                        system.stop()
                        taken.append(system.start())
                    median, target = statistics.median(taken), None if who == PEER else targets[state]
                    yield Figure(f"first reply, {state}, median", system.name, median, "ms", target)
                    if who == PEER and median < targets[state].bound:
                        targets[state] = Target("at most", median, "the peer's")


def idle_memory(lab: Lab) -> Iterator[Figure]:
    """Resident memory after a start and one request."""
    for engine in (each for each in lab.engines if each != "sqlite-unsynced"):
        target = Target("under", None, "the peer's")
        for who in lab.contenders:
            with lab.run(who, engine) as system:
                time.sleep(lab.size(15, 0))
                used = megabytes(system.pid)
            yield Figure("idle memory", system.name, used, "MB", None if who == PEER else target)
            target = Target("under", used, "the peer's")
    with lab.deploy(modelled=False) as (broker, _):
        with Connection(broker.address) as wire:
            wire.metadata()
        time.sleep(lab.size(15, 0))
        yield Figure("idle memory", "the front", megabytes(broker.process.pid), "MB", Target("under", 10))


def stall(wires: list[Connection], topic: str) -> None:
    """Half ask for records that they never read, and half stop in the middle of a large request."""
    for number, wire in enumerate(wires):
        wire.socket.settimeout(0.2)
        with suppress(ConnectionError, socket.timeout):
            if number % 2:
                wire.send(*(fetch_request(topic, {0: 0}, partition_max_bytes=4 * MIB) for _ in range(20)))
            else:
                wire.socket.sendall(struct.pack(">ih", 16 * MIB, 0) + bytes(8 * MIB))


def front_memory(lab: Lab) -> Iterator[Figure]:
    """The front with 10,000 idle connections, and under floods."""
    connections, flooders = lab.size(10_000, 200), lab.size(64, 2)
    with lab.deploy(modelled=False) as (broker, _), ExitStack() as stack:
        for _ in range(connections):
            stack.enter_context(Connection(broker.address)).call(ApiVersionsRequest(version=2))
        used = megabytes(broker.process.pid)
        yield Figure(f"memory, {connections:,} idle connections", "the front", used, "MB", Target("under", 150))
    for budget in BUDGETS_MIB:
        yield Figure(
            "peak memory under floods",
            f"a budget of {budget} MiB",
            flooded_peak_bytes(lab, budget, flooders) / MIB,
            "MiB",
            Target("at most", budget, "--memory-budget-mib"),
        )


def flooded_peak_bytes(lab: Lab, budget_mib: int, flooders: int) -> int:
    """Of writers that never wait, and then of clients that stall beside them."""
    with lab.deploy(memory_budget_mib=budget_mib) as (broker, _), ExitStack() as stack:
        topic = stack.enter_context(Connection(broker.address)).create_topic(flooders)
        with flood([Connection(broker.address) for _ in range(flooders)], topic):
            time.sleep(lab.size(10, 1))
            stall([stack.enter_context(Connection(broker.address)) for _ in range(2 * flooders)], topic)
            time.sleep(lab.size(10, 1))
            return resident_bytes(broker.process.pid, peak=True)


def function(lab: Lab) -> Iterator[Figure]:
    """The broker function's memory at the largest payloads, and its time from exec to a first reply."""
    payloads = {
        "a flush of 4 MiB": (os.urandom(4 * MIB - 1024), "none"),
        "a batch of 16 MiB": (os.urandom(16 * MIB), "none"),
        "127 MiB, compressed": (bytes(127 * MIB), "zstd"),
    }
    with lab.deploy(modelled=False, processes=(1, 1)) as (broker, cloud), Connection(broker.address) as wire:
        served = broker.deployment.broker_function
        topic = wire.create_topic(configs={"max.message.bytes": LARGEST_BATCH_BYTES})
        for name, (value, codec) in payloads.items():
            served.kill()
            records = batch(value, codec=codec)
            for _ in range(lab.size(5, 1)):
                offset = wire.produce(topic, records).base_offset
                # All but the offset and the leader's epoch, which the broker writes.
                assert wire.fetch(topic, offset).records[16:] == records[16:]
            (process,) = served.processes
            yield Figure("peak memory", name, resident_bytes(process.pid, peak=True) / MIB, "MiB", Target("under", 256))
        taken = []
        for _ in range(lab.size(21, 3)):
            served.kill()
            cloud.reset()
            assert wire.list_offset(topic, LATEST).error_code == 0
            taken.append(cloud.runs[0][1] * 1000)
    yield Figure("first reply, median", "the broker function", statistics.median(taken), "ms", Target("at most", 30))
