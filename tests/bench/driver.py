"""Builds and runs driver.c, the benchmark's client. Python's own cost for each record would be what is measured."""

import json
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from confluent_kafka.admin import AdminClient, NewTopic

from support.admin import answer
from support.waiting import unique
from wadi_local import install

LIBRDKAFKA = "librdkafka=2.14.1"
RECORD_BYTES = 1000
# By default a consumer whose queue is full stops fetching for a second, and that would be its speed.
CONSUMER = {"auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 1}

Settings = Mapping[str, object]


class WrongResult(Exception):
    """A broker refused records, or gave back other than what was written. Its figures mean nothing."""


@dataclass(frozen=True)
class Work:
    records: int
    partitions: int = 1
    per_second: int = 0
    """0 is as fast as they are taken."""
    keyed: bool = False
    reading: Literal["none", "after", "beside", "group"] = "after"
    producer: Settings = field(default_factory=dict)
    topic_config: Mapping[str, str] = field(default_factory=dict)

    @property
    def megabytes(self) -> float:
        return self.records * RECORD_BYTES / 1e6


@dataclass(frozen=True)
class Times:
    seconds: float
    p50_ms: float
    p99_ms: float


def program() -> Path:
    prefix, source = install.conda_environment("librdkafka-client", LIBRDKAFKA), Path(__file__).with_name("driver.c")

    def build(folder: Path) -> None:
        libraries = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lrdkafka", "-pthread"]
        compiler = install.system_program("cc", "gcc")
        install.run(compiler, "-O2", "-Wall", "-o", folder / "driver", source, *libraries)

    return install.cached("bench-driver", f"{prefix}{source.read_text()}", build) / "driver"


class Driver:
    """A warm client. Call `produce`, and then `consume` if the work reads."""

    def __init__(self, process: subprocess.Popen, topic: str) -> None:
        self._process, self.topic, self.pid = process, topic, process.pid
        self._report()

    def _report(self) -> dict:
        if not (line := self._process.stdout.readline()):
            raise WrongResult(f"the client gave up, with status {self._process.wait()}")
        return json.loads(line)

    def _phase(self, faults_of: Callable[[dict], dict[str, int]]) -> Times:
        self._process.stdin.write(b"\n")
        report = self._report()
        if faults := [f"{count} {kind}" for kind, count in faults_of(report).items() if count]:
            raise WrongResult(f"records: {', '.join(faults)}")
        return Times(**report)

    def produce(self) -> Times:
        return self._phase(lambda report: {"refused": report.pop("refused")})

    def consume(self) -> Times:
        """Its latencies are from each record's send."""
        return self._phase(lambda report: report.pop("faults"))

    def close(self) -> None:
        """Its connections go, and its topic stays until the end of the block."""
        self._process.kill()
        self._process.wait()


@contextmanager
def start(work: Work, topic: str, connection: Settings) -> Iterator[Driver]:
    consumer = CONSUMER | {"group.id": topic, "enable.auto.commit": str(work.reading == "group").lower()}
    # A first fetch may name only partitions that are empty.
    consumer |= {"fetch.wait.max.ms": 10} if work.reading == "after" else {}
    command = [program(), topic, work.partitions, work.records, RECORD_BYTES, work.per_second, int(work.keyed)]
    command += [work.reading, *(f"p:{name}={value}" for name, value in {**work.producer, **connection}.items())]
    command += [f"c:{name}={value}" for name, value in {**consumer, **connection}.items()]
    with subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Driver(process, topic)
        finally:
            process.kill()


@contextmanager
def drive(work: Work, address: str, settings: Settings | None = None) -> Iterator[Driver]:
    """On a topic of its own, which is deleted afterwards. `settings` are for every client, such as a login."""
    connection, topic = {"bootstrap.servers": address, **(settings or {})}, unique("bench")
    admin = AdminClient(connection)
    answer(admin.create_topics([NewTopic(topic, work.partitions, config=dict(work.topic_config))]))
    try:
        with start(work, topic, connection) as driver:
            yield driver
    finally:
        answer(admin.delete_topics([topic]))
