"""Groups of 1,000 members and of 10,000 partitions."""

import asyncio
import resource
from contextlib import ExitStack

import pytest
from aiokafka import AIOKafkaConsumer
from confluent_kafka import TopicPartition
from kafka.protocol.admin import DescribeGroupsRequest

from support.members import Group
from support.raw_member import RawMember
from support.waiting import eventually, unique
from support.wire import Connection

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

MEMBERS = 1_000
SLOW_SECONDS = 600


@pytest.fixture
def broker(start_broker):
    """Each member has a few sockets at either end."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return start_broker(group_consumer_session_timeout_ms=120_000)


def create_topic(broker, partitions):
    with Connection(broker.address) as wire:
        return wire.create_topic(partitions)


def test_a_thousand_classic_consumers_form_one_group(broker):
    """The topic is small, since every client decodes all of its metadata."""
    topic, group = create_topic(broker, 20), unique("g")
    patience = {"session_timeout_ms": 120_000, "heartbeat_interval_ms": 10_000, "request_timeout_ms": 300_000}

    def is_stable():
        with Connection(broker.address) as wire:
            (described,) = wire.call(DescribeGroupsRequest(version=5, groups=[group])).groups
        return (described.group_state, len(described.members)) == ("Stable", MEMBERS)

    async def run():
        settings = {"bootstrap_servers": broker.address, "group_id": group, "enable_auto_commit": False} | patience
        clients = [AIOKafkaConsumer(topic, fetch_max_wait_ms=20_000, **settings) for _ in range(MEMBERS)]
        try:
            async with asyncio.timeout(SLOW_SECONDS):
                await asyncio.gather(*(client.start() for client in clients))
                while True:
                    owned = sorted(each.partition for client in clients for each in client.assignment())
                    if owned == list(range(20)) and await asyncio.to_thread(is_stable):
                        return max(len(client.assignment()) for client in clients)
                    await asyncio.sleep(1)
        finally:
            await asyncio.gather(*(client.stop() for client in clients))

    assert asyncio.run(run()) == 1


def test_a_thousand_members_of_the_new_protocol_share_ten_thousand_partitions(broker):
    """Raw members, since a thousand librdkafka consumers take more threads than a small machine can run."""
    topic, group = create_topic(broker, 10_000), unique("g")
    with ExitStack() as stack:
        members = [RawMember(stack.enter_context(Connection(broker.address)), group, topic) for _ in range(MEMBERS)]

        def beat_and_check():
            for member in members:
                member.send_heartbeat()
            for member in members:
                member.obey_response()
            owned = [partition for member in members for partition in member.owned]
            assert len(owned) == len(set(owned))
            return all(len(member.owned) == 10_000 // len(members) for member in members)

        eventually(beat_and_check, "even shares", SLOW_SECONDS)
        before = [member.owned for member in members[:500]]
        while len(members) > 500:
            members.pop().send_heartbeat(leaving=True)
        eventually(beat_and_check, "half of the members to take over", SLOW_SECONDS)
        assert all(owned < member.owned for owned, member in zip(before, members, strict=True))


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_ten_thousand_partitions_are_shared_committed_and_handed_over(broker, protocol):
    topics = [create_topic(broker, 2_500) for _ in range(4)]
    with Group(broker.address, group_protocol=protocol, enable_auto_commit=False) as group:
        leaving, staying = group.add(*topics), group.add(*topics)
        group.wait_for_shares(5_000, 5_000, seconds=SLOW_SECONDS)
        handed = sorted(leaving.owned)
        leaving.client.commit(offsets=[TopicPartition(*partition, 0) for partition in handed], asynchronous=False)

        group.remove(leaving)
        group.wait_for_shares(10_000, seconds=SLOW_SECONDS)

        committed = staying.client.committed([TopicPartition(*partition) for partition in handed], SLOW_SECONDS)
        assert [partition.offset for partition in committed] == [0] * 5_000
        with Connection(broker.address) as wire:
            wire.append(handed[-1][0], b"last", partition=handed[-1][1])
        group.wait_until(lambda: staying.values == [b"last"], "a record from a partition that was handed over", 300)
