"""Latency, rates and cost through Lambda, all modelled."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from bench.driver import RECORD_BYTES, Work, WrongResult, drive
from bench.lab import Lab
from bench.model import INVOKE_MS, MONTH_HOURS, PUT_MS, TABLE_WRITE_MS, front_dollars_a_month, request_dollars
from bench.results import Figure, Target
from support import tools
from support.upkeep import is_merged
from support.wire import Connection

SYSTEM = "wadi, lambda"
FLUSH_MS = INVOKE_MS + PUT_MS + TABLE_WRITE_MS
QUIET_PER_SECOND = 2
AT_ONCE = {"linger.ms": 0}

JAVA_REQUESTS_IN_FLIGHT = 5
JAVA_BATCH_BYTES, BATCH_HEADER_BYTES, RECORD_OVERHEAD_BYTES = 16_384, 61, 10
UPKEEP_SECONDS = 300
UPKEEP_RUNS_MAX = 5
SETTLE_MS = 10_000


def lone_records(lab: Lab, **work: object) -> Work:
    return Work(lab.size(60, 6), per_second=QUIET_PER_SECOND, producer=AT_ONCE, **work)


def quiet_record(lab: Lab) -> Iterator[Figure]:
    """One record at a time on a quiet topic, through Lambda."""
    cases = {
        "object": ("object", 2, FLUSH_MS, "invoke + PUT + write"),
        "inline": ("inline", 1, FLUSH_MS - PUT_MS, "invoke + write"),
        # Each finds that the other has written, so neither can skip its reads.
        "inline, 2 processes in turn": ("inline", 2, FLUSH_MS - PUT_MS, "invoke + write"),
    }
    for name, (storage_class, processes, floor_ms, steps) in cases.items():
        work = lone_records(lab, topic_config={"wadi.storage.class": storage_class})
        with lab.deploy(processes=(processes, processes)) as (broker, cloud), drive(work, broker.address) as client:
            cloud.reset()
            produced = client.produce()
            writes = cloud.counts["table_writes"] / work.records
            client.consume()
        target = Target("at most", 1.25 * floor_ms, f"1.25 times {steps}")
        yield Figure("produce latency, p50", name, produced.p50_ms, "ms", target, modelled=True)
        yield Figure("table writes", name, writes, "per record", modelled=True)


def waiting_consumer(lab: Lab) -> Iterator[Figure]:
    """The same records reaching a consumer that is waiting for them."""
    work = lone_records(lab, reading="beside")
    with lab.deploy() as (broker, _), drive(work, broker.address) as client:
        # The consumer's first fetch at the end of the log is a call, and a new front polls until it relies on notices.
        time.sleep(15)
        broker.invoke.reset()
        produced = client.produce()
        time.sleep(0.5)
        calls = broker.invoke.counts
        consumed = client.consume()
    yield Figure("delivery after acknowledgement, p50", SYSTEM, consumed.p50_ms - produced.p50_ms, "ms", modelled=True)
    yield Figure("invocations to fetch", SYSTEM, calls["request"] / work.records, "per record", Target("at most", 0))
    others = calls.total() - calls["request"] - calls["flush"]
    yield Figure("the front's periodic invocations", SYSTEM, others / work.records, "per record")


def java_records_per_second(address: str, records: int) -> float:
    with Connection(address) as wire:
        topic = wire.create_topic()
        command = tools.java_client(Path(__file__).parents[1] / "UntunedProducer.java")
        done = subprocess.run([*command, address, topic, str(records), str(RECORD_BYTES)], capture_output=True)
        if done.returncode != 0:
            raise WrongResult(done.stderr.decode()[-2000:])
        sent, seconds = done.stdout.split()
        if wire.values(topic) != [(b"%d" % number).ljust(RECORD_BYTES) for number in range(int(sent))]:
            raise WrongResult("the topic does not hold what Java wrote")
    return records / float(seconds)


def untuned(lab: Lab) -> Iterator[Figure]:
    """Producers on their default settings, flat out on one partition, through Lambda."""
    work, measure = Work(lab.size(200_000, 2000)), "records written"
    with lab.deploy() as (broker, _):
        with drive(work, broker.address) as client:
            rate = work.records / client.produce().seconds
            client.consume()
        yield Figure(measure, "librdkafka", rate, "a second", Target("at least", 10_000), modelled=True)

        in_batch = (JAVA_BATCH_BYTES - BATCH_HEADER_BYTES) // (RECORD_BYTES + RECORD_OVERHEAD_BYTES)
        allowed = JAVA_REQUESTS_IN_FLIGHT * in_batch / (FLUSH_MS / 1000)
        target = Target("at least", 0.8 * allowed, f"80% of five batches of {in_batch} in {FLUSH_MS:g} ms")
        rate = java_records_per_second(broker.address, lab.size(20_000, 400))
        yield Figure(measure, "Java", rate, "a second", target, modelled=True)


def steady_cost(lab: Lab) -> Iterator[Figure]:
    """A month of 1 MB/s, keyed, over 12 partitions, with one consumer group."""
    per_second = 1_000_000 // RECORD_BYTES
    work = Work(per_second * lab.size(UPKEEP_SECONDS, 3), 12, per_second, keyed=True, reading="group")
    months = work.records / per_second / (MONTH_HOURS * 3600)
    with lab.deploy(upkeep_settle_ms=SETTLE_MS) as (broker, cloud), drive(work, broker.address) as client:
        cloud.reset()
        produced = client.produce()
        client.consume()
        flushes = broker.invoke.counts["flush"]
        runs = 0
        while not is_merged(broker):
            if (runs := runs + 1) > UPKEEP_RUNS_MAX:
                raise WrongResult(f"{UPKEEP_RUNS_MAX} runs of upkeep did not merge the uploads")
            time.sleep(2 * SETTLE_MS / 1000)
            broker.deployment.upkeep_function.invoke(b"{}")
        counts, compute = cloud.counts, cloud.compute_dollars
    yield Figure("runs of upkeep", SYSTEM, runs, "to merge it all", modelled=True)
    yield Figure("flushes", SYSTEM, flushes / produced.seconds, "a second", modelled=True)
    yield Figure("table writes", SYSTEM, counts["table_writes"] / flushes, "per flush", modelled=True)
    parts = {
        "requests": request_dollars(counts) / months,
        "functions' time": compute / months,
        "the front": front_dollars_a_month(),
    }
    for part, dollars in parts.items():
        yield Figure("cost", part, dollars, "$ a month", modelled=True)
    yield Figure("cost", "in all", sum(parts.values()), "$ a month", Target("under", 100), modelled=True)
    yield Figure("produce latency, p99", SYSTEM, produced.p99_ms, "ms", Target("under", 1000), modelled=True)
