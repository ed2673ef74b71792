"""`wadi erase`, as an operator runs it beside a broker."""

import json
import subprocess

from support.brokers import Broker, as_variables
from wadi_local import install

PERSON = "ann.erased@example.com"
# Upkeep stays out of the way, so that the person is still in every place when the erasure starts.
SLOW = {"upkeep_settle_ms": 3_600_000}


def start_erasing(broker: Broker, *arguments: str, **settings: object) -> subprocess.Popen:
    """With the broker's own settings, but for a short settling time."""
    env = broker.operator_environment() | as_variables(broker.settings | {"upkeep_settle_ms": 1500} | settings)
    command = [install.binary("wadi"), "erase", *arguments, "--json"]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def try_erase(broker: Broker, *arguments: str, **settings: object) -> tuple[int, str, str]:
    with start_erasing(broker, *arguments, **settings) as process:
        out, err = process.communicate()
    assert PERSON not in out + err
    return process.returncode, out, err


def erase(broker: Broker, *arguments: str) -> dict[tuple[str, str], int]:
    """How many records went, or would, from each topic and place that had any."""
    status, out, err = try_erase(broker, *arguments)
    assert status == 0 and json.loads(out)["complete"], err
    counts = {(it["topic"], it["place"]): it.get("erased", it.get("would_erase")) for it in json.loads(out)["places"]}
    return {place: count for place, count in counts.items() if count}


def refusal(broker: Broker, *arguments: str, **settings: object) -> str:
    status, _, err = try_erase(broker, *arguments, **settings)
    assert status == 1, err
    return err
