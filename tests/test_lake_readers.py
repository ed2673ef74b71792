"""Readers that are not Wadi's get from a table exactly what real clients produced."""

import datetime
import decimal
import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from support.lake import KINDS, query, values
from support.librdkafka import produce
from support.schemas import CLICKS, ORDER, ORDERS, SAMPLES, avro, trip, trips_module
from support.waiting import unique
from wadi_local import install
from wadi_local.process import clean_environment

NEW_YEAR = datetime.datetime(2025, 1, 1, tzinfo=datetime.UTC)
NEW_YEAR_MS = int(NEW_YEAR.timestamp() * 1000)
DAY_MS = 86_400_000
ODD_TEXT = "naïve 🫖 '\"\\\n\0"
OTHER_ORDER = {"id": -(2**63), "placed": NEW_YEAR, "status": "OPEN", "note": None, "items": []}
OTHER_ORDER["total"] = decimal.Decimal("-99999999.99")
TRIP_ROW = {
    "started": datetime.datetime(2024, 12, 31, 23, 59, tzinfo=datetime.UTC),
    "pickup": {"name": "Central Station", "latitude": 52.379, "longitude": 4.9},
    "kilometres": 3.2,
    "payment": "CARD",
    "tags": ["night"],
    "shared": False,
}
EMPTY_TRIP_ROW = {"started": None, "pickup": None, "kilometres": 0, "payment": "UNPAID", "tags": [], "shared": False}

every_kind = pytest.mark.parametrize(
    "kind",
    [kind if kind in ("iceberg", "glue") else pytest.param(kind, marks=pytest.mark.long("aws")) for kind in KINDS],
)
every_format = pytest.mark.parametrize("kind", ["iceberg", "delta", "parquet"])


class Sample(NamedTuple):
    file: str
    values: list
    rows: list[dict]
    serializer: Callable
    plain: Callable[[object], bytes]


@pytest.fixture(params=["avro", "json", "protobuf"])
def sample(request, tmp_path) -> Sample:
    if request.param == "avro":
        orders = [ORDER, OTHER_ORDER, ORDER | {"note": ODD_TEXT}]
        return Sample("orders.avsc", orders, orders, lambda to: AvroSerializer(to, ORDERS), lambda it: avro(ORDERS, it))
    if request.param == "json":
        clicks = [{"page": "/", "user": ODD_TEXT, "milliseconds": 2**53 + 1}, {"page": "/cart", "user": None}]
        rows = [{"milliseconds": None} | click for click in clicks]
        return Sample("clicks.json", clicks, rows, lambda to: JSONSerializer(CLICKS, to), encode)
    trips = trips_module(tmp_path)
    messages, rows = [trip(trips), trips.Value()], [TRIP_ROW, EMPTY_TRIP_ROW]
    return Sample("trips.proto", messages, rows, lambda to: ProtobufSerializer(trips.Value, to), serialized)


def encode(value: object) -> bytes:
    return json.dumps(value).encode()


def serialized(message) -> bytes:
    return message.SerializeToString()


def send(lake, topic: str, make_serializer: Callable, *objects: object) -> None:
    serializer = make_serializer(SchemaRegistryClient({"url": lake.broker.http_url}))
    context = SerializationContext(topic, MessageField.VALUE)
    produce(lake.broker.address, topic, [serializer(each, context) for each in objects])


@every_kind
def test_what_confluents_serializers_write_is_typed_columns(lake_of, kind, sample):
    lake = lake_of(kind)
    topic = lake.create_topic()

    send(lake, topic, sample.serializer, *sample.values)

    assert values(lake.wait_for(topic, len(sample.rows))) == sample.rows


@pytest.mark.long("aws")
def test_plain_records_are_typed_by_a_schema_file(lake_of, sample):
    lake, topic = lake_of("iceberg"), unique()
    shutil.copytree(SAMPLES / "common", lake.schemas / "common", dirs_exist_ok=True)
    lake.add_schema_file(f"{topic}{Path(sample.file).suffix}", (SAMPLES / sample.file).read_text())
    lake.create_topic(name=topic)

    produce(lake.broker.address, topic, [{"value": sample.plain(it), "key": b"\x08\x07"} for it in sample.values])

    assert values(lake.wait_for(topic, len(sample.rows))) == sample.rows


@every_kind
@pytest.mark.long("aws")
def test_every_part_of_a_record_without_a_schema_is_a_column(lake_of, kind):
    lake = lake_of(kind)
    topic = lake.create_topic(partitions=2)
    headers = [("same", b"1"), ("same", b"\xff"), ("null", None)]
    sent = [
        {"partition": 0, "timestamp": NEW_YEAR_MS - 1, "key": b"\0\xff", "value": b'{"a": [1, 2]}', "headers": headers},
        {"partition": 0, "timestamp": NEW_YEAR_MS, "key": b"", "value": b"\xff not JSON"},
        {"partition": 0, "timestamp": NEW_YEAR_MS - 40 * DAY_MS, "key": b"gone", "value": None},
        {"partition": 1, "timestamp": NEW_YEAR_MS + 1, "value": b""},
    ]

    acknowledged = produce(lake.broker.address, topic, sent, compression_type="zstd")

    rows = lake.wait_for(topic, len(sent))
    assert {(row["kafka_partition"], row["kafka_offset"]) for row in rows} == {
        (message.partition(), message.offset()) for message in acknowledged
    }
    for row, record in zip(rows, sent, strict=True):
        assert row["kafka_timestamp"] == NEW_YEAR + datetime.timedelta(milliseconds=record["timestamp"] - NEW_YEAR_MS)
        assert row["kafka_key"] == record.get("key")
        assert [tuple(header.values()) for header in row["kafka_headers"] or []] == record.get("headers", [])
        assert row["kafka_tombstone"] == (record["value"] is None)
    assert [row["kafka_value"] for row in rows] == ['{"a": [1, 2]}', None, None, None]
    assert [row["kafka_value_bytes"] for row in rows] == [None, b"\xff not JSON", None, b""]
    assert len(lake.data_files(topic)) == 4, "a file holds one partition and one day"


def test_json_from_curl_is_text_that_sql_can_query(lake_of):
    lake = lake_of("iceberg")
    topic = lake.create_topic()
    clicks = json.dumps([{"page": "/", "ms": 10}, {"page": "/cart", "ms": 5}, {"page": "/", "ms": 32}])
    curl = [install.system_program("curl", "curl"), "-sSf", "-H", "Content-Type: application/json", "-d", clicks]

    subprocess.run([*curl, f"{lake.broker.http_url}/topics/{topic}"], env=clean_environment(), check=True)

    lake.wait_for(topic, 3)
    sql = "SELECT kafka_value->>'page' AS page, sum((kafka_value->'ms')::int) AS ms FROM clicks GROUP BY 1 ORDER BY 1"
    assert query(sql, clicks=lake.read(topic)).to_pylist() == [{"page": "/", "ms": 42}, {"page": "/cart", "ms": 5}]


@every_format
@pytest.mark.long("aws")
def test_nested_types_keep_their_structure(lake_of, kind):
    lake = lake_of(kind)
    topic = lake.create_topic()
    point = {"type": "record", "name": "Point", "fields": [{"name": "x", "type": "float"}]}
    fields = {
        "day": {"type": "int", "logicalType": "date"},
        "at": {"type": "long", "logicalType": "timestamp-micros"},
        "scores": {"type": "map", "values": {"type": "array", "items": ["null", "int"]}},
        "where": ["null", point],
        "digest": {"type": "fixed", "name": "Digest", "size": 2},
        "either": ["long", "string"],
    }
    schema = json.dumps({"type": "record", "name": "R", "fields": [{"name": n, "type": t} for n, t in fields.items()]})
    value = {"day": datetime.date(1969, 12, 31), "at": NEW_YEAR.replace(microsecond=1), "digest": b"\0\xff"}
    value |= {"scores": {"a": [1, None], "": []}, "where": {"x": 0.5}}

    send(lake, topic, lambda to: AvroSerializer(to, schema), value | {"either": 7}, value | {"either": "seven"})

    first, second = values(lake.wait_for(topic, 2))
    assert first == value | {"either": {"as_long": 7, "as_string": None}}
    assert second == value | {"either": {"as_long": None, "as_string": "seven"}}


@every_kind
def test_a_table_follows_an_avro_schema_and_takes_both_versions(lake_of, kind):
    lake = lake_of(kind)
    topic, newer = lake.create_topic(), json.loads(ORDERS)
    newer["fields"][-1]["type"]["items"]["fields"].append({"name": "colour", "type": "string", "default": "white"})
    newer["fields"].append({"name": "coupon", "type": ["null", "string"], "default": None})
    newer["fields"] = [field for field in newer["fields"] if field["name"] != "note"]
    later = ORDER | {"note": None, "coupon": "TEA", "items": [{"sku": "pot", "count": 2, "colour": "red"}]}
    send(lake, topic, lambda to: AvroSerializer(to, ORDERS), ORDER)
    lake.wait_for(topic, 1)

    send(lake, topic, lambda to: AvroSerializer(to, json.dumps(newer)), {k: later[k] for k in later if k != "note"})
    send(lake, topic, lambda to: AvroSerializer(to, ORDERS), ORDER)

    older = ORDER | {"coupon": None, "items": [item | {"colour": None} for item in ORDER["items"]]}
    assert values(lake.wait_for(topic, 3)) == [older, later, older]


@every_format
@pytest.mark.long("aws")
def test_a_table_follows_a_json_schema(lake_of, kind):
    lake = lake_of(kind)
    topic, newer = lake.create_topic(), json.loads(CLICKS)
    newer["properties"]["mobile"] = {"type": "boolean"}
    send(lake, topic, lambda to: JSONSerializer(CLICKS, to), {"page": "/"})
    lake.wait_for(topic, 1)

    send(lake, topic, lambda to: JSONSerializer(json.dumps(newer), to), {"page": "/a", "mobile": True})

    assert [(row["page"], row["mobile"]) for row in lake.wait_for(topic, 2)] == [("/", None), ("/a", True)]


@every_format
@pytest.mark.long("aws")
def test_a_table_follows_a_protobuf_schema(lake_of, kind):
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    def reading_with(*names: str) -> type:
        fields = [{"name": name, "number": n, "type": "TYPE_SINT64"} for n, name in enumerate(names, 1)]
        file = {"name": "reading.proto", "syntax": "proto3", "message_type": [{"name": "Reading", "field": fields}]}
        pool = descriptor_pool.DescriptorPool()
        pool.Add(descriptor_pb2.FileDescriptorProto(**file))
        return message_factory.GetMessageClass(pool.FindMessageTypeByName("Reading"))

    lake, old, new = lake_of(kind), reading_with("heat"), reading_with("heat", "wind")
    topic = lake.create_topic()
    send(lake, topic, lambda to: ProtobufSerializer(old, to), old(heat=-3))
    lake.wait_for(topic, 1)

    send(lake, topic, lambda to: ProtobufSerializer(new, to), new(heat=4, wind=9))

    assert values(lake.wait_for(topic, 2)) == [{"heat": -3, "wind": None}, {"heat": 4, "wind": 9}]


@pytest.mark.shape("embedded")
@every_kind
def test_topics_whose_names_differ_only_in_case_have_a_table_each(lake_of, kind):
    lake, name = lake_of(kind), unique("Sales.EU")
    for topic in (name, name.lower()):
        lake.create_topic(name=topic)
        produce(lake.broker.address, topic, [encode(topic)])

    for topic in (name, name.lower()):
        assert [json.loads(row["kafka_value"]) for row in lake.wait_for(topic, 1)] == [topic]


@pytest.mark.shape("embedded")
@pytest.mark.parametrize(("period", "files"), [("hour", 4), ("day", 3), ("month", 2), ("none", 1)])
@pytest.mark.parametrize("kind", ["iceberg", "delta"])
def test_a_reader_opens_only_the_period_that_it_asks_for(lake_of, kind, period, files):
    lake = lake_of(kind)
    topic = lake.create_topic(config={"wadi.lake.partitioning": period})
    # Delta's readers allow for a file's latest time having been cut to milliseconds.
    times = [NEW_YEAR_MS - 2, NEW_YEAR_MS, NEW_YEAR_MS + DAY_MS // 24, NEW_YEAR_MS + DAY_MS]

    produce(lake.broker.address, topic, [{"value": b"1", "timestamp": time} for time in times], linger_ms=1000)

    lake.wait_for(topic, len(times))
    assert len(lake.data_files(topic)) == files
    if kind == "iceberg":
        scan = lake.table(topic).scan(f"kafka_timestamp >= '{NEW_YEAR.isoformat()}'")
        assert (len(scan.plan_files()), len(scan.to_arrow())) == (max(files - 1, 1), 3)
    else:
        from pyarrow.dataset import field

        dataset, recent = lake.table(topic).to_pyarrow_dataset(), field("kafka_timestamp") >= NEW_YEAR
        assert (len(list(dataset.get_fragments(recent))), dataset.count_rows(recent)) == (max(files - 1, 1), 3)
