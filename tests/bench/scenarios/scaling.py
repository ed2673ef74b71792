"""What one operation costs when there is ten times as much of something."""

import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product

from bench.lab import WADI, Lab
from bench.model import request_dollars
from bench.results import Figure, Target
from support.waiting import unique
from support.wire import LATEST, Connection

VALUE = bytes(100)
GROWERS = 4


class Cluster:
    """One topic, group and producer whose operations are measured, among `count` of one kind of thing."""

    def __init__(self, address: str, kind: str, count: int) -> None:
        self._address, self.wire = address, Connection(address)
        self._topic = self.wire.create_topic(count if kind == "partitions" else 1)
        self._grow(getattr(self, f"_add_to_{kind}"), count)
        self._group, self._producer, self._sent = unique("g"), self.wire.init_producer(), 0
        self.produce()
        self._end, self._random = self.wire.list_offset(self._topic, LATEST).offset, random.Random(1)

    def _grow(self, add: Callable[[Connection, int], object], count: int) -> None:
        def run(first: int) -> None:
            with Connection(self._address) as wire:
                for number in range(first, count, GROWERS):
                    add(wire, number)

        with ThreadPoolExecutor(GROWERS) as pool:
            list(pool.map(run, range(GROWERS)))

    def _add_to_records(self, wire: Connection, _: int) -> None:
        wire.append(self._topic, VALUE)

    def _add_to_partitions(self, wire: Connection, number: int) -> None:
        wire.append(self._topic, VALUE, partition=number)

    def _add_to_topics(self, wire: Connection, _: int) -> None:
        wire.append(wire.create_topic(), VALUE)

    def _add_to_groups(self, wire: Connection, _: int) -> None:
        assert wire.commit(unique("g"), self._topic, 0) == 0

    def _add_to_producers(self, wire: Connection, _: int) -> None:
        wire.append(self._topic, VALUE, base_sequence=0, **wire.init_producer())

    def produce(self) -> None:
        self.wire.append(self._topic, VALUE, base_sequence=self._sent, **self._producer)
        self._sent += 1

    def fetch(self) -> None:
        assert self.wire.fetch(self._topic, self._random.randrange(self._end), partition_max_bytes=1).records

    def commit(self) -> None:
        assert self.wire.commit(self._group, self._topic, self._random.randrange(2**40)) == 0

    def create(self) -> None:
        self.wire.create_topic()


OPERATIONS = (Cluster.produce, Cluster.fetch, Cluster.commit, Cluster.create)


def time_ratios(lab: Lab, kind: str, count: int) -> list[float]:
    """The two clusters take turns, so that a change in the machine's speed meets both."""
    with lab.run(WADI, "sqlite-unsynced") as one, lab.run(WADI, "sqlite-unsynced") as other:
        few, many, taken = (
            Cluster(one.address, kind, count),
            Cluster(other.address, kind, 10 * count),
            defaultdict(list),
        )
        with few.wire, many.wire:
            for _, operation, cluster in product(range(lab.size(200, 5)), OPERATIONS, (few, many)):
                started = time.perf_counter()
                operation(cluster)
                taken[cluster, operation].append(time.perf_counter() - started)
    return [statistics.median(taken[many, it]) / statistics.median(taken[few, it]) for it in OPERATIONS]


def billed_dollars(lab: Lab, kind: str, count: int) -> Iterator[float]:
    with lab.deploy(modelled=False, processes=(1, 1)) as (broker, cloud):
        cluster = Cluster(broker.address, kind, count)
        with cluster.wire:
            for operation in OPERATIONS:
                # A new process has nothing cached, whatever the size.
                broker.deployment.broker_function.kill()
                cloud.reset()
                for _ in range(lab.size(48, 3)):
                    operation(cluster)
                yield request_dollars(cloud.counts)


def bill_ratios(lab: Lab, kind: str, count: int) -> list[float]:
    few, many = (list(billed_dollars(lab, kind, size)) for size in (count, 10 * count))
    return [after / before for before, after in zip(few, many, strict=True)]


def scaling(lab: Lab) -> Iterator[Figure]:
    """Ten times the records, partitions, topics, groups or producers."""
    costs = (("time on SQLite", time_ratios, lab.size(1000, 2)), ("bill on Lambda", bill_ratios, lab.size(100, 2)))
    for (cost, ratios, count), kind in product(costs, ("records", "partitions", "topics", "groups", "producers")):
        for operation, ratio in zip(OPERATIONS, ratios(lab, kind, count), strict=True):
            what = f"{cost}, {count:,} to {10 * count:,} {kind}"
            yield Figure(what, operation.__name__, ratio, "times", Target("at most", 1.3))
