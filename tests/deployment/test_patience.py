"""Each client outwaits a wake with the settings that are read from the deployment guide."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support import tools
from wadi_deploy import clients
from wadi_local import ROOT

from .owner import DOMAIN, PRIVATE

DRIVERS = Path(__file__).with_name("clients")


def documented(client: str) -> list[str]:
    """The NAME=VALUE pairs in the client's row."""
    (settings,) = re.findall(rf"^\| {client}\b[^|]*\|([^|]*)\|", (ROOT / "docs/deployment.md").read_text(), re.M)
    return re.findall(r"`([\w.]+=\w+)`", settings)


def test_the_script_writes_the_documented_settings():
    for client, written in (("librdkafka", clients.LIBRDKAFKA_PATIENCE), ("Java", clients.JAVA_PATIENCE)):
        assert documented(client) == [f"{name}={value}" for name, value in written.items()]


@pytest.mark.long
@pytest.mark.shape("aws")
@pytest.mark.timeout(900)
def test_every_client_outwaits_a_slow_wake(owner):
    python = [sys.executable, DRIVERS / "producer.py"]
    producers = {
        "librdkafka": [*python, "confluent-kafka"],
        "kafka-python": [*python, "kafka-python"],
        "aiokafka": [*python, "aiokafka"],
        "Java": tools.java_client(DRIVERS / "PatientProducer.java"),
        "kafkajs": tools.kafkajs_client(DRIVERS / "producer.js"),
        "sarama": [tools.go_program(DRIVERS / "sarama")],
    }
    owner.deploy("--domain", DOMAIN, *PRIVATE, "--set", "Authentication=false", "--set", "Certificate=none")
    owner.let_the_front_sleep()
    owner.account.ecs.start_seconds = 90
    address, values = owner.main.outputs["BootstrapServers"], [str(n) for n in range(100)]

    def produce(client: str) -> str:
        return owner.run(*producers[client], address, client, *documented(client), stdin="\n".join(values))

    with ThreadPoolExecutor(len(producers)) as pool:
        list(pool.map(produce, producers))

    for client in producers:
        assert owner.read(client) == values, client
