"""`wadi erase` on tables. Every test first finds the person in what is stored."""

import json
import threading

import pytest

from support.erasing import PERSON, erase, refusal
from support.lake import KINDS
from support.librdkafka import produce
from support.schemas import ORDER, ORDERS, avro
from support.stored import traces
from support.upkeep import QUICK, configure, objects, read_all, watermarks
from support.waiting import eventually, unique
from support.wire import Connection

NOTES = [PERSON, "bo", PERSON, "cy", PERSON]


def fill(lake, mode: str) -> str:
    """An Avro topic, in three commits. The person has a whole one, and the last record."""
    topic = unique()
    (lake.schemas / f"{topic}.avsc").write_text(ORDERS)
    lake.broker.restart()
    with Connection(lake.broker.address) as wire:
        assert wire.try_create_topic(topic, 1, {"wadi.lake": mode}).error_code == 0
    for start, end in [(0, 1), (1, 3), (3, 5)]:
        records = [{"key": note, "value": avro(ORDERS, ORDER | {"note": note})} for note in NOTES[start:end]]
        produce(lake.broker.address, topic, records, linger_ms=100)
        lake.wait_for(topic, end)
    assert any(name.startswith("lake/") for name in traces(PERSON, lake.broker, lake))
    return topic


def consumed(lake, topic: str) -> list[tuple]:
    return [(it.offset(), it.key(), it.value(), it.timestamp()) for it in read_all(lake.broker, topic)]


def assert_only_the_others_are_left(lake, topic: str, rows: list[dict]) -> None:
    assert traces(PERSON, lake.broker, lake) == set()
    assert lake.rows(topic) == [rows[1], rows[3]]


@pytest.mark.shape("embedded")
@pytest.mark.parametrize("kind", KINDS)
def test_a_table_loses_the_persons_rows_and_its_old_snapshots_and_goes_on(start_lake, kind):
    lake = start_lake(kind)
    topic = fill(lake, "copy")
    rows, files, counts = lake.rows(topic), lake.files(), {(topic, "log"): 3, (topic, "lake"): 3}

    assert erase(lake.broker, topic, "--where", f"note={PERSON}", "--dry-run") == counts and lake.files() == files
    assert erase(lake.broker, topic, "--where", f"note={PERSON}") == counts

    assert_only_the_others_are_left(lake, topic, rows)
    produce(lake.broker.address, topic, [avro(ORDERS, ORDER)])
    assert [row["kafka_offset"] for row in lake.wait_for(topic, 3)] == [1, 3, 5]


@pytest.mark.parametrize("kind", ["iceberg", pytest.param("parquet", marks=pytest.mark.long)])
def test_a_single_copy_topic_is_served_from_the_new_files(start_lake, kind):
    lake = start_lake(kind, **QUICK)
    topic = fill(lake, "single-copy")
    eventually(lambda: not objects(lake.broker, "uploads") | objects(lake.broker, "segments"), "the originals to go")
    rows, records = lake.rows(topic), consumed(lake, topic)

    assert erase(lake.broker, topic, "--key", PERSON)[topic, "lake"] == 3

    assert_only_the_others_are_left(lake, topic, rows)
    assert (consumed(lake, topic), watermarks(lake.broker, topic)) == ([records[1], records[3]], (0, 5))


@pytest.mark.shape("embedded")
@pytest.mark.parametrize("fate", ["sink", "off", "deleted"])
def test_a_table_is_erased_whatever_became_of_its_log(start_lake, fate):
    lake = start_lake("delta")
    topic = fill(lake, "sink" if fate == "sink" else "copy")
    rows = lake.rows(topic)
    if fate == "off":
        configure(lake.broker, topic, {"wadi.lake": "off"})
    elif fate == "deleted":
        with Connection(lake.broker.address) as wire:
            assert wire.delete_topic(topic) == 0
    untold = {"data_lake": "", "lake_format": "", "lake_interval": ""}
    for settings in (untold, {"data_lake": f"{lake.url}-2"}):
        assert "--table-is-gone" in refusal(lake.broker, topic, "--key", PERSON, "--dry-run", **settings)

    assert erase(lake.broker, topic, "--key", PERSON)[topic, "lake"] == 3

    assert_only_the_others_are_left(lake, topic, rows)


@pytest.mark.shape("embedded")
def test_files_of_another_engine_are_rewritten_and_a_tag_is_reported(start_lake):
    lake = start_lake("rest")
    topic = fill(lake, "copy")
    rows, table = lake.rows(topic), lake.table(topic)
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "audit").commit()
    table.overwrite(table.scan().to_arrow())

    assert "audit" in refusal(lake.broker, topic, "--where", f"note={PERSON}")
    lake.table(topic).manage_snapshots().remove_tag("audit").commit()
    erase(lake.broker, topic, "--where", f"note={PERSON}")

    assert_only_the_others_are_left(lake, topic, rows)


def test_the_table_is_written_and_merged_meanwhile(start_lake):
    lake = start_lake("delta", **QUICK)
    topic, sent, stop = lake.create_topic(), [], threading.Event()
    produce(lake.broker.address, topic, [json.dumps({"user": user}).encode() for user in (PERSON, "bo")])
    lake.wait_for(topic, 2)
    assert traces(PERSON, lake.broker, lake)

    def keep_producing() -> None:
        while not stop.wait(0.1):
            sent.extend(produce(lake.broker.address, topic, [b'{"user": "cy"}']))

    writer = threading.Thread(target=keep_producing)
    writer.start()
    try:
        assert erase(lake.broker, topic, "--where", f"user={PERSON}") == {(topic, "log"): 1, (topic, "lake"): 1}
    finally:
        stop.set()
        writer.join()

    assert [row["kafka_offset"] for row in lake.wait_for(topic, 1 + len(sent))] == list(range(1, 2 + len(sent)))
    assert traces(PERSON, lake.broker, lake) == set()
