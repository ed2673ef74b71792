"""Classic consumer groups, through librdkafka: eager and cooperative rebalancing, and committed offsets."""

import subprocess
import threading
from contextlib import ExitStack, contextmanager

import pytest

from support import codes, tools
from support.librdkafka import consumer, take
from support.waiting import eventually, unique
from support.wire import Connection, batch, produce_request, produced

PARTITIONS = set(range(6))


class Member:
    """Polls on its own thread, and notes what it is given and what is taken away."""

    def __init__(self, client, topic):
        self.owned, self.revoked, self.values = set(), [], []
        self.stopping, self._client = threading.Event(), client
        client.subscribe([topic], on_assign=self._assign, on_revoke=self._revoke)

    def _assign(self, _, partitions):
        self.owned = self.owned | {p.partition for p in partitions}

    def _revoke(self, _, partitions):
        self.revoked += [p.partition for p in partitions]
        self.owned = self.owned - {p.partition for p in partitions}

    def poll(self):
        while not self.stopping.is_set():
            if (message := self._client.poll(0.05)) is not None:
                self.values.append(message.error() or message.value())
                self._client.commit(message, asynchronous=False)


@contextmanager
def member(address, topic, group, strategy="range"):
    settings = {"partition_assignment_strategy": strategy, "heartbeat_interval_ms": 300, "enable_auto_commit": False}
    with consumer(address, group_id=group, **settings) as client:
        joined = Member(client, topic)
        thread = threading.Thread(target=joined.poll)
        thread.start()
        try:
            yield joined
        finally:
            joined.stopping.set()
            thread.join()


def wait_until_shared_evenly(*members):
    def even():
        shares = [each.owned for each in members]
        return set().union(*shares) == PARTITIONS and {len(share) for share in shares} == {6 // len(members)}

    eventually(even, f"{len(members)} members to share the partitions")


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_members_come_and_go_and_each_record_is_read_once(broker, wire, strategy):
    topic, group, written = wire.create_topic(partitions=6), unique("g"), []

    def write_and_wait_for_commits(label):
        values = {p: b"%s%d" % (label, p) for p in PARTITIONS}
        results = produced(wire.call(produce_request(topic, {p: batch(value) for p, value in values.items()})))
        written.extend(values.values())
        ends = {result.index: result.base_offset + 1 for result in results}
        eventually(lambda: {p: wire.committed(group, topic, p).committed_offset for p in ends} == ends, "the commits")

    with ExitStack() as staying:
        first = staying.enter_context(member(broker.address, topic, group, strategy))
        wait_until_shared_evenly(first)
        write_and_wait_for_commits(b"alone")

        second = staying.enter_context(member(broker.address, topic, group, strategy))
        wait_until_shared_evenly(first, second)
        assert set(first.revoked) == (PARTITIONS if strategy == "range" else second.owned)
        write_and_wait_for_commits(b"two")

        with member(broker.address, topic, group, strategy) as third:
            wait_until_shared_evenly(first, second, third)
            write_and_wait_for_commits(b"three")
        wait_until_shared_evenly(first, second)
        write_and_wait_for_commits(b"two again")

    assert sorted(first.values + second.values + third.values) == sorted(written)


@pytest.mark.shape("aws")
def test_members_on_different_fronts_form_one_group(start_broker):
    broker = start_broker()
    other_address, topic, group = f"127.0.0.1:{broker.start_front(0).wait_for_port()}", unique(), unique("g")
    with Connection(broker.address) as wire:
        wire.try_create_topic(topic, 6)
    with member(broker.address, topic, group) as first:
        wait_until_shared_evenly(first)
        with member(other_address, topic, group) as second:
            wait_until_shared_evenly(first, second)
        wait_until_shared_evenly(first)


def test_a_killed_member_loses_its_partitions_when_its_session_ends(broker, wire):
    topic, group = wire.create_topic(partitions=6), unique("g")
    command = [tools.kcat(), "-q", "-b", broker.address, "-G", group, "-X", "session.timeout.ms=6000"]
    with subprocess.Popen([*command, "-X", "heartbeat.interval.ms=300", topic]) as doomed:
        try:
            with member(broker.address, topic, group) as survivor:
                eventually(lambda: len(survivor.owned) == 3, "two members")
                doomed.kill()
                wait_until_shared_evenly(survivor)
        finally:
            doomed.kill()


def test_groups_keep_their_own_offsets(broker, wire):
    topic, ahead, behind = wire.create_topic(), unique("g"), unique("g/ é#")
    wire.append(topic, b"a", b"b", b"c")
    assert wire.committed(ahead, topic).committed_offset == -1
    assert wire.commit(ahead, topic, 2, metadata="note") == 0
    assert wire.commit(behind, topic, 2) == 0
    assert wire.commit(behind, topic, 1) == 0
    assert wire.commit(ahead, topic, 1, partition=1) == codes.UNKNOWN_TOPIC_OR_PARTITION
    assert wire.committed(ahead, topic).metadata == "note"
    with (
        consumer(broker.address, topic, group_id=ahead) as one,
        consumer(broker.address, topic, group_id=behind) as two,
    ):
        assert [take(client, 1)[0].value() for client in (one, two)] == [b"c", b"b"]
        assert wire.commit(ahead, topic, 0) == codes.UNKNOWN_MEMBER_ID
