"""When Lambda or storage fails, clients get an error that they retry: never a hang, and never "absent"."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from kafka.protocol.consumer import HeartbeatRequest, OffsetFetchRequest

from support import codes
from support.librdkafka import produce
from support.proxy import invocation_kind
from support.waiting import unique
from support.wire import LATEST, Connection, batch
from wadi_local.http_server import Response
from wadi_local.lambda_host import function_error, service_error, throttled

pytestmark = pytest.mark.shape("aws")

NOT_WRITTEN, UNKNOWN = codes.NOT_ENOUGH_REPLICAS, codes.REQUEST_TIMED_OUT
CLIENT_TIMEOUT_SECONDS = 30
"""Java's default request.timeout.ms. An answer that takes longer is a hang."""


def never_answer(*_):
    threading.Event().wait(2 * CLIENT_TIMEOUT_SECONDS)


# Name: the proxy, what it does in place of its service, and the codes that are true of a produce.
OUTAGES = {
    "throttled": ("invoke", lambda *_: throttled(), {NOT_WRITTEN}),
    "function error": ("invoke", lambda *_: function_error("Runtime.ExitError", "exit status 1"), {UNKNOWN}),
    "lambda 500": ("invoke", lambda *_: service_error(500, "ServiceException", "internal"), {UNKNOWN}),
    "connection dropped": ("invoke", lambda *_: None, {UNKNOWN}),
    "reply is nonsense": ("invoke", lambda *_: Response(200, b'{"hello": 1}'), {UNKNOWN}),
    "lambda hangs": ("invoke", never_answer, {UNKNOWN}),
    "table fails": ("dynamodb", lambda *_: Response(500, b"{}"), {NOT_WRITTEN, UNKNOWN}),
}


def ask_at_once(address: str, questions: dict) -> dict:
    def ask(question):
        with Connection(address) as wire:
            wire.socket.settimeout(CLIENT_TIMEOUT_SECONDS)
            return question(wire)

    with ThreadPoolExecutor(len(questions)) as pool:
        return dict(zip(questions, pool.map(ask, questions.values()), strict=True))


@pytest.mark.parametrize("name", OUTAGES)
def test_an_outage_gives_retriable_errors_and_then_passes(start_broker, name):
    proxy_name, outage, produce_codes = OUTAGES[name]
    broker, group = start_broker(proxied=True), unique("g")
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        wire.append(topic, b"before")
        assert wire.commit(group, topic, 1) == 0
    # A new front has nothing in memory to answer from.
    broker.process.kill()
    broker.process = broker.start_front(broker.port)

    proxy = getattr(broker, proxy_name)
    proxy.intercept = outage
    heartbeat = HeartbeatRequest(version=0, group_id=group, generation_id=1, member_id="m")
    answers = ask_at_once(
        broker.address,
        {
            "produce": lambda wire: wire.produce(topic, batch(b"during"), timeout_ms=3_000),
            "fetch": lambda wire: wire.fetch(topic).error_code,
            "list offsets": lambda wire: wire.list_offset(topic, LATEST).error_code,
            "commit": lambda wire: wire.commit(group, topic, 0),
            "committed": lambda wire: wire.call(OffsetFetchRequest(version=7, group_id=group, topics=None)).error_code,
            "heartbeat": lambda wire: wire.call(heartbeat).error_code,
        },
    )
    refused = answers.pop("produce")
    assert refused.error_code in produce_codes
    assert refused.base_offset == -1
    storage, coordinator = codes.KAFKA_STORAGE_ERROR, codes.COORDINATOR_NOT_AVAILABLE
    assert answers == {
        "fetch": storage,
        "list offsets": storage,
        "commit": coordinator,
        "committed": coordinator,
        "heartbeat": coordinator,
    }

    proxy.intercept = None
    with Connection(broker.address) as wire:
        wire.append(topic, b"after")
        stored = wire.values(topic)
        assert wire.committed(group, topic).committed_offset == 1
    assert stored == [b"before", b"after"] or (
        refused.error_code == UNKNOWN and stored == [b"before", b"during", b"after"]
    )


def test_a_produce_is_answered_within_its_own_time_out(start_broker):
    broker = start_broker(proxied=True)
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        broker.invoke.intercept = never_answer
        wire.socket.settimeout(10)
        assert wire.produce(topic, batch(b"v"), timeout_ms=500).error_code == UNKNOWN


def test_a_write_whose_reply_is_lost_is_never_reported_as_not_written(start_broker):
    broker = start_broker(proxied=True)

    def crash_after_the_work(request, forward):
        forward(request)
        broker.invoke.intercept = lambda *_: throttled()
        return function_error("Sandbox.Timedout", "Task timed out")

    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        broker.invoke.intercept = crash_after_the_work
        assert wire.produce(topic, batch(b"v"), timeout_ms=3_000).error_code == UNKNOWN
        broker.invoke.intercept = None
        assert wire.values(topic) == [b"v"]


def test_while_the_bucket_fails_nothing_is_acknowledged_or_skipped(start_broker):
    broker = start_broker(proxied=True)
    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        wire.append(topic, b"before")
    broker.restart()
    broker.s3.intercept = lambda *_: Response(503, b"<Error><Code>SlowDown</Code></Error>")
    questions = {
        "produce": lambda wire: wire.produce(topic, batch(b"during"), timeout_ms=20_000).error_code,
        "fetch": lambda wire: wire.fetch(topic).error_code,
    }
    answers = ask_at_once(broker.address, questions)
    assert answers["produce"] in (NOT_WRITTEN, UNKNOWN)
    assert answers["fetch"] == codes.KAFKA_STORAGE_ERROR
    broker.s3.intercept = None
    with Connection(broker.address) as wire:
        assert wire.values(topic) == [b"before"]


def test_a_client_rides_out_a_flaky_lambda(start_broker):
    broker, values, calls = start_broker(proxied=True), [b"%d" % n for n in range(200)], Counter()

    def fail_two_in_three(request, forward):
        kind = invocation_kind(request)
        calls[kind] += 1
        return [forward, lambda _: throttled(), lambda _: function_error("Panic", "boom")][calls[kind] % 3](request)

    with Connection(broker.address) as wire:
        topic = wire.create_topic()
        broker.invoke.intercept = fail_two_in_three
        produce(broker.address, topic, values, enable_idempotence=True, batch_num_messages=50)
        broker.invoke.intercept = None
        assert wire.values(topic) == values
