"""Many writers at once on one partition. The clients are raw, since a library would hide errors by retrying."""

import json
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from bench.driver import RECORD_BYTES, WrongResult
from bench.lab import Lab
from bench.results import Figure, Target
from support.brokers import AwsBroker
from support.fleet import Front
from support.metering import TABLE_WRITES
from support.proxy import dynamodb_operation
from support.web import Web
from support.wire import Connection, batch

COMMITS = "commits"

Write = Callable[[int, bytes], bool]
"""Whether this writer's record was acknowledged."""


def over_kafka(broker: AwsBroker, topic: str) -> Write:
    addresses = (broker.address, Front(broker).address)

    def write(writer: int, value: bytes) -> bool:
        with Connection(addresses[writer % 2]) as wire:
            return wire.produce(topic, batch(value)).error_code == 0

    return write


def over_http(broker: AwsBroker, topic: str) -> Write:
    return lambda _, value: Web(broker).post(topic, value).status == 200


def note_writes(broker: AwsBroker) -> list[str]:
    """Grows by one for each write to the table: what it was for."""
    writes, intercept = [], broker.dynamodb.intercept

    def note(request, forward):
        response = intercept(request, forward)
        if dynamodb_operation(request) in TABLE_WRITES:
            asked = json.loads(request.body)
            partition_key = (asked.get("Item") or asked["Key"])["pk"]["S"]
            if "/log/" in partition_key:
                writes.append(COMMITS if response and response.status == 200 else "lost tries")
            else:
                writes.append("index pages" if "/spilled/" in partition_key else "other writes")
        return response

    broker.dynamodb.intercept = note
    return writes


def all_at_once(write: Write, writers: int, records_each: int) -> dict[bytes, bool]:
    outcomes, line = {}, threading.Barrier(writers)

    def run(writer: int) -> None:
        line.wait()
        for number in range(records_each):
            value = (b"%d:%d" % (writer, number)).ljust(RECORD_BYTES)
            outcomes[value] = False
            # `Web` asserts that an answer is one of Wadi's, which Lambda's own errors are not.
            with suppress(OSError, AssertionError):
                outcomes[value] = write(writer, value)

    with ThreadPoolExecutor(writers) as pool:
        list(pool.map(run, range(writers)))
    return outcomes


def burst(lab: Lab) -> Iterator[Figure]:
    """From idle to 200 writers on one partition: over Kafka through two fronts, and over HTTP."""
    writers = lab.size(200, 10)
    for name, connect in (("Kafka, two fronts", over_kafka), ("HTTP", over_http)):
        with lab.deploy(processes=(0, writers)) as (broker, cloud), Connection(broker.address) as wire:
            topic = wire.create_topic()
            write, noted = connect(broker, topic), note_writes(broker)
            cloud.reset()
            started = time.monotonic()
            outcomes = all_at_once(write, writers, records_each=3)
            seconds = time.monotonic() - started
            writes, units = Counter(noted.copy()), cloud.counts["write_units"]
            stored = wire.values(topic)
        acknowledged = {value for value, succeeded in outcomes.items() if succeeded}
        if len(set(stored)) != len(stored) or not acknowledged <= set(stored) <= outcomes.keys():
            raise WrongResult(f"the topic does not hold what was acknowledged over {name}")
        errors = len(outcomes) - len(acknowledged)
        yield Figure("errors", name, errors, f"of {len(outcomes)} requests", Target("at most", 0), modelled=True)
        per_commit = writes.total() / writes[COMMITS]
        yield Figure("table writes", name, per_commit, "per commit", Target("under", 3), modelled=True)
        for kind in sorted(writes.keys() - {COMMITS}):
            yield Figure(kind, name, writes[kind] / writes[COMMITS], "per commit", modelled=True)
        yield Figure("write units, of 1 KB", name, units / writes[COMMITS], "per commit", modelled=True)
        yield Figure("time to take all", name, seconds, "s", modelled=True)
