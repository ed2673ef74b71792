"""Reading and changing the settings of topics and of the broker."""

import re
from pathlib import Path

import pytest
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic
from kafka.protocol.admin import DescribeConfigsRequest

from support import codes
from support.admin import BROKER_ID, admin_client, answer, refusal
from support.waiting import unique
from support.wire import Record, batch

TOPIC, THIS_BROKER, DEFAULT = 1, 2, 5
TOPICS_PAGE = Path(__file__).parent.parent / "docs" / "topics.md"


def describe(admin, kind, name):
    return answer(admin.describe_configs([ConfigResource(kind, name)]))


def overrides(admin, topic):
    return {name: entry.value for name, entry in describe(admin, "topic", topic).items() if not entry.is_default}


def edit(admin, kind, name, *edits, **options):
    entries = [ConfigEntry(key, value, incremental_operation=AlterConfigOpType[how]) for how, key, value in edits]
    return admin.incremental_alter_configs([ConfigResource(kind, name, incremental_configs=entries)], **options)


def describe_raw(wire, resource_type, name, keys=None, version=4, **fields):
    asked = DescribeConfigsRequest.DescribeConfigsResource(
        resource_type=resource_type, resource_name=name, configuration_keys=keys
    )
    (result,) = wire.call(DescribeConfigsRequest(version=version, resources=[asked], **fields)).results
    return result


def test_settings_read_back_with_their_defaults_sources_and_synonyms(broker, wire):
    admin = admin_client(broker)

    configs = describe(admin, "topic", wire.create_topic(configs={"cleanup.policy": "compact"}))

    shown = [(configs[name].value, configs[name].source) for name in ("cleanup.policy", "retention.ms")]
    assert shown == [("compact", TOPIC), ("604800000", DEFAULT)]
    assert configs["min.insync.replicas"].value == "1"
    synonyms = configs["cleanup.policy"].synonyms
    assert {name: each.value for name, each in synonyms.items()} == {
        "cleanup.policy": "compact",
        "log.cleanup.policy": "delete",
    }


def test_every_version_describes_the_keys_asked_for(wire):
    topic = wire.create_topic(configs={"retention.ms": 5})
    for version in range(5):
        policy, retention = describe_raw(wire, 2, topic, ["retention.ms", "cleanup.policy", "other"], version).configs
        assert (policy.value, retention.value) == ("delete", "5")
        if version == 0:
            assert (policy.is_default, retention.is_default) == (True, False)
        if version >= 3:
            assert (policy.config_type, retention.config_type) == (7, 5)


def test_resources_that_do_not_exist_get_kafkas_errors(broker, wire):
    admin, invalid = admin_client(broker), codes.INVALID_REQUEST
    unknown = codes.UNKNOWN_TOPIC_OR_PARTITION

    for kind, name, code in [
        (2, unique(), unknown),
        (2, "a b", codes.INVALID_TOPIC_EXCEPTION),
        (4, "7", invalid),
        (32, "group", invalid),
    ]:
        assert describe_raw(wire, kind, name).error_code == code
    assert refusal(edit(admin, "topic", unique(), ("SET", "retention.ms", "1"))).code() == unknown


def test_the_settings_of_streams_and_connect_are_accepted(broker):
    admin, topic = admin_client(broker), unique()
    wanted = {
        "cleanup.policy": "compact,delete",
        "segment.bytes": "52428800",
        "retention.ms": "-1",
        "min.compaction.lag.ms": "86400000",
        "message.timestamp.type": "CreateTime",
    }

    answer(admin.create_topics([NewTopic(topic, 1, 3, config=wanted)]))

    assert overrides(admin, topic) == wanted


def test_each_incremental_operation(broker, wire):
    admin, topic = admin_client(broker), wire.create_topic(configs={"segment.ms": 10})
    for change, expected in [
        (("APPEND", "cleanup.policy", "compact"), "delete,compact"),
        (("APPEND", "cleanup.policy", "compact,delete"), "delete,compact"),
        (("SUBTRACT", "cleanup.policy", "delete"), "compact"),
        (("SET", "cleanup.policy", "delete"), "delete"),
        (("DELETE", "cleanup.policy", None), None),
    ]:
        answer(edit(admin, "topic", topic, change))
        now = overrides(admin, topic)
        assert (now.get("cleanup.policy"), now["segment.ms"]) == (expected, "10")


def test_a_refused_or_validated_change_leaves_every_setting_alone(broker, wire):
    admin, topic = admin_client(broker), wire.create_topic(configs={"max.compaction.lag.ms": 10})
    good = ("SET", "retention.ms", "1")

    answer(edit(admin, "topic", topic, good, validate_only=True))
    for bad in [
        ("SET", "no.such.setting", "1"),
        ("SET", "retention.bytes", "many"),
        ("SET", "max.message.bytes", "100000000"),
        ("SET", "min.compaction.lag.ms", "11"),
        ("APPEND", "segment.ms", "1"),
    ]:
        error = refusal(edit(admin, "topic", topic, good, bad))
        assert (error.name(), bad[1] in error.str()) == ("INVALID_CONFIG", True)

    assert overrides(admin, topic) == {"max.compaction.lag.ms": "10"}


@pytest.mark.filterwarnings("ignore:alter_configs has been deprecated")
def test_the_older_call_replaces_all_settings(broker, wire):
    admin, topic = admin_client(broker), wire.create_topic(configs={"retention.ms": 5})

    answer(admin.alter_configs([ConfigResource("topic", topic, set_config={"flush.ms": "7"})]))

    assert overrides(admin, topic) == {"flush.ms": "7"}


def test_a_change_holds_for_the_very_next_write(broker, wire):
    admin, topic = admin_client(broker), wire.create_topic(configs={"max.message.bytes": 1000})
    large = b"x" * 2000
    assert wire.produce(topic, batch(large)).error_code == codes.MESSAGE_TOO_LARGE

    answer(edit(admin, "topic", topic, ("DELETE", "max.message.bytes", None), ("SET", "cleanup.policy", "compact")))

    assert wire.produce(topic, batch(large)).error_code == codes.INVALID_RECORD
    assert wire.append(topic, Record(large, key=b"key")) == 0


def test_broker_settings_are_true_and_only_those_without_effect_can_be_set(start_broker):
    broker = start_broker(default_partitions=6)
    admin, name = admin_client(broker), str(BROKER_ID)

    answer(edit(admin, "broker", name, ("SET", "num.io.threads", "9")))
    for setting, cure in [("log.retention.ms", "set retention.ms on each topic"), ("num.partitions", "num.partitions")]:
        assert cure in refusal(edit(admin, "broker", name, ("SET", setting, "1"))).str()

    configs = describe(admin, "broker", name)
    assert (configs["num.io.threads"].value, configs["num.io.threads"].source) == ("9", THIS_BROKER)
    assert (configs["num.partitions"].value, configs["num.partitions"].is_read_only) == ("6", True)
    assert configs["advertised.listeners"].value == f"PLAINTEXT://{broker.address}"
    assert configs["message.max.bytes"].value == "1048588"


def test_the_manual_lists_every_setting_with_its_default_and_effect(wire):
    def documented(heading):
        section = TOPICS_PAGE.read_text().split(f"# {heading}\n")[1].split("\n#")[0]
        return dict(re.findall(r"^\| `([a-z0-9.]+)` \| `?([^`|]*?)`? ?\|", section, re.MULTILINE))

    configs = describe_raw(wire, 2, wire.create_topic(), include_documentation=True).configs

    values = {config.name: config.value.replace(str(2**63 - 1), "unlimited") for config in configs}
    inert = {config.name for config in configs if config.documentation}
    assert documented("Settings that are honoured") == {name: values[name] for name in values.keys() - inert}
    assert documented("Settings that have no effect") == {name: values[name] for name in inert}
