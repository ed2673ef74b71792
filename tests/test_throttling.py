"""A tenant's rate and connection quotas. Times are only ever checked to be long enough."""

import time

from support import codes
from support.librdkafka import produce
from support.tenants import authenticate, log_in, new_tenant, new_user, wadi
from support.waiting import eventually
from support.wire import LATEST, Connection, batch, fetch_request, fetched, produce_request, values_in

RATE = 100_000


def test_librdkafka_is_told_its_throttle_time_and_loses_nothing(secured):
    user = new_user(secured, new_tenant(secured, bytes_in_per_second=RATE))
    values, throttles = [bytes([n]) * (RATE // 2) for n in range(6)], []

    produce(secured.address, "limited", values, throttle_cb=throttles.append, **user.librdkafka())

    assert max(event.throttle_time for event in throttles) > 0
    with log_in(secured, user) as wire:
        assert wire.values("limited") == values


def test_a_producer_that_wants_no_response_is_held_to_the_quota_all_the_same(secured):
    with log_in(secured, new_user(secured, new_tenant(secured, bytes_in_per_second=RATE))) as wire:
        topic = wire.create_topic()
        started = time.monotonic()
        wire.send(*(produce_request(topic, {0: batch(bytes(RATE // 10))}, acks=0) for _ in range(31)))

        assert wire.list_offset(topic, LATEST).offset == 31
        assert time.monotonic() - started >= 2


def test_a_consumer_that_ignores_its_throttle_time_waits_anyway(secured):
    with log_in(secured, new_user(secured, new_tenant(secured, bytes_out_per_second=RATE))) as wire:
        topic = wire.create_topic()
        wire.append(topic, bytes(3 * RATE))
        wire.append(topic, b"next")
        started = time.monotonic()

        first = wire.call(fetch_request(topic, {0: 0}))
        assert values_in(fetched(first)[0].records) == [bytes(3 * RATE)]
        assert 2000 <= first.throttle_time_ms <= 2100
        assert values_in(wire.fetch(topic, 1).records) == [b"next"]
        assert time.monotonic() - started >= 2


def test_the_default_tenant_has_a_request_quota_without_authentication(start_broker):
    broker = start_broker()
    broker.stop()
    wadi(broker, "tenant", "update", "default", "--requests-per-second=2")
    broker.restart()
    with Connection(broker.address) as wire:
        started = time.monotonic()

        throttles = [wire.metadata().throttle_time_ms for _ in range(8)]

        assert time.monotonic() - started >= 2
        assert throttles[0] == 0 and max(throttles) > 0


def test_a_login_past_the_connection_quota_is_refused_with_the_reason(secured):
    user = new_user(secured, new_tenant(secured, connections=1))

    def try_to_log_in():
        with Connection(secured.address) as wire:
            return authenticate(wire, user.plain)

    with log_in(secured, user), log_in(secured, new_user(secured)):
        refusal = try_to_log_in()
        assert refusal.error_code == codes.SASL_AUTHENTICATION_FAILED
        assert "quota of 1 connections" in refusal.error_message
    eventually(lambda: try_to_log_in().error_code == 0, "the connection to be free")
