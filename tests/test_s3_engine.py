"""`s3://` behind a proxy: stores that only pretend, answers that get lost, and what a send costs."""

import time
from dataclasses import replace

import pytest
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from support.proxy import Proxy, s3_operation
from support.starting import ANY_PORT, assert_stops
from support.waiting import unique
from support.wire import Connection, batch, produce_request, produced
from wadi_local.http_server import Response
from wadi_local.stand_ins import ACCESS_KEY, REGION, SECRET_KEY

pytestmark = pytest.mark.shape("s3")


@pytest.fixture
def proxy(stand_ins):
    with Proxy(stand_ins.s3_url, s3_operation) as started:
        yield started


@pytest.fixture
def bucket(new_engine, stand_ins, proxy):
    engine = new_engine("s3")
    engine.stand_ins = replace(stand_ins, s3_url=proxy.url)
    return engine


def without(header: str):
    """What a gateway does that does not know the header: it signs the request anew, without it."""

    def intercept(request, forward):
        if header not in request.headers:
            return forward(request)
        kept = {name: value for name, value in request.headers.items() if name in ("host", "if-match", "if-none-match")}
        del kept[header]
        signed = AWSRequest(request.method, f"http://{kept['host']}{request.path}", kept, request.body)
        S3SigV4Auth(Credentials(ACCESS_KEY, SECRET_KEY), "s3", REGION).add_auth(signed)
        return forward(replace(request, headers=dict(signed.headers.items())))

    return intercept


def not_implemented(request, forward):
    refusal = Response(501, b"<Error><Code>NotImplemented</Code></Error>")
    return refusal if "if-none-match" in request.headers else forward(request)


@pytest.mark.parametrize(
    ("intercept", "fault"),
    [
        (without("if-none-match"), "ignores If-None-Match"),
        (without("if-match"), "ignores If-Match"),
        (not_implemented, "does not implement"),
    ],
)
def test_a_store_that_does_not_honour_conditions_is_refused_by_name(bucket, proxy, launch, intercept, fault):
    proxy.intercept = intercept

    assert_stops(launch("wadi", *ANY_PORT, **bucket.environment()), proxy.url, fault, "another engine")


def test_a_missing_bucket_is_not_created_by_a_broker(stand_ins, launch):
    wadi = launch("wadi", *ANY_PORT, "--storage-engine", f"s3://{unique()}", **stand_ins.environment())

    assert_stops(wadi, "there is no S3 bucket", "wadi storage init")


def test_two_prefixes_of_a_bucket_are_two_clusters(start_broker):
    one = start_broker()
    other = start_broker(engine=one.engine, storage_engine=f"{one.engine.url}-2")
    with Connection(one.address) as wire, Connection(other.address) as other_wire:
        wire.create_topic()
        assert other_wire.metadata(None).topics == []


def test_a_commit_whose_answer_is_lost_is_made_once(bucket, proxy, start_broker):
    lost = []

    def lose_every_other(request, forward):
        response = forward(request)
        if request.method == "PUT" and "log" in request.path and response.status == 200:
            lost.append(request.path)
            return None if len(lost) % 2 else response
        return response

    with Connection(start_broker(engine=bucket).address) as wire:
        topic, values = wire.create_topic(), [b"%d" % n for n in range(6)]
        proxy.intercept = lose_every_other
        assert [wire.append(topic, value) for value in values] == list(range(6))
        assert wire.values(topic) == values and len(lost) == 6


@pytest.mark.parametrize("partitions", [1, 10])
@pytest.mark.parametrize(("size", "uploads"), [(1000, 0), (5000, 1)])
def test_a_send_costs_one_put_for_each_partition_and_an_upload_if_large(
    bucket, proxy, start_broker, partitions, size, uploads
):
    sends = 8
    with Connection(start_broker(engine=bucket, upkeep_interval_ms=86_400_000).address) as wire:
        topic = wire.create_topic(partitions)
        for number in range(1 + sends):
            if number == 1:
                proxy.reset()
            request = produce_request(topic, dict.fromkeys(range(partitions), batch(bytes(size))))
            assert {partition.base_offset for partition in produced(wire.call(request))} == {number}
    counts = proxy.counts
    print(f"{sends} sends to {partitions} partitions: {dict(counts)}")
    # The rest is periodic, such as the tenant's status.
    assert 0 <= counts["PUT"] - sends * (uploads + partitions) <= 3
    assert counts["GET"] < sends
    assert counts["LIST"] == 0


@pytest.mark.long
def test_an_idle_broker_makes_few_requests(bucket, proxy, start_broker):
    with Connection(start_broker(engine=bucket).address) as wire:
        wire.append(wire.create_topic(10), b"x")
    time.sleep(5)
    proxy.reset()

    time.sleep(60)

    print(f"an idle minute: {dict(proxy.counts)}")
    assert proxy.counts.total() <= 30
