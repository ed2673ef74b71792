"""The router's two hosts: the listener of `wadi broker`, and the function."""

import json
import socket
import ssl
import time
from contextlib import ExitStack, closing

import pytest

from support.brokers import LocalUp
from support.certificates import Authority
from support.proxy import dynamodb_operation
from support.waiting import PATIENCE_SECONDS, eventually, unique
from support.web import Web
from support.wire import MIB, Connection, fetch_request, fetched, values_in
from wadi_local.http_server import Response

NOTICES_AFTER_SECONDS = 8


def connect(broker, first_bytes: bytes = b"") -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", broker.http_port), timeout=PATIENCE_SECONDS)
    connection.sendall(first_bytes)
    return connection


def test_a_parked_kafka_consumer_gets_an_event_without_polling(start_broker, shape):
    broker = start_broker(**{"proxied": True} if shape == "aws" else {})
    web = Web(broker)
    topic = web.create_topic()
    if shape == "aws":
        time.sleep(NOTICES_AFTER_SECONDS)
    with Connection(broker.address) as parked:
        parked.send(fetch_request(topic, {0: 0}, max_wait_ms=600_000, min_bytes=1))
        time.sleep(1)
        if shape == "aws":
            # Without its checks, only a notice can tell the front.
            is_check = lambda request: json.loads(request.body)["kind"] in ("poll", "renew")  # noqa: E731
            broker.invoke.intercept = lambda request, forward: None if is_check(request) else forward(request)
        started = time.monotonic()
        web.post(topic, {"a": 1})
        answered = time.monotonic()
        assert values_in(fetched(parked.receive())[0].records) == [b'{"a": 1}']
        print(f"posting took {answered - started:.3f} s, and the consumer {time.monotonic() - answered:.3f} s more")


@pytest.mark.shape("aws")
def test_up_serves_http_with_no_front(tmp_path, log):
    with closing(LocalUp(tmp_path, log, {})) as up:
        up.start("--no-front")
        assert Web(up).post("events", [1, 2]).places == [(0, 0), (0, 1)]
        assert Web(up).read("events").values == [1, 2]
        with pytest.raises(ConnectionRefusedError):
            Connection(up.address)


@pytest.mark.shape("aws")
def test_a_retry_completes_what_failing_storage_or_a_killed_function_left(start_broker):
    broker = start_broker(proxied=True)
    web, items = Web(broker), [{"id": n} for n in range(20)]
    topic = web.create_topic(2)

    def is_commit(request) -> bool:
        item = json.loads(request.body).get("Item")
        return dynamodb_operation(request) == "PutItem" and item["pk"]["S"].endswith("/1") and item["sk"]["S"] == "head"

    def die_after_committing(request, forward):
        response = forward(request)
        if is_commit(request):
            broker.deployment.http_function.kill()
        return response

    throttled = Response(400, b'{"__type":"com.amazonaws.dynamodb.v20120810#ThrottlingException"}')
    broker.dynamodb.intercept = lambda request, forward: throttled if is_commit(request) else forward(request)
    failed = web.post(topic, items, key_field="id", idempotency_key="k")
    stored, lost = failed.json["partitions"]
    assert (failed.status, stored["stored"], stored["offset"], lost["stored"]) == (503, "yes", 0, "no")
    assert web.read(topic).values == [items[index] for index in stored["items"]]

    broker.dynamodb.intercept = die_after_committing
    with pytest.raises(AssertionError, match="502"):
        web.post(topic, items, key_field="id", idempotency_key="k")
    broker.dynamodb.intercept = None
    places = web.post(topic, items, key_field="id", idempotency_key="k").places
    read = {(it["partition"], it["offset"]): it["value"] for it in web.read(topic).json["records"]}
    assert read == dict(zip(places, items, strict=True))


def test_a_record_that_no_function_can_answer_with_is_named(broker, wire):
    topic = wire.create_topic(configs={"max.message.bytes": 8 * MIB})
    for value in (b"\xff" * 3 * MIB, b"\xff" * 4 * MIB, b"1"):
        wire.append(topic, value)
    web = Web(broker)

    assert web.read(topic).places == [(0, 1)]
    if broker.shape == "aws":
        assert "offset 1 of partition 0 is too large" in web.read(topic, offset=1).json["message"]
    else:
        assert web.read(topic, offset=1).places == [(0, 2)]


@pytest.mark.shape("embedded")
def test_the_listener_speaks_only_tls_when_the_broker_has_a_certificate(start_broker, tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue()
    broker, context = start_broker(cert=cert, key=key), ssl.create_default_context(cafile=authority.cert)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT

    assert Web(broker, tls=context).post("sealed", [1]).places == [(0, 0)]
    with connect(broker, b"GET /topics HTTP/1.1\r\nHost: h\r\n\r\n") as plain:
        assert not plain.recv(100).startswith(b"HTTP")
    assert "serving https://" in broker.process.output


@pytest.mark.shape("embedded")
def test_idle_connections_make_room_and_a_client_that_leaves_is_still_stored(start_broker):
    broker, topic = start_broker(), unique()
    with ExitStack() as stack:
        idle = [stack.enter_context(connect(broker, b"GET /topics HT")) for _ in range(1030)]
        connect(broker, f"POST /topics/{topic} HTTP/1.1\r\nHost: h\r\nContent-Length: 1\r\n\r\n7".encode()).close()
        connect(broker, f"POST /topics/{topic} HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\ncut".encode()).close()

        eventually(lambda: Web(broker).read(topic).json.get("records"), "the record")
        assert Web(broker).read(topic).values == [7]
        assert idle[0].recv(1) == b""
    assert broker.stop() == 0


@pytest.mark.long
@pytest.mark.shape("embedded")
def test_a_slow_head_or_body_is_given_up(broker):
    head = b"POST /topics/slow HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n"
    with connect(broker, head) as slow_head, connect(broker, head + b"\r\n123") as slow_body:
        assert slow_body.recv(100).startswith(b"HTTP/1.1 408")
        assert slow_head.recv(100) == b""
