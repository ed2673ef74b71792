"""Every version's fixtures open, hold what they held, and can be used further."""

import json
import re

import pytest
from confluent_kafka import Producer

from formats import dumps, messages
from formats.contents import ADMIN, READER, SETTINGS, observe, topics
from formats.lakes import FORMATS, MODES, StoredLake
from support.librdkafka import configuration, consumer, take
from support.tenants import log_in, wadi
from support.triggers import Hook, trigger
from support.upkeep import QUICK, is_merged
from support.waiting import PATIENCE_SECONDS, eventually
from support.web import Web
from support.wire import Connection, Record
from wadi_local import ROOT

VERSIONS = sorted(folder.name for folder in dumps.FIXTURES.iterdir())
DOCS = (ROOT / "docs/formats.md").read_text()

pytestmark = pytest.mark.parametrize("version", VERSIONS)


@pytest.mark.shape(*dumps.FILES)
def test_a_stored_cluster_opens_with_all_that_it_held(start_broker, new_engine, shape, version):
    engine, expected = new_engine(shape), json.loads((dumps.FIXTURES / version / "expected.json").read_text())
    dumps.load(engine, dumps.FIXTURES / version / dumps.FILES[shape])

    broker = start_broker(engine=engine, upkeep_interval_ms=86_400_000, **SETTINGS)

    assert observe(broker) == expected["contents"]
    wadi(broker, "storage", "check")
    assert Web(broker, expected["token"]).read("trimmed", encoding="text").values == ["kept"]
    with log_in(broker, READER) as wire:
        assert wire.values("trimmed") == [b"kept"]


@pytest.mark.shape("embedded")
def test_a_stored_cluster_is_kept_up_and_used_further(start_broker, new_engine, version):
    engine, expected = new_engine("embedded"), json.loads((dumps.FIXTURES / version / "expected.json").read_text())
    dumps.load(engine, dumps.FIXTURES / version / "sqlite.db")
    with Hook() as hook:
        broker = start_broker(engine=engine, allowed_targets=hook.allowed, **SETTINGS, **QUICK)

        eventually(lambda: is_merged(broker), "the old uploads to be merged")
        assert topics(broker, ADMIN) == expected["contents"]["topics"]

        trigger(broker, "update", "notify", "--url", hook.target, "--allowed-targets", hook.allowed)
        producer = Producer(configuration(broker.address, transactional_id="payer", **ADMIN.librdkafka()))
        producer.init_transactions(PATIENCE_SECONDS)
        producer.begin_transaction()
        for topic in ("events", "trimmed"):
            producer.produce(topic, b"new")
        producer.commit_transaction(PATIENCE_SECONDS)
        assert hook.values(1) == [b"new"]
        with consumer(broker.address, "trimmed", group_id="no members/é", **READER.librdkafka()) as client:
            assert [(it.offset(), it.value()) for it in take(client, 1)] == [(3, b"new")]
        # A new member takes over from the stored one, at the stored offset.
        for protocol, offset in {"classic": 3, "consumer": 12}.items():
            settings = {"group_id": protocol, "group_protocol": protocol} | READER.librdkafka()
            with consumer(broker.address, "orders", **settings) as client:
                assert next(it.offset() for it in take(client, 2) if it.partition() == 0) == offset


@pytest.mark.shape("embedded")
@pytest.mark.parametrize("kind", FORMATS)
def test_a_stored_lake_is_read_by_consumers_and_written_further(start_broker, stand_ins, tmp_path, version, kind):
    stored = StoredLake(version, kind, tmp_path, stand_ins)
    lake, expected = stored.lake, stored.load(dumps.FIXTURES / version / "lake")

    lake.broker = start_broker(engine=stored.engine, **lake.settings, **QUICK)

    assert stored.observe() == expected
    with Connection(lake.broker.address) as wire:
        offsets = {topic: wire.append(topic, Record(None, b"new")) for topic in MODES}
    for topic, offset in offsets.items():
        assert lake.wait_for(topic, len(expected[topic]["rows"]) + 1)[-1]["kafka_offset"] == offset
    wadi(lake.broker, "storage", "check", "--data-lake", lake.url)


@pytest.mark.shape("embedded")
def test_no_field_has_changed_its_number_or_encoding(version):
    now = messages.layouts(messages.listing())

    for name, fields in messages.layouts((dumps.FIXTURES / version / "messages.txt").read_text()):
        assert any(name == its_name and fields <= its_fields for its_name, its_fields in now), (name, fields)


@pytest.mark.shape("embedded")
def test_the_docs_describe_every_kind_of_item_and_object(version):
    dumped = json.loads((dumps.FIXTURES / version / "dynamodb.json").read_text())
    items, objects = (re.search(rf"^## {title}\n(.*?)^## ", DOCS, re.M | re.S)[1] for title in ("Items", "Objects"))
    declared = {name for name, _ in messages.layouts(messages.listing())}

    for item in dumped["items"]:
        kind = item["pk"]["S"].split("/")[1]
        assert re.search(rf"^\| `{kind}[/`]", items, re.M), kind
        assert kind != "cluster" or f"| `cluster` | `{item['sk']['S']}` |" in items
    for name in dumped["objects"]:
        assert f"| `{name.split('/')[1]}/" in objects, name
    assert set(re.findall(r"^\| `[^|]+\|[^|]+\| `(\w+)`", items, re.M)) <= declared
