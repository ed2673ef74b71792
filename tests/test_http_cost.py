"""What a million lone events cost, from the request units that pass the endpoints. docs/http.md has the figures."""

import os
import time
from collections import Counter

import pytest

from support.metering import Endpoints, report
from support.waiting import unique
from support.web import Web, new_token

pytestmark = pytest.mark.shape("aws")

# A million events spread evenly over a month, with upkeep every five minutes.
EVENT_GAP_SECONDS = 730 * 3600 / 1e6
EVENTS_PER_SWEEP = round(300 / EVENT_GAP_SECONDS)
SWEEPS = 2
# A writer lists a sweep once in each period, so a sweep's events must span only a few, as they do at the real pace.
SETTLE_MS = 2000
# At that pace a process reads the ACLs and the roster for every second event, and the tenant and token for every
# sixth. This test runs faster, so they are added; the long test below holds the figure.
REFRESHES_PER_EVENT = 2 / 2 + 2 / 6
# No stand-in can tell how long AWS takes. These are 40 ms at 256 MB, and 1 s at 1 GB.
GB_SECONDS_PER_EVENT, GB_SECONDS_PER_SWEEP = 0.04 / 4, 1
DOLLARS_PER_MILLION = {
    "write_units": 0.625,
    "read_units": 0.125,
    "puts": 5,
    "lists": 5,
    "gets": 0.4,
    "invocations": 0.2,
    "gb_seconds": 16.7,
}


class Site:
    """Sends events of 500 random bytes, with a web page's token, to a topic of the default class."""

    def __init__(self, start_broker) -> None:
        self.broker = start_broker(proxied=True, processes=1, upkeep_interval_ms=3_600_000, upkeep_settle_ms=SETTLE_MS)
        self.broker.stop()
        self.endpoints, self._web = Endpoints(self.broker), Web(self.broker)
        self.topic = self._web.create_topic()
        self._token = new_token(self.broker, self.topic, "--write")

    def send(self, **query: str) -> None:
        assert self._web.post(self.topic, os.urandom(500), token=self._token, **query).status == 200

    def sweep(self) -> None:
        time.sleep(3 * SETTLE_MS / 1000)
        assert "x-amz-function-error" not in self.broker.deployment.upkeep_function.invoke(b"{}").headers


def dollars_per_million(site: Site, query) -> float:
    site.send()
    site.sweep()
    site.endpoints.reset()
    for _ in range(SWEEPS):
        for _ in range(EVENTS_PER_SWEEP):
            site.send(**query())
        site.sweep()

    counts, events = site.endpoints.counts, SWEEPS * EVENTS_PER_SWEEP
    kept = site.broker.client("dynamodb").scan(TableName=site.broker.name)["Items"]
    assert not [item for item in kept if "/spilled/" in item["pk"]["S"]], "upkeep has work left"
    assert counts["puts"] == SWEEPS, "only upkeep writes objects"
    each = Counter({name: counts[name] / events for name in DOLLARS_PER_MILLION})
    each["read_units"] += REFRESHES_PER_EVENT
    each["gb_seconds"] = GB_SECONDS_PER_EVENT + GB_SECONDS_PER_SWEEP / EVENTS_PER_SWEEP
    costs = {name: each[name] * price for name, price in DOLLARS_PER_MILLION.items()}
    print(*(f"{name}: {each[name]:.3f} an event, ${costs[name]:.2f}" for name in costs), sep="\n")
    print(f"${sum(costs.values()):.2f} a million")
    return sum(costs.values())


def test_a_million_lone_events_cost_under_four_dollars_with_upkeep(start_broker):
    assert dollars_per_million(Site(start_broker), dict) < 4


def test_the_meter_bills_events_to_their_topic(start_broker):
    site = Site(start_broker)
    for _ in range(10):
        site.send()
    site.broker.deployment.retire_functions()

    (line,) = (line["quantities"] for line in report(site.broker)["lines"] if line["topic"] == site.topic)
    assert float(line["invocations"]) >= 10 and float(line["table_writes"]) >= 10


@pytest.mark.long
def test_idempotency_keys_less_than_double_that(start_broker):
    assert dollars_per_million(Site(start_broker), lambda: {"idempotency_key": unique()}) < 7


@pytest.mark.long
def test_at_the_real_pace_an_event_reads_no_more_than_is_reckoned(start_broker):
    site, events = Site(start_broker), 24
    # Enough that the token's lease outlasts the measurement.
    for _ in range(64):
        site.send()
    site.endpoints.reset()
    for _ in range(events):
        time.sleep(EVENT_GAP_SECONDS)
        site.send()
    print(site.endpoints.counts)
    topic_and_head, slack = 2, 4
    assert site.endpoints.counts["read_units"] <= events * (topic_and_head + REFRESHES_PER_EVENT) + slack
