"""What is acknowledged is still there after a crash, and a polite stop finishes what it began."""

import signal
import threading
from contextlib import suppress

import pytest

from support.librdkafka import consumer, produce, take
from support.waiting import eventually, unique
from support.wire import Connection, batch, fetch_request, produce_request, produced


def test_everything_is_there_after_kill_9_of_every_process(start_broker):
    broker, group, values = start_broker(), unique("g"), [b"%d" % n for n in range(200)]
    with Connection(broker.address) as wire:
        topic, deleted = wire.create_topic(2, {"max.message.bytes": 2000}), wire.create_topic()
        assert wire.delete_topic(deleted) == 0
        produce(broker.address, topic, [{"value": value, "partition": 0} for value in values], batch_num_messages=9)
        with consumer(broker.address, topic, group_id=group, enable_auto_commit=False) as client:
            client.commit(take(client, 120)[-1], asynchronous=False)
        producer = wire.init_producer()
        last = batch(b"idempotent", base_sequence=0, **producer)
        assert wire.produce(topic, last, partition=1).base_offset == 0
        before = wire.metadata(None)

    broker.restart()

    with Connection(broker.address) as wire:
        after = wire.metadata(None)
        assert (after.cluster_id, after.topics) == (before.cluster_id, before.topics)
        assert [described.name for described in after.topics] == [topic]
        assert wire.values(topic) == values
        assert wire.produce(topic, batch(bytes(2000))).error_code != 0
        assert wire.produce(topic, last, partition=1).base_offset == 0
        assert wire.values(topic, 1) == [b"idempotent"]
        assert wire.init_producer()["producer_id"] != producer["producer_id"]
        assert wire.append(topic, b"next") == 200
    with consumer(broker.address, topic, group_id=group) as client:
        resumed = [message.value() for message in take(client, 82) if message.partition() == 0]
    assert resumed == [*values[120:], b"next"]


def write_until_cut_off(wire: Connection, topic: str, acknowledged: list[int]) -> None:
    """Keeps twenty requests in flight. Record n should get offset n."""
    with suppress(ConnectionError):
        wire.send(*(produce_request(topic, {0: batch(b"%d" % n)}) for n in range(20)))
        for n in range(20, 10**9):
            acknowledged.append(produced(wire.receive())[0].base_offset)
            with suppress(ConnectionError):
                wire.send(produce_request(topic, {0: batch(b"%d" % n)}))


@pytest.mark.parametrize("how", ["kill", "stop"])
def test_ending_the_broker_under_load_loses_nothing_acknowledged(start_broker, how):
    broker, acknowledged = start_broker(), []
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        writer = threading.Thread(target=write_until_cut_off, args=(wire, topic, acknowledged))
        writer.start()
        eventually(lambda: len(acknowledged) > 200, "some load")
        if how == "stop":
            assert broker.stop() == 0
        else:
            broker.process.kill()
        writer.join()
    broker.restart()
    with Connection(broker.address) as wire:
        stored = wire.values(topic)
    assert acknowledged == list(range(len(acknowledged)))
    assert stored == [b"%d" % n for n in range(len(stored))]
    if how == "stop":
        assert len(stored) == len(acknowledged), "a drained broker answers all that it wrote"
    assert len(stored) >= len(acknowledged)


@pytest.mark.shape("aws")
def test_sigterm_waits_for_a_flush_in_flight(start_broker):
    broker, arrived, released = start_broker(proxied=True), threading.Event(), threading.Event()

    def hold(request, forward):
        arrived.set()
        released.wait()
        return forward(request)

    def refuses_connections():
        with suppress(ConnectionError), Connection(broker.address):
            return False
        return True

    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        broker.s3.intercept = hold
        wire.send(produce_request(topic, {0: batch(b"in flight")}))
        assert arrived.wait(60)
        broker.process.send(signal.SIGTERM)
        eventually(refuses_connections, "the listener to close")
        released.set()
        assert produced(wire.receive())[0].base_offset == 0
    assert broker.process.wait(60) == 0


def test_sigterm_does_not_wait_for_long_polls_or_idle_clients(start_broker):
    broker = start_broker()
    with Connection(broker.address) as idle, Connection(broker.address) as polling:
        polling.send(fetch_request(idle.create_topic(), {0: 0}, max_wait_ms=600_000, min_bytes=1))
        idle.metadata()
        assert broker.stop() == 0
        assert idle.is_closed_by_broker()


def test_running_clients_carry_on_across_a_crash(start_broker):
    broker, topic = start_broker(), unique()
    produce(broker.address, topic, [b"before"])
    with consumer(broker.address, topic, enable_auto_commit=False) as client:
        client.commit(take(client, 1)[0], asynchronous=False)
        broker.restart()
        produce(broker.address, topic, [b"after"])
        (message,) = take(client, 1)
        assert message.value() == b"after"
        assert [p.offset for p in client.commit(message, asynchronous=False)] == [2]
