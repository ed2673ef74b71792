"""Fronts find each other, share clients out, and hear of each other's writes."""

import os
import select
import time
from contextlib import ExitStack

import pytest
from confluent_kafka.admin import ConfigResource, NewTopic
from kafka.protocol.admin import DescribeClusterRequest, ListGroupsRequest
from kafka.protocol.metadata import FindCoordinatorRequest

from support.admin import admin_client, answer
from support.brokers import LocalUp
from support.cli import Cli
from support.fleet import Fleet, Named, Relay, brokers
from support.librdkafka import consumer, produce, take
from support.proxy import invocation_kind
from support.tenants import authenticate, new_user, wadi
from support.waiting import PATIENCE_SECONDS, eventually, unique
from support.wire import Connection, fetch_request, fetched, values_in
from wadi_local import SetupError
from wadi_local.http_server import Response
from wadi_local.process import free_port


@pytest.fixture
def start_fleet(start_broker):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(Fleet(start_broker(**settings)))


def leader(address: str, client_id: str, topic: str) -> int:
    with Named(address, client_id) as wire:
        (only,) = {partition.leader_id for partition in wire.metadata([topic]).topics[0].partitions}
    return only


def coordinator(address: str, client_id: str, group: str) -> int:
    with Named(address, client_id) as wire:
        return wire.call(FindCoordinatorRequest(version=2, key=group, key_type=0)).node_id


def park(wire: Connection, topic: str, offset: int) -> None:
    """Leaves a fetch waiting in the front for longer than any test runs."""
    wire.send(fetch_request(topic, {0: offset}, max_wait_ms=500_000, min_bytes=1))
    assert not select.select([wire.socket], [], [], 1)[0]


def woken(wire: Connection) -> list:
    return values_in(fetched(wire.receive())[0].records)


def break_polls(broker) -> None:
    """From now on only a notice can tell a front of another's write."""
    throttled = Response(429, b"{}", {"x-amzn-errortype": "TooManyRequestsException"})
    broker.invoke.intercept = lambda call, forward: (
        throttled if invocation_kind(call) in ("poll", "renew") else forward(call)
    )


def test_clients_are_shared_out_in_their_zone_and_a_sidecar_keeps_its_own(start_fleet):
    fleet = start_fleet()
    one = fleet.add("--zone=a")
    assert brokers(one.address) == {1: (one.address, None)}
    two, three, sidecar = fleet.add("--zone=a"), fleet.add("--zone=b"), fleet.add(sidecar=True)
    fleet.wait_for(one, two, three)
    with Connection(one.address) as wire:
        topic = wire.create_topic(partitions=3)
        assert [each.broker_id for each in wire.call(DescribeClusterRequest(version=0)).brokers] == [1, 2, 3]

    assert brokers(two.address) == {1: (one.address, "a"), 2: (two.address, "a"), 3: (three.address, "b")}
    for ending, zone in {",az=a": {1, 2}, ",az=b": {3}, ",az=nowhere": {1, 2, 3}, "": {1, 2, 3}}.items():
        ids = [f"app-{n}{ending}" for n in range(16)]
        leaders = [leader(one.address, client_id, topic) for client_id in ids]
        assert set(leaders) == zone
        assert [leader(three.address, client_id, topic) for client_id in ids] == leaders
        assert {coordinator(two.address, ids[0], f"group-{n}") for n in range(16)} == zone
        assert len({coordinator(two.address, client_id, "group") for client_id in ids}) == 1
    assert brokers(sidecar.address) == {1: (sidecar.address, None)}
    assert leader(sidecar.address, "az=b", topic) == 1


def test_an_admin_client_sees_one_cluster(start_fleet):
    fleet = start_fleet()
    one, two = fleet.add(), fleet.add()
    fleet.wait_for(one, two)
    admin, topic, groups = admin_client(one), unique(), [f"group-{n}" for n in range(8)]

    answer(admin.create_topics([NewTopic(topic, 2, replica_assignment=[[1], [2]])]))
    with Connection(two.address) as wire:
        assert [wire.commit(group, topic, 0) for group in groups] == [0] * 8

    assert sorted(each.group_id for each in admin.list_consumer_groups().result(PATIENCE_SECONDS).valid) == groups
    for broker_id in ("1", "2"):
        assert answer(admin.describe_configs([ConfigResource("broker", broker_id)]))["broker.id"].value == broker_id


def test_wadi_lists_every_group_although_its_list_of_brokers_lacks_a_front(start_fleet):
    fleet, groups = start_fleet(), sorted(f"group-{n}" for n in range(16))
    one, two = fleet.add(), fleet.add()
    fleet.wait_for(one, two)
    naming_only_one = fleet.add(f"--advertised-listener-url=tcp://{one.address}", sidecar=True)
    with Connection(one.address) as wire:
        topic = wire.create_topic()
        assert [wire.commit(group, topic, 0) for group in groups] == [0] * 16
        assert len(wire.call(ListGroupsRequest(version=4)).groups) < 16

    assert list(brokers(naming_only_one.address).values()) == [(one.address, None)]
    assert [each["name"] for each in Cli(naming_only_one.address).json("group", "list")] == groups


def test_a_front_that_starts_after_a_crash_elsewhere_is_broker_1(start_fleet):
    fleet = start_fleet()
    one, two = fleet.add(), fleet.add()
    one.process.kill()
    fleet.wait_for(two)
    assert list(brokers(two.address)) == [2]
    two.process.kill()

    successor = fleet.add()

    assert brokers(successor.address) == {1: (successor.address, None)}


@pytest.mark.shape("aws")
def test_idle_fronts_find_each_other_and_a_loss_without_any_request(start_fleet):
    fleet = start_fleet(proxied=True, upkeep_interval_ms=3_600_000)
    one, two, three = fleet.add(), fleet.add(), fleet.add()
    proxies = (fleet.broker.invoke, fleet.broker.s3, fleet.broker.dynamodb)
    for proxy in proxies:
        proxy.reset()

    two.process.kill()
    one.process.wait_for_line("gone silent")

    assert [proxy.counts for proxy in proxies] == [{}] * 3
    assert [address for address, _ in brokers(one.address).values()] == [one.address, three.address]


@pytest.mark.shape("aws")
def test_a_notice_brings_a_tenant_the_write_of_another_front_or_a_sidecar(start_fleet):
    fleet = start_fleet(proxied=True, authentication=True, processes=1)
    reader, writers = fleet.add(), [fleet.add(), fleet.add(sidecar=True)]
    user = new_user(fleet.broker)
    break_polls(fleet.broker)
    with ExitStack() as stack:
        waiting, *others = (stack.enter_context(Connection(front.address)) for front in (reader, *writers))
        assert [authenticate(wire, user.plain).error_code for wire in (waiting, *others)] == [0] * 3
        topic = waiting.create_topic()
        for offset, writer in enumerate(others):
            park(waiting, topic, offset)
            writer.append(topic, b"%d" % offset)
            assert woken(waiting) == [b"%d" % offset]


@pytest.mark.shape("aws")
def test_the_operators_command_sends_its_own_notice(start_fleet):
    fleet = start_fleet(proxied=True, authentication=True, processes=1)
    port, user = free_port(), new_user(fleet.broker)
    with Relay(port) as relay:
        fleet.add(relay.flag, port=port)
        before = len(eventually(lambda: relay.seen, "the front's first datagram"))
        fleet.broker.invoke.reset()

        wadi(fleet.broker, "user", "delete", user.name, "--tenant", user.tenant)

        eventually(lambda: len(relay.seen) > before, "a notice")
        assert fleet.broker.invoke.counts == {}


@pytest.mark.shape("aws")
def test_forged_and_replayed_notices_do_nothing_and_a_real_one_shows_no_name(start_fleet):
    fleet, port = start_fleet(proxied=True, processes=1), free_port()
    with Relay(port) as relay:
        reader, writer = fleet.add(relay.flag, port=port), fleet.add(sidecar=True)
        break_polls(fleet.broker)
        with Connection(reader.address) as waiting, Connection(writer.address) as wire:
            topic = wire.create_topic()
            park(waiting, topic, 0)
            wire.append(topic, b"first")
            assert woken(waiting) == [b"first"]
            park(waiting, topic, 1)
            replays, relay.is_open = relay.seen.copy(), False
            wire.append(topic, b"second")
            held = eventually(lambda: relay.seen[len(replays) :], "the second notice")
            altered = [
                each[:at] + bytes([each[at] ^ 1]) + each[at + 1 :] for each in held for at in (0, 5, 20, len(each) - 1)
            ]

            for datagram in (*replays, *altered, held[0][:-1], b"", os.urandom(200), os.urandom(9000)):
                relay.deliver(datagram)
            assert not select.select([waiting.socket], [], [], 2)[0]

            for datagram in held:
                relay.deliver(datagram)
            assert woken(waiting) == [b"second"]
            names = (b"default", b"log/", str(wire.topic_id(topic)).encode())
            assert not [name for name in names for each in relay.seen if name in each]


@pytest.mark.long
def test_a_lost_notice_delays_a_record_by_a_minute_at_most(start_fleet):
    fleet, port = start_fleet(), free_port()
    with Relay(port) as relay:
        reader, writer = fleet.add(relay.flag, port=port), fleet.add(sidecar=True)
        with Connection(writer.address) as wire:
            topic = wire.create_topic()
        produce(writer.address, topic, [b"heard"])
        with consumer(reader.address, topic) as client:
            assert take(client, 1)[0].value() == b"heard"
            # By then the front relies on notices.
            time.sleep(15)
            relay.is_open = False
            produce(writer.address, topic, [b"lost"])
            assert take(client, 1, seconds=60)[0].value() == b"lost"


@pytest.mark.long
def test_a_front_that_no_notice_reaches_says_so_and_polls(start_fleet):
    fleet, port = start_fleet(), free_port()
    with Relay(port) as relay:
        relay.is_open = False
        reader, writer = fleet.add(relay.flag, port=port), fleet.add(sidecar=True)
        reader.process.wait_for_line("no notice reaches")
        with Connection(reader.address) as waiting, Connection(writer.address) as wire:
            topic = wire.create_topic()
            park(waiting, topic, 0)
            wire.append(topic, b"polled")
            waiting.socket.settimeout(20)
            assert woken(waiting) == [b"polled"]


@pytest.mark.shape("aws")
def test_a_front_without_the_secret_cannot_join(start_broker):
    broker = start_broker(authentication=True)
    with pytest.raises(SetupError, match="WADI_FRONT_SECRET is not the function's"):
        broker.start_front(free_port(), "--front-secret", "some-other-secret", sidecar=False)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--zone=a"], "--zone has no effect on a sidecar"),
        (["--notice-listener-url=tcp://127.0.0.1:0"], "does not start with udp://"),
        (["--notice-listener-url=udp://127.0.0.1"], "write it as udp://HOST:PORT"),
        (["--notice-listener-url=udp://127.0.0.1:0", "--zone=a b"], "ASCII letters"),
        (
            ["--notice-listener-url=udp://127.0.0.1:0", "--advertised-notice-url=udp://127.0.0.1:0"],
            "nothing can be sent",
        ),
    ],
)
def test_a_wrong_setting_is_refused_by_name(launch, flags, cause):
    process = launch("wadi", "broker", "--storage-engine=memory://", "--listener-url=tcp://127.0.0.1:0", *flags)
    assert process.wait(PATIENCE_SECONDS) != 0
    assert cause in process.output


@pytest.mark.shape("aws")
def test_local_up_runs_several_fronts(tmp_path, log):
    up = LocalUp(tmp_path, log, {})
    up.start("--fronts", "3", "--zones", "x,y")
    try:
        assert [rack for _, rack in brokers(up.address).values()] == ["x", "y", "x"]
        topic = unique()
        produce(up.address, topic, [b"across"], client_id="az=x")
        with consumer(up.address, topic, client_id="az=y") as client:
            assert take(client, 1)[0].value() == b"across"
    finally:
        up.close()
