"""`wadi erase`: the log, dead letters and SQL. Every test first finds the person in what is stored."""

import base64
import json
import threading

import pytest
from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from kafka import KafkaConsumer, TopicPartition

from support import triggers
from support.erasing import PERSON, SLOW, erase, refusal, start_erasing
from support.librdkafka import configuration, produce
from support.schemas import ORDER, ORDERS, avro
from support.stored import traces
from support.tenants import log_in, new_user
from support.upkeep import QUICK, create_topic, read_all, watermarks
from support.waiting import PATIENCE_SECONDS, eventually, unique
from support.web import Web
from support.wire import CODECS, Connection, Record
from wadi_local.http_server import Response


def keyed(*keys: str) -> list[dict]:
    return [{"key": key, "value": f"about {key} " * 20, "partition": 0} for key in keys]


def seen(broker, topic: str, isolation: str = "read_uncommitted") -> list[tuple]:
    messages = read_all(broker, topic, isolation_level=isolation)
    return [(it.offset(), it.key(), it.value(), it.timestamp(), it.headers()) for it in messages]


def others(records: list[tuple]) -> list[tuple]:
    return [record for record in records if PERSON not in repr(record)]


def test_nothing_stored_has_the_person_and_every_other_record_keeps_its_offset(start_broker):
    broker = start_broker(**SLOW)
    topic = create_topic(broker, {"wadi.storage.class": "inline"}, partitions=2)
    for codec in CODECS:
        produce(broker.address, topic, keyed("before", PERSON, "after"), compression_type=codec, linger_ms=100)
    producer = Producer(configuration(broker.address, transactional_id=unique()))
    producer.init_transactions(PATIENCE_SECONDS)
    for end in (producer.abort_transaction, producer.commit_transaction):
        producer.begin_transaction()
        for fields in keyed(PERSON, end.__name__):
            producer.produce(topic, **fields)
        assert producer.flush(PATIENCE_SECONDS) == 0
        end(PATIENCE_SECONDS)
    with Connection(broker.address) as wire:
        for _ in range(14):
            wire.append(topic, Record(b"inline", PERSON.encode()))
        wire.append(topic, Record(b"x" * 5000, PERSON.encode()), partition=1)
    before, committed, ends = seen(broker, topic), seen(broker, topic, "read_committed"), watermarks(broker, topic)
    found = traces(PERSON, broker)
    assert all(any(place in name for name in found) for place in ("uploads/", "spilled/", "log/")), found

    assert erase(broker, topic, "--key", PERSON, "--dry-run") == {(topic, "log"): 22}
    assert seen(broker, topic) == before
    assert erase(broker, topic, "--key", PERSON) == {(topic, "log"): 22}

    assert traces(PERSON, broker) == set()
    assert (seen(broker, topic), watermarks(broker, topic)) == (others(before), ends)
    assert seen(broker, topic, "read_committed") == others(committed)
    assert PERSON not in broker.process.output
    client, partition, offsets = KafkaConsumer(bootstrap_servers=broker.address), TopicPartition(topic, 0), []
    client.assign([partition])
    client.seek_to_beginning()

    def is_at_the_end() -> bool:
        offsets.extend(record.offset for record in client.poll(200).get(partition, []))
        return client.position(partition) == ends[1]

    eventually(is_at_the_end, "kafka-python to pass the gaps")
    client.close()
    assert offsets == [record[0] for record in others(before)]


@pytest.mark.shape("embedded")
def test_the_checker_sees_through_every_codec(start_broker):
    broker = start_broker(**SLOW)
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        for codec in CODECS[1:]:
            text = f"{codec}!" * 100
            wire.append(topic, text.encode(), codec=codec)
            assert text.encode() not in broker.engine.contents() and traces(text, broker)


def test_a_field_is_found_by_the_schema_file_also_in_dead_letters(start_broker, tmp_path):
    with triggers.Hook() as hook:
        hook.answer = lambda _: Response(400)
        broker = start_broker(**SLOW, schema_registry=f"file://{tmp_path}", allowed_targets=hook.allowed)
        topic = unique()
        (tmp_path / f"{topic}.avsc").write_text(ORDERS)
        broker.restart()
        with Connection(broker.address) as wire:
            assert wire.try_create_topic(topic, 1, {"wadi.schema.on.invalid": "dlq"}).error_code == 0
        name = triggers.create(broker, topic, hook, "--attempts", "1")
        valid = [avro(ORDERS, ORDER | {"note": note}) for note in (PERSON, "bo")]
        produce(broker.address, topic, [*valid, json.dumps({"note": PERSON}).encode(), b'{"note": "bo"}'])
        triggers.caught_up(broker, name)
        assert traces(PERSON, broker)

        assert 'has a field "notes"' in refusal(broker, topic, "--where", f"notes={PERSON}")
        without_schema = refusal(broker, topic, "--where", f"note={PERSON}", "--dry-run", schema_registry="")
        assert "2 records could not be decoded" in without_schema
        places = [topic, f"{topic}.dlq", f"{name}.dead-letters"]
        assert erase(broker, topic, "--where", f"note={PERSON}") == {(place, "log"): 1 for place in places}

        assert traces(PERSON, broker) == set()
        assert [[record[0] for record in seen(broker, place)] for place in places] == [[1], [1], [1]]


@pytest.mark.shape("embedded")
def test_keys_of_confluents_serializer_binary_keys_and_http_records(start_broker):
    broker = start_broker(**SLOW)
    framed, binary, web = create_topic(broker, {}), create_topic(broker, {}), Web(broker)
    serializer = AvroSerializer(SchemaRegistryClient({"url": broker.http_url}), '"string"')
    keys = [serializer(key, SerializationContext(framed, MessageField.KEY)) for key in (PERSON, "bo")]
    produce(broker.address, framed, [{"key": key} for key in keys])
    produce(broker.address, binary, [{"key": key} for key in (b"\0\xff", b"\0\xfe", b"\0")])
    posted = web.create_topic()
    events = [{"user": {"email": email}} for email in (PERSON, "bo")]
    assert web.post(posted, events, headers={"Idempotency-Key": "once"}).status == 200
    assert len(traces(PERSON, broker)) >= 2

    def erases_one(topic: str, *person: str) -> bool:
        return erase(broker, topic, *person, "--upkeep-settle-ms", "0") == {(topic, "log"): 1}

    assert erases_one(framed, "--key", PERSON) and erases_one(posted, "--where", f"user.email={PERSON}")
    assert "3 keys could not be decoded" in refusal(broker, binary, "--key", "255", "--dry-run")
    assert erase(broker, binary, "--key", "255", "--dry-run", "--undecodable", "keep") == {}
    assert erases_one(binary, "--key-hex", "00FF")
    assert erases_one(binary, "--key-base64", base64.b64encode(b"\0").decode())

    assert web.post(posted, events, headers={"Idempotency-Key": "once"}).status == 200
    assert traces(PERSON, broker) == set()
    assert [record[:2] for record in seen(broker, framed) + seen(broker, binary)] == [(1, keys[1]), (1, b"\0\xfe")]
    assert web.all_values(posted) == events[1:]
    for arguments, cause in [
        (["no-such-topic", "--key", "k"], "there is no topic"),
        ([binary, "--key", "k", "--tenant", "nobody"], "nobody"),
        ([binary, "--key", ""], "the key is empty"),
        ([binary, "--key-hex", "0"], "hexadecimal"),
        ([posted, "--where", "user.email="], "a field and a value"),
        ([posted, "--where", f"email={PERSON}", "--dry-run"], "no record has a field"),
    ]:
        assert cause in refusal(broker, *arguments)


@pytest.mark.shape("embedded")
def test_only_the_named_tenant_loses_records(start_broker):
    broker, topic = start_broker(**SLOW, authentication=True), unique()
    users = [new_user(broker), new_user(broker)]
    for user in users:
        with log_in(broker, user) as wire:
            wire.try_create_topic(topic)
            wire.append(topic, Record(b"theirs", b"k"), Record(b"another's", b"l"))

    assert erase(broker, topic, "--key", "k", "--tenant", users[0].tenant) == {(topic, "log"): 1}

    for user, values in zip(users, ([b"another's"], [b"theirs", b"another's"]), strict=True):
        with log_in(broker, user) as wire:
            assert wire.values(topic) == values


def test_killed_and_run_again_beside_a_producer_and_upkeep(start_broker):
    broker = start_broker(**QUICK)
    topic, acknowledged, stop = create_topic(broker, {}), {}, threading.Event()
    produce(broker.address, topic, keyed(PERSON, "bo"))
    assert traces(PERSON, broker)

    def keep_producing() -> None:
        producer = Producer(configuration(broker.address, enable_idempotence=True))
        while not stop.wait(0.05):
            producer.produce(topic, unique(), on_delivery=lambda _, it: acknowledged.update({it.offset(): it.value()}))
            producer.poll(0)
        producer.flush(PATIENCE_SECONDS)

    writer = threading.Thread(target=keep_producing)
    writer.start()
    try:
        for waits in (1, 2):
            with start_erasing(broker, topic, "--key", PERSON) as process:
                while waits:
                    line = process.stderr.readline()
                    assert line
                    waits -= "waiting" in line
                process.kill()
        erase(broker, topic, "--key", PERSON)
    finally:
        stop.set()
        writer.join()

    assert traces(PERSON, broker) == set()
    records = seen(broker, topic)
    assert [record[0] for record in records] == list(range(1, len(acknowledged) + 2))
    assert len(acknowledged) > 10 and {offset: value for offset, _, value, *_ in records[1:]} == acknowledged


@pytest.mark.shape("postgres")
def test_rows_in_sql_and_in_the_outbox_go_too(start_broker):
    broker = start_broker(**SLOW)
    database, topic = broker.engine, create_topic(broker, {"wadi.sql.records": "true", "max.message.bytes": "1000"})

    def send(key: str, value: str) -> None:
        database.sql("SELECT wadi_produce(%s, %s::text, %s::text)", topic, key, value)

    for key in (PERSON, "bo"):
        send(key, "fits")
        send(key, "x" * 2000)
    rows = "SELECT key FROM wadi_records UNION ALL SELECT key FROM wadi_outbox_failed"
    eventually(lambda: len(database.sql(rows)) == 4, "two records and two failed rows")
    broker.kill()
    send(PERSON, "waiting")
    send("bo", "waiting")
    assert traces(PERSON, broker) > {"wadi_outbox", "wadi_outbox_failed", "wadi_record_rows"}

    assert erase(broker, topic, "--key", PERSON) == {(topic, "log"): 1, (topic, "sql"): 1, (topic, "outbox"): 2}

    broker.start()
    eventually(lambda: database.sql(rows) == [(b"bo",)] * 3, "the other's waiting row")
    assert traces(PERSON, broker) == set()
