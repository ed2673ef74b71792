"""A table's life: bad records, its modes, retention, merging, and other engines' changes."""

import json
import time

import pytest
from confluent_kafka.admin import NewTopic

from support.admin import admin_client, answer, refusal
from support.lake import NAMESPACE, numbered, numbers, values
from support.librdkafka import consumer, produce, take
from support.schemas import CLICKS, ORDER, ORDERS, avro, call, record_of
from support.upkeep import QUICK, configure, stored_bytes, watermarks
from support.waiting import eventually, unique

pytestmark = pytest.mark.long("aws")
DAY_MS = 86_400_000


def dead_letters(lake, topic: str, count: int) -> list[tuple[bytes, dict]]:
    with consumer(lake.broker.address, f"{topic}.dlq") as client:
        return [(letter.value(), dict(letter.headers())) for letter in take(client, count)]


def topic_with_schema(lake, suffix: str, text: str, **config: str) -> str:
    lake.add_schema_file(f"{(topic := unique())}{suffix}", text)
    return lake.create_topic(name=topic, config=config)


def test_an_invalid_record_is_a_dead_letter_and_not_a_row(lake_of):
    lake = lake_of("iceberg")
    topic = topic_with_schema(lake, ".json", CLICKS, **{"wadi.schema.on.invalid": "dlq"})

    produce(lake.broker.address, topic, [b'{"page": "/a"}', b'{"page": 1}', b'{"page": "/b"}'])

    assert [(row["kafka_offset"], row["page"]) for row in lake.wait_for(topic, 2)] == [(0, "/a"), (2, "/b")]
    ((value, headers),) = dead_letters(lake, topic, 1)
    assert (value, headers["wadi.dead-letter.field"]) == (b'{"page": 1}', b"page")


def test_a_record_that_no_column_can_hold_is_a_dead_letter_and_the_table_goes_on(lake_of):
    lake = lake_of("iceberg")
    topic = topic_with_schema(lake, ".avsc", ORDERS)
    too_late = avro(ORDERS, ORDER | {"placed": 2**62})

    produce(lake.broker.address, topic, [avro(ORDERS, ORDER), too_late, avro(ORDERS, ORDER)])

    assert [row["kafka_offset"] for row in lake.wait_for(topic, 2)] == [0, 2]
    ((value, headers),) = dead_letters(lake, topic, 1)
    assert value == too_late and b"placed" in headers["wadi.dead-letter.reason"]


def test_a_change_that_the_table_can_not_follow_is_refused_whatever_the_subjects_level(lake_of):
    lake = lake_of("iceberg")
    for mode, status in (("copy", 409), ("off", 200)):
        subject = f"{lake.create_topic(mode)}-value"
        assert call(lake.broker, "PUT", f"/config/{subject}", {"compatibility": "NONE"})[0] == 200
        versions = f"/subjects/{subject}/versions"
        assert call(lake.broker, "POST", versions, record_of({"name": "price", "type": "long"}))[0] == 200

        found, body = call(lake.broker, "POST", versions, record_of({"name": "price", "type": "string"}))

        assert found == status and (mode == "off" or "price" in body["message"]), body


@pytest.mark.parametrize("kind", ["iceberg", "parquet"])
def test_a_table_starts_with_the_backlog_and_outlives_its_topic(lake_of, kind):
    lake = lake_of(kind)
    topic, admin = lake.create_topic("off"), admin_client(lake.broker)
    produce(lake.broker.address, topic, numbered(3))

    configure(lake.broker, topic, {"wadi.lake": "copy"})
    lake.wait_for(topic, 3)
    answer(admin.delete_topics([topic]))
    assert numbers(lake.rows(topic)) == [0, 1, 2]
    lake.create_topic(name=topic)
    produce(lake.broker.address, topic, numbered(3, 5))

    eventually(lambda: sorted(numbers(lake.rows(topic))) == [0, 1, 2, 3, 4], "the new topic's rows", pause=0.25)


def test_a_topics_retention_and_a_sink_empty_the_log_and_never_the_table(start_lake):
    lake = start_lake(**QUICK)
    brief, sink = lake.create_topic(config={"retention.ms": "1"}), lake.create_topic("sink")
    old = [{"value": value, "timestamp": 1_000_000_000_000} for value in numbered(500)]

    for topic in (brief, sink):
        produce(lake.broker.address, topic, old if topic == brief else numbered(500))

    for topic in (brief, sink):
        eventually(lambda topic=topic: watermarks(lake.broker, topic) == (500, 500), "an empty log", pause=0.5)
        assert numbers(lake.wait_for(topic, 500)) == list(range(500))
    eventually(lambda: stored_bytes(lake.broker) == 0, "the log's objects to go", pause=0.5)


@pytest.mark.shape("embedded")
@pytest.mark.long
def test_retention_waits_for_a_table_that_is_out_of_reach(start_lake):
    lake = start_lake("rest", **QUICK)
    lake.catalog_proxy.intercept = lambda *_: None
    held, free = (lake.create_topic(mode, config={"retention.ms": "1"}) for mode in ("copy", "off"))
    for topic in (held, free):
        produce(lake.broker.address, topic, numbered(3))
    eventually(lambda: watermarks(lake.broker, free) == (3, 3), "retention", pause=0.5)
    assert watermarks(lake.broker, held) == (0, 3)

    lake.catalog_proxy.intercept = None

    assert numbers(lake.wait_for(held, 3)) == [0, 1, 2]
    eventually(lambda: watermarks(lake.broker, held) == (3, 3), "retention", pause=0.5)


@pytest.mark.shape("embedded")
@pytest.mark.parametrize("kind", ["iceberg", "delta", "parquet"])
def test_a_tables_own_retention_drops_old_days(lake_of, kind):
    lake, now_ms = lake_of(kind), int(time.time() * 1000)
    topic = lake.create_topic(config={"retention.ms": "-1"})
    produce(lake.broker.address, topic, [{"value": b"0", "timestamp": now_ms - 40 * DAY_MS}, b"1"])
    lake.wait_for(topic, 2)

    configure(lake.broker, topic, {"wadi.lake.retention.ms": str(30 * DAY_MS)})

    eventually(lambda: numbers(lake.rows(topic)) == [1], "the old day to go", pause=0.25)
    assert watermarks(lake.broker, topic) == (0, 2)


@pytest.mark.timeout(600)
@pytest.mark.shape("embedded")
@pytest.mark.parametrize(
    "kind", ["iceberg", *(pytest.param(it, marks=pytest.mark.long) for it in ("delta", "parquet"))]
)
def test_a_trickle_leaves_few_files_and_little_history(start_lake, kind):
    lake, commits = start_lake(kind, lake_interval="10ms"), 130
    topic = lake.create_topic(config={"wadi.lake.partitioning": "none"})

    for number in range(commits):
        before = lake.files(topic).keys()
        produce(lake.broker.address, topic, numbered(number, number + 1))
        eventually(lambda before=before: lake.files(topic).keys() - before, "a commit", pause=0.01)

    assert numbers(lake.wait_for(topic, commits)) == list(range(commits))
    assert len(lake.data_files(topic)) < commits / 4
    if kind == "iceberg":
        table = lake.table(topic)
        assert len(table.snapshots()) < commits and len(table.current_snapshot().manifests(table.io)) < commits / 4
    if kind == "delta":
        assert any(path.endswith(".checkpoint.parquet") for path in lake.files(topic))


@pytest.mark.parametrize("kind", ["rest", "glue", "delta"])
def test_another_engine_may_change_a_copy_table(lake_of, kind):
    lake = lake_of(kind)
    topic = topic_with_schema(lake, ".json", CLICKS)
    pages = [json.dumps({"page": f"/{number}"}).encode() for number in range(6)]
    produce(lake.broker.address, topic, pages[:4])
    lake.wait_for(topic, 4)

    if kind == "delta":
        from deltalake.schema import Field

        lake.table(topic).delete("page = '/1'")
        lake.table(topic).alter.add_columns(Field("label", "string"))
        lake.table(topic).optimize.compact()
        lake.table(topic).create_checkpoint()
        lake.table(topic).vacuum(0, dry_run=False, enforce_retention_duration=False)
    else:
        from pyiceberg.types import StringType

        lake.table(topic).delete("page = '/1'")
        lake.table(topic).update_schema().add_column("label", StringType()).commit()
        older = [snapshot.snapshot_id for snapshot in lake.table(topic).snapshots()][:-1]
        lake.table(topic).maintenance.expire_snapshots().by_ids(older).commit()
    produce(lake.broker.address, topic, pages[4:])

    rows = values(lake.wait_for(topic, 5))
    assert [(row["page"], row["label"]) for row in rows] == [(f"/{number}", None) for number in (0, 2, 3, 4, 5)]


@pytest.mark.shape("embedded")
def test_glue_lists_the_columns_for_athena_in_the_namespace_that_is_asked_for(start_lake):
    lake = start_lake("glue", iceberg_namespace="shop")
    topic = topic_with_schema(lake, ".json", CLICKS)

    produce(lake.broker.address, topic, [b'{"page": "/"}'])

    def described() -> dict | None:
        return lake.server.databases.get("shop", {}).get("tables", {}).get(topic)

    table = eventually(described, "the table")
    columns = {column["Name"]: column["Type"] for column in table["StorageDescriptor"]["Columns"]}
    assert columns.items() >= {"page": "string", "milliseconds": "bigint", "kafka_timestamp": "timestamp"}.items()
    assert (table["TableType"], table["Parameters"]["table_type"].upper()) == ("EXTERNAL_TABLE", "ICEBERG")
    assert NAMESPACE not in lake.server.databases


def test_a_broker_without_a_lake_refuses_a_topic_that_wants_one(broker):
    admin = admin_client(broker)

    error = refusal(admin.create_topics([NewTopic(unique(), 1, config={"wadi.lake": "copy"})]))

    assert "--data-lake" in error.str()
