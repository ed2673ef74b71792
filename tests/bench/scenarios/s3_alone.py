"""The engine that has a bucket and nothing else."""

import time
from collections.abc import Iterator

from bench.driver import drive
from bench.lab import PEER, Lab
from bench.results import Figure, Target
from bench.scenarios.functions import lone_records

MEASURES = {"produce latency, p50": "ms", "requests": "per send to one partition", "idle requests": "a minute"}
NISSHI = (91, 2, 144)
"""What an earlier measurement of Nisshi 0.8.1 gave, for a run that has no peer."""


def s3_alone(lab: Lab) -> Iterator[Figure]:
    """One record at a time on S3 alone, and then no traffic."""
    idle_seconds = lab.size(120, 10)
    targets = [Target("under", bound, "Nisshi's, from an earlier run") for bound in NISSHI]
    for who in lab.contenders:
        # Behind the proxy, Nisshi gave this client's consumer no record in two minutes.
        work = lone_records(lab, reading="none" if who == PEER else "after")
        with lab.run(who, "s3", modelled=True) as system, drive(work, system.address) as client:
            system.s3.reset()
            produced = client.produce()
            sending = system.s3.counts.total()
            if who != PEER:
                client.consume()
            client.close()
            time.sleep(lab.size(10, 1))
            system.s3.reset()
            time.sleep(idle_seconds)
            idle_per_second = system.s3.counts.total() / idle_seconds
        # What a broker would have asked anyway is no cost of a send.
        per_send = (sending - idle_per_second * produced.seconds) / work.records
        values = (produced.p50_ms, per_send, idle_per_second * 60)
        for (measure, unit), value, target in zip(MEASURES.items(), values, targets, strict=True):
            yield Figure(measure, system.name, value, unit, None if who == PEER else target, modelled=True)
        targets = [Target("under", value, "the peer's") for value in values]
