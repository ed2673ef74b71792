"""What an operator sees of a table."""

import json
from decimal import Decimal

import pytest

from support.lake import numbered
from support.librdkafka import produce
from support.metering import report
from support.tenants import try_wadi, wadi
from support.waiting import eventually

pytestmark = pytest.mark.shape("embedded")


def test_the_status_and_the_log_show_a_failing_table_until_it_has_caught_up(start_lake):
    lake = start_lake("rest")
    lake.catalog_proxy.intercept = lambda *_: None
    topic, plain = lake.create_topic(), lake.create_topic("off")

    def status() -> dict:
        (only,) = json.loads(wadi(lake.broker, "lake", "status", "--json"))
        return only

    produce(lake.broker.address, topic, numbered(3))

    failing = eventually(lambda: (now := status())["problem"] and now, "a problem", pause=0.5)
    assert (failing["topic"], failing["mode"], failing["lag"], failing["last_commit"]) == (topic, "copy", 3, None)
    assert "catalog" in failing["problem"] and failing["retry_at"]
    lake.broker.process.wait_for_line(f"round failed.*{topic}")

    lake.catalog_proxy.intercept = None

    eventually(lambda: (now := status())["lag"] == 0 and not now["problem"], "the table to catch up", pause=0.5)
    assert status()["last_commit"] and topic in wadi(lake.broker, "lake", "status", topic)
    refused = try_wadi(lake.broker, "lake", "status", plain)
    assert refused.returncode == 1 and plain in refused.stderr


def test_requests_to_a_lake_in_s3_are_metered_to_the_topic(new_lake, start_broker, stand_ins):
    lake = new_lake("aws", "parquet")
    lake.broker = start_broker(**lake.settings | {name.lower(): it for name, it in stand_ins.environment().items()})
    tabled, plain = lake.create_topic(), lake.create_topic("off")
    for topic in (tabled, plain):
        produce(lake.broker.address, topic, numbered(1))
    lake.wait_for(tabled, 1)
    assert lake.broker.stop() == 0

    lines = report(lake.broker)["lines"]

    puts = {line["topic"]: Decimal(line["quantities"]["puts"]) for line in lines}
    assert puts[tabled] - puts[plain] >= len(lake.files(tabled)) > 0
    assert {line["tenant"] for line in lines} <= {"default", None}
