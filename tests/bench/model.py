"""Gives the local S3, DynamoDB and Lambda latencies like AWS's, and prices what passes."""

import time
import tomllib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from support.brokers import AwsBroker
from support.metering import TABLE_WRITES, Endpoints
from support.proxy import Forward, Intercept, dynamodb_operation, s3_operation
from wadi_local import ROOT
from wadi_local.http_server import Request, Response
from wadi_local.lambda_host import Function

# Assumptions. None was measured on AWS.
INVOKE_MS = 20.0
PUT_MS = 45.0
GET_MS = 20.0
TABLE_WRITE_MS = 7.6
TABLE_READ_MS = 5.0
MODEL = {
    "invoke": INVOKE_MS,
    "S3 PUT": PUT_MS,
    "other S3 requests": GET_MS,
    "table write": TABLE_WRITE_MS,
    "table read": TABLE_READ_MS,
}

PRICES = tomllib.loads((ROOT / "shared/cost/prices.toml").read_text())
MONTH_HOURS = 730
# As in template.yaml.
FUNCTION_GB = {"wadi-http": 0.25}
FUNCTION_GB_DEFAULT = 1.0
FRONT_VCPUS, FRONT_GB = 0.25, 1.0
RUN_SECONDS_HEADER = "x-run-seconds"

Invoke = Callable[[bytes], Response]


def s3_ms(request: Request) -> float:
    return PUT_MS if s3_operation(request) == "PUT" else GET_MS


def table_ms(request: Request) -> float:
    return TABLE_WRITE_MS if dynamodb_operation(request) in TABLE_WRITES else TABLE_READ_MS


def delaying(milliseconds: Callable[[Request], float]) -> Intercept:
    """A request takes effect about half way, as over a network. The stand-in's own time is part of the delay."""
    own_seconds = 0.0

    def intercept(request: Request, forward: Forward) -> Response | None:
        nonlocal own_seconds
        seconds = milliseconds(request) / 1000
        ends = time.monotonic() + seconds
        time.sleep(max(0, seconds - own_seconds) / 2)
        forwarded = time.monotonic()
        response = forward(request)
        own_seconds = time.monotonic() - forwarded
        time.sleep(max(0, ends - time.monotonic()))
        return response

    return intercept


def delay_invocation(request: Request, forward: Forward) -> Response | None:
    """On top of the function's own time. The way from this proxy to the host and back is part of the delay."""
    started = time.monotonic()
    time.sleep(INVOKE_MS / 2000)
    response = forward(request)
    run_seconds = float(response.headers.get(RUN_SECONDS_HEADER, 0)) if response else 0
    time.sleep(max(0, started + run_seconds + INVOKE_MS / 1000 - time.monotonic()))
    return response


def s3_counts(operations: Mapping[str, int]) -> Counter:
    """A proxy's counts, under the names of a bill."""
    seen = Counter(operations)
    return Counter(puts=seen["PUT"], gets=seen["GET"] + seen["HEAD"], lists=seen["LIST"], deletes=seen["DELETE"])


def storage_requests(counts: Counter) -> int:
    return sum(counts[name] for name in ("puts", "gets", "lists", "deletes", "table_reads", "table_writes"))


def request_dollars(counts: Counter) -> float:
    rates = PRICES["lambda"] | PRICES["dynamodb"] | PRICES["s3"]
    return sum(count * rates.get(f"million_{name}", 0) for name, count in counts.items()) / 1e6


def front_dollars_a_month() -> float:
    return (FRONT_VCPUS * PRICES["fargate"]["vcpu_hour"] + FRONT_GB * PRICES["fargate"]["gb_hour"]) * MONTH_HOURS


class Cloud:
    """Counts the requests and running time of a proxied deployment, and delays them if `modelled`."""

    def __init__(self, broker: AwsBroker, modelled: bool) -> None:
        self._endpoints = Endpoints(broker)
        self.runs: list[tuple[str, float]] = []
        """Each invocation's function, and its seconds inside that."""
        for function in broker.deployment.functions:
            is_behind_proxy = function is broker.deployment.broker_function
            half_seconds = INVOKE_MS / 2000 if modelled and not is_behind_proxy else 0
            function.invoke = self._timing(function, function.invoke, half_seconds)
        if modelled:
            broker.invoke.intercept = delay_invocation
            weigh, delay = broker.dynamodb.intercept, delaying(table_ms)
            broker.dynamodb.intercept = lambda request, forward: delay(request, lambda it: weigh(it, forward))
            broker.s3.intercept = delaying(s3_ms)

    def _timing(self, function: Function, invoke: Invoke, half_seconds: float) -> Invoke:
        def timed(payload: bytes) -> Response:
            time.sleep(half_seconds)
            started = time.monotonic()
            response = invoke(payload)
            seconds = time.monotonic() - started
            self.runs.append((function.spec.name, seconds))
            time.sleep(half_seconds)
            return replace(response, headers=response.headers | {RUN_SECONDS_HEADER: str(seconds)})

        return timed

    def reset(self) -> None:
        self._endpoints.reset()
        self.runs.clear()

    @property
    def counts(self) -> Counter:
        return self._endpoints.counts

    @property
    def compute_dollars(self) -> float:
        gb_seconds = sum(FUNCTION_GB.get(name, FUNCTION_GB_DEFAULT) * seconds for name, seconds in self.runs.copy())
        return gb_seconds * PRICES["lambda"]["gb_second"]
