"""Flags, variables and `.env`, and the one sentence with which a wrong setting stops start-up."""

import socket

import pytest

from support import codes
from support.starting import ANY_PORT, assert_stops
from support.waiting import eventually, unique
from support.wire import Connection
from wadi_local.process import Process, free_port


def connect(process: Process) -> Connection:
    return Connection(f"127.0.0.1:{process.wait_for_port()}")


def auto_created_partitions(wire: Connection) -> int:
    topic = unique()
    return len(eventually(lambda: wire.metadata([topic], create=True).topics[0].partitions, "the topic"))


def test_settings_reach_clients_in_both_shapes(start_broker):
    broker = start_broker(cluster_id="my cluster", default_partitions=5, advertised_listener_url="tcp://localhost:1234")
    with Connection(broker.address) as wire:
        metadata = wire.metadata()
        assert metadata.cluster_id == "my cluster"
        assert {(node.host, node.port) for node in metadata.brokers} == {("localhost", 1234)}
        assert auto_created_partitions(wire) == 5
        assert wire.try_create_topic(unique(), partitions=-1).num_partitions == 5

    broker.restart(auto_create_topics=False)
    with Connection(broker.address) as wire:
        assert wire.metadata([unique()], create=True).topics[0].error_code == codes.UNKNOWN_TOPIC_OR_PARTITION
        assert len(wire.metadata(None).topics) == 2


@pytest.mark.shape("embedded")
class TestEmbedded:
    def test_with_no_command_it_is_a_broker_over_wadi_db(self, launch, tmp_path):
        process = launch("wadi", *ANY_PORT)
        with connect(process) as wire:
            assert auto_created_partitions(wire) == 1
        assert "wadi.db" in process.output
        assert (tmp_path / "wadi.db").exists()

    def test_the_default_address_is_loopback_9092(self, launch):
        usage = launch("wadi", "broker", "--help")
        assert usage.wait(60) == 0
        assert "[default: tcp://127.0.0.1:9092]" in usage.output

    @pytest.mark.parametrize("source", ["flags", "variables", ".env"])
    def test_every_setting_is_read_from(self, launch, tmp_path, source):
        port = free_port()
        settings = {
            "listener-url": f"tcp://127.0.0.1:{port}",
            "advertised-listener-url": "tcp://localhost:1234",
            "storage-engine": "sqlite://other.db",
            "cluster-id": "mine",
            "default-partitions": "3",
            "auto-create-topics": "false",
        }
        variables = {"WADI_" + name.upper().replace("-", "_"): value for name, value in settings.items()}
        flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
        if source == ".env":
            (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
        process = launch(
            "wadi", "broker", *(flags if source == "flags" else []), **(variables if source == "variables" else {})
        )
        assert process.wait_for_port() == port
        with connect(process) as wire:
            metadata = wire.metadata([unique()], create=True)
            assert (metadata.cluster_id, metadata.brokers[0].port) == ("mine", 1234)
            assert metadata.topics[0].error_code == codes.UNKNOWN_TOPIC_OR_PARTITION
            assert wire.try_create_topic(unique(), partitions=-1).num_partitions == 3
        assert [path.name for path in tmp_path.glob("*.db")] == ["other.db"]

    def test_memory_warns_that_it_keeps_nothing(self, start_broker):
        broker = start_broker(storage_engine="memory://")
        assert "WARN" in broker.process.output
        with Connection(broker.address) as wire:
            topic = wire.create_topic()
            wire.append(topic, b"v")
            assert wire.values(topic) == [b"v"]
        broker.restart()
        with Connection(broker.address) as wire:
            assert wire.metadata(None).topics == []

    @pytest.mark.parametrize(
        ("flag", "value", "cure"),
        [
            ("--listener-url", "localhost:9092", "tcp://HOST:PORT"),
            ("--advertised-listener-url", "tcp://localhost", "tcp://HOST:PORT"),
            ("--storage-engine", "mysql://db", "sqlite://PATH"),
            ("--storage-engine", "dynamodb://table", "bucket=BUCKET"),
            ("--default-partitions", "0", "--default-partitions"),
            ("--auto-create-topics", "perhaps", "--auto-create-topics"),
        ],
    )
    def test_a_wrong_value_is_refused(self, launch, flag, value, cure):
        assert_stops(launch("wadi", "broker", flag, value, WADI_LISTENER_URL=ANY_PORT[1]), cure)

    def test_a_file_that_is_not_a_database_is_refused_and_left_alone(self, launch, tmp_path):
        notes = tmp_path / "notes.txt"
        notes.write_text("precious\n" * 200)
        assert_stops(launch("wadi", *ANY_PORT, "--storage-engine", "sqlite://notes.txt"), "notes.txt")
        assert notes.read_text() == "precious\n" * 200


@pytest.mark.parametrize("command", [["wadi", "broker"], ["wadi-lambda-front", "--function", "f"]], ids=lambda c: c[0])
def test_a_port_in_use_is_refused(launch, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_stops(launch(*command, "--listener-url", f"tcp://127.0.0.1:{port}"), f"{port} is in use", "another port")


@pytest.mark.shape("aws")
class TestAws:
    def test_storage_init_creates_what_is_missing_and_keeps_what_is_there(self, launch, stand_ins):
        # CloudFormation gives tables names in mixed case.
        table, bucket = unique("Wadi-Table"), unique("bucket")
        env = stand_ins.environment() | {"WADI_STORAGE_ENGINE": f"dynamodb://{table}?bucket={bucket}"}
        assert_stops(launch("wadi", *ANY_PORT, **env), f"table {table}", "wadi storage init")
        assert launch("wadi", "storage", "init", **env).wait(60) == 0
        with connect(launch("wadi", *ANY_PORT, **env)) as wire:
            topic = wire.create_topic()
            wire.append(topic, b"kept")
        assert launch("wadi", "storage", "init", **env).wait(60) == 0
        with connect(launch("wadi", *ANY_PORT, **env)) as wire:
            assert wire.values(topic) == [b"kept"]

        no_bucket = env | {"WADI_STORAGE_ENGINE": f"dynamodb://{table}?bucket=absent"}
        assert_stops(launch("wadi", *ANY_PORT, **no_bucket), "bucket absent", "wadi storage init")
        wrong_key = env | {"AWS_SECRET_ACCESS_KEY": "wrong"}
        assert_stops(launch("wadi", *ANY_PORT, **wrong_key), "credentials", "AWS_SECRET_ACCESS_KEY")
        no_key = {name: value for name, value in env.items() if "ACCESS_KEY" not in name}
        assert_stops(launch("wadi", *ANY_PORT, **no_key), "credentials", "AWS_ACCESS_KEY_ID")
        unreachable = env | {"AWS_ENDPOINT_URL_DYNAMODB": f"http://127.0.0.1:{free_port()}"}
        assert_stops(launch("wadi", *ANY_PORT, **unreachable), "cannot reach", "AWS_ENDPOINT_URL_DYNAMODB")

    def test_the_front_checks_its_function_and_the_storage_behind_it(self, launch, start_broker, stand_ins):
        broker = start_broker()
        env = stand_ins.environment() | {"AWS_ENDPOINT_URL_LAMBDA": broker.deployment.lambda_url}

        def front(function="wadi-broker", **changes):
            return launch("wadi-lambda-front", *ANY_PORT, "--function", function, **(env | changes))

        assert_stops(front("absent"), "function absent", "--function")
        assert_stops(front("wadi-upkeep"), "broker function", "--function")
        assert_stops(front(WADI_DEFAULT_PARTITIONS="2"), "WADI_DEFAULT_PARTITIONS", "on the functions")
        assert_stops(front(AWS_ENDPOINT_URL_LAMBDA=f"http://127.0.0.1:{free_port()}"), "AWS_ENDPOINT_URL_LAMBDA")
        broker.client("dynamodb").delete_table(TableName=broker.name)
        broker.deployment.broker_function.kill()
        assert_stops(front(), f"table {broker.name}", "wadi storage init")
