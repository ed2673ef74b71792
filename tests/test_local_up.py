"""`infra/local/up` as its user meets it."""

import os
import signal
import socket
import subprocess
from contextlib import closing

import pytest

from support.brokers import LocalUp
from support.librdkafka import produce
from support.waiting import eventually
from support.wire import Connection
from wadi_local import SetupError

pytestmark = pytest.mark.shape("aws")


def is_running(pid: int) -> bool:
    state = subprocess.run(["ps", "-o", "state=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip() not in ("", "Z")


def test_it_passes_settings_on_replaces_what_dies_keeps_data_and_stops_its_children(tmp_path, log):
    settings = {"default_partitions": 3, "cluster_id": "local", "upkeep_interval_ms": 200}
    with closing(LocalUp(tmp_path, log, settings)) as up:
        up.start("--data-dir", "data")
        produce(up.address, "kept", [{"value": b"one", "partition": 2}])
        eventually(lambda: up.children()["wadi-upkeep-function"], "the schedule")
        running = up.children()
        assert len(running["wadi-broker-function"]) >= 3
        for pid in running["wadi-broker-function"] + running["wadi-lambda-front"]:
            os.kill(pid, signal.SIGKILL)
        produce(up.address, "kept", [{"value": b"two", "partition": 2}], enable_idempotence=True)

        everyone = [pid for pids in up.children().values() for pid in pids]
        up.process.send(signal.SIGINT)
        assert up.process.wait(60) == 0
        assert not any(map(is_running, everyone))
        assert [path.name for path in tmp_path.iterdir()] == ["data"]

        up.start("--data-dir", "data")
        with Connection(up.address) as wire:
            assert wire.values("kept", 2) == [b"one", b"two"]
            assert wire.metadata().cluster_id == "local"
        everyone = [pid for pids in up.children().values() for pid in pids]
        up.kill()
        eventually(lambda: not any(map(is_running, everyone)), "the children to die with their parent")


def test_it_refuses_a_port_in_use(tmp_path, log):
    up = LocalUp(tmp_path, log, {})
    with socket.create_server(("127.0.0.1", up.port)), pytest.raises(SetupError, match="choose another --port"):
        up.start()


@pytest.mark.parametrize("name", ["storage_engine", "upkeep_interval_ms"])
def test_it_refuses_a_setting_that_it_cannot_honour(tmp_path, log, name):
    with pytest.raises(SetupError, match=f"error: WADI_{name.upper()} is "):
        LocalUp(tmp_path, log, {name: "memory://"}).start()
    assert list(tmp_path.iterdir()) == []
