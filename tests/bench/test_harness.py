"""The benchmark runs, and it notices a broker that gives back other than what was written. No speed is judged here."""

import json
import os
import subprocess

import pytest
from confluent_kafka import TopicPartition

from bench.driver import Work, WrongResult, drive
from bench.results import Figure, Target
from bench.scenarios import SCENARIOS
from support.admin import admin_client, answer
from support.wire import Connection
from wadi_local import ROOT, install

pytestmark = pytest.mark.shape("embedded")


def run(folder, *arguments: object) -> list[dict]:
    env = os.environ | {"WADI_TEST_BIN_DIR": str(install.binary("wadi").parent)}
    subprocess.run([ROOT / "tests/bench/run", "--tiny", "--output", folder, *map(str, arguments)], env=env, check=True)
    return json.loads((folder / "results.json").read_text())["figures"]


def test_it_measures_wadi_and_a_peer_in_turn(tmp_path):
    """Wadi plays the peer: it takes Nisshi's flags."""
    figures = run(tmp_path, "throughput", "--engine", "sqlite-unsynced", "--peer", install.binary("wadi"), "--no-plots")

    limit = min(it["value"] for it in figures if it["measure"] == "limit")
    for measure in ("produce throughput", "consume throughput"):
        peer, wadi = (it for it in figures if it["measure"] == measure)
        assert (peer["system"], wadi["system"]) == ("peer, sqlite-unsynced", "wadi, sqlite-unsynced")
        assert wadi["target"]["bound"] == min(3 * peer["value"], 0.8 * limit) > 0
        assert wadi["verdict"] == ("met" if wadi["value"] >= wadi["target"]["bound"] else "MISSED")


def test_it_measures_any_address_and_leaves_no_topic_there(start_broker, tmp_path):
    broker = start_broker()

    figures = run(tmp_path, "paced", "--address", broker.address, "--no-plots")

    p50, p99, *end_to_end = (it["value"] for it in figures)
    assert 0 < p50 <= p99 and len(end_to_end) == 2
    with Connection(broker.address) as wire:
        assert wire.metadata(None).topics == []


@pytest.mark.parametrize("fault", ["1 duplicated", "1 altered", "6 lost"])
def test_the_checker_fails_a_log_that_was_tampered_with(broker, fault):
    with drive(Work(records=20), broker.address) as client, Connection(broker.address) as wire:
        client.produce()
        value, admin = wire.values(client.topic)[-1], admin_client(broker)
        if "lost" in fault:
            # The first four records are the warm-up, which has been read.
            answer(admin.delete_records([TopicPartition(client.topic, 0, 10)]))
        else:
            wire.append(client.topic, value[:-1] + bytes([value[-1] ^ ("altered" in fault)]))

        with pytest.raises(WrongResult, match=f"^records: {fault}$"):
            client.consume()


def test_a_target_without_its_peer_is_not_a_pass():
    targets = [Target("under", 2), Target("at most", 2), Target("at least", 3), Target("under", None), None]

    verdicts = [Figure("measure", "system", 2, "unit", target).verdict for target in targets]

    assert verdicts == ["MISSED", "met", "MISSED", "NOT JUDGED", None]


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_every_scenario_runs_and_is_plotted(tmp_path):
    figures = run(tmp_path, "--peer", install.binary("wadi"))

    assert {it["scenario"] for it in figures if it["verdict"]} == SCENARIOS.keys() - {"paced"}
    assert {file.stem for file in tmp_path.glob("*.svg")} == SCENARIOS.keys()
