"""Writes this version's fixtures: `tests/run tests/formats/record.py`. Those of earlier versions never change.

One cluster is built on SQLite, through clients, and `wadi storage copy` puts it into the other engines.
"""

import json
import shutil
import sqlite3
import time
import tomllib
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from kafka.protocol.admin import DescribeGroupsRequest
from kafka.protocol.consumer import JoinGroupRequest, SyncGroupRequest

from formats import dumps, messages
from formats.contents import ADMIN, CENTURY_MS, NEIGHBOUR, READER, SETTINGS, observe
from formats.lakes import FORMATS, MODES, StoredLake
from support.acls import allow_everything
from support.admin import admin_client, answer
from support.brokers import Broker
from support.librdkafka import configuration
from support.raw_member import RawMember
from support.schemas import CLICKS, ORDER, ORDERS, avro, call, record_of
from support.tenants import log_in, wadi
from support.triggers import Hook, caught_up, trigger
from support.upkeep import QUICK, is_merged, objects
from support.waiting import PATIENCE_SECONDS, eventually
from support.web import Web, new_token
from support.wire import CODECS, Connection, Record
from wadi_local import ROOT

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
NO_UPKEEP = {"upkeep_interval_ms": 86_400_000, "upkeep_settle_ms": 120_000}
SESSION_SECONDS = 15
"""For members, and for the open transaction."""


def create(wire: Connection, name: str, partitions: int = 1, settings: dict | None = None) -> None:
    assert wire.try_create_topic(name, partitions, {"retention.ms": -1} | (settings or {})).error_code == 0


def add_users(broker: Broker) -> None:
    wadi(broker, "tenant", "create", NEIGHBOUR.tenant, "--partitions", "100")
    for user in (ADMIN, READER, NEIGHBOUR):
        flags = ["--tenant", user.tenant, "--password-stdin", *["--admin"] * (user != READER)]
        wadi(broker, "user", "create", user.name, *flags, stdin=user.password)
    allow_everything(broker, ADMIN, READER)
    with log_in(broker, NEIGHBOUR) as wire:
        create(wire, "orders")
        wire.append("orders", b"of another tenant")


def add_what_upkeep_rewrites(broker: Broker, wire: Connection) -> None:
    """Segments and archive pages, with every codec, a compacted log, a trimmed one and a deleted topic."""
    create(wire, "orders", 2)
    for codec in CODECS:
        wire.append("orders", Record(codec.encode() * 9, b"key", [("h", b"1"), ("h", None)]), Record(None), codec=codec)
    create(wire, "compacted", 1, {"cleanup.policy": "compact", "delete.retention.ms": CENTURY_MS})
    for key, value in ((b"a", b"old"), (b"b", b"old"), (b"c", b"kept"), (b"a", b"new"), (b"b", None)):
        wire.append("compacted", Record(value, key))
    create(wire, "trimmed")
    wire.append("trimmed", b"gone", b"gone", b"kept")
    admin = admin_client(broker, ADMIN)
    answer(admin.delete_records([TopicPartition("trimmed", 0, 2)]))
    create(wire, "deleted")
    wire.append("deleted", b"gone")
    assert wire.delete_topic("deleted") == 0
    eventually(lambda: is_merged(broker) and len(wire.values("compacted")) == 3, "a merge and a compaction")


def add_fresh_records(broker: Broker, wire: Connection) -> None:
    """Uploads, a spilled page, inline batches, and more producers than a head holds."""
    for number in range(14):
        wire.append("orders", b"upload %d" % number)
    create(wire, "inline", 1, {"wadi.storage.class": "inline"})
    for number in range(66):
        wire.append("inline", b"%d" % number, base_sequence=0, **wire.init_producer())
    assert Web(broker, ADMIN).post("orders", b"over HTTP", partition=1, idempotency_key="once").status == 200


def add_groups(wire: Connection) -> None:
    """The classic member's subscription is too large for its group's item."""
    padding = bytes(9000)
    subscription = b"\0\0" + b"\0\0\0\1\0\6orders" + len(padding).to_bytes(4) + padding
    protocols = [JoinGroupRequest.JoinGroupRequestProtocol(name="range", metadata=subscription)]
    times = {"session_timeout_ms": SESSION_SECONDS * 1000, "rebalance_timeout_ms": 60_000}
    named = {"group_id": "classic", "member_id": "", "protocol_type": "consumer"}
    joined = wire.call(JoinGroupRequest(version=3, protocols=protocols, **named, **times))
    assignment = b"\0\0" + b"\0\0\0\1\0\6orders" + b"\0\0\0\2\0\0\0\0\0\0\0\1" + b"\xff" * 4
    shares = [SyncGroupRequest.SyncGroupRequestAssignment(member_id=joined.member_id, assignment=assignment)]
    member = {"group_id": "classic", "member_id": joined.member_id, "generation_id": joined.generation_id}
    assert wire.call(SyncGroupRequest(version=2, assignments=shares, **member)).error_code == 0
    identity = {"member_id": joined.member_id, "generation_id_or_member_epoch": joined.generation_id}
    assert wire.commit("classic", "orders", 3, metadata="a note", **identity) == 0

    modern = RawMember(wire, "consumer", "orders")
    eventually(lambda: modern.send_heartbeat() or modern.obey_response() or modern.owned == {0, 1}, "an assignment")
    modern.send_heartbeat()
    modern.obey_response()
    assert modern.commit(0, 12) == 0
    assert wire.commit("no members/é", "trimmed", 3) == 0


def add_schemas(broker: Broker) -> None:
    first, second = {"name": "id", "type": "long"}, {"name": "note", "type": "string", "default": ""}
    place = {"schemaType": "PROTOBUF", "schema": 'syntax = "proto3"; message Place { string name = 1; }'}
    trip = place | {"schema": 'syntax = "proto3"; import "place.proto"; message Trip { Place from = 1; }'}
    for subject, body in [
        ("people-value", record_of(first)),
        ("people-value", record_of(first, second)),
        ("clicks-value", {"schemaType": "JSON", "schema": CLICKS}),
        ("place", place),
        ("trips-value", trip | {"references": [{"name": "place.proto", "subject": "place", "version": 1}]}),
    ]:
        assert call(broker, "POST", f"/subjects/{subject}/versions", body, ADMIN)[0] == 200
    assert call(broker, "PUT", "/config", {"compatibility": "FULL"}, ADMIN)[0] == 200


def add_trigger(broker: Broker, wire: Connection, hook: Hook) -> None:
    create(wire, "events")
    trigger(broker, "create", "notify", "--topic", "events", "--url", hook.target, "--allowed-targets", hook.allowed)
    wire.append("events", b"delivered")
    assert hook.values(1) == [b"delivered"]
    caught_up(broker, "notify")


def add_transactions(broker: Broker, wire: Connection) -> None:
    """Each also moves a group's offset. The last is left open."""
    create(wire, "payments", 2)
    login = ADMIN.librdkafka()
    settings = {"transactional_id": "payer", "transaction_timeout_ms": SESSION_SECONDS * 1000}
    producer = Producer(configuration(broker.address, **settings, **login))
    group = Consumer(configuration(broker.address, group_id="transactional", **login)).consumer_group_metadata()
    producer.init_transactions(PATIENCE_SECONDS)
    ends = {b"committed": producer.commit_transaction, b"aborted": producer.abort_transaction, b"open": lambda _: None}
    for offset, (value, end) in enumerate(ends.items(), 1):
        producer.begin_transaction()
        for partition in range(2):
            producer.produce("payments", value, partition=partition)
        producer.send_offsets_to_transaction([TopicPartition("orders", 0, offset)], group, PATIENCE_SECONDS)
        assert producer.flush(PATIENCE_SECONDS) == 0
        end(PATIENCE_SECONDS)
    wire.append("payments", b"behind the open one")


@pytest.mark.shape("embedded")
@pytest.mark.timeout(600)
def test_record(start_broker, new_engine, tmp_path):
    kept = dumps.FIXTURES / VERSION
    assert not (kept / "sqlite.db").exists(), f"{VERSION} has its fixtures: delete them only if it is not released"
    with Hook() as hook:
        broker = start_broker(
            **SETTINGS, **QUICK, allowed_targets=hook.allowed, group_consumer_session_timeout_ms=SESSION_SECONDS * 1000
        )
        add_users(broker)
        with log_in(broker, ADMIN) as wire:
            add_what_upkeep_rewrites(broker, wire)
        broker.restart(**NO_UPKEEP)
        with log_in(broker, ADMIN) as wire:
            add_fresh_records(broker, wire)
            add_schemas(broker)
            add_trigger(broker, wire, hook)
            token = new_token(broker, "trimmed", "--read", "--requests-per-minute", "600", name="site")
            assert Web(broker, token).read("trimmed").status == 200
            add_transactions(broker, wire)
            add_groups(wire)
            described = wire.call(DescribeGroupsRequest(version=0, groups=["classic"])).groups[0]
            assert len(described.members) == 1
        assert broker.stop() == 0

    for shape, name in dumps.FILES.items():
        engine = broker.engine
        if shape != "embedded":
            engine = new_engine(shape)
            copied = engine.wadi("storage", "copy", broker.engine.url, engine.url)
            assert copied.returncode == 0, copied.stderr
            # A deleted item leaves a tombstone on S3.
            assert engine.wadi("user", "create", "gone", "--no-password").returncode == 0
            assert engine.wadi("user", "delete", "gone").returncode == 0
        dumps.dump(engine, tmp_path / name)

    # A later version always finds the open transaction overdue, and the members' sessions over.
    time.sleep(SESSION_SECONDS)
    broker.start()
    contents = observe(broker)
    payments = {
        name: [json.loads(it)[4] for it in contents["topics"]["payments"][name]]
        for name in ("committed", "not committed")
    }
    assert payments == {
        "committed": ["committed", "behind the open one", "committed"],
        "not committed": ["aborted", "open"] * 2,
    }
    dumps.write_json(tmp_path / "expected.json", {"contents": contents, "token": token})
    (tmp_path / "messages.txt").write_text(messages.listing())
    kept.mkdir(parents=True, exist_ok=True)
    for file in tmp_path.iterdir():
        shutil.copyfile(file, kept / file.name)


@pytest.mark.shape("embedded")
@pytest.mark.parametrize("kind", FORMATS)
def test_record_a_lake(start_broker, stand_ins, tmp_path, kind):
    """Typed rows, a row whose bytes an encoder would not write, and a side object with markers and an aborted batch."""
    kept = dumps.FIXTURES / VERSION / "lake"
    assert not (kept / f"{kind}.db").exists(), f"{VERSION} has this fixture"
    stored = StoredLake(VERSION, kind, tmp_path, stand_ins)
    lake, order = stored.lake, avro(ORDERS, ORDER)
    broker = lake.broker = start_broker(engine=stored.engine, **lake.settings, **QUICK)
    with Connection(broker.address) as wire:
        for topic, mode in MODES.items():
            create(wire, topic, 1, {"wadi.lake": mode})
        wire.append("orders", order, Record(None, b"key"), b"\x8e\x00" + order[1:])
        wire.append("copied", b"copied")
        wire.append("odd", Record(b"\xff\0", b"", [("a", b"1"), ("a", None)], 0), Record(b"undated", timestamp=-1))
    producer = Producer(configuration(broker.address, transactional_id="writer"))
    producer.init_transactions(PATIENCE_SECONDS)
    for value, end in ((b"aborted", producer.abort_transaction), (b"committed", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce("odd", value)
        assert producer.flush(PATIENCE_SECONDS) == 0
        end(PATIENCE_SECONDS)
    for topic, rows in {"orders": 3, "odd": 3, "copied": 1}.items():
        lake.wait_for(topic, rows)

    def holds_one_copy() -> bool:
        """What is left is the segment of `copied`, and the side object of `odd`."""
        return not objects(broker, "uploads") and len(objects(broker)) == 2 and b"committed" not in stored_objects()

    def stored_objects() -> bytes:
        with closing(sqlite3.connect(stored.engine.file)) as database:
            return b"".join(data for (data,) in database.execute("SELECT bytes FROM blobs"))

    eventually(holds_one_copy, "the originals to go")
    contents = stored.observe()
    assert [len(seen) for seen in contents["odd"].values()] == [3, 4, 3]
    assert broker.stop() == 0
    kept.mkdir(parents=True, exist_ok=True)
    stored.dump(kept, contents)
