"""`wadi cost estimate`, and its model of requests against counts at the endpoints."""

import os
import time
from decimal import Decimal

import pytest

from support.metering import Endpoints, merge
from support.web import Web
from support.wire import Connection
from support.workloads import estimate, following, send_batches, try_estimate

SETTLE_MS = 4000
BURSTS = 1000


def assert_predicted(seen, seconds: float, flushes: int, *workload: object) -> None:
    """Of one burst, beside what an idle deployment uses."""
    timing = ["--burst-seconds", seconds, "--invocation-ms", max(1, int(1000 * seconds / flushes))]
    busy, idle = estimate("--bursts", BURSTS, *timing, *workload)["quantities"], estimate()["quantities"]
    predicted = {name: float(Decimal(busy[name]) - Decimal(idle[name])) / BURSTS for name in seen}
    print({name: (round(predicted[name]), count) for name, count in seen.items()})
    assert predicted == pytest.approx(dict(seen), rel=0.15, abs=6)


@pytest.mark.shape("aws")
@pytest.mark.parametrize(
    ("batches", "events", "partitions"), [(100, 10, 1), pytest.param(50, 80, 8, marks=pytest.mark.long)]
)
def test_the_model_predicts_a_burst_its_consumer_and_its_upkeep(start_broker, batches, events, partitions):
    broker = start_broker(proxied=True, processes=1, upkeep_interval_ms=3_600_000, upkeep_settle_ms=SETTLE_MS)
    with Connection(broker.address) as wire:
        topic = wire.create_topic(partitions)
    endpoints = Endpoints(broker)
    for count in (partitions, batches):
        endpoints.reset()
        with following(broker.address, topic, count * events):
            started = time.monotonic()
            send_batches(broker.address, topic, count, events, partitions)
            seconds = time.monotonic() - started
        merge(broker, SETTLE_MS)

    workload = ["--events", BURSTS * batches * events, "--events-per-batch", events, "--partitions", partitions]
    assert_predicted(endpoints.counts, seconds, count, *workload)


@pytest.mark.shape("aws")
def test_the_model_predicts_lone_http_events_and_their_upkeep(start_broker):
    broker = start_broker(proxied=True, processes=1, upkeep_interval_ms=3_600_000, upkeep_settle_ms=SETTLE_MS)
    endpoints, web = Endpoints(broker), Web(broker)
    topic = web.create_topic()
    for count in (1, 100):
        endpoints.reset()
        started = time.monotonic()
        for _ in range(count):
            assert web.post(topic, os.urandom(500)).status == 200
        seconds = time.monotonic() - started
        merge(broker, SETTLE_MS)

    workload = ["--http", "--events", BURSTS * 100, "--event-bytes", 500]
    assert_predicted(endpoints.counts, seconds, count, *workload)


@pytest.mark.long
@pytest.mark.shape("aws")
@pytest.mark.parametrize("pause", [0.15, 3])
def test_the_model_predicts_what_a_table_adds(start_lake, pause):
    """To a stream of HTTP events, whose commits wait for the timer, and to lone ones."""
    interval, seconds = (1, 48) if pause > 1 else (2, 18)
    lake = start_lake(proxied=True, lake_interval=f"{interval}s", upkeep_interval_ms=3_600_000)
    endpoints, web, seen = Endpoints(lake.broker), Web(lake.broker), {}
    events = int(seconds / pause)
    for mode, wait in (("off", 0), ("copy", pause)):
        topic = web.create_topic(config={"wadi.lake": mode})
        assert web.post(topic, os.urandom(500)).status == 200
        time.sleep(2 * interval)
        endpoints.reset()
        started = time.monotonic()
        for number in range(events):
            assert web.post(topic, os.urandom(500)).status == 200
            time.sleep(max(0, started + wait * (number + 1) - time.monotonic()))
        time.sleep(2 * interval)
        seen[mode] = endpoints.counts

    workload = ["--http", "--events", round(730 * 3600 / pause), "--event-bytes", 500]
    table = ["--table-days", 1, "--table-interval-seconds", interval]
    bare, full = (estimate(*workload, *flags)["quantities"] for flags in ([], table))
    # A stream's last commit comes after its end.
    months = (seconds + interval * (pause < interval)) / 730 / 3600
    predicted = {name: (float(full[name]) - float(bare[name])) * months for name in seen["copy"]}
    added = {name: count - seen["off"][name] for name, count in seen["copy"].items()}
    print({name: (round(predicted[name]), count) for name, count in added.items()})
    assert predicted == pytest.approx(added, rel=0.25, abs=10)


def test_an_estimate_is_by_service_and_front_mode_and_says_where_a_cluster_is_cheaper():
    bursty = estimate("--events", "1e6", "--bursts", 1000, "--burst-seconds", 10)
    steady = estimate("--mb-per-second", 1)

    modes = {mode["front_mode"]: mode for mode in bursty["front_modes"]}
    assert [modes[name]["front_hours"] for name in ("on-demand", "always-on", "none")] == [203, 730, 0]
    for mode in modes.values():
        assert sum(map(float, mode["amounts"].values())) == pytest.approx(float(mode["total"]), abs=0.03)
    assert (bursty["flushes"], steady["events"], steady["flushes"]) == (200_000, 2_628_000_000, 52_560_000)
    assert estimate("--mb-per-second", 1, "--partitions", 12, "--stream")["flushes"] == round(730 * 3600 / 0.7)
    smallest, on_demand = steady["clusters"][0], steady["front_modes"][0]
    assert float(smallest["total"]) < float(on_demand["total"])
    assert 0 < on_demand["cheaper_clusters"][0]["from_events"] < steady["events"]
    assert "MSK Serverless" in try_estimate("--mb-per-second", 1).stdout


def test_a_file_changes_only_the_prices_that_it_names(tmp_path):
    path = tmp_path / "prices.toml"
    path.write_text('region = "eu-west-1"\n[route53]\nzone_month = 2\n')
    usual, own = (estimate(*flags)["front_modes"][0]["amounts"] for flags in ([], ["--prices", path]))
    assert own == usual | {"route53": "2.00"}

    path.write_text("[route53]\nzone = 2\n")
    done = try_estimate("--prices", path)
    assert done.returncode == 1 and "route53.zone" in done.stderr and "prices.toml" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--events", "-5"], "above 0"),
        (["--events", "nan"], "above 0"),
        (["--events", "1,000"], "--events"),
        (["--events", "1", "--mb-per-second", "1"], "cannot be used with"),
        (["--events", "1e6", "--bursts", "10"], "--burst-seconds"),
        (["--events", "1e6", "--bursts", "1000", "--burst-seconds", "3600"], "longer than a month"),
        (["--events", "5", "--bursts", "10", "--burst-seconds", "1"], "less than a batch"),
        (["--mb-per-second", "101"], "100 MB"),
    ],
)
def test_a_workload_that_makes_no_sense_is_refused(arguments, words):
    done = try_estimate(*arguments)

    assert done.returncode != 0 and words in done.stderr and not done.stdout
