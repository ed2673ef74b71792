"""ACLs, SCRAM credentials and quotas through Kafka's admin APIs, and the audit events that they leave."""

import json

import pytest
from confluent_kafka import KafkaException, Producer
from confluent_kafka.admin import (
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialDeletion,
    UserScramCredentialUpsertion,
)
from kafka.protocol.admin import (
    AlterClientQuotasRequest,
    DescribeClientQuotasRequest,
    DescribeUserScramCredentialsRequest,
)

from support import codes
from support.acls import allowance
from support.admin import admin_client, answers
from support.librdkafka import configuration, consumer, produce, take
from support.tenants import User, authenticate, log_in, new_tenant, new_user, wadi
from support.waiting import eventually, unique
from support.wire import Connection, batch


def test_a_user_may_do_only_what_acls_allow(secured):
    owner = new_user(secured)
    user = new_user(secured, owner.tenant, admin=False)
    admin = admin_client(secured, owner)
    for topic in ("app.events", "payroll"):
        produce(secured.address, topic, [b"first"], **owner.librdkafka())
    refused = pytest.raises(KafkaException, match="AUTHORIZATION_FAILED")
    with consumer(secured.address, "app.events", **user.librdkafka()) as client, refused:
        take(client, 1)

    acls = [
        allowance(user, AclOperation.READ, ResourceType.TOPIC, "app."),
        allowance(user, AclOperation.WRITE, ResourceType.TOPIC, "app."),
        allowance(user, AclOperation.READ, ResourceType.GROUP, "app."),
    ]
    answers(admin.create_acls(acls))
    produce(secured.address, "app.events", [b"second"], enable_idempotence=True, **user.librdkafka())

    for protocol in ("classic", "consumer"):
        settings = user.librdkafka() | {"group_id": f"app.{protocol}", "group_protocol": protocol}
        with consumer(secured.address, "^.*", **settings) as client:
            assert [message.value() for message in take(client, 2)] == [b"first", b"second"]
            client.commit(asynchronous=False)
    assert set(admin_client(secured, user).list_topics(timeout=30).topics) == {"app.events"}
    with pytest.raises(KafkaException, match="TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
        Producer(configuration(secured.address, transactional_id="t", **user.librdkafka())).init_transactions(30)

    any_acl = (None, None, AclOperation.ANY, AclPermissionType.ANY)
    on_topic = AclBindingFilter(ResourceType.TOPIC, "app.events", ResourcePatternType.MATCH, *any_acl)
    assert sorted(admin.describe_acls(on_topic).result()) == sorted(acls[:2])
    assert sorted(*answers(admin.delete_acls([on_topic]))) == sorted(acls[:2])
    with log_in(secured, user) as wire:
        eventually(
            lambda: wire.produce("app.events", batch(b"x")).error_code == codes.TOPIC_AUTHORIZATION_FAILED, "a denial"
        )


def test_kafkas_api_and_the_command_line_manage_the_same_users(secured):
    owner = new_user(secured)
    admin, user = admin_client(secured, owner), User(owner.tenant, "made-by-api", "its password")
    scram = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)

    answers(admin.alter_user_scram_credentials([UserScramCredentialUpsertion(user.name, scram, b"its password")]))

    assert set(admin.describe_user_scram_credentials().result()) == {owner.name, user.name}
    assert user.name in wadi(secured, "user", "list", "--tenant", owner.tenant)
    own = admin_client(secured, user, "SCRAM-SHA-256")
    assert own.list_topics(timeout=30).topics == {}
    # Not through librdkafka, which crashes on any error for this whole request.
    with log_in(secured, user) as wire:
        refusal = wire.call(DescribeUserScramCredentialsRequest(version=0, users=None))
    assert refusal.error_code == codes.CLUSTER_AUTHORIZATION_FAILED

    answers(admin.alter_user_scram_credentials([UserScramCredentialDeletion(user.name, scram.mechanism)]))
    assert user.name not in wadi(secured, "user", "list", "--tenant", owner.tenant)
    with Connection(secured.address) as wire:
        assert authenticate(wire, user.plain).error_code != 0


def test_a_password_that_is_replaced_for_one_mechanism_works_for_neither(secured):
    owner = new_user(secured)
    user = new_user(secured, owner.tenant)
    admin, scram = admin_client(secured, owner), ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)

    answers(admin.alter_user_scram_credentials([UserScramCredentialUpsertion(user.name, scram, b"new")]))

    (left,) = admin.describe_user_scram_credentials().result()[user.name].scram_credential_infos
    assert (left.mechanism, left.iterations) == (ScramMechanism.SCRAM_SHA_512, 4096)


def set_partition_quota(wire: Connection, tenant: str, value: float) -> int:
    entry = AlterClientQuotasRequest.EntryData
    entity = [entry.EntityData(entity_type="tenant", entity_name=tenant)]
    operations = [entry.OpData(key="partitions", value=value, remove=False)]
    request = AlterClientQuotasRequest(version=1, entries=[entry(entity=entity, ops=operations)], validate_only=False)
    return wire.call(request).entries[0].error_code


def test_only_an_operator_sets_quotas_and_a_tenant_sees_only_its_own(secured):
    user, operator = new_user(secured, new_tenant(secured, partitions=5)), User("default", unique("u"), "secret")
    new_tenant(secured, partitions=6)
    wadi(secured, "user", "create", operator.name, "--operator", "--password-stdin", stdin=operator.password)
    default_admin = new_user(secured, "default")

    with log_in(secured, user) as own, log_in(secured, default_admin) as admin, log_in(secured, operator) as allowed:
        assert set_partition_quota(own, user.tenant, 100) == codes.CLUSTER_AUTHORIZATION_FAILED
        assert set_partition_quota(admin, user.tenant, 100) == codes.CLUSTER_AUTHORIZATION_FAILED
        assert set_partition_quota(allowed, user.tenant, 7) == 0
        (entry,) = own.call(DescribeClientQuotasRequest(version=1, components=[], strict=False)).entries

    assert entry.entity[0].entity_name == user.tenant
    assert [(value.key, value.value) for value in entry.values] == [("partitions", 7)]
    takeover = UserScramCredentialUpsertion(
        operator.name, ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096), b"x"
    )
    client = admin_client(secured, default_admin)
    with pytest.raises(KafkaException, match="Only an operator"):
        answers(client.alter_user_scram_credentials([takeover]))


def test_logins_denials_and_changes_leave_audit_events_and_no_secret(start_broker, log):
    broker = start_broker(authentication=True, log_format="json", log_level="trace")
    owner = new_user(broker)
    user = new_user(broker, owner.tenant, admin=False)
    forged = 'x"\n{"event": "forged"}'
    with Connection(broker.address) as wire:
        authenticate(wire, user._replace(name=forged).plain)
    with log_in(broker, owner) as wire:
        topic = wire.create_topic()
    with log_in(broker, user) as wire:
        wire.produce(topic, batch(b"x"))

    def events() -> dict[str, dict]:
        records = [json.loads(line[line.index("{") :]) for line in log.__self__ if '"wadi::audit"' in line]
        return {record["event"]: record for record in records}

    eventually(lambda: "denied" in events(), "the audit events")
    assert set(events()) == {"login", "login_refused", "changed", "denied"}
    assert json.loads(events()["login_refused"]["user"]) == forged
    assert (events()["changed"]["api"], topic in events()["changed"]["subject"]) == ("CreateTopics", True)
    assert (events()["denied"]["operation"], user.name in events()["denied"]["user"]) == ("Write", True)
    assert not any(secret in line for line in log.__self__ for secret in (owner.password, user.password))
