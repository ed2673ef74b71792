"""`wadi topic` and `wadi group`, checked against what librdkafka sees, and how they connect."""

import re
import time

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource

from support.admin import admin_client, answer
from support.certificates import Authority
from support.cli import Cli, mock_cluster
from support.librdkafka import consumer, produce, take
from support.tenants import new_user
from support.waiting import unique
from wadi_local import ROOT
from wadi_local.process import free_port


def test_a_topic_is_created_altered_described_and_deleted(broker):
    wadi, topic, admin = Cli(broker.address), unique(), admin_client(broker)

    wadi(
        "topic",
        "create",
        topic,
        "--partitions",
        2,
        "--config",
        "cleanup.policy=compact,delete",
        "--config=segment.ms=5",
    )
    wadi("topic", "alter", topic, "--partitions", 3, "--config", "retention.ms=-1", "--unset", "segment.ms")
    produce(broker.address, topic, [{"key": b"k", "partition": 2}])

    seen = answer(admin.describe_configs([ConfigResource("topic", topic)]))
    assert (seen["retention.ms"].value, seen["segment.ms"].is_default) == ("-1", True)
    described = wadi.json("topic", "describe", topic)
    assert [it["end_offset"] for it in described["partitions"]] == [0, 0, 1]
    settings = {it["name"]: it["value"] for it in described["configs"]}
    assert settings == {"cleanup.policy": "compact,delete", "retention.ms": "-1"}
    assert {"name": topic, "partitions": 3} in wadi.json("topic", "list")
    assert re.search(f"^{topic} +3$", wadi("topic", "list"), re.MULTILINE)
    wadi("topic", "delete", topic)
    assert topic not in admin.list_topics(timeout=60).topics


@pytest.mark.shape("embedded")
def test_a_refusal_names_its_cause_on_standard_error(broker):
    wadi, topic, missing = Cli(broker.address), unique(), unique()
    wadi("topic", "create", topic, "--partitions", 2)

    for arguments, cause in [
        (("topic", "create", topic), "already exists"),
        (("topic", "create", "a b"), "INVALID_TOPIC"),
        (("topic", "create", missing, "--config", "retention.mss=1"), "retention.mss"),
        (("topic", "create", missing, "--config", "retention.ms"), "NAME=VALUE"),
        (("topic", "alter", topic, "--partitions", 1), "cannot lose"),
        (("topic", "describe", missing), "does not exist"),
        (("topic", "delete", missing), missing),
        (("group", "describe", missing), "does not exist"),
        (("group", "delete", missing), "does not exist"),
        (("group", "reset", missing, "--to-latest"), "no offsets"),
        (("cat", "consume", missing), "does not exist"),
        (("cat", "consume", topic, "--partition", 2), "no partition 2"),
    ]:
        assert cause in wadi.refusal(*arguments), arguments
    assert missing not in wadi("topic", "list")
    nobody = f"127.0.0.1:{free_port()}"
    assert nobody in Cli(nobody).refusal("topic", "list")


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_shows_its_lag_and_is_reset_only_without_members(broker, protocol):
    wadi, topic, group, now = Cli(broker.address), unique(), unique("g"), int(time.time() * 1000)
    produce(broker.address, topic, [{"value": b"%d" % n, "timestamp": now + n} for n in range(10)])

    with consumer(broker.address, topic, group_id=group, group_protocol=protocol, enable_auto_commit=False) as client:
        client.commit(take(client, 4)[-1], asynchronous=False)
        described = wadi.json("group", "describe", group)
        assert (described["protocol"], described["lag"]) == (protocol, 6)
        assert [(it["offset"], it["end_offset"], it["member"]) for it in described["offsets"]] == [
            (4, 10, client.memberid())
        ]
        assert "members" in wadi.refusal("group", "reset", group, "--to-earliest")
        assert "NON_EMPTY_GROUP" in wadi.refusal("group", "delete", group)

    for goal, offset in [
        (["--shift-by", -1], 3),
        (["--to-earliest", "--dry-run"], 3),
        (["--to-offset", 99], 10),
        (["--to-earliest"], 0),
        (["--to-time", now + 99], 10),
        (["--to-time", now + 7, "--topic", topic, "--partition", 0], 7),
    ]:
        wadi("group", "reset", group, *goal)
        with consumer(broker.address, group_id=group) as client:
            assert client.committed([TopicPartition(topic, 0)], 60)[0].offset == offset, goal
    assert {"name": group, "state": "Empty", "members": 0, "lag": 3} in wadi.json("group", "list")
    wadi("group", "delete", group)
    assert group not in wadi("group", "list")


def test_the_commands_work_with_another_kafka_of_several_brokers():
    with mock_cluster(3) as addresses:
        wadi, lines = Cli(addresses[0]), [f'{{"id":{n}}}' for n in range(40)]

        wadi("cat", "produce", "t", "--key-field", "id", stdin="\n".join(lines))

        partitions = wadi.json("topic", "list")[0]["partitions"]
        assert len({it["partition"] for it in wadi.envelopes("t")}) == partitions > 1
        assert sorted(wadi.values("t")) == sorted(lines)


@pytest.mark.shape("embedded")
def test_every_login_works_over_tls(start_broker, issuer, tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue()
    broker = start_broker(cert=cert, key=key, authentication=True, **issuer.settings)
    user, tls = new_user(broker), ("--ca-cert", authority.cert)
    token, password = authority.write(issuer.token(user).encode()), authority.write(f"{user.password}\r\n".encode())
    Cli(broker.address, *tls, "--username", user.login, WADI_PASSWORD=user.password)("topic", "create", "secret")
    logins = [
        Cli(broker.address, *tls, "--username", user.login, "--password-file", password, "--sasl-mechanism", name)
        for name in ("SCRAM-SHA-256", "scram-sha-512")
    ]
    logins.append(Cli(broker.address, *tls, "--token-file", token))
    for sample in ("java", "librdkafka"):
        text = (ROOT / f"examples/clients/{sample}.properties").read_text().replace("#ssl.", "ssl.")
        for old, new in [("kafka.example.com:9092", broker.address), ("acme/app", user.login)]:
            text = text.replace(old, new)
        text = text.replace("change-me", user.password).replace("ca.pem", str(authority.cert))
        logins.append(Cli("", "--client-config", authority.write(text.encode("utf-16"))))

    for wadi in logins:
        assert wadi.json("topic", "list") == [{"name": "secret", "partitions": 1}], wadi.flags
    for flags, cause in [
        ((), "TLS"),
        (("--tls",), "certificate"),
        (tls, "--username"),
        ((*tls, "--username", user.login), "WADI_PASSWORD"),
        ((*tls, "--username", user.login, "--password", "wrong"), "SASL_AUTHENTICATION_FAILED"),
    ]:
        assert cause in Cli(broker.address, *flags).refusal("topic", "list"), flags


@pytest.mark.shape("embedded")
def test_a_client_certificate_logs_in(start_broker, tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue()
    broker = start_broker(cert=cert, key=key, client_ca=authority.cert, authentication=True)
    cert, key = authority.issue(new_user(broker).login)

    wadi = Cli(broker.address, "--ca-cert", authority.cert, "--client-cert", cert, "--client-key", key)

    assert wadi.json("topic", "create", "mine") == {"name": "mine", "partitions": 1}


def test_each_command_has_an_example_and_completions():
    wadi = Cli("")
    commands = ["proxy", "mirror", "completions", "cat produce", "cat consume"]
    commands += [f"topic {verb}" for verb in ("create", "list", "describe", "alter", "delete")]
    commands += [f"group {verb}" for verb in ("list", "describe", "reset", "delete")]

    for command in commands:
        assert f"wadi {command} " in wadi(*command.split(), "--help").partition("Example")[2], command
    for shell in ("bash", "zsh", "fish", "powershell"):
        assert "key-field" in wadi("completions", shell)
