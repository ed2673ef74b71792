"""Throughput and latency, of any broker."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from bench import limits
from bench.driver import Times, Work, drive
from bench.lab import PEER, WADI, Lab, System
from bench.model import request_dollars, s3_counts, storage_requests
from bench.results import Figure, Target
from support.processes import cpu_seconds, resident_bytes

PARTITIONS = 6
PACED_PER_SECOND = 1000
TUNED = {"linger.ms": 20, "sticky.partitioning.linger.ms": 10}
PRODUCE, CONSUME, IDEMPOTENT = "produce throughput", "consume throughput", "produce throughput, idempotent"


def latencies(system: str, what: str, times: Times, modelled: bool = False) -> Iterator[Figure]:
    yield Figure(f"{what} latency, p50", system, times.p50_ms, "ms", modelled=modelled)
    yield Figure(f"{what} latency, p99", system, times.p99_ms, "ms", modelled=modelled)


def flat_out(system: System, work: Work) -> list[Figure]:
    figures, pid, is_read = [], system.pid, work.reading != "none"
    with drive(work, system.address, system.settings) as client:
        for measure, phase in [(PRODUCE, client.produce), *[(CONSUME, client.consume)] * is_read]:
            watched = {"client": client.pid} | ({"broker": pid} if pid else {})
            before = {whose: cpu_seconds(each) for whose, each in watched.items()}
            times, verb = phase(), measure.split()[0]
            figures.append(Figure(measure, system.name, work.megabytes / times.seconds, "MB/s"))
            for whose, each in watched.items():
                used = (cpu_seconds(each) - before[whose]) / work.records * 1e6
                figures.append(Figure(f"{whose}'s CPU to {verb}", system.name, used, "s per million records"))
        if pid:
            figures.append(Figure("peak memory", system.name, resident_bytes(pid, peak=True) / 1e6, "MB"))
    # Such a producer has at most five requests in flight.
    work = replace(work, producer={**work.producer, "enable.idempotence": "true"})
    with drive(work, system.address, system.settings) as client:
        figures.append(Figure(IDEMPOTENT, system.name, work.megabytes / client.produce().seconds, "MB/s"))
        if is_read:
            client.consume()
    return figures


def throughput(lab: Lab) -> Iterator[Figure]:
    """1 KB records written as fast as they are taken, and then read."""
    work = Work(lab.size(500_000, 2000), PARTITIONS, producer=TUNED)
    client_limit = limits.client_mb_per_second(work)
    yield Figure("limit", "librdkafka's mock", client_limit, "MB/s")
    if lab.given:
        yield from flat_out(lab.given, work)
        return
    for engine in lab.engines:
        store_limit = limits.store_mb_per_second(lab, engine, work.megabytes)
        yield Figure("limit", f"bare {engine}", store_limit, "MB/s")
        by_limit = Target("at least", 0.8 * min(client_limit, store_limit), "80% of the limit")
        targets = dict.fromkeys((PRODUCE, CONSUME, IDEMPOTENT), by_limit)
        for who in lab.contenders:
            with lab.run(who, engine) as system:
                # Nisshi had not read 100 MB back from PostgreSQL after four minutes.
                is_too_slow = (who, engine) == (PEER, "postgres")
                figures = flat_out(system, replace(work, reading="none") if is_too_slow else work)
            for figure in figures:
                if who == PEER and figure.measure in targets and 3 * figure.value < by_limit.bound:
                    targets[figure.measure] = Target("at least", 3 * figure.value, "3 times the peer's")
                yield replace(figure, target=targets.get(figure.measure)) if who == WADI else figure


def bill(system: str, counts: Counter, records: int, compute_dollars: float = 0) -> Iterator[Figure]:
    millions = records / 1e6
    yield Figure("storage requests", system, storage_requests(counts) / millions, "per million records", modelled=True)
    dollars = (request_dollars(counts) + compute_dollars) / millions
    yield Figure("cost", system, dollars, "$ per million records", modelled=True)


def steadily(system: System, work: Work) -> Iterator[Figure]:
    with drive(work, system.address, system.settings) as client:
        if system.s3:
            system.s3.reset()
        produced, consumed = client.produce(), client.consume()
        counts = system.s3 and s3_counts(system.s3.counts)
    yield from latencies(system.name, "produce", produced, bool(system.s3))
    yield from latencies(system.name, "end-to-end", consumed, bool(system.s3))
    if system.s3:
        yield from bill(system.name, counts, work.records)


def paced(lab: Lab) -> Iterator[Figure]:
    """1,000 records a second with a consumer beside: latency, requests and dollars."""
    records = PACED_PER_SECOND * lab.size(30, 1)
    work = Work(records, PARTITIONS, PACED_PER_SECOND, reading="beside", producer={"enable.idempotence": "true"})
    if lab.given:
        yield from steadily(lab.given, work)
        return
    for engine in lab.engines:
        for who in lab.contenders:
            with lab.run(who, engine, modelled=True) as system:
                yield from steadily(system, work)
    with lab.deploy() as (broker, cloud), drive(work, broker.address) as client:
        cloud.reset()
        produced, consumed, name = client.produce(), client.consume(), "wadi, lambda"
        yield from latencies(name, "produce", produced, modelled=True)
        yield from latencies(name, "end-to-end", consumed, modelled=True)
        yield from bill(name, cloud.counts, work.records, cloud.compute_dollars)
