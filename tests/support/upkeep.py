"""A broker whose upkeep is quick, and views of what it stores."""

import time

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewTopic

from support.admin import admin_client, answer
from support.librdkafka import consumer
from support.waiting import PATIENCE_SECONDS, unique

# A flush that takes longer than the settling time is refused, so this leaves room for a busy machine.
QUICK = {"upkeep_settle_ms": 2000, "upkeep_interval_ms": 200}


def create_topic(broker, config: dict[str, str], partitions: int = 1, name: str = "") -> str:
    admin, topic = admin_client(broker), name or unique()
    answer(admin.create_topics([NewTopic(topic, partitions, config=config)]))
    return topic


def configure(broker, topic: str, config: dict[str, str]) -> None:
    entries = [ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET) for name, value in config.items()]
    admin = admin_client(broker)
    answer(admin.incremental_alter_configs([ConfigResource("topic", topic, incremental_configs=entries)]))


def objects(broker, kind: str = "") -> dict[str, int]:
    """The size of each object of a kind, such as "uploads" or "segments"."""
    return {name: size for name, size in broker.objects().items() if name.startswith(f"default/{kind}")}


def stored_bytes(broker) -> int:
    return sum(objects(broker).values())


def is_merged(broker) -> bool:
    return bool(objects(broker, "segments")) and not objects(broker, "uploads")


def watermarks(broker, topic: str) -> tuple[int, int]:
    with consumer(broker.address) as client:
        return client.get_watermark_offsets(TopicPartition(topic, 0), PATIENCE_SECONDS)


def read_all(broker, topic: str, **settings: object) -> list[Message]:
    """Partition 0, from its start until the consumer finds that it is at the end."""
    messages, deadline = [], time.monotonic() + PATIENCE_SECONDS
    with consumer(broker.address, enable_partition_eof=True, fetch_wait_max_ms=10, **settings) as client:
        client.assign([TopicPartition(topic, 0)])
        while True:
            assert time.monotonic() < deadline, f"the consumer is stuck after {len(messages)} messages"
            if (message := client.poll(0.1)) is None:
                continue
            if not message.error():
                messages.append(message)
            elif message.error().code() == KafkaError._PARTITION_EOF:
                return messages
            else:
                raise KafkaException(message.error())
