"""Short forms for confluent-kafka's admin client, whose calls give one future for each thing named."""

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from support.librdkafka import configuration
from support.waiting import PATIENCE_SECONDS

BROKER_ID = 1


def admin_client(broker) -> AdminClient:
    return AdminClient(configuration(broker.address, allow_auto_create_topics=False))


def answer(futures: dict):
    (future,) = futures.values()
    return future.result(PATIENCE_SECONDS)


def refusal(futures: dict) -> KafkaError:
    with pytest.raises(KafkaException) as raised:
        answer(futures)
    return raised.value.args[0]
