"""Giving and taking a user's permissions."""

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from support.admin import admin_client, answer, answers
from support.brokers import Broker
from support.tenants import User


def allowance(user: User, operation: AclOperation, resource: ResourceType, prefix: str) -> AclBinding:
    pattern, allow = ResourcePatternType.PREFIXED, AclPermissionType.ALLOW
    return AclBinding(resource, prefix, pattern, f"User:{user.name}", "*", operation, allow)


def allow_everything(broker: Broker, admin: User, user: User) -> None:
    client = admin_client(broker, admin)
    rule = (ResourcePatternType.LITERAL, f"User:{user.name}", "*", AclOperation.ALL, AclPermissionType.ALLOW)
    acls = [AclBinding(resource, "*", *rule) for resource in (ResourceType.TOPIC, ResourceType.GROUP)]
    answers(client.create_acls(acls))


def forbid_everything(broker: Broker, admin: User) -> None:
    client = admin_client(broker, admin)
    anyone = (None, None, AclOperation.ANY, AclPermissionType.ANY)
    assert answer(client.delete_acls([AclBindingFilter(ResourceType.ANY, None, ResourcePatternType.ANY, *anyone)]))
