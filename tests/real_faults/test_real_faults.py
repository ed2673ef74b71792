"""Clients get only errors that they retry, nothing acknowledged is lost or doubled, and service resumes unaided.

A killed front is in test_losing_a_front.py and test_chaos.py, and a killed `wadi broker` in test_durability.py.
"""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack

import pytest

from real_faults.faults import filled, paused, signal_family, small_disk
from real_faults.load import Load
from support.brokers import AwsBroker, Broker, EmbeddedBroker
from support.engines import Bucket, PostgresDatabase, Sqlite
from support.fleet import Fleet
from support.tenants import wadi
from support.waiting import eventually
from wadi_local.postgres import run_postgres
from wadi_local.stand_ins import run_stand_ins

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

PAUSE_SECONDS = 30
"""Longer than a function's time-out, a produce's, and all the tries of one storage request."""
DOWN_SECONDS = 10
BUSY_UPKEEP = {"upkeep_settle_ms": 10_000, "upkeep_interval_ms": 4000}


@pytest.fixture
def stack() -> Iterator[ExitStack]:
    with ExitStack() as started:
        yield started


def start(stack: ExitStack, broker: Broker) -> Broker:
    broker.start()
    stack.callback(broker.close)
    return broker


def pause_and_kill(broker: Broker, server) -> None:
    with Load(broker.address) as load:
        load.wait_for_service()

        with paused(server.process):
            time.sleep(PAUSE_SECONDS)
            load.wait_for_refusal()
        load.wait_for_service()

        signal_family(server.process, signal.SIGKILL)
        server.process.wait()
        time.sleep(DOWN_SECONDS)
        load.wait_for_refusal()
        server.start()
        load.wait_for_service()

        load.finish_and_check()
    wadi(broker, "storage", "check")


@pytest.mark.shape("aws")
@pytest.mark.parametrize("service", ["s3", "dynamodb"])
def test_a_service_behind_the_functions_is_paused_and_killed(stack, tmp_path, log, service):
    stand_ins = stack.enter_context(run_stand_ins(tmp_path, log, durable=True))

    pause_and_kill(start(stack, AwsBroker(tmp_path, log, BUSY_UPKEEP, stand_ins)), stand_ins.servers[service])


@pytest.mark.shape("s3")
def test_the_bucket_of_the_s3_engine_is_paused_and_killed(stack, tmp_path, log):
    stand_ins = stack.enter_context(run_stand_ins(tmp_path, log))
    broker = start(stack, EmbeddedBroker(tmp_path, log, BUSY_UPKEEP, Bucket(stand_ins)))

    pause_and_kill(broker, stand_ins.servers["s3"])


@pytest.mark.shape("postgres")
def test_postgresql_is_paused_and_killed(stack, tmp_path, log):
    server = stack.enter_context(run_postgres(log))

    pause_and_kill(start(stack, EmbeddedBroker(tmp_path, log, BUSY_UPKEEP, PostgresDatabase(server))), server)


@pytest.mark.shape("aws")
def test_functions_are_paused_and_killed_in_the_middle_of_calls(start_broker):
    broker = start_broker(**BUSY_UPKEEP)
    functions = (broker.deployment.broker_function, broker.deployment.upkeep_function)

    def signal_all(number: signal.Signals) -> None:
        for function in functions:
            for process in function.processes:
                process.send(number)

    with Load(broker.address) as load:
        load.wait_for_service()

        # The host wakes a process for each call, so they are stopped again and again. They go on after the front has
        # given their calls up, and before their own time-out.
        refused, ends = load.refusals(), time.monotonic() + 15
        while time.monotonic() < ends or load.refusals() == refused:
            signal_all(signal.SIGSTOP)
            time.sleep(0.002)
        signal_all(signal.SIGCONT)
        load.wait_for_service()

        for _ in range(10):
            time.sleep(1)
            signal_all(signal.SIGKILL)
        load.wait_for_service()

        load.finish_and_check()
    wadi(broker, "storage", "check")


@pytest.mark.shape("aws")
def test_clients_leave_a_paused_front_and_its_stale_requests_do_no_harm(start_broker):
    with Fleet(start_broker(**BUSY_UPKEEP)) as fleet:
        # Clients that name no zone are shared out by a hash, so each front is paused in turn.
        fronts = fleet.add(), fleet.add()
        fleet.wait_for(*fronts)
        with Load(*(front.address for front in fronts)) as load:
            load.wait_for_service()

            for front in fronts:
                with ExitStack() as waking:
                    with paused(front.process):
                        load.wait_for_service(probes=False)
                        # Before KIP-890, which librdkafka lacks, a stale EndTxn ends whatever transaction is open.
                        waking.enter_context(load.between_transactions)
                    fleet.wait_for(*fronts)
                    time.sleep(DOWN_SECONDS)
                load.wait_for_service()

            load.finish_and_check()


@pytest.mark.shape("embedded")
def test_sqlites_disk_fills_up_and_reads_go_on(stack, tmp_path, log):
    disk = tmp_path / "disk"
    broker = EmbeddedBroker(tmp_path, log, BUSY_UPKEEP, Sqlite(disk / "wadi.db"))
    broker.launcher = small_disk(disk, mebibytes=128)
    with Load(start(stack, broker).address, padding_bytes=10_000) as load:
        load.wait_for_service()

        for _ in range(2):
            with filled(broker.process, disk):
                load.wait_for_refusal()
                time.sleep(DOWN_SECONDS)
                eventually(lambda: "disk is full" in broker.process.output, "the log to name the cause")
            load.wait_for_service()

        load.finish_and_check()
    assert [load.refusals(question) for question in ("fetch", "list offsets", "metadata")] == [0, 0, 0]
