"""Groups under KIP-848 (`group.protocol=consumer`), through librdkafka and the Java client."""

import subprocess
import time
from contextlib import contextmanager

import pytest
from confluent_kafka import ConsumerGroupType, KafkaError
from confluent_kafka.admin import NewPartitions

from support import tools
from support.admin import admin_client
from support.members import Group
from support.waiting import PATIENCE_SECONDS
from support.wire import Connection


@pytest.fixture
def broker(start_broker):
    return start_broker(group_consumer_heartbeat_interval_ms=1_000, group_consumer_session_timeout_ms=6_000)


@pytest.fixture
def wire(broker):
    with Connection(broker.address) as connection:
        yield connection


@pytest.fixture
def group(broker):
    with Group(broker.address, group_protocol="consumer") as members:
        yield members


@contextmanager
def java_member(group, regex):
    command = tools.java_client(tools.CLIENTS / "GroupMember.java")
    with subprocess.Popen([*command, group.address, group.id, regex]) as process:
        try:
            yield process
        finally:
            process.kill()


def test_members_come_and_go_moving_little_and_each_record_is_read_once(group, wire):
    topic, everyone, written = wire.create_topic(partitions=6), [], []

    def write_and_read():
        for partition in range(6):
            written.append(b"%d" % len(written))
            wire.append(topic, written[-1], partition=partition)
        group.wait_until(lambda: sum(len(member.values) for member in everyone) >= len(written), "the records")

    for shares in ([6], [3, 3], [2, 2, 2]):
        everyone.append(group.add(topic))
        group.wait_for_shares(*shares)
        write_and_read()
    group.remove(everyone[2])
    group.wait_for_shares(3, 3)
    write_and_read()

    assert [len(member.revoked) for member in everyone[:2]] == [4, 1]
    assert sorted(value for member in everyone for value in member.values) == sorted(written)


def test_the_range_assignor_keeps_topics_of_one_size_together(group, wire):
    topics = [wire.create_topic(partitions=3) for _ in range(2)]
    for _ in range(2):
        group.add(*topics, group_remote_assignor="range")
    group.wait_for_shares(4, 2)
    assert sorted(sorted(number for _, number in member.owned) for member in group.members) == [[0, 0, 1, 1], [2, 2]]


def test_a_pattern_follows_topics_that_are_created_grown_and_deleted(group, wire):
    for name in ("logs.a", "other"):
        wire.try_create_topic(name, 2)
    member = group.add(r"^logs\..*")
    group.wait_for_shares(2)

    wire.try_create_topic("logs.b", 3)
    group.wait_for_shares(5)
    admin = admin_client(group)
    admin.create_partitions([NewPartitions("logs.b", 4)])["logs.b"].result(PATIENCE_SECONDS)
    group.wait_for_shares(6)
    wire.delete_topic("logs.a")
    group.wait_until(lambda: member.owned == {("logs.b", number) for number in range(4)}, "only the new topic")


def test_a_static_member_restarts_with_its_partitions_and_a_twin_is_refused(group, wire):
    topic = wire.create_topic(partitions=4)
    restarting, staying = (group.add(topic, group_instance_id=name) for name in ("pod-0", "pod-1"))
    group.wait_for_shares(2, 2)
    owned, kept = set(restarting.owned), set(staying.owned)

    group.remove(restarting)
    restarted = group.add(topic, group_instance_id="pod-0")
    group.wait_for_shares(2, 2)
    assert (restarted.owned, staying.owned) == (owned, kept)

    twin = group.add(topic, group_instance_id="pod-1")
    group.wait_until(lambda: twin.errors, "the twin's error")
    assert twin.errors[0].code() == KafkaError._FATAL
    assert "instance ID is still used" in twin.errors[0].str()


def test_java_shares_a_group_commits_and_is_replaced_when_it_leaves_or_dies(group, wire):
    topic = wire.create_topic(partitions=2)
    member = group.add(topic)
    group.wait_for_shares(2)

    with java_member(group, "t-.*") as java:
        group.wait_for_shares(1)
        (partition,) = {0, 1} - {number for _, number in member.owned}
        wire.append(topic, b"stop", partition=partition)
        group.wait_until(lambda: java.poll() is not None, "Java to read its partition")
        assert java.returncode == 0
    assert wire.committed(group.id, topic, partition).committed_offset == 1
    group.wait_for_shares(2)

    with java_member(group, "t-.*"):
        group.wait_for_shares(1)
    group.wait_for_shares(2)


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_a_running_group_changes_protocol_one_member_at_a_time_and_back(group, wire, strategy):
    topic, admin = wire.create_topic(partitions=6), admin_client(group)
    classic = {"group_protocol": "classic", "partition_assignment_strategy": strategy, "heartbeat_interval_ms": 200}

    def kind():
        return admin.describe_consumer_groups([group.id])[group.id].result(PATIENCE_SECONDS).type

    old = [group.add(topic, **classic) for _ in range(2)]
    group.wait_for_shares(3, 3)
    new = group.add(topic)
    group.wait_for_shares(2, 2, 2)
    assert kind() == ConsumerGroupType.CONSUMER

    group.remove(old[0])
    group.wait_for_shares(3, 3)
    group.add(topic, **classic)
    group.wait_for_shares(2, 2, 2)

    group.remove(new)
    group.wait_for_shares(3, 3)
    assert kind() == ConsumerGroupType.CLASSIC


@pytest.mark.shape("aws")
def test_members_on_two_fronts_outlast_their_sessions_and_a_dead_fronts_member_goes(broker, group, wire):
    front, topic = broker.start_front(0), wire.create_topic(partitions=4)
    near, far = group.add(topic), group.add(topic, address=f"127.0.0.1:{front.wait_for_port()}")
    group.wait_for_shares(2, 2)
    revoked = near.revoked + far.revoked

    later = time.monotonic() + 13
    group.wait_until(lambda: time.monotonic() > later, "two sessions to pass")
    assert near.revoked + far.revoked == revoked

    front.kill()
    group.owners.clear()
    group.wait_until(lambda: len(near.owned) == 4, "the dead front's partitions")
