"""Cuts the suite into runs of the test runner, and carries one out."""

import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from librdkafka_suite import source
from librdkafka_suite.output import Outcome, judge
from wadi_local.process import Process, clean_environment

# The newest release for which the suite still tests the old message formats.
KAFKA_VERSION = "3.9.0"
SETTINGS = """
# Many jobs share a few cores. This is the suite's own allowance for a slow machine.
test.timeout.multiplier=3
test.topic.random=true
"""
JOB_SECONDS_MAX = 900
# These run one sub-test a process: they are long, or one failure would hide the sub-tests after it.
SPLIT = {"0026", "0045", "0081", "0089", "0102", "0113", "0137"}
# The longest sub-tests are cut further, by the words with which they announce each variation.
VARIATIONS = {
    "t_max_poll_interval_exceeded": [f"exceeded:2256: variation {index}" for index in (1, 2, 3)],
    "u_multiple_subscription_changes": [f"subscription_variation: {index}" for index in (0, 1, 2)],
}


@dataclass(frozen=True)
class Job:
    number: str
    auto_create_topics: bool
    mains: frozenset[str]
    sub_tests: frozenset[str]
    only: str = ""
    variation: str = ""

    @property
    def name(self) -> str:
        scenario = "" if self.auto_create_topics else "noautocreate"
        return "-".join(filter(None, [self.number, scenario, self.only, self.variation[-1:]]))


def jobs_of(runner: Path, number: str) -> Iterator[Job]:
    every = source.mains(runner.parent, number)
    assert every, f"no test has the number {number}"
    for auto_create in sorted({main.auto_create_topics for main in every}):
        mains = [main for main in every if main.auto_create_topics == auto_create]
        names = frozenset(main.name for main in mains)
        sub_tests = frozenset(name for main in mains for name in main.sub_tests)
        if number in SPLIT:
            for name in sorted(sub_tests):
                for variation in VARIATIONS.get(name, [""]):
                    yield Job(number, auto_create, names, frozenset([name]), name, variation)
        else:
            yield Job(number, auto_create, names, sub_tests)


def prepare(folder: Path) -> None:
    """Makes the folder in which jobs run, with the one tool that they expect from a Kafka distribution."""
    script = folder / "bin/kafka-topics.sh"
    script.parent.mkdir(parents=True)
    command = shlex.join([sys.executable, str(Path(__file__).with_name("kafka_topics.py"))])
    script.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    script.chmod(0o755)


def run(runner: Path, job: Job, address: str, protocol: str, folder: Path) -> Outcome:
    """Leaves the output in the folder, under the job's name."""
    settings = folder / f"{job.name}.conf"
    settings.write_text(f"bootstrap.servers={address}\n{SETTINGS}")
    env = {"PATH": clean_environment()["PATH"]} | {
        "TESTS": job.number,
        "TEST_SCENARIO": "default" if job.auto_create_topics else "noautocreate",
        "TEST_KAFKA_VERSION": KAFKA_VERSION,
        "TEST_CONSUMER_GROUP_PROTOCOL": protocol,
        "RDKAFKA_TEST_CONF": str(settings),
        "KAFKA_PATH": str(folder),
        "BROKERS": address,
    }
    if job.only:
        env["SUBTESTS"] = job.variation or f"{job.only}:"
    log, started = folder / f"{job.name}.log", time.monotonic()
    with log.open("w", buffering=1) as lines:

        def write(line: str) -> None:
            print(line.removeprefix(f"[{job.number}] "), file=lines)

        # Not -Q: quick mode leaves sub-tests out in silence, and for some tests that is all of them.
        process = Process(job.number, [runner, "-p1", "-L"], env, folder, write)
        with suppress(subprocess.TimeoutExpired):
            process.wait(JOB_SECONDS_MAX)
        process.kill()
        print(f"took {time.monotonic() - started:.0f} s", file=lines)
    return judge(log.read_text(), process.wait(), job.mains, job.sub_tests)
