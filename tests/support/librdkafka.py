"""Short forms for confluent-kafka, the client that most tests use."""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from confluent_kafka import Consumer, KafkaException, Message, Producer

from support.waiting import PATIENCE_SECONDS, unique


def configuration(address: str, **settings: object) -> dict[str, object]:
    """Underscores in the names stand for dots, except in those of callbacks."""
    named = {name if name.endswith("_cb") else name.replace("_", "."): value for name, value in settings.items()}
    return {"bootstrap.servers": address} | named


def produce(address: str, topic: str, messages: Iterable[bytes | dict], **settings: object) -> list[Message]:
    """Sends values, or keywords for `Producer.produce`, and returns the acknowledged messages."""
    producer = Producer(configuration(address, **settings))
    reports = []
    for message in messages:
        fields = message if isinstance(message, dict) else {"value": message}
        producer.produce(topic, on_delivery=lambda error, sent: reports.append((error, sent)), **fields)
    assert producer.flush(PATIENCE_SECONDS) == 0
    assert [error for error, _ in reports if error] == []
    return [sent for _, sent in reports]


@contextmanager
def consumer(address: str, *topics: str, **settings: object) -> Iterator[Consumer]:
    """Subscribed to `topics` from their start, in a new group unless `group_id` is given."""
    defaults = {"group_id": unique("g"), "auto_offset_reset": "earliest"}
    client = Consumer(configuration(address, **(defaults | settings)))
    try:
        if topics:
            client.subscribe(list(topics))
        yield client
    finally:
        client.close()


def take(client: Consumer, count: int, seconds: float = PATIENCE_SECONDS) -> list[Message]:
    """The next `count` messages."""
    messages, deadline = [], time.monotonic() + seconds
    while len(messages) < count:
        assert time.monotonic() < deadline, f"got {len(messages)} of {count} messages"
        if (message := client.poll(0.1)) is not None:
            if message.error():
                raise KafkaException(message.error())
            messages.append(message)
    return messages
