"""The Schema Registry REST API, through Confluent's own client and serializers."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from support.admin import admin_client, answer
from support.codes import INVALID_RECORD
from support.librdkafka import produce
from support.schemas import CLICKS, ORDER, ORDERS, SAMPLES, call, record_of, trip, trips_module, unique_record
from support.tenants import new_user, wadi
from support.waiting import unique
from support.web import new_token
from support.wire import Record, batch


def client_of(broker, **settings) -> SchemaRegistryClient:
    return SchemaRegistryClient({"url": broker.http_url} | settings)


def value_of(topic: str, headers=None) -> SerializationContext:
    return SerializationContext(topic, MessageField.VALUE, headers)


def check_round_trip(broker, wire, serializer, deserializer, value) -> str:
    """Gives the topic."""
    topic = wire.create_topic()
    wire.append(topic, b"before there is a subject")
    data = serializer(value, value_of(topic))

    produce(broker.address, topic, [data, {"value": None, "key": b"k"}])

    assert deserializer(wire.values(topic)[1], value_of(topic)) == value
    for bad, words in [
        (data[:-1], "does not fit"),
        (b"plain", "wire format"),
        (b"\0\x7f" + data[2:], "not registered"),
    ]:
        result = wire.produce(topic, batch(data, bad))
        assert (result.error_code, result.record_errors[0].batch_index) == (INVALID_RECORD, 1)
        assert words in result.error_message
    return topic


def test_avro_with_a_reference(broker, wire):
    client, subject = client_of(broker), unique("order")
    client.register_schema(subject, Schema(ORDERS, "AVRO"))
    text = record_of({"name": "order", "type": "shop.Order"}, {"name": "gift", "type": "boolean"})["schema"]
    schema = Schema(text, "AVRO", [SchemaReference("shop.Order", subject, 1)])

    value = {"order": ORDER, "gift": True}
    check_round_trip(broker, wire, AvroSerializer(client, schema), AvroDeserializer(client_of(broker)), value)


def test_json_schema_with_a_reference(broker, wire):
    client, subject = client_of(broker), unique("click")
    client.register_schema(subject, Schema(CLICKS, "JSON"))
    text = json.dumps({"title": "Visit", "type": "object", "properties": {"first": {"$ref": "click.json"}}})
    schema = Schema(text, "JSON", [SchemaReference("click.json", subject, 1)])
    deserializer = JSONDeserializer(None, schema_registry_client=client_of(broker))

    topic = check_round_trip(broker, wire, JSONSerializer(schema, client), deserializer, {"first": {"page": "/"}})

    frame = wire.values(topic)[1][:5]
    assert "field first.page" in wire.produce(topic, batch(frame + b'{"first": {"page": 1}}')).error_message


def test_protobuf_with_imports_as_descriptors_and_as_text(broker, wire, tmp_path):
    trips, client = trips_module(tmp_path), client_of(broker)
    deserializer = ProtobufDeserializer(trips.Value, {}, client_of(broker))

    topic = check_round_trip(broker, wire, ProtobufSerializer(trips.Value, client), deserializer, trip(trips))

    registered = client_of(broker).get_latest_version(f"{topic}-value")
    assert "  .common.Place pickup = 2;" in registered.schema.schema_str
    other, place = wire.create_topic(), SchemaReference("common/place.proto", "common/place.proto", 1)
    as_text = Schema((SAMPLES / "trips.proto").read_text(), "PROTOBUF", [place])
    assert client.register_schema(f"{other}-value", as_text) == registered.schema_id
    for setting in ({}, {"use.latest.version": True}):
        strict = ProtobufSerializer(trips.Value, client_of(broker), {"auto.register.schemas": False} | setting)
        wire.append(other, strict(trip(trips), value_of(other)))


def test_a_schema_may_be_named_in_a_header(broker, wire, tmp_path):
    trips, topic, headers = trips_module(tmp_path), wire.create_topic(), []
    serializer = ProtobufSerializer(
        trips.Value, client_of(broker), {"schema.id.serializer": header_schema_id_serializer}
    )
    data = serializer(trip(trips), value_of(topic, headers))

    wire.append(topic, Record(data, headers=headers))

    assert wire.produce(topic, batch(Record(data[:-1], headers=headers))).error_code == INVALID_RECORD
    assert ProtobufDeserializer(trips.Value, {}, client_of(broker))(data, value_of(topic, headers)) == trip(trips)


def test_a_topics_settings_choose_what_is_checked(broker, wire):
    client = client_of(broker)
    keyed = wire.create_topic(
        configs={"confluent.key.schema.validation": "true", "confluent.value.schema.validation": "false"}
    )
    key = AvroSerializer(client, '"string"')("k", SerializationContext(keyed, MessageField.KEY))
    client.register_schema(f"{keyed}-value", Schema(ORDERS, "AVRO"))

    wire.append(keyed, Record(b"anything", key))

    assert "The key does not fit" in wire.produce(keyed, batch(Record(b"v", b"k"))).error_message


def test_a_frame_is_no_way_around_a_schema_file(start_broker):
    broker = start_broker(schema_registry=f"file://{SAMPLES}")
    client = client_of(broker)
    client.set_compatibility(level="NONE")
    produce(broker.address, "orders", [AvroSerializer(client, ORDERS)(ORDER, value_of("orders"))])

    with pytest.raises(AssertionError, match="INVALID_RECORD"):
        produce(broker.address, "orders", [AvroSerializer(client, '"string"')("text", value_of("orders"))])


def test_an_incompatible_change_is_refused_with_its_field(broker):
    client, subject = client_of(broker), unique("s")
    client.register_schema(subject, Schema(ORDERS, "AVRO"))
    narrower = Schema(ORDERS.replace('"type": "long" }', '"type": "int" }'), "AVRO")

    assert not client.test_compatibility(subject, narrower)
    with pytest.raises(SchemaRegistryError, match="field id: long can't be read as int") as raised:
        client.register_schema(subject, narrower)
    assert (raised.value.http_status_code, raised.value.error_code) == (409, 409)

    client.set_compatibility(subject, "FORWARD")
    client.register_schema(subject, narrower)
    assert (client.get_compatibility(subject), client.get_versions(subject)) == ("FORWARD", [1, 2])


def test_a_subjects_life_and_confluents_error_codes(broker):
    ask = partial(call, broker)
    name, user, schema = unique("a/é "), unique("s"), unique_record()
    quoted = name.replace("/", "%2F").replace("é ", "%C3%A9%20")
    subject, inner = f"/subjects/{quoted}", json.loads(schema["schema"])["name"]
    referring = record_of({"name": "a", "type": inner}) | {
        "references": [{"name": inner, "subject": name, "version": 1}]
    }
    first = ask("POST", f"{subject}/versions", schema)[1]["id"]
    second = ask("POST", f"/subjects/{user}/versions", referring)[1]["id"]

    assert name in ask("GET", "/subjects")[1]
    assert ask("GET", f"{subject}/versions/latest/schema") == (200, json.loads(schema["schema"]))
    assert ask("POST", subject, schema)[1]["version"] == 1
    assert ask("GET", f"/schemas?subjectPrefix={quoted}")[1][0]["id"] == first
    for method, path, body, expected in [
        ("GET", f"/schemas/ids/{first}/versions", None, [{"subject": name, "version": 1}]),
        ("GET", f"{subject}/versions/1/referencedby", None, [second]),
        ("GET", "/subjects/none/versions", None, 40401),
        ("GET", f"{subject}/versions/2", None, 40402),
        ("GET", f"{subject}/versions/0", None, 42202),
        ("GET", "/schemas/ids/999999", None, 40403),
        ("POST", subject, unique_record(), 40403),
        ("POST", f"{subject}/versions", {"schema": "{"}, 42201),
        ("POST", f"{subject}/versions", {"schema": " " * 400_000}, 42209),
        ("POST", f"{subject}/versions", schema | {"ruleSet": {"domainRules": [{}]}}, 42210),
        ("POST", f"{subject}/versions", {"schema": CLICKS, "schemaType": "JSON"}, 409),
        ("POST", f"{subject}/versions", [], 400),
        ("GET", f"/config/{quoted}", None, 40408),
        ("GET", f"/config/{quoted}?defaultToGlobal=true", None, {"compatibilityLevel": "BACKWARD"}),
        ("PUT", f"/config/{quoted}", {"compatibility": "SIDEWAYS"}, 42203),
        ("PUT", f"/mode/{quoted}", {"mode": "READONLY"}, {"mode": "READONLY"}),
        ("POST", f"{subject}/versions", unique_record(), 42205),
        ("DELETE", f"/mode/{quoted}", None, {"mode": "READONLY"}),
        ("DELETE", subject, None, 42206),
        ("DELETE", f"/subjects/{user}/versions/1?permanent=true", None, 40407),
        ("DELETE", f"/subjects/{user}", None, [1]),
        ("DELETE", f"/subjects/{user}", None, 40404),
        ("GET", f"/subjects/{user}/versions?deleted=true", None, [1]),
        ("DELETE", f"/subjects/{user}?permanent=true", None, [1]),
        ("GET", f"/schemas/ids/{second}", None, 40403),
        ("DELETE", f"{subject}?permanent=true", None, 40405),
        ("DELETE", subject, None, [1]),
        ("GET", f"{subject}/versions", None, 40401),
    ]:
        status, got = ask(method, path, body)
        if isinstance(expected, int):
            assert (status, got["error_code"]) == (int(str(expected)[:3]), expected), (method, path, got)
        else:
            assert (status, got) == (200, expected), (method, path)
    assert ask("GET", f"/schemas/ids/{first}")[0] == 200, "consumers still need a soft-deleted schema"
    again = ask("POST", f"{subject}/versions", schema)[1]
    assert (again["id"], again["version"]) == (first, 2)


def test_concurrent_registrations_agree(broker):
    subject, ask = unique("s"), partial(call, broker)
    ask("PUT", f"/config/{subject}", {"compatibility": "NONE"})
    schemas = [unique_record() for _ in range(4)] * 3

    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(lambda schema: ask("POST", f"/subjects/{subject}/versions", schema)[1], schemas))

    pairs = [(each["id"], each["version"]) for each in answers]
    assert pairs == pairs[:4] * 3 and len({id for id, _ in pairs}) == 4
    assert ask("GET", f"/subjects/{subject}/versions")[1] == [1, 2, 3, 4]


def test_a_tenant_has_a_registry_of_its_own_behind_its_acls(secured):
    admin, stranger = new_user(secured), new_user(secured)
    writer, ask = new_user(secured, admin.tenant, admin=False), partial(call, secured)
    allow = AclPermissionType.ALLOW
    acl = AclBinding(
        ResourceType.TOPIC, "mine", ResourcePatternType.LITERAL, f"User:{writer.name}", "*", AclOperation.WRITE, allow
    )
    kafka = admin_client(secured, admin)
    answer(kafka.create_acls([acl]))
    ask("PUT", "/mode", {"mode": "IMPORT"}, admin)
    assert (
        ask("POST", "/subjects/secret-value/versions", record_of() | {"id": 100001, "version": 7}, admin)[1]["id"]
        == 100001
    )
    assert ask("POST", "/subjects/other/versions", unique_record() | {"id": 100001}, admin)[1]["error_code"] == 42205
    ask("PUT", "/mode", {"mode": "READWRITE"}, admin)

    client = client_of(secured, **{"basic.auth.user.info": f"{writer.login}:{writer.password}"})
    assert client.register_schema("mine-value", Schema(ORDERS, "AVRO")) == 100002

    assert ask("GET", "/subjects")[0] == 401
    assert [ask("GET", "/subjects", None, user)[1] for user in (writer, stranger)] == [["mine-value"], []]
    for user in (writer, stranger):
        assert ask("GET", "/schemas/ids/100001?subject=secret-value", None, user)[0] == 404
    stealing = record_of() | {"references": [{"name": "R", "subject": "secret-value", "version": 7}]}
    for method, path, body in [
        ("GET", "/subjects/secret-value/versions/7", None),
        ("POST", "/subjects/secret-value", record_of()),
        ("POST", "/subjects/secret-value/versions", record_of()),
        ("POST", "/compatibility/subjects/secret-value/versions", record_of()),
        ("POST", "/subjects/mine-key/versions", stealing),
        ("DELETE", "/subjects/mine-value", None),
        ("PUT", "/config/mine-value", {"compatibility": "NONE"}),
        ("PUT", "/mode", {"mode": "READONLY"}),
        ("GET", "/config", None),
    ]:
        status, problem = ask(method, path, body, writer)
        assert (status, problem["error_code"]) == (403, 40301), path


def test_a_token_reads_schemas_but_registers_none_and_a_new_tenant_inherits_none(secured):
    admin, ask = new_user(secured), partial(call, secured)
    token = new_token(secured, "clicks", "--write", "--tenant", admin.tenant)
    ask("POST", "/subjects/clicks-value/versions", unique_record(), admin)

    reader = new_token(secured, "clicks", "--read", "--tenant", admin.tenant)
    assert [ask("GET", "/schemas/ids/1", None, each)[0] for each in (reader, token)] == [200, 403]
    assert ask("POST", "/subjects/clicks-key/versions", record_of(), token)[0] == 403

    wadi(secured, "tenant", "delete", admin.tenant)
    wadi(secured, "tenant", "create", admin.tenant)
    heir = new_user(secured, admin.tenant)
    assert ask("GET", "/subjects?deleted=true", None, heir) == (200, [])
    assert ask("POST", "/subjects/s/versions", record_of(), heir)[1]["id"] == 1
    assert ask("GET", "/schemas/ids/1", None, heir)[1]["schema"] == record_of()["schema"]
