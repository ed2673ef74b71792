"""`wadi.lake=single-copy`: every reader gets from the table's files what it got from the log."""

import io
import random
import time

import pytest
from confluent_kafka import KafkaException, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from kafka import KafkaConsumer, TopicPartition

from support import codes, triggers
from support.brokers import as_variables
from support.cli import Cli
from support.lake import Lake, numbered
from support.librdkafka import configuration, produce
from support.schemas import CLICKS, ORDER, ORDERS, SAMPLES, avro, trip, trips_module
from support.stored import traces
from support.upkeep import QUICK, configure, create_topic, objects, read_all, watermarks
from support.waiting import PATIENCE_SECONDS, eventually, unique
from support.web import Web
from support.wire import CODECS, MAX_TIMESTAMP, Connection, Record, records_in, values_in

pytestmark = pytest.mark.shape("embedded", "aws")
DAY_MS = 86_400_000
FOR_EVER = {"retention.ms": "-1"}


def now_ms() -> int:
    return int(time.time() * 1000)


def seen(lake: Lake, topic: str, isolation: str = "read_uncommitted") -> list[tuple]:
    messages = read_all(lake.broker, topic, isolation_level=isolation, check_crcs=True)
    return [(it.offset(), it.key(), it.value(), it.timestamp(), it.headers()) for it in messages]


def values(lake: Lake, topic: str) -> list[bytes | None]:
    return [value for _, _, value, _, _ in seen(lake, topic)]


def await_one_copy(lake: Lake) -> None:
    """For topics that have nothing to keep aside."""
    gone = lambda: not objects(lake.broker, "uploads") and not objects(lake.broker, "segments")  # noqa: E731
    eventually(gone, "the originals to go", 2 * PATIENCE_SECONDS, pause=0.25)


def in_three_days(lake: Lake, config: dict[str, str] | None = None) -> tuple[str, list[str]]:
    """A topic whose six records are in three files, and their paths in the order of offsets."""
    topic, first_ms = lake.create_topic("single-copy", config=FOR_EVER | (config or {})), now_ms() - 3 * DAY_MS
    with Connection(lake.broker.address) as wire:
        wire.append(topic, *[Record(b"%d" % n, timestamp=first_ms + n // 2 * DAY_MS) for n in range(6)])
    await_one_copy(lake)
    return topic, sorted(lake.data_files(topic))


@pytest.mark.parametrize("kind", ["iceberg", "delta", "parquet"])
def test_odd_records_come_back_exactly_once_the_originals_are_gone(start_lake, kind):
    lake = start_lake(kind, **QUICK)
    topic = lake.create_topic("single-copy", config=FOR_EVER)
    odd = [
        Record(b'{"spaced" :  1}', b"key", [("a", b"1"), ("a", None), ("é", b"")], now_ms()),
        Record(None, None, [], 0),
        Record(b"", b"", [], now_ms() - 400 * DAY_MS),
        Record(b"\xff\0", b"\xfe", [], 2**62),
        Record(b"x" * 200_000, None, [], now_ms()),
    ]
    with Connection(lake.broker.address) as wire:
        for codec in CODECS:
            wire.append(topic, *odd, codec=codec)
        wire.append(topic, Record(b"undated", timestamp=-1))
        sent = [*odd * len(CODECS), Record(b"undated", None, [], -1)]
        times = [0, 1, now_ms() - DAY_MS, now_ms() + DAY_MS, MAX_TIMESTAMP]
        found = lambda wire: [(it.offset, it.timestamp) for it in (wire.list_offset(topic, at) for at in times)]  # noqa: E731
        before, found_before = seen(lake, topic), found(wire)

    await_one_copy(lake)
    lake.broker.restart()

    assert seen(lake, topic) == before and len(before) == len(sent)
    with Connection(lake.broker.address) as wire:
        assert [Record(it.value, it.key, it.headers, it.timestamp) for it in wire.read_all(topic)] == sent
        assert found(wire) == found_before
        for version in (0, 2, 4):
            old = records_in(wire.fetch(topic, 1, version=version, partition_max_bytes=100_000).records)
            assert [it.value for it in old if it.offset >= 1] == [it.value for it in sent[1:4]]
        assert wire.append(topic, b"new") == len(sent)
    assert values(lake, topic)[-2:] == [b"undated", b"new"]


def test_every_schema_format_comes_back_byte_for_byte(start_lake, tmp_path):
    lake, trips = start_lake("delta", **QUICK), trips_module(tmp_path)
    (lake.schemas / "common").mkdir()
    for name in ("trips.proto", "common/place.proto", "orders.avsc"):
        (lake.schemas / name).write_bytes((SAMPLES / name).read_bytes())
    (lake.schemas / "clicks.json").write_text(CLICKS)
    lake.broker.restart()
    registry = SchemaRegistryClient({"url": lake.broker.http_url})
    framed = AvroSerializer(registry, ORDERS)(ORDER, SerializationContext("framed", MessageField.VALUE))
    usual = trip(trips).SerializeToString()
    sent = {
        # The last of each is valid, and not what an encoder would write.
        "orders": [avro(ORDERS, ORDER), None, b"\x8e\x00" + avro(ORDERS, ORDER)[1:]],
        "framed": [framed, None, framed],
        "trips": [usual, None, usual + trips.Value(kilometres=9.5).SerializeToString()],
        "clicks": [b'{"page":"/"}', None, b'{ "milliseconds": 1e1, "page": "\\u002f" }\n'],
    }
    with Connection(lake.broker.address) as wire:
        for topic in sent:
            assert wire.try_create_topic(topic, 1, {"wadi.lake": "single-copy"}).error_code == 0
    key = trips.Key(car=1).SerializeToString()
    for topic, records in sent.items():
        produce(lake.broker.address, topic, [{"key": key, "value": value} for value in records])

    await_one_copy(lake)

    assert {topic: values(lake, topic) for topic in sent} == sent
    typed = [lake.rows(topic)[0][field] for topic, field in [("orders", "id"), ("framed", "id"), ("clicks", "page")]]
    assert typed == [7, 7, "/"] and lake.rows("trips")[0]["pickup"]["name"] == "Central Station"


def test_both_isolation_levels_see_what_they_saw_and_reach_the_end(start_lake):
    lake = start_lake("parquet", **QUICK)
    config = {"wadi.storage.class": "inline", "message.timestamp.type": "LogAppendTime"}
    topic = lake.create_topic("single-copy", config=config)
    producer = Producer(configuration(lake.broker.address, transactional_id=unique()))
    producer.init_transactions(PATIENCE_SECONDS)
    for end in (producer.commit_transaction, producer.abort_transaction) * 2:
        producer.begin_transaction()
        producer.produce(topic, f"in {end.__name__}")
        assert producer.flush(PATIENCE_SECONDS) == 0
        end(PATIENCE_SECONDS)
    views = lambda: [seen(lake, topic), seen(lake, topic, "read_committed"), watermarks(lake.broker, topic)]  # noqa: E731
    before = views()

    # SQLite's free pages keep what has been deleted.
    stored = lambda text: traces(text, lake.broker) - {"the raw file"}  # noqa: E731
    eventually(lambda: not stored("in commit_"), "the originals to go", 2 * PATIENCE_SECONDS, pause=0.5)

    assert views() == before and [len(before[0]), len(before[1]), before[2]] == [4, 2, (0, 8)]
    assert len(lake.rows(topic)) == 2 and all("segments/" in name for name in stored("in abort_") or ["none"])
    client = KafkaConsumer(bootstrap_servers=lake.broker.address, isolation_level="read_committed")
    partition = TopicPartition(topic, 0)
    client.assign([partition])
    client.seek(partition, 0)
    got = []
    eventually(lambda: got.extend(client.poll(200).get(partition, [])) or client.position(partition) == 8, "the end")
    client.close()
    assert [(it.offset, it.timestamp_type) for it in got] == [(0, 1), (4, 1)]


def test_http_triggers_and_a_check_read_the_table_too(start_lake):
    with triggers.Hook() as hook:
        lake = start_lake("delta", allowed_targets=hook.allowed, **QUICK)
        topic, _ = in_three_days(lake)

        triggers.create(lake.broker, topic, hook, "--start", "earliest")

        assert hook.values(6) == numbered(0, 6)
    assert Web(lake.broker).all_values(topic) == list(range(6))
    assert "checked 1 partitions" in storage(lake)("storage", "check")
    without_lake = storage(lake).run("storage", "check", "--data-lake", "")
    assert without_lake.returncode == 1 and "with --data-lake" in without_lake.stderr
    assert "damaged" not in without_lake.stderr


def storage(lake: Lake) -> Cli:
    return Cli("", **lake.broker.operator_environment() | as_variables({"data_lake": lake.url}))


@pytest.mark.shape("postgres")
def test_sql_records_are_filled_from_the_table(start_lake):
    lake = start_lake("delta", **QUICK)
    topic, _ = in_three_days(lake)

    configure(lake.broker, topic, {"wadi.sql.records": "true"})

    query = 'SELECT value FROM wadi_records WHERE topic = %s ORDER BY "offset"'
    eventually(lambda: lake.broker.engine.sql(query, topic) == [(it,) for it in numbered(0, 6)], "six rows")


def test_a_removed_file_is_named_to_every_reader_and_never_skipped(start_lake):
    lake = start_lake("delta", **QUICK)
    topic, (_, path, _) = in_three_days(lake)
    content = lake.content(path)

    lake.filesystem.delete_file(path)
    lake.broker.restart()

    with Connection(lake.broker.address) as wire:
        assert values_in(wire.fetch(topic, 4).records) == numbered(4, 6)
        assert wire.fetch(topic, 2).error_code == codes.KAFKA_STORAGE_ERROR
    answer = Web(lake.broker).read(topic, offset=2)
    assert answer.status == 503 and f"{path} has been removed" in answer.json["message"]
    check = storage(lake).run("storage", "check")
    assert check.returncode == 1 and f"{path} has been removed" in check.stdout
    if lake.broker.shape == "embedded":
        assert f"{path} has been removed" in lake.broker.process.output

    with lake.filesystem.open_output_stream(path) as file:
        file.write(content)
    assert values(lake, topic) == numbered(0, 6)


def test_a_file_that_another_engine_drops_is_reported_and_still_served(start_lake):
    lake = start_lake("delta", **QUICK)
    topic, (_, path, _) = in_three_days(lake)

    lake.table(topic).delete("kafka_offset = 2")
    produce(lake.broker.address, topic, [b"6"])

    status = lambda: storage(lake)("lake", "status", "--json")  # noqa: E731
    eventually(lambda: path in status(), "the status to name the file", pause=0.5)
    await_one_copy(lake)
    assert values(lake, topic) == numbered(0, 7) and path in lake.files(topic)


def test_a_consumer_keeps_up_while_files_are_merged_and_the_writer_is_killed(start_lake):
    lake = start_lake("iceberg", **QUICK)
    topic = lake.create_topic("single-copy")
    for count in range(1, 25):
        with Connection(lake.broker.address) as wire:
            wire.append(topic, b"%d" % (count - 1))
            if count % 12 == 0:
                assert wire.values(topic) == numbered(0, count)
        if count == 18:
            lake.broker.restart()
        time.sleep(0.35)

    await_one_copy(lake)

    assert values(lake, topic) == numbered(0, 24) and len(lake.wait_for(topic, 24)) > len(lake.data_files(topic))


def test_the_topics_retention_leaves_the_table_and_the_tables_moves_the_start(start_lake):
    lake = start_lake("delta", **QUICK)
    (short, paths), (both, _) = in_three_days(lake), in_three_days(lake)

    configure(lake.broker, short, {"retention.ms": "1000"})
    configure(lake.broker, both, {"wadi.lake.retention.ms": str(5 * DAY_MS // 2)})

    eventually(lambda: watermarks(lake.broker, short) == (6, 6), "the topic's retention")
    eventually(lambda: len(lake.rows(both)) == 4, "the table's retention", pause=0.5)
    assert values(lake, both) == numbered(2, 6)
    assert len(lake.rows(short)) == 6 and sorted(lake.data_files(short)) == paths


def test_the_ranges_outlast_the_mode_and_the_table_outlasts_the_topic(start_lake):
    lake = start_lake("delta", **QUICK)
    topic, paths = in_three_days(lake)
    with pytest.raises(KafkaException, match=r"single-copy can't be combined with cleanup\.policy=compact"):
        create_topic(lake.broker, {"wadi.lake": "single-copy", "cleanup.policy": "compact"})

    for count, mode in enumerate(["copy", "off"], 7):
        configure(lake.broker, topic, {"wadi.lake": mode})
        produce(lake.broker.address, topic, [b"%d" % (count - 1)])
        assert values(lake, topic) == numbered(0, count)
    configure(lake.broker, topic, {"wadi.lake": "sink"})
    eventually(lambda: watermarks(lake.broker, topic) == (8, 8), "the log to be emptied")
    with Connection(lake.broker.address) as wire:
        assert wire.delete_topic(topic) == 0

    assert len(lake.wait_for(topic, 8)) == 8 and set(paths) <= set(lake.files(topic))


@pytest.mark.shape("embedded")
def test_an_avro_topic_takes_about_what_pyarrows_parquet_takes(start_lake):
    from pyarrow import parquet

    lake, chance = start_lake("iceberg", lake_interval="3s", **QUICK), random.Random(1)
    (lake.schemas / "orders.avsc").write_text(ORDERS)
    lake.broker.restart()
    with Connection(lake.broker.address) as wire:
        assert wire.try_create_topic("orders", 1, {"wadi.lake": "single-copy"}).error_code == 0
    order = lambda n: ORDER | {"id": n, "note": chance.randbytes(12).hex()}  # noqa: E731
    sent = [avro(ORDERS, order(n)) for n in range(20_000)]
    produce(lake.broker.address, "orders", sent, linger_ms=200)

    await_one_copy(lake)

    reference = io.BytesIO()
    parquet.write_table(lake.read("orders"), reference, compression="zstd")
    assert sum(lake.files("orders").values()) <= 1.2 * len(reference.getvalue())
    assert values(lake, "orders") == sent
