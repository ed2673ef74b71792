"""SASL through real clients, what a stranger can cost, and the loss of access on open connections."""

import struct
import time
from contextlib import ExitStack

import pytest
from confluent_kafka import KafkaError, Producer
from kafka import KafkaProducer
from kafka.protocol.metadata import ApiVersionsRequest, MetadataRequest
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from support import codes
from support.librdkafka import configuration, consumer, produce, take
from support.login_tours import java, kafkajs, tour
from support.tenants import authenticate, log_in, new_user, wadi
from support.waiting import eventually
from support.wire import Connection, fetch_request

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]


def test_librdkafka_logs_in_by_each_mechanism(secured, issuer):
    user = new_user(secured)
    for mechanism in MECHANISMS:
        settings = user.librdkafka(mechanism)
        if mechanism == "OAUTHBEARER":
            del settings["sasl_username"], settings["sasl_password"]
            settings["oauth_cb"] = lambda _: (issuer.token(user), time.time() + 3600)
        produce(secured.address, "logins", [mechanism.encode()], **settings)

    with consumer(secured.address, "logins", **user.librdkafka("SCRAM-SHA-512")) as client:
        assert [message.value().decode() for message in take(client, 4)] == MECHANISMS


@pytest.mark.parametrize("client", [java, kafkajs])
def test_a_client_logs_in_by_each_mechanism(secured, issuer, client):
    user = new_user(secured)

    seen = tour(client, secured, user, issuer.token(user), 3, *MECHANISMS)

    assert {mechanism: numbers[0] for mechanism, numbers in seen.items()} == dict.fromkeys(MECHANISMS, 3)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256"])
def test_kafka_python_logs_in_with_bare_tokens_as_it_does_to_an_old_broker(secured, mechanism):
    user = new_user(secured)
    with log_in(secured, user) as wire:
        topic = wire.create_topic()
        credentials = {"sasl_plain_username": user.login, "sasl_plain_password": user.password}
        producer = KafkaProducer(
            bootstrap_servers=secured.address,
            api_version=(0, 11),
            security_protocol="SASL_PLAINTEXT",
            sasl_mechanism=mechanism,
            **credentials,
        )
        producer.send(topic, b"old").get()
        producer.close()

        assert wire.values(topic) == [b"old"]


def test_handshake_0_is_followed_by_a_bare_frame_and_a_wrong_one_closes(secured):
    user = new_user(secured)
    with Connection(secured.address) as right, Connection(secured.address) as wrong:
        for wire, token in [(right, user.plain), (wrong, user.plain + b"x")]:
            assert wire.call(SaslHandshakeRequest(version=0, mechanism="PLAIN")).error_code == 0
            wire.socket.sendall(struct.pack(">i", len(token)) + token)

        assert right.receive_frame() == b""
        assert right.metadata().brokers
        assert wrong.is_closed_by_broker()


def test_librdkafka_is_told_of_a_wrong_password(secured):
    errors = []
    settings = new_user(secured)._replace(password="not the password").librdkafka("SCRAM-SHA-512")
    producer = Producer(configuration(secured.address, **settings) | {"error_cb": errors.append, "log_level": 0})

    eventually(lambda: producer.poll(0.1) and errors, "an error")

    assert errors[0].code() == KafkaError._AUTHENTICATION
    assert "the credentials are not valid" in errors[0].str()


def test_refusals_have_kafkas_codes_and_close_the_connection(secured):
    with Connection(secured.address) as wire:
        response = wire.call(SaslHandshakeRequest(version=1, mechanism="GSSAPI"))
        assert (response.error_code, response.mechanisms) == (codes.UNSUPPORTED_SASL_MECHANISM, MECHANISMS)
        assert wire.is_closed_by_broker()
    with Connection(secured.address) as wire:
        assert wire.call(SaslAuthenticateRequest(version=1, auth_bytes=b"")).error_code == codes.ILLEGAL_SASL_STATE
        assert wire.is_closed_by_broker()
    with log_in(secured, new_user(secured)) as wire:
        assert authenticate(wire, new_user(secured).plain).error_code == codes.SASL_AUTHENTICATION_FAILED
        assert wire.is_closed_by_broker()


def test_without_authentication_sasl_is_an_illegal_state(wire):
    for version in (0, 1):
        response = wire.call(SaslHandshakeRequest(version=version, mechanism="PLAIN"))
        assert response.error_code == codes.ILLEGAL_SASL_STATE
    for version in (0, 1, 2):
        response = wire.call(SaslAuthenticateRequest(version=version, auth_bytes=b""))
        assert response.error_code == codes.ILLEGAL_SASL_STATE


@pytest.mark.long
def test_java_authenticates_again_while_it_works_and_a_client_that_does_not_is_closed(start_broker):
    broker = start_broker(authentication=True, max_session_ms=2000)
    user = new_user(broker)
    with Connection(broker.address) as wire:
        assert authenticate(wire, user.plain).session_lifetime_ms == 2000
        assert "OAUTHBEARER" not in wire.call(SaslHandshakeRequest(version=1, mechanism="PLAIN")).mechanisms
        assert wire.call(SaslAuthenticateRequest(version=2, auth_bytes=user.plain)).error_code == 0

        ((seen, by_producer, by_consumer, failed),) = tour(java, broker, user, "", 600, "SCRAM-SHA-256").values()

        assert (seen, failed) == (600, 0)
        assert by_producer > 0 and by_consumer > 0
        with pytest.raises(ConnectionError):
            wire.metadata()


def test_a_session_ends_with_its_token(secured, issuer):
    token = issuer.token(new_user(secured), seconds=100)
    with Connection(secured.address) as wire:
        response = authenticate(wire, f"n,,\x01auth=Bearer {token}\x01\x01".encode(), "OAUTHBEARER")

    assert response.error_code == 0
    assert 0 < response.session_lifetime_ms <= 100_000


def is_served(wire: Connection) -> bool:
    try:
        return bool(wire.metadata().brokers)
    except ConnectionError:
        return False


def test_a_deleted_user_and_a_suspended_tenant_lose_their_open_connections(secured):
    deleted, suspended = new_user(secured), new_user(secured)
    colleague = new_user(secured, deleted.tenant)
    with ExitStack() as stack:
        users = (deleted, deleted, suspended, suspended, colleague)
        busy, parked, also_busy, idle, kept = (stack.enter_context(log_in(secured, user)) for user in users)
        topic = kept.create_topic()
        parked.send(fetch_request(topic, {0: 0}, min_bytes=1, max_wait_ms=300_000))

        wadi(secured, "user", "delete", deleted.name, "--tenant", deleted.tenant)
        wadi(secured, "tenant", "suspend", suspended.tenant)
        for wire in (busy, also_busy):
            eventually(lambda wire=wire: time.sleep(0.5) or not is_served(wire), "the loss of access", seconds=60)

        eventually(lambda: time.sleep(0.5) or not is_served(idle), "the loss of access", seconds=60)
        assert parked.is_closed_by_broker()
        kept.append(topic, b"still served")
        assert kept.values(topic) == [b"still served"]

    with Connection(secured.address) as wire:
        assert authenticate(wire, suspended.plain).error_code == codes.SASL_AUTHENTICATION_FAILED
    wadi(secured, "tenant", "resume", suspended.tenant)
    with log_in(secured, suspended) as wire:
        assert is_served(wire)


@pytest.mark.shape("aws")
@pytest.mark.long
def test_a_stranger_causes_no_call_but_a_login_and_those_are_rate_limited(start_broker):
    broker = start_broker(proxied=True, authentication=True)
    user = new_user(broker)
    broker.invoke.reset()
    with Connection(broker.address) as wire:
        assert wire.call(ApiVersionsRequest(version=0)).error_code == 0
        wire.send(MetadataRequest(version=1, topics=None))
        assert wire.is_closed_by_broker()
    with Connection(broker.address) as wire:
        wire.socket.sendall(struct.pack(">i", 1 << 20))
        assert wire.is_closed_by_broker()
    assert not broker.invoke.counts

    started = time.monotonic()
    with ExitStack() as stack:
        strangers = [stack.enter_context(Connection(broker.address)) for _ in range(300)]
        for wire in strangers:
            guess = SaslAuthenticateRequest(version=2, auth_bytes=b"no credentials at all")
            wire.send(SaslHandshakeRequest(version=1, mechanism="PLAIN"), guess, guess)
        assert [strangers[0].receive().error_code for _ in range(2)] == [0, codes.SASL_AUTHENTICATION_FAILED]
        eventually(lambda: broker.invoke.counts["login"] > 50, "the burst to be used up")
        time.sleep(1)
        counts = broker.invoke.counts
        assert counts.keys() == {"login"}
        assert counts["login"] <= 50 + 5 * (time.monotonic() - started)

    with log_in(broker, user) as wire:
        assert is_served(wire)
