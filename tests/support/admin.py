"""Short forms for confluent-kafka's admin client, whose calls give one future for each thing named."""

import pytest
from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from support.librdkafka import configuration
from support.tenants import User
from support.waiting import PATIENCE_SECONDS

BROKER_ID = 1


def admin_client(broker, user: User | None = None, mechanism: str = "PLAIN") -> AdminClient:
    login = user.librdkafka(mechanism) if user else {}
    return AdminClient(configuration(broker.address, allow_auto_create_topics=False, **login))


def answers(futures: dict) -> list:
    return [future.result(PATIENCE_SECONDS) for future in futures.values()]


def answer(futures: dict):
    (result,) = answers(futures)
    return result


def refusal(futures: dict) -> KafkaError:
    with pytest.raises(KafkaException) as raised:
        answer(futures)
    return raised.value.args[0]
