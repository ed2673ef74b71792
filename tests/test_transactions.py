"""Transactions, through librdkafka and through requests whose every field the test chooses."""

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer, TopicPartition
from kafka.protocol.admin import DescribeProducersRequest, DescribeTransactionsRequest, ListTransactionsRequest
from kafka.protocol.consumer import ListOffsetsRequest
from kafka.protocol.producer import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
    TxnOffsetCommitRequest,
)

from support import codes
from support.librdkafka import configuration, consumer, take
from support.waiting import PATIENCE_SECONDS, eventually, unique
from support.wire import LATEST, Connection, batch, fetch_request, fetched, produce_request, produced, values_in


def transactional(address: str, transactional_id: str | None = None, **settings: object) -> Producer:
    producer = Producer(configuration(address, transactional_id=transactional_id or unique("x"), **settings))
    producer.init_transactions(PATIENCE_SECONDS)
    return producer


class RawProducer:
    """Each method sends one request, at the newest version before KIP-890 unless told otherwise."""

    def __init__(self, wire: Connection, timeout_ms: int = 60_000, version: int = 4) -> None:
        self.wire, self.name = wire, unique("x")
        reply = self.init(timeout_ms, version)
        assert reply.error_code == 0
        self.identity = {"producer_id": reply.producer_id, "producer_epoch": reply.producer_epoch}

    def init(self, timeout_ms: int = 60_000, version: int = 4):
        request = InitProducerIdRequest(version=version, transactional_id=self.name, transaction_timeout_ms=timeout_ms)
        return self.wire.call(request)

    def add(self, topic: str, version: int = 3) -> int:
        fields = {"transactional_id": self.name, **self.identity}
        fields["topics"] = [AddPartitionsToTxnRequest.AddPartitionsToTxnTopic(name=topic, partitions=[0])]
        request = AddPartitionsToTxnRequest(version=version, **{f"v3_and_below_{k}": v for k, v in fields.items()})
        return self.wire.call(request).results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code

    def produce(self, topic: str, *values: bytes, version: int = 11) -> tuple[int, int]:
        records = batch(*values, transactional=True, base_sequence=0, **self.identity)
        request = produce_request(topic, {0: records}, version=version)
        request.transactional_id = self.name
        (result,) = produced(self.wire.call(request))
        return result.error_code, result.base_offset

    def add_group(self, group: str, version: int = 4) -> int:
        request = AddOffsetsToTxnRequest(version=version, transactional_id=self.name, group_id=group, **self.identity)
        return self.wire.call(request).error_code

    def send_offset(self, group: str, topic: str, offset: int, version: int = 4) -> int:
        named = TxnOffsetCommitRequest.TxnOffsetCommitRequestTopic
        partition = named.TxnOffsetCommitRequestPartition(partition_index=0, committed_offset=offset)
        fields = {"group_id": group, "group_instance_id": None, "topics": [named(name=topic, partitions=[partition])]}
        request = TxnOffsetCommitRequest(version=version, transactional_id=self.name, **fields, **self.identity)
        return self.wire.call(request).topics[0].partitions[0].error_code

    def end(self, commit: bool, version: int = 4):
        request = EndTxnRequest(version=version, transactional_id=self.name, committed=commit, **self.identity)
        return self.wire.call(request)

    def describe(self):
        request = DescribeTransactionsRequest(version=0, transactional_ids=[self.name])
        return self.wire.call(request).transaction_states[0]


def last_stable_offset(wire: Connection, topic: str) -> int:
    named = ListOffsetsRequest.ListOffsetsTopic
    wanted = named(name=topic, partitions=[named.ListOffsetsPartition(partition_index=0, timestamp=LATEST)])
    return wire.call(ListOffsetsRequest(version=7, isolation_level=1, topics=[wanted])).topics[0].partitions[0].offset


def test_read_committed_skips_aborted_transactions(broker, wire):
    topic, producer = wire.create_topic(2), transactional(broker.address)

    for number in range(6):
        producer.begin_transaction()
        for partition in range(2):
            producer.produce(topic, b"%d" % number, partition=partition)
        assert producer.flush(PATIENCE_SECONDS) == 0
        (producer.commit_transaction if number % 2 else producer.abort_transaction)(PATIENCE_SECONDS)

    for level, numbers in (("read_committed", (1, 3, 5)), ("read_uncommitted", range(6))):
        with consumer(broker.address, topic, isolation_level=level) as client:
            found = sorted((message.partition(), message.value()) for message in take(client, 2 * len(numbers)))
        assert found == [(partition, b"%d" % number) for partition in range(2) for number in numbers]


def test_an_open_transaction_holds_back_read_committed_until_its_end_wakes_the_fetch(broker, wire):
    topic, producer = wire.create_topic(), RawProducer(wire)
    wire.append(topic, b"before")
    assert (producer.add(topic), producer.produce(topic, b"open")) == (0, (0, 1))
    wire.append(topic, b"after")

    held = wire.fetch(topic, isolation_level=1)
    assert (held.high_watermark, held.last_stable_offset, values_in(held.records)) == (3, 1, [b"before"])
    assert last_stable_offset(wire, topic) == 1
    with Connection(broker.address) as reader:
        # It would outwait the connection's patience if nothing woke it.
        reader.send(fetch_request(topic, {0: 1}, isolation_level=1, min_bytes=1, max_wait_ms=120_000))
        assert producer.end(commit=True).error_code == 0
        (woken,) = fetched(reader.receive())
    assert (woken.last_stable_offset, values_in(woken.records)[:2]) == (4, [b"open", b"after"])


def test_only_read_committed_is_told_of_aborted_transactions(wire):
    topic, producer = wire.create_topic(), RawProducer(wire)
    assert (producer.add(topic), producer.produce(topic, b"a", b"b")) == (0, (0, 0))
    assert wire.values(topic) == [b"a", b"b"]

    assert producer.end(commit=False).error_code == 0

    assert (last_stable_offset(wire, topic), wire.append(topic, b"c")) == (3, 3)
    assert [record.value for record in wire.read_all(topic) if record.offset != 2] == [b"a", b"b", b"c"]
    assert not wire.fetch(topic, isolation_level=0).aborted_transactions
    aborted = wire.fetch(topic, 1, isolation_level=1).aborted_transactions
    assert [(each.producer_id, each.first_offset) for each in aborted] == [(producer.identity["producer_id"], 0)]


@pytest.mark.parametrize("version", range(5))
def test_every_version_before_kip_890_commits_and_is_fenced(wire, version):
    topic, group, producer = wire.create_topic(), unique("g"), RawProducer(wire, version=version)
    assert (producer.add(topic, min(version, 3)), producer.produce(topic, b"a", version=3 + version)) == (0, (0, 0))
    assert (producer.add_group(group, version), producer.send_offset(group, topic, 7, version)) == (0, 0)
    assert wire.committed(group, topic).committed_offset == -1

    assert producer.end(commit=True, version=version).error_code == 0

    assert (last_stable_offset(wire, topic), wire.committed(group, topic).committed_offset) == (2, 7)
    assert producer.init().producer_epoch == 1
    fenced = codes.PRODUCER_FENCED if version >= 2 else codes.INVALID_PRODUCER_EPOCH
    assert (producer.add(topic, min(version, 3)), producer.end(True, version).error_code) == (fenced, fenced)


def test_kip_890_needs_no_adding_and_fences_each_transactions_stragglers(wire):
    topic, group, producer = wire.create_topic(), unique("g"), RawProducer(wire, version=5)
    assert (producer.produce(topic, b"a", version=12), producer.send_offset(group, topic, 7, 5)) == ((0, 0), 0)

    for _ in range(2):
        ended = producer.end(commit=True, version=5)
        assert (ended.error_code, ended.producer_id, ended.producer_epoch) == (0, producer.identity["producer_id"], 1)

    assert producer.produce(topic, b"late", version=12) == (codes.INVALID_PRODUCER_EPOCH, -1)
    assert (last_stable_offset(wire, topic), wire.committed(group, topic).committed_offset) == (2, 7)


def test_a_restarted_producer_fences_the_old_one(broker, wire):
    topic, name = wire.create_topic(), unique("x")
    old = transactional(broker.address, name)
    old.begin_transaction()
    old.produce(topic, b"old")
    assert old.flush(PATIENCE_SECONDS) == 0

    new = transactional(broker.address, name)
    new.begin_transaction()
    new.produce(topic, b"new")
    new.commit_transaction(PATIENCE_SECONDS)

    with pytest.raises(KafkaException) as refusal:
        old.commit_transaction(PATIENCE_SECONDS)
    assert (refusal.value.args[0].code(), refusal.value.args[0].fatal()) == (KafkaError._FENCED, True)
    with consumer(broker.address, topic) as client:
        assert take(client, 1)[0].value() == b"new"


def test_a_time_out_frees_the_partition_and_the_offsets(broker, wire):
    topic = wire.create_topic()
    with consumer(broker.address) as client:
        client.commit(offsets=[TopicPartition(topic, 0, 3)], asynchronous=False)
        producer = transactional(broker.address, transaction_timeout_ms=4000)
        producer.begin_transaction()
        producer.produce(topic, b"never")
        producer.send_offsets_to_transaction([TopicPartition(topic, 0, 9)], client.consumer_group_metadata())
        assert producer.flush(PATIENCE_SECONDS) == 0
        wire.append(topic, b"behind")

        assert client.committed([TopicPartition(topic, 0)], PATIENCE_SECONDS)[0].offset == 3
        client.assign([TopicPartition(topic, 0, 0)])
        assert take(client, 1)[0].value() == b"behind"


def test_a_waiting_consumer_gets_past_an_abandoned_transaction_without_upkeep(start_broker):
    broker = start_broker(upkeep_interval_ms=3_600_000)
    with Connection(broker.address) as wire:
        topic, producer = wire.create_topic(), RawProducer(wire, timeout_ms=4000)
        assert producer.produce(topic, b"never", version=12) == (0, 0)
        wire.append(topic, b"behind")

    with consumer(broker.address, topic) as client:
        assert take(client, 1)[0].value() == b"behind"


def test_a_member_that_has_left_cannot_commit_in_a_transaction(broker, wire):
    topic, group = wire.create_topic(), unique("g")
    wire.append(topic, b"a")
    with consumer(broker.address, topic, group_id=group, enable_auto_commit=False) as client:
        take(client, 1)
        former = client.consumer_group_metadata()
    producer = transactional(broker.address)
    producer.begin_transaction()

    with pytest.raises(KafkaException) as refusal:
        producer.send_offsets_to_transaction([TopicPartition(topic, 0, 1)], former, PATIENCE_SECONDS)

    assert refusal.value.args[0].code() == KafkaError.UNKNOWN_MEMBER_ID
    producer.abort_transaction(PATIENCE_SECONDS)
    assert wire.committed(group, topic).committed_offset == -1


def test_a_transaction_commits_although_one_of_its_topics_is_gone(wire):
    kept, deleted, producer = wire.create_topic(), wire.create_topic(), RawProducer(wire)
    for topic in (kept, deleted):
        assert (producer.add(topic), producer.produce(topic, b"a")) == (0, (0, 0))
    assert wire.delete_topic(deleted) == 0

    assert producer.end(commit=True).error_code == 0

    assert last_stable_offset(wire, kept) == 2


def test_an_operator_can_find_what_holds_a_partition_back(wire):
    topic, producer = wire.create_topic(), RawProducer(wire)
    wire.append(topic, b"plain")
    assert producer.produce(topic, b"a", b"b", version=12) == (0, 1)

    asked = DescribeProducersRequest.TopicRequest(name=topic, partition_indexes=[0, 1])
    found, absent = wire.call(DescribeProducersRequest(version=0, topics=[asked])).topics[0].partitions
    (active,) = found.active_producers
    assert (active.last_sequence, active.current_txn_start_offset) == (1, 1)
    assert absent.error_code == codes.UNKNOWN_TOPIC_OR_PARTITION
    listing = ListTransactionsRequest(version=1, state_filters=["Ongoing"], producer_id_filters=[active.producer_id])
    assert [each.transactional_id for each in wire.call(listing).transaction_states] == [producer.name]
    assert [(each.topic, each.partitions) for each in producer.describe().topics] == [(topic, [0])]


def test_the_operator_sets_the_longest_time_out_and_how_long_ids_are_kept(start_broker):
    broker = start_broker(
        transaction_max_timeout_ms=3_600_000, transactional_id_expiration_ms=500, upkeep_interval_ms=200
    )
    with Connection(broker.address) as wire:
        producer = RawProducer(wire, timeout_ms=3_600_000)

        assert producer.init(timeout_ms=3_600_001).error_code == codes.INVALID_TRANSACTION_TIMEOUT
        eventually(lambda: producer.describe().error_code == codes.TRANSACTIONAL_ID_NOT_FOUND, "the id to expire")
