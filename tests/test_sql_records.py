"""`wadi.sql.records`: a topic's committed records as the rows of `wadi_records`."""

import time
from datetime import UTC, datetime

import pytest
from confluent_kafka import KafkaException, Producer, TopicPartition

from support import codes
from support.admin import admin_client, answer
from support.librdkafka import configuration, produce
from support.tenants import log_in, new_user, wadi
from support.upkeep import QUICK, configure
from support.waiting import PATIENCE_SECONDS, eventually, unique
from support.wire import Connection, Record

pytestmark = pytest.mark.shape("postgres")
ON = {"wadi.sql.records": "true"}


def await_values(database, topic: str, wanted: list[bytes | None]) -> None:
    query = 'SELECT value FROM wadi_records WHERE topic = %s ORDER BY partition, "offset"'
    eventually(lambda: database.sql(query, topic) == [(value,) for value in wanted], f"{len(wanted)} rows")


def await_stored(database, count: int) -> None:
    eventually(lambda: database.sql("SELECT count(*) FROM wadi_record_rows") == [(count,)], f"{count} stored rows")


@pytest.mark.shape("embedded", "s3", "aws")
def test_other_engines_refuse_the_setting_by_name(broker, wire):
    refusal = wire.try_create_topic(unique(), 1, ON)
    assert refusal.error_code == codes.INVALID_CONFIG
    assert "wadi.sql.records needs the postgres://" in refusal.error_message
    with pytest.raises(KafkaException, match="needs the postgres://"):
        configure(broker, wire.create_topic(), ON)


def test_a_row_has_all_of_its_record(broker, wire):
    topic, other = wire.create_topic(2, ON), wire.create_topic()
    wire.append(other, b"not asked for")
    headers = [("a", "é".encode()), ("a", b"\0\xff"), ("b", None)]
    first = {"key": b"\0", "value": b"\xff", "headers": headers, "timestamp": 1_700_000_000_123, "partition": 1}
    produce(broker.address, topic, [first, {"timestamp": 2**62, "partition": 1}], compression_type="zstd")
    await_values(broker.engine, topic, [b"\xff", None])

    rows = broker.engine.sql('SELECT * FROM wadi_records WHERE topic IN (%s, %s) ORDER BY "offset"', topic, other)

    when = datetime(2023, 11, 14, 22, 13, 20, 123_000, UTC)
    shown = [{"key": "a", "value": "é"}, {"key": "a", "base64": "AP8="}, {"key": "b", "value": None}]
    assert rows == [
        ("default", topic, 1, 0, when, b"\0", b"\xff", shown),
        ("default", topic, 1, 1, None, None, None, []),
    ]


def test_aborted_and_open_transactions_have_no_rows(broker, wire):
    topic = wire.create_topic(1, ON)
    producer = Producer(configuration(broker.address, transactional_id=unique()))
    producer.init_transactions(PATIENCE_SECONDS)
    for value, end in [
        (b"aborted", producer.abort_transaction),
        (b"committed", producer.commit_transaction),
        (b"open", None),
    ]:
        producer.begin_transaction()
        producer.produce(topic, value)
        assert producer.flush(PATIENCE_SECONDS) == 0
        if end:
            end(PATIENCE_SECONDS)

    await_values(broker.engine, topic, [b"committed"])
    producer.commit_transaction(PATIENCE_SECONDS)
    await_values(broker.engine, topic, [b"committed", b"open"])


def test_rows_follow_the_setting_and_deletion(start_broker):
    broker, values = start_broker(), [b"%d" % n for n in range(25_000)]
    database, admin = broker.engine, admin_client(broker)
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        produce(broker.address, topic, values)

        configure(broker, topic, ON)
        await_values(database, topic, values)
        answer(admin.delete_records([TopicPartition(topic, 0, 24_998)]))
        await_stored(database, 2)
        configure(broker, topic, {"wadi.sql.records": "false"})
        await_stored(database, 0)
        configure(broker, topic, ON)
        await_values(database, topic, values[-2:])

        assert wire.delete_topic(topic) == 0 and wire.try_create_topic(topic, 1, ON).error_code == 0
        wire.append(topic, b"afresh")
        await_values(database, topic, [b"afresh"])
        await_stored(database, 1)


def test_rows_follow_retention_and_compaction(start_broker):
    broker = start_broker(**QUICK)
    database = broker.engine
    with Connection(broker.address) as wire:
        expiring, compacted = (wire.create_topic(1, ON | {"retention.ms": -1}) for _ in range(2))
        produce(broker.address, expiring, [{"value": b"old", "timestamp": 1000}])
        produce(broker.address, expiring, [b"young"])
        wire.append(compacted, *(Record(value=value, key=value[:1]) for value in (b"a1", b"b1", b"a2")))
    await_values(database, expiring, [b"old", b"young"])
    await_values(database, compacted, [b"a1", b"b1", b"a2"])

    configure(broker, expiring, {"retention.ms": "3600000"})
    configure(broker, compacted, {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": "0"})

    await_values(database, expiring, [b"young"])
    await_values(database, compacted, [b"b1", b"a2"])


def test_each_record_is_one_row_while_brokers_are_killed(start_broker):
    first = start_broker()
    brokers, values = [first, start_broker(engine=first.engine)], []
    with Connection(first.address) as wire:
        topic = wire.create_topic(1, ON)
    for number in range(6):
        with Connection(brokers[number % 2].address) as wire:
            values += [b"%d.%d" % (number, n) for n in range(3000)]
            wire.append(topic, *values[-3000:])
        for broker in brokers:
            time.sleep(0.03 * number)
            broker.restart()

    await_values(first.engine, topic, values)


def test_a_role_sees_only_its_tenants_rows_which_go_with_the_tenant(start_broker):
    broker, role = start_broker(authentication=True), unique()
    database, users = broker.engine, [new_user(broker), new_user(broker)]
    for user in users:
        with log_in(broker, user) as wire:
            assert wire.try_create_topic("events", 1, ON).error_code == 0
            wire.append("events", user.tenant.encode())
    await_stored(database, 2)
    database.sql(f'CREATE ROLE "{role}"')

    with database.connect(autocommit=True) as connection:
        connection.execute(f'SET ROLE "{role}"')
        assert connection.execute("SELECT value FROM wadi_records").fetchall() == []
        database.sql("INSERT INTO wadi_roles VALUES (quote_ident(%s)::regrole, %s, false, true)", role, users[0].tenant)
        assert connection.execute("SELECT value FROM wadi_records").fetchall() == [(users[0].tenant.encode(),)]

    wadi(broker, "tenant", "delete", users[0].tenant)
    await_values(database, "events", [users[1].tenant.encode()])
    await_stored(database, 1)
