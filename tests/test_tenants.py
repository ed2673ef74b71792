"""`wadi tenant` and `wadi user`, and what one tenant's clients can find of another's."""

import json

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient, NewTopic

from support import codes
from support.admin import admin_client
from support.librdkafka import configuration, consumer, produce, take
from support.tenants import User, authenticate, log_in, new_tenant, new_user, try_wadi, wadi
from support.waiting import eventually, unique
from support.wire import Connection, batch
from wadi_local.stand_ins import KMS_KEY_NAME


def describe(broker, tenant: str) -> dict:
    return json.loads(wadi(broker, "tenant", "describe", tenant, "--json"))


def logs_in(broker, user: User) -> bool:
    with Connection(broker.address) as wire:
        return authenticate(wire, user.plain).error_code == 0


def test_equal_names_in_two_tenants_are_unrelated(secured):
    users = new_user(secured), new_user(secured)
    producers = [Producer(configuration(secured.address, transactional_id="../t", **u.librdkafka())) for u in users]
    for step in ("init_transactions", "begin_transaction"):
        for producer in producers:
            getattr(producer, step)()
    for user, producer in zip(users, producers, strict=True):
        producer.produce("orders", user.tenant.encode())
    for producer in producers:
        producer.commit_transaction()

    group = f"../{users[0].tenant}/grüppe|"
    with consumer(secured.address, "orders", group_id=group, **users[0].librdkafka()) as first:
        assert take(first, 1)[0].value() == users[0].tenant.encode()
        first.commit(asynchronous=False)
        produce(secured.address, "only-in-the-first", [b"x"], **users[0].librdkafka())
        admin = admin_client(secured, users[1])

        assert admin.list_consumer_groups().result().valid == []
        offsets = admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)])[group].result()
        assert offsets.topic_partitions == []
        assert set(admin.list_topics(timeout=30).topics) == {"orders"}
        assert admin.list_topics(timeout=30).cluster_id == describe(secured, users[1].tenant)["cluster_id"]
        assert admin.list_topics(timeout=30).cluster_id != first.list_topics(timeout=30).cluster_id
        with consumer(secured.address, "orders", group_id=group, **users[1].librdkafka()) as second:
            assert take(second, 1)[0].value() == users[1].tenant.encode()
    assert not logs_in(secured, users[0]._replace(tenant=users[1].tenant))


def test_deleting_a_tenant_erases_its_bytes_and_frees_its_name(start_broker):
    broker = start_broker(authentication=True)
    doomed, kept = new_user(broker), new_user(broker)
    marker = unique("erase-me")
    for user, topic in [(doomed, marker), (kept, "kept")]:
        produce(broker.address, topic, [topic.encode()] * 3, **user.librdkafka())
        with log_in(broker, user) as wire:
            wire.commit(topic, topic, 1)
    before = describe(broker, doomed.tenant)
    assert (before["topics"], before["partitions"], before["users"]) == (1, 1, 1) and before["stored_bytes"] > 0

    wadi(broker, "tenant", "delete", doomed.tenant)

    assert not logs_in(broker, doomed)
    assert [it["name"] for it in json.loads(wadi(broker, "tenant", "list", "--json"))] == sorted(
        ["default", kept.tenant]
    )
    wadi(broker, "tenant", "create", doomed.tenant)
    again = describe(broker, doomed.tenant)
    assert (again["topics"], again["users"]) == (0, 0) and again["cluster_id"] != before["cluster_id"]
    with log_in(broker, kept) as wire:
        assert wire.values("kept") == [b"kept"] * 3
    if broker.shape == "aws":
        assert not any(name.startswith(before["prefix"]) for name in broker.objects())
        stored = str(broker.client("dynamodb").scan(TableName=broker.name)["Items"]).encode()
    else:
        broker.stop()
        stored = broker.engine.contents()
    assert b"kept" in stored and marker.encode() not in stored and kept.password.encode() not in stored


def test_a_password_is_read_without_its_newline_and_rotates_with_an_overlap(secured):
    tenant = new_tenant(secured)
    first = User(tenant, "zoë/../a=b,c", " pass wörd ")
    second, third = first._replace(password="second"), first._replace(password="third")
    whose = (first.name, "--tenant", tenant, "--password-stdin")

    wadi(secured, "user", "create", *whose, stdin=first.password + "\r\n")
    wadi(secured, "user", "rotate", *whose, stdin="second\n")
    assert [logs_in(secured, user) for user in (first, second, third)] == [True, True, False]
    (listed,) = json.loads(wadi(secured, "user", "list", "--tenant", tenant, "--json"))
    assert (listed["name"], listed["role"]) == (first.name, "user") and listed["overlap_ends_ms"]

    wadi(secured, "user", "rotate", *whose, "--overlap", "0", stdin="third")
    assert [logs_in(secured, user) for user in (first, second, third)] == [False, False, True]
    settings = configuration(secured.address, **third.librdkafka("SCRAM-SHA-256"))
    assert AdminClient(settings).list_topics(timeout=30).topics == {}


@pytest.mark.shape("embedded")
def test_a_wrong_command_changes_nothing_and_says_why(secured):
    user = new_user(secured)
    for arguments, stdin, words in [
        (["tenant", "create", "../x"], "", "not a tenant name"),
        (["tenant", "create", "x" * 64], "", "not a tenant name"),
        (["tenant", "create", user.tenant], "", "exists already"),
        (["tenant", "create", "keyed", "--kms-key", "alias/key"], "", "no KMS keys"),
        (["tenant", "describe", "keyed"], "", "no tenant"),
        (["tenant", "delete", "default"], "", "cannot be deleted"),
        (["tenant", "update", user.tenant], "", "nothing to change"),
        (["tenant", "update", user.tenant, "--partitions", "0"], "", "above 0"),
        (["user", "create", user.name, "--tenant", user.tenant, "--password-stdin"], "other", "already"),
        (["user", "create", "a/b", "--password-stdin"], "x", "--tenant"),
        (["user", "create", "empty", "--password-stdin"], "\n", "1 to 1024 bytes"),
        (["user", "create", "op", "--operator", "--tenant", user.tenant, "--no-password"], "", "default tenant"),
        (["user", "delete", "nobody"], "", "no user"),
    ]:
        done = try_wadi(secured, *arguments, stdin=stdin)
        assert done.returncode == 1 and words in done.stderr, (arguments, done.stderr)
    assert logs_in(secured, user)


def test_the_partition_and_byte_quotas_refuse_by_name(secured):
    user = new_user(secured, new_tenant(secured, partitions=3, stored_bytes=1000))
    admin = admin_client(secured, user)
    admin.create_topics([NewTopic("first", 2)])["first"].result()

    with pytest.raises(KafkaException, match="quota is 3") as refusal:
        admin.create_topics([NewTopic("second", 2)])["second"].result()

    assert refusal.value.args[0].code() == KafkaError.POLICY_VIOLATION
    with log_in(secured, user) as wire:
        wire.append("first", b"x" * 1000)
        eventually(lambda: wire.produce("first", batch(b"x")).error_code == codes.POLICY_VIOLATION, "the byte quota")
        assert wire.values("first")[0] == b"x" * 1000


@pytest.mark.shape("aws")
def test_a_tenants_objects_are_encrypted_with_its_kms_key(secured):
    tenant = unique()
    assert (
        "cannot write with the KMS key" in try_wadi(secured, "tenant", "create", tenant, "--kms-key=none-such").stderr
    )
    wadi(secured, "tenant", "create", tenant, "--kms-key", KMS_KEY_NAME)

    for user, expected in [(new_user(secured, tenant), True), (new_user(secured), False)]:
        with log_in(secured, user) as wire:
            topic = wire.create_topic()
            wire.append(topic, b"sealed")
            assert wire.values(topic) == [b"sealed"]
        (name,) = [name for name in secured.objects() if name.startswith(f"{user.tenant}.")]
        stored = secured.client("s3").head_object(Bucket=secured.name, Key=name)
        assert stored.get("SSEKMSKeyId", "").endswith(KMS_KEY_NAME) == expected
