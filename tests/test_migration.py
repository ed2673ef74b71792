"""`wadi proxy` and `wadi mirror`, and the steps of docs/migration.md."""

import json
import socket
import threading
import time

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from kafka import KafkaProducer

from support.admin import admin_client, answer
from support.certificates import Authority
from support.cli import Cli, contents, mock_cluster
from support.fleet import Fleet
from support.librdkafka import configuration, consumer, produce, take
from support.starting import ANY_PORT, assert_stops
from support.tenants import new_user
from support.waiting import eventually, unique
from wadi_local.process import free_port

embedded = pytest.mark.shape("embedded")
wadi = Cli("")


@pytest.fixture
def source(launch) -> str:
    """A cluster of its own, whatever the shape of the target."""
    process = launch("wadi", *ANY_PORT, "--storage-engine", "sqlite://source.db", "--default-partitions", "2")
    return f"127.0.0.1:{process.wait_for_port()}"


def start_proxy(launch, origin: str, *flags: str, port: int = 0):
    process = launch(
        "wadi", "proxy", "--origin-url", f"tcp://{origin}", "--listener-url", f"tcp://127.0.0.1:{port}", *flags
    )
    return process, f"127.0.0.1:{process.wait_for_port()}"


def mirror(source: str, target: str, *flags: str) -> list[str]:
    return ["mirror", "--from", f"tcp://{source}", "--to", f"tcp://{target}", *flags]


def numbered(numbers, size: int = 0) -> list[dict]:
    return [{"key": b"%d" % (n % 7), "value": b"%*d" % (size, n), "headers": [("n", b"%d" % n)]} for n in numbers]


def read(address: str, topic: str, count: int) -> list:
    with consumer(address, topic, enable_auto_commit=False, isolation_level="read_committed") as client:
        return take(client, count)


def total(address: str, topic: str) -> int:
    done = Cli(address).run("topic", "describe", topic, "--output", "json")
    return 0 if done.returncode else sum(it["end_offset"] for it in json.loads(done.stdout)["partitions"])


def transact(address: str, topic: str, *transactions: tuple[list[dict], bool]) -> None:
    producer = Producer(configuration(address, transactional_id=unique()))
    producer.init_transactions(60)
    for records, commits in transactions:
        producer.begin_transaction()
        for record in records:
            producer.produce(topic, **record)
        producer.flush(60)
        (producer.commit_transaction if commits else producer.abort_transaction)(60)


def test_clients_of_a_cluster_of_several_brokers_never_leave_the_proxy(launch):
    with mock_cluster(3) as origins:
        _, proxy = start_proxy(launch, origins[1])
        reached = set()

        def note(statistics: str) -> None:
            reached.update(it["nodename"] for it in json.loads(statistics)["brokers"].values() if it["tx"])

        watched = {"stats_cb": note, "statistics_interval_ms": 50}
        sent = produce(proxy, "t", numbered(range(100)), enable_idempotence=True, **watched)
        with consumer(proxy, "t", **watched) as client:
            assert {it.value() for it in take(client, 100)} == {it.value() for it in sent}
            eventually(lambda: client.poll(0.1) or len(reached) > 1, "statistics")

        brokers = AdminClient(configuration(proxy)).list_topics(timeout=60).brokers.values()
        advertised = {f"{it.host}:{it.port}" for it in brokers}
        assert len(advertised) == 3 and proxy in advertised
        assert reached - {""} <= advertised and not advertised & set(origins)


@embedded
def test_tls_ends_at_the_proxy_and_a_login_passes_through_it(start_broker, launch, tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue()
    broker = start_broker(cert=cert, key=key, authentication=True)
    config = authority.write(f"security.protocol=SSL\nssl.ca.location={authority.cert}".encode())
    _, proxy = start_proxy(
        launch, broker.address, "--origin-config", str(config), "--cert", str(cert), "--key", str(key)
    )
    login = new_user(broker).librdkafka("SCRAM-SHA-512")
    login |= {"security_protocol": "SASL_SSL", "ssl_ca_location": str(authority.cert)}

    produce(proxy, "t", [b"unacknowledged"], acks=0, **login)

    with consumer(proxy, "t", group_protocol="consumer", **login) as client:
        assert take(client, 1)[0].value() == b"unacknowledged"
    admin = AdminClient(configuration(proxy, **login))
    assert [f"{it.host}:{it.port}" for it in admin.describe_cluster().result(60).nodes] == [proxy]


@embedded
def test_the_proxy_outlives_bad_input_and_refuses_to_be_its_own_origin(broker, launch):
    process, proxy = start_proxy(launch, broker.address)
    address = ("127.0.0.1", int(proxy.partition(":")[2]))

    with socket.create_connection(address, 60) as stranger:
        stranger.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert stranger.recv(1) == b""
    with socket.create_connection(address, 60) as newer:
        newer.sendall(bytes.fromhex("0000000b 0012 0063 00000007 ffff 00"))
        assert newer.makefile("rb").read(10)[4:] == bytes.fromhex("00000007 0023")

    assert produce(proxy, unique(), [b"still there"]) and process.running
    own = f"tcp://127.0.0.1:{free_port()}"
    assert_stops(launch("wadi", "proxy", "--origin-url", own, "--listener-url", own), "the proxy itself")


def test_the_documented_steps_move_a_group_that_loses_and_repeats_nothing(start_broker, source, launch):
    target, port = start_broker().address, free_port()
    proxy_process, proxy = start_proxy(launch, source, port=port)
    Cli(source)("topic", "create", "orders", "--partitions", 2, "--config", "retention.bytes=123456789")
    # Deleted records, aborted ones and markers all make the target's offsets differ from the source's.
    produce(proxy, "orders", [{"value": b"gone", "partition": 0}] * 5)
    admin = AdminClient(configuration(source))
    answer(admin.delete_records([TopicPartition("orders", 0, 5)]))
    transact(
        proxy,
        "orders",
        (numbered(range(40)), True),
        (numbered(range(900, 910)), False),
        (numbered(range(40, 80)), True),
    )
    settings = {"group_id": "billing", "isolation_level": "read_committed", "enable_auto_commit": False}

    following = launch("wadi", *mirror(source, target, "--follow"))
    with consumer(proxy, "orders", **settings) as client:
        before = take(client, 55)
        # By itself, a client that closes may commit past a marker that it has fetched and not reached.
        reached = {it.partition(): it.offset() + 1 for it in before}
        client.commit(offsets=[TopicPartition("orders", *place) for place in reached.items()], asynchronous=False)
    produce(proxy, "orders", numbered(range(80, 100)))
    eventually(lambda: total(target, "orders") == 100, "the mirror to keep up")
    assert following.stop() == 0, following.output
    assert contents(read(target, "orders", 100)) == contents(read(source, "orders", 100))
    proxy_process.stop()
    start_proxy(launch, target, port=port)
    produce(proxy, "orders", numbered(range(100, 120)))
    with consumer(proxy, "orders", **settings) as client:
        after = take(client, 65)
        assert client.poll(1) is None

    assert sorted(int(it.value()) for it in before + after) == list(range(120))
    assert total(target, "orders") == 120
    assert {"name": "retention.bytes", "value": "123456789", "default": False} in Cli(target).json(
        "topic", "describe", "orders"
    )["configs"]
    assert "not a copy" in wadi.refusal(*mirror(source, target))


@embedded
def test_a_mirror_that_is_killed_or_doubled_copies_each_record_once(start_broker, source, launch):
    target, stop, sent = start_broker().address, threading.Event(), []

    def keep_writing() -> None:
        while not stop.is_set():
            batch = numbered(range(len(sent), len(sent) + 50), size=200)
            transact(source, "t", (batch[:3], False), (batch, True))
            sent.extend(batch)

    writer = threading.Thread(target=keep_writing)
    writer.start()
    try:
        for turn in range(4):
            copied = total(target, "t")
            mirrors = [launch("wadi", *mirror(source, target, "--follow")) for _ in range(1 + turn % 2)]
            eventually(lambda copied=copied: total(target, "t") > copied, "progress")
            time.sleep(turn / 10)
            for process in mirrors:
                assert process.running, process.output
                process.kill()
    finally:
        stop.set()
        writer.join()
    wadi(*mirror(source, target))

    assert total(target, "t") == len(sent)
    assert contents(read(target, "t", len(sent))) == contents(read(source, "t", len(sent)))
    assert wadi.json(*mirror(source, target))["records"] == 0


@embedded
def test_two_mirrors_that_wait_for_a_topics_first_records_copy_them_once(start_broker, source, launch):
    target = start_broker().address
    Cli(source)("topic", "create", "t")
    Cli(source)("group", "reset", "g", "--topic", "t", "--to-earliest")
    mirrors = [launch("wadi", *mirror(source, target, "--follow"))]
    eventually(lambda: Cli(target).json("group", "list"), "the first mirror")
    Cli(target)("group", "delete", "g")
    mirrors.append(launch("wadi", *mirror(source, target, "--follow")))
    eventually(lambda: Cli(target).json("group", "list"), "the second mirror")

    produce(source, "t", numbered(range(20)))

    assert [process.stop() for process in mirrors] == [0, 0], [process.output for process in mirrors]
    assert total(target, "t") == 20
    assert contents(read(target, "t", 20)) == contents(read(source, "t", 20))


@embedded
def test_an_entry_that_lands_late_does_not_make_the_next_run_repeat_records(start_broker, source):
    target = start_broker().address
    Cli(source)("topic", "create", "t", "--partitions", 1)
    produce(source, "t", numbered(range(5)))
    wadi(*mirror(source, target))
    (first_entry,) = Cli(target).values("_wadi_mirror")
    transact(source, "t", (numbered(range(900, 905)), False), (numbered(range(5, 10)), True))
    wadi(*mirror(source, target))

    produce(target, "_wadi_mirror", [first_entry.encode()])

    assert wadi.json(*mirror(source, target))["records"] == 0
    assert Cli(target).values("t") == [str(n) for n in range(10)]


@embedded
def test_a_copy_that_an_open_transaction_cuts_short_is_not_a_success(start_broker, source):
    target = start_broker().address
    Cli(source)("topic", "create", "t", "--partitions", 1)
    producer = Producer(configuration(source, transactional_id=unique(), transaction_timeout_ms=600_000))
    producer.init_transactions(60)
    producer.begin_transaction()
    producer.produce("t", b"open")
    producer.flush(60)
    produce(source, "t", [b"behind it"])

    cut_short = wadi.run(*mirror(source, target))
    producer.abort_transaction(60)
    eventually(lambda: wadi.run(*mirror(source, target)).returncode == 0, "the transaction's end")

    assert cut_short.returncode == 1 and 'partition 0 of "t" has an open transaction' in cut_short.stderr
    assert Cli(target).values("t") == ["behind it"]


def test_the_commands_work_through_a_proxy_of_several_fronts(start_broker, source, launch):
    groups = [f"g{n}" for n in range(8)]
    produce(source, "t", numbered(range(30)))
    for group in groups:
        Cli(source)("group", "reset", group, "--topic", "t", "--to-offset", 1)
    back = f"127.0.0.1:{launch('wadi', *ANY_PORT, '--storage-engine', 'memory://').wait_for_port()}"
    with Fleet(start_broker()) as fleet:
        fronts = [fleet.add() for _ in range(3)]
        fleet.wait_for(*fronts)
        _, proxy = start_proxy(launch, fronts[1].address)

        assert wadi.json(*mirror(source, fronts[2].address)) == {"topics": 1, "records": 30, "groups": 8}

        listed = Cli(source).json("group", "list")
        assert [Cli(address).json("group", "list") for address in (fronts[0].address, proxy)] == [listed] * 2
        brokers = AdminClient(configuration(proxy)).list_topics(timeout=60).brokers.values()
        advertised = {f"{it.host}:{it.port}" for it in brokers}
        assert len(advertised) == 3 and not advertised & {front.address for front in fronts}
        # Each of these makes a new proxy's first connection, which the proxy ends.
        admin = AdminClient(configuration(start_proxy(launch, fronts[1].address)[1]))
        assert sorted(it.group_id for it in admin.list_consumer_groups(request_timeout=60).result().valid) == groups
        producer = KafkaProducer(bootstrap_servers=start_proxy(launch, fronts[1].address)[1])
        assert producer.send("other", b"x").get(60).offset == 0
        producer.close()
        fronts[0].process.kill()
        wadi(*mirror(proxy, back))
    assert Cli(back).json("group", "list") == listed and len(listed) == 8
    assert contents(read(back, "t", 30)) == contents(read(source, "t", 30))


@embedded
def test_times_that_the_source_stamped_are_kept_and_so_is_that_setting(start_broker, source):
    broker = start_broker()
    Cli(source)("topic", "create", "stamped", "--config", "message.timestamp.type=LogAppendTime")
    produce(source, "stamped", numbered(range(5)))
    produce(source, "other", [b"left out"])

    wadi(*mirror(source, broker.address, "--topic", "stamp.*"))

    assert contents(read(broker.address, "stamped", 5)) == contents(read(source, "stamped", 5))
    assert "LogAppendTime" in Cli(broker.address)("topic", "describe", "stamped")
    assert "other" not in admin_client(broker).list_topics(timeout=60).topics


@embedded
def test_the_mirror_does_not_spoil_what_the_target_has(start_broker, source):
    target = start_broker(default_partitions=2).address
    produce(source, "t", [{"value": b"x", "partition": 0}] * 5)
    Cli(source)("group", "reset", "g", "--topic", "t", "--to-offset", 2)
    assert wadi.json(*mirror(source, target)) == {"topics": 1, "records": 5, "groups": 1}
    Cli(target)("group", "reset", "g", "--to-latest")

    moved_on = wadi.run(*mirror(source, target))
    for address in (source, target):
        produce(address, "both", [{"value": b"its own", "partition": 0}])

    assert moved_on.returncode == 1 and "further on" in moved_on.stderr
    assert Cli(target).json("group", "describe", "g")["lag"] == 0
    assert "not a copy" in wadi.refusal(*mirror(source, target)) and total(target, "both") == 1
    assert "same cluster" in wadi.refusal(*mirror(source, source))
    assert "typo" in wadi.refusal(*mirror(source, target, "--topic", "typo"))
