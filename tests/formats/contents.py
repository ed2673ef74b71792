"""What a client and an operator can see of a cluster, as JSON that does not depend on the time."""

import json

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ConfigResource,
    ConfigSource,
    ResourcePatternType,
    ResourceType,
)

from support.admin import admin_client, answer
from support.brokers import Broker
from support.librdkafka import consumer
from support.schemas import call
from support.tenants import User, log_in, wadi
from support.triggers import trigger
from support.waiting import PATIENCE_SECONDS, eventually

CENTURY_MS = 100 * 365 * 86_400_000
SETTINGS = {
    "authentication": True,
    "offsets_retention_ms": CENTURY_MS,
    "transactional_id_expiration_ms": CENTURY_MS,
}
ADMIN = User("default", "admin", "password-of-admin")
READER = User("default", "reader", "password-of-reader")
NEIGHBOUR = User("acme", "ann", "password-of-ann")


def _text(data: bytes | None) -> str | None:
    return None if data is None else data.decode("latin-1")


def records(broker: Broker, user: User, topic: str, partitions: int, isolation: str) -> list[str]:
    """Each is one line of JSON: partition, offset, timestamp, key, value and headers."""
    found, ended, settings = [], set(), {"enable_partition_eof": True, "fetch_wait_max_ms": 10, "check_crcs": True}
    with consumer(broker.address, isolation_level=isolation, **settings, **user.librdkafka()) as client:
        client.assign([TopicPartition(topic, partition, -2) for partition in range(partitions)])

        def read_more() -> bool:
            for it in client.consume(1000, 0.02):
                if not it.error():
                    headers = [(name, _text(value)) for name, value in it.headers() or ()]
                    found.append(
                        (it.partition(), it.offset(), it.timestamp()[1], _text(it.key()), _text(it.value()), headers)
                    )
                elif it.error().code() == KafkaError._PARTITION_EOF:
                    ended.add(it.partition())
                else:
                    raise KafkaException(it.error())
            return len(ended) == partitions

        eventually(read_more, f"the end of {topic}")
    return [json.dumps(record) for record in sorted(found)]


def topics(broker: Broker, user: User) -> dict[str, dict]:
    admin, seen = admin_client(broker, user, "SCRAM-SHA-512"), {}
    with log_in(broker, user) as wire:
        listed = wire.metadata(None).topics
    for topic in listed:
        settings = answer(admin.describe_configs([ConfigResource("topic", topic.name)])).values()
        own = ConfigSource.DYNAMIC_TOPIC_CONFIG
        every, committed = (
            records(broker, user, topic.name, len(topic.partitions), level)
            for level in ("read_uncommitted", "read_committed")
        )
        seen[topic.name] = {
            "id": str(topic.topic_id),
            "partitions": len(topic.partitions),
            "settings": {it.name: it.value for it in settings if ConfigSource(it.source) == own},
            "committed": committed,
            "not committed": [record for record in every if record not in committed],
        }
    return seen


def groups(admin: AdminClient) -> dict[str, dict]:
    """Not their members, whose sessions run out."""
    seen = {}
    for listed in admin.list_consumer_groups().result(PATIENCE_SECONDS).valid:
        described = answer(admin.describe_consumer_groups([listed.group_id]))
        offsets = answer(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(listed.group_id)]))
        seen[listed.group_id] = {
            "protocol": described.type.name,
            "offsets": {f"{it.topic} {it.partition}": [it.offset, it.metadata] for it in offsets.topic_partitions},
        }
    return seen


def acls(admin: AdminClient) -> list[str]:
    anything = (ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, AclPermissionType.ANY)
    found = admin.describe_acls(AclBindingFilter(*anything)).result(PATIENCE_SECONDS)
    return sorted(
        f"{it.permission_type.name} {it.principal} from {it.host} {it.operation.name} "
        f"{it.restype.name} {it.resource_pattern_type.name} {it.name}"
        for it in found
    )


def schemas(broker: Broker) -> dict[str, dict]:
    def get(path: str):
        status, body = call(broker, "GET", path, user=ADMIN)
        assert status == 200, body
        return body

    def version(subject: str, number: int) -> dict:
        body = get(f"/subjects/{subject}/versions/{number}")
        return {name: body.get(name) for name in ("id", "schema", "schemaType", "references")}

    return {
        subject: {str(number): version(subject, number) for number in get(f"/subjects/{subject}/versions")}
        for subject in get("/subjects")
    } | {"compatibility": get("/config")["compatibilityLevel"]}


def observe(broker: Broker) -> dict[str, object]:
    admin = admin_client(broker, ADMIN, "SCRAM-SHA-256")
    triggers = {it["name"]: trigger(broker, "describe", it["name"], "--show-secret") for it in trigger(broker, "list")}
    return {
        "cluster id": admin.describe_cluster().result(PATIENCE_SECONDS).cluster_id,
        # Before the records: reading past a transaction whose time is up aborts it.
        "groups": groups(admin),
        "topics": topics(broker, ADMIN),
        "another tenant's topics": topics(broker, NEIGHBOUR),
        "acls": acls(admin),
        "schemas": schemas(broker),
        "triggers": {
            name: {key: it[key] for key in ("topic", "state", "signing_secret", "lag")} for name, it in triggers.items()
        },
        "tenants": sorted(it["name"] for it in json.loads(wadi(broker, "tenant", "list", "--json"))),
    }
