"""Classic groups beyond plain rebalancing, and the administration of groups of both protocols."""

import pytest
from confluent_kafka import ConsumerGroupState, ConsumerGroupType, KafkaError, KafkaException
from kafka.protocol.admin import DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest
from kafka.protocol.consumer import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest

from support import codes
from support.admin import admin_client
from support.members import Group
from support.waiting import PATIENCE_SECONDS, eventually, unique
from support.wire import Connection

QUICK = {"heartbeat_interval_ms": 300}


def join_request(group, member="", instance=None, metadata=b"\xffnot a subscription", version=3, session_ms=30_000):
    return JoinGroupRequest(
        version=version,
        group_id=group,
        session_timeout_ms=session_ms,
        rebalance_timeout_ms=60_000,
        member_id=member,
        group_instance_id=instance,
        protocol_type="connect",
        protocols=[JoinGroupRequest.JoinGroupRequestProtocol(name="sessioned", metadata=metadata)],
    )


def identity(group, joined, instance=None):
    member = {"member_id": joined.member_id, "generation_id": joined.generation_id, "group_instance_id": instance}
    return {"version": 3, "group_id": group} | member


def sync_request(group, joined, instance=None):
    """A leader assigns each member its own metadata, backwards."""
    give = SyncGroupRequest.SyncGroupRequestAssignment
    shares = [give(member_id=member.member_id, assignment=member.metadata[::-1]) for member in joined.members]
    return SyncGroupRequest(**identity(group, joined, instance), assignments=shares)


def heartbeat(wire, group, joined, instance=None):
    return wire.call(HeartbeatRequest(**identity(group, joined, instance))).error_code


def describe(wire, group, version=5):
    return wire.call(DescribeGroupsRequest(version=version, groups=[group])).groups[0]


def test_another_protocol_type_gets_its_own_bytes_back_however_large(broker, wire):
    group, large = unique("g/ é#"), bytes(range(256)) * 8_000
    leader = wire.call(join_request(group))
    assert wire.call(sync_request(group, leader)).assignment == b"noitpircsbus a ton\xff"

    with Connection(broker.address) as other:
        other.send(join_request(group, metadata=large))
        assert eventually(lambda: heartbeat(wire, group, leader), "the rebalance") == codes.REBALANCE_IN_PROGRESS
        leader, follower = wire.call(join_request(group, leader.member_id)), other.receive()
        other.send(sync_request(group, follower))
        wire.call(sync_request(group, leader))
        assert other.receive().assignment == large[::-1]

    described = describe(wire, group)
    assert (described.group_state, described.protocol_type, described.protocol_data) == (
        "Stable",
        "connect",
        "sessioned",
    )
    assert {member.member_metadata for member in described.members} == {b"\xffnot a subscription", large}


def test_bad_joins_are_refused(wire):
    assert wire.call(join_request("")).error_code == codes.INVALID_GROUP_ID
    assert wire.call(join_request(unique("g"), session_ms=5_999)).error_code == codes.INVALID_SESSION_TIMEOUT
    assert wire.call(join_request(unique("g"), member="nobody")).error_code == codes.UNKNOWN_MEMBER_ID


def test_a_static_member_takes_over_fences_its_old_self_and_can_be_removed(wire):
    group = unique("g")
    old = wire.call(join_request(group, instance="pod-0", metadata=b"ab", version=5))
    assert wire.call(sync_request(group, old, "pod-0")).assignment == b"ba"

    new = wire.call(join_request(group, instance="pod-0", metadata=b"ab", version=5))
    assert (new.error_code, new.generation_id, new.members) == (0, old.generation_id, [])
    assert new.member_id != old.member_id
    assert wire.call(sync_request(group, new, "pod-0")).assignment == b"ba"
    assert heartbeat(wire, group, old, "pod-0") == codes.FENCED_INSTANCE_ID
    assert heartbeat(wire, group, new, "pod-0") == 0

    named = [LeaveGroupRequest.MemberIdentity(member_id="", group_instance_id="pod-0")]
    assert wire.call(LeaveGroupRequest(version=3, group_id=group, members=named)).members[0].error_code == 0
    assert describe(wire, group).group_state == "Empty"


def test_a_static_consumer_restarts_without_disturbing_the_other(broker, wire):
    topic = wire.create_topic(partitions=4)
    with Group(broker.address, **QUICK) as group:
        restarting, staying = (group.add(topic, group_instance_id=name) for name in ("pod-0", "pod-1"))
        group.wait_for_shares(2, 2)
        owned, revoked = set(restarting.owned), list(staying.revoked)

        group.remove(restarting)
        restarted = group.add(topic, group_instance_id="pod-0")
        group.wait_for_shares(2, 2)

        assert (restarted.owned, staying.revoked) == (owned, revoked)


def test_a_group_carries_on_after_a_crash_of_the_broker(start_broker):
    broker, group = start_broker(), unique("g")
    with Connection(broker.address) as wire:
        alive, dead = (join_request(group, session_ms=session_ms) for session_ms in (120_000, 6_000))
        member = wire.call(alive)
        wire.call(sync_request(group, member))
        with Connection(broker.address) as other:
            other.send(dead)
            eventually(lambda: len(describe(wire, group).members) == 2, "the second member")
            member = wire.call(join_request(group, member.member_id, session_ms=120_000))
            wire.call(sync_request(group, member))
            other.call(sync_request(group, other.receive()))

    broker.restart()

    with Connection(broker.address) as wire:
        assert eventually(lambda: heartbeat(wire, group, member), "the eviction") == codes.REBALANCE_IN_PROGRESS
        rejoined = wire.call(join_request(group, member.member_id))
        assert (rejoined.generation_id, len(rejoined.members)) == (member.generation_id + 1, 1)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_is_listed_described_and_deleted_with_its_offsets(broker, wire, protocol):
    admin, topic = admin_client(broker), wire.create_topic(partitions=2)
    kind = ConsumerGroupType[protocol.upper()]
    wire.append(topic, b"one")

    def is_listed(**filters):
        return group.id in {found.group_id for found in admin.list_consumer_groups(**filters).result().valid}

    def refusal_of_deletion():
        with pytest.raises(KafkaException) as refusal:
            admin.delete_consumer_groups([group.id])[group.id].result(PATIENCE_SECONDS)
        return refusal.value.args[0].code()

    with Group(broker.address, group_protocol=protocol, client_id="reader") as group:
        member = group.add(topic)
        group.wait_until(lambda: member.values, "the record")

        described = admin.describe_consumer_groups([group.id])[group.id].result(PATIENCE_SECONDS)
        assert (described.state, described.type) == (ConsumerGroupState.STABLE, kind)
        assert described.partition_assignor == ("range" if protocol == "classic" else "uniform")
        (shown,) = described.members
        assert (shown.member_id, shown.client_id, shown.host) == (member.client.memberid(), "reader", "/127.0.0.1")
        assert {(p.topic, p.partition) for p in shown.assignment.topic_partitions} == member.owned
        assert is_listed(states={ConsumerGroupState.STABLE}, types={kind})
        assert not is_listed(states={ConsumerGroupState.EMPTY})
        assert refusal_of_deletion() == KafkaError.NON_EMPTY_GROUP

    eventually(lambda: is_listed(states={ConsumerGroupState.EMPTY}), "the group to be empty")
    assert wire.committed(group.id, topic).committed_offset == 1
    admin.delete_consumer_groups([group.id])[group.id].result(PATIENCE_SECONDS)
    assert not is_listed()
    assert wire.committed(group.id, topic).committed_offset == -1
    assert refusal_of_deletion() == KafkaError.GROUP_ID_NOT_FOUND


def test_every_version_sees_a_group_that_only_has_offsets(wire):
    topic = wire.create_topic()
    for version in range(7):
        group = unique("g")
        assert wire.commit(group, topic, 1) == 0
        listed = wire.call(ListGroupsRequest(version=min(version, 5))).groups
        assert [found.protocol_type for found in listed if found.group_id == group] == [""]
        assert describe(wire, group, version).group_state == "Empty"

        (result,) = wire.call(DeleteGroupsRequest(version=min(version, 2), groups_names=[group])).results

        gone = describe(wire, group, version)
        assert (result.error_code, gone.group_state) == (0, "Dead")
        assert gone.error_code == (codes.GROUP_ID_NOT_FOUND if version == 6 else 0)
