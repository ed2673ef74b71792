"""What a front repeats is what the handlers would have said, and stops being said in time."""

import time

import pytest
from confluent_kafka.admin import NewPartitions

from support import codes
from support.acls import allow_everything, forbid_everything
from support.admin import admin_client
from support.members import Group
from support.proxy import invocation_kind
from support.tenants import log_in, new_user, wadi
from support.waiting import eventually, unique
from support.wire import Connection, batch, batches_in, fetch_request, fetched, values_in

WAITING = {"max_wait_ms": 120_000, "min_bytes": 1}


def at_the_end(wire, topic, offset=0, **options):
    """Leaves a fetch waiting under a lease."""
    assert not wire.fetch(topic, offset, **options).records
    wire.send(fetch_request(topic, {0: offset}, **WAITING, **options))


@pytest.mark.parametrize(
    ("configs", "written", "version"),
    [
        ({}, {"codec": "lz4"}, 12),
        ({}, {"magic": 1}, 12),
        ({}, {}, 3),
        ({"message.timestamp.type": "LogAppendTime"}, {}, 12),
        ({"compression.type": "gzip"}, {}, 12),
        ({"wadi.storage.class": "inline"}, {}, 4),
    ],
)
def test_a_waiting_consumer_gets_the_same_response_as_a_later_one(broker, wire, configs, written, version):
    topic = wire.create_topic(configs=configs)
    with Connection(broker.address) as waiting, Connection(broker.address) as later:
        at_the_end(waiting, topic, version=version)
        result = wire.produce(topic, batch(b"a", b"b", **written), version=2 if "magic" in written else 9)
        assert result.error_code == 0
        later.fetch(topic, 1, version=version)
        later.send(fetch_request(topic, {0: 0}, version=version))
        (first,), (second,) = fetched(waiting.receive()), fetched(later.receive())
    assert [record.value for each in batches_in(first.records) for record in each] == [b"a", b"b"]
    assert (bytes(first.records), first.high_watermark) == (bytes(second.records), second.high_watermark)


@pytest.mark.shape("aws")
@pytest.mark.parametrize("isolation_level", [0, 1])
def test_records_reach_a_waiting_consumer_for_the_price_of_their_flushes(start_broker, isolation_level):
    broker = start_broker(proxied=True, processes=1, upkeep_interval_ms=3_600_000, poll_max_ms=45_000)
    with Connection(broker.address) as wire, Connection(broker.address) as waiting:
        topic = wire.create_topic()
        assert not waiting.fetch(topic, isolation_level=isolation_level).records
        broker.invoke.reset()
        broker.s3.reset()
        # A poll that overtook a flush would be taken for news of a stranger's write.
        broker.invoke.intercept = lambda call, forward: None if invocation_kind(call) == "renew" else forward(call)
        for offset in range(5):
            waiting.send(fetch_request(topic, {0: offset}, isolation_level=isolation_level, **WAITING))
            wire.append(topic, b"%d" % offset)
            assert values_in(fetched(waiting.receive())[0].records) == [b"%d" % offset]
        assert (broker.invoke.counts["flush"], broker.invoke.counts["request"], broker.s3.counts["GET"]) == (5, 0, 0)


def test_a_consumer_at_the_end_is_refused_once_its_acl_is_deleted(secured):
    admin = new_user(secured)
    user = new_user(secured, admin.tenant, admin=False)
    allow_everything(secured, admin, user)
    with log_in(secured, admin) as wire, log_in(secured, user) as reader:
        topic = wire.create_topic()
        assert [reader.fetch(topic).error_code for _ in range(3)] == [0] * 3
        forbid_everything(secured, admin)
        eventually(lambda: reader.fetch(topic).error_code == codes.TOPIC_AUTHORIZATION_FAILED, "a denial", seconds=30)


def test_a_waiting_consumer_learns_that_its_topic_is_deleted(broker, wire):
    topic = wire.create_topic()
    with Connection(broker.address) as waiting:
        at_the_end(waiting, topic)
        assert wire.delete_topic(topic) == 0
        assert fetched(waiting.receive())[0].error_code == codes.UNKNOWN_TOPIC_OR_PARTITION


def test_repeated_metadata_shows_a_change_as_soon_as_it_is_acknowledged(broker, wire):
    topic, admin = wire.create_topic(), admin_client(broker)
    for partitions in (2, 3):
        wire.metadata([topic]), wire.metadata(None)
        admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        created = wire.create_topic()
        assert len(wire.metadata([topic]).topics[0].partitions) == partitions
        assert created in [each.name for each in wire.metadata(None).topics]


def test_a_repeated_commit_is_stored_again_after_another_client_has_moved_the_offset(broker, wire):
    topic, group = wire.create_topic(), unique("g")
    assert [wire.commit(group, topic, 5) for _ in range(3)] == [0] * 3
    with Connection(broker.address) as other:
        assert other.commit(group, topic, 9) == 0
    assert wire.commit(group, topic, 5) == 0
    assert wire.committed(group, topic).committed_offset == 5


@pytest.mark.shape("embedded")
def test_a_commit_from_outside_the_group_is_stored_though_its_front_has_not_heard_of_another(start_broker):
    first = start_broker(poll_max_ms=45_000)
    with Connection(first.address) as wire, Connection(start_broker(engine=first.engine).address) as elsewhere:
        topic, group = wire.create_topic(), unique("g")
        for moved_to in range(6, 12):
            assert [wire.commit(group, topic, 5) for _ in range(2)] == [0] * 2
            assert elsewhere.commit(group, topic, moved_to) == 0
            assert wire.commit(group, topic, 5) == 0
            assert elsewhere.committed(group, topic).committed_offset == 5


@pytest.mark.shape("aws")
def test_a_sidecar_finds_others_records_by_polling_and_never_resets_a_consumer_that_is_ahead(start_broker):
    broker = start_broker()
    sidecar = f"127.0.0.1:{broker.start_front(0, '--poll-max-ms', '1000').wait_for_port()}"
    with Connection(broker.address) as wire, Connection(sidecar) as polling:
        topic = wire.create_topic()
        at_the_end(polling, topic)
        wire.append(topic, b"a")
        assert values_in(fetched(polling.receive())[0].records) == [b"a"]
        wire.append(topic, b"b", b"c")
        assert values_in(polling.fetch(topic, 2).records) == [b"b", b"c"]


@pytest.mark.shape("aws")
def test_with_leases_off_every_request_is_a_call(start_broker):
    broker = start_broker(proxied=True, leases=False)
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        broker.invoke.reset()
        for _ in range(3):
            wire.fetch(topic), wire.metadata([topic])
        assert broker.invoke.counts["request"] == 6


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_group_forms_and_reads_with_leases_off(start_broker, protocol):
    broker = start_broker(leases=False, group_consumer_heartbeat_interval_ms=1_000)
    with Connection(broker.address) as wire, Group(broker.address, group_protocol=protocol) as group:
        topic = wire.create_topic(2)
        members = [group.add(topic), group.add(topic)]
        group.wait_for_shares(1, 1)
        wire.append(topic, b"v")
        group.wait_until(lambda: any(member.values for member in members), "the record")


@pytest.mark.long
def test_the_silent_and_the_waiting_sockets_of_a_suspended_tenant_are_closed_within_a_minute(start_broker):
    broker = start_broker(authentication=True)
    silent_user, leased_user, user = (new_user(broker) for _ in range(3))
    with log_in(broker, silent_user) as silent, log_in(broker, leased_user) as leased, log_in(broker, user) as good:
        at_the_end(leased, leased.create_topic())
        for each in (silent_user, leased_user):
            wadi(broker, "tenant", "suspend", each.tenant)
        started = time.monotonic()
        assert silent.is_closed_by_broker()
        assert leased.is_closed_by_broker()
        assert time.monotonic() - started < 60
        good.create_topic()
