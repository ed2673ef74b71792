"""What runs the lake: the function and its timer, `infra/local/up`, and the flags of `wadi broker`."""

import json
import time
from contextlib import closing

import pytest

from support.brokers import LocalUp
from support.lake import NAMESPACE, numbered, numbers
from support.librdkafka import produce
from support.metering import Endpoints
from support.starting import ANY_PORT, assert_stops
from support.waiting import eventually
from support.web import Web
from wadi_local import SetupError

NO_SCHEDULE = {"upkeep_interval_ms": 3_600_000}


def wait_for_silence(endpoints: Endpoints, seconds: float) -> None:
    def is_silent() -> bool:
        endpoints.reset()
        time.sleep(seconds)
        return endpoints.counts.total() == 0

    eventually(is_silent, "no request at all")


@pytest.mark.shape("aws")
def test_a_table_stays_fresh_with_no_front_or_schedule_and_then_nothing_runs(start_lake):
    lake = start_lake(proxied=True, lake_interval="500ms", **NO_SCHEDULE)
    lake.broker.process.kill()
    web, endpoints, waits = Web(lake.broker), Endpoints(lake.broker), []
    timer = lake.broker.deployment.lake_timer_function
    timer.invoke = lambda event, invoke=timer.invoke: waits.append(json.loads(event)["until_ms"]) or invoke(event)
    topic, sent, started = web.create_topic(config={"wadi.lake": "copy"}), 0, time.monotonic()

    # Longer than any chain of invocations that Lambda allows by default.
    while len(waits) < 16:
        assert web.post(topic, [sent]).status == 200 and time.monotonic() - started < 120
        sent += 1
        time.sleep(0.1)

    assert numbers(lake.wait_for(topic, sent)) == list(range(sent))
    appends = [it for it in lake.table(topic).snapshots() if it.summary.operation.value == "append"]
    assert len(appends) <= 2 * (time.monotonic() - started) + 2, "at most a commit an interval"
    wait_for_silence(endpoints, 2)
    lake.broker.deployment.upkeep_function.invoke(b"{}")
    time.sleep(0.5)
    assert endpoints.counts["invocations"] == 1 and lake.broker.s3.counts["PUT"] == 0


@pytest.mark.shape("aws")
def test_the_schedule_makes_good_a_lost_nudge(start_lake):
    lake = start_lake("delta", **NO_SCHEDULE)
    topic, function = lake.create_topic(), lake.broker.deployment.lake_function
    function.run_event, lost = lambda event: lost.append(event), []
    produce(lake.broker.address, topic, numbered(2))
    eventually(lambda: lost, "a nudge")
    del function.run_event

    def has_rows() -> bool:
        lake.broker.deployment.upkeep_function.invoke(b"{}")
        return bool(lake.rows(topic))

    eventually(has_rows, "the rows", pause=0.5)
    assert numbers(lake.wait_for(topic, 2)) == [0, 1]


@pytest.mark.shape("aws")
def test_a_function_refuses_a_lake_that_its_other_instances_would_not_see(start_broker, tmp_path):
    with pytest.raises(SetupError, match=r"WADI_DATA_LAKE.*s3://"):
        start_broker(data_lake=f"file://{tmp_path}")


@pytest.mark.long
@pytest.mark.shape("aws")
def test_up_has_a_lake_bucket_and_a_mock_of_glue(tmp_path, log):
    from pyiceberg.catalog.glue import GlueCatalog

    with closing(LocalUp(tmp_path, log, {"iceberg_catalog": "glue://"})) as up:
        up.start("--lake", "--no-front", "--env-file", "wadi.env")
        lines = (line.removeprefix("export ") for line in (tmp_path / "wadi.env").read_text().splitlines())
        env = {name: value.strip("'") for name, _, value in (line.partition("=") for line in lines)}
        names = {"glue.endpoint": "ENDPOINT_URL_GLUE", "s3.endpoint": "ENDPOINT_URL_S3", "client.region": "REGION"}
        names |= {"client.access-key-id": "ACCESS_KEY_ID", "client.secret-access-key": "SECRET_ACCESS_KEY"}
        catalog = GlueCatalog("glue", **{name: env[f"AWS_{variable}"] for name, variable in names.items()})
        table = (NAMESPACE, Web(up).create_topic(config={"wadi.lake": "copy"}))

        assert Web(up).post(table[1], [7]).status == 200

        rows = lambda: catalog.table_exists(table) and catalog.load_table(table).scan().to_arrow().to_pylist()  # noqa: E731
        assert numbers(eventually(rows, "the row", pause=0.25)) == [7]
        assert env["WADI_DATA_LAKE"] == "s3://wadi-lake"


LAKE = ("--data-lake", "file://lake")


@pytest.mark.shape("embedded")
@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--data-lake", "lake"), ("--data-lake", "file://")),
        (("--data-lake", "gs://bucket"), ("--data-lake", "s3://")),
        (("--data-lake", "file://a-file/lake"), ("a-file",)),
        ((*LAKE, "--lake-format", "orc"), ("--lake-format", "iceberg")),
        ((*LAKE, "--lake-interval", "soon"), ("--lake-interval",)),
        ((*LAKE, "--lake-interval", "0s"), ("--lake-interval",)),
        ((*LAKE, "--iceberg-catalog", "thrift://127.0.0.1"), ("--iceberg-catalog", "glue")),
        ((*LAKE, "--iceberg-namespace", "../up"), ("--iceberg-namespace",)),
        ((*LAKE, "--lake-format", "delta", "--iceberg-catalog", "glue://"), ("--iceberg-catalog", "--lake-format")),
        (("--lake-format", "delta"), ("--lake-format", "--data-lake")),
    ],
)
def test_a_wrong_flag_stops_the_broker_and_is_named(launch, tmp_path, flags, words):
    (tmp_path / "a-file").touch()

    assert_stops(launch("wadi", "broker", *ANY_PORT, *flags), *words)
