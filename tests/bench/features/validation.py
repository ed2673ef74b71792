"""What validation takes from produce throughput. docs/schemas.md has the command. No figure is checked."""

import json
import os
import statistics
import time

import pytest

from support.schemas import ORDER, ORDERS, SAMPLES, avro, trip, trips_module
from support.wire import Connection, Record, batch, produce_request, produced

ROUNDS = int(os.environ.get("WADI_BENCHMARK_ROUNDS", "15"))
RECORDS_PER_BATCH = 1000
BATCHES_PER_ROUND = 100

pytestmark = pytest.mark.timeout(3600)


def seconds_for(wire: Connection, topic: str, records: bytes) -> float:
    frames = b"".join(wire.frame(produce_request(topic, {0: records})) for _ in range(BATCHES_PER_ROUND))
    started = time.monotonic()
    wire.socket.sendall(frames)
    assert all(produced(wire.receive())[0].error_code == 0 for _ in range(BATCHES_PER_ROUND))
    return time.monotonic() - started


@pytest.mark.parametrize("topic", ["orders", "trips", "clicks"])
def test_throughput_with_and_without_a_schema(start_broker, tmp_path, topic):
    trips = trips_module(tmp_path)
    record = {
        "orders": Record(avro(ORDERS, ORDER)),
        "trips": Record(trip(trips).SerializeToString(), trips.Key(car=4711).SerializeToString()),
        "clicks": Record(json.dumps({"page": "/shop/kettles", "user": "ada", "milliseconds": 1250}).encode()),
    }[topic]
    records = batch(*[record] * RECORDS_PER_BATCH)
    broker = start_broker(schema_registry=f"file://{SAMPLES}")
    with Connection(broker.address) as wire:
        assert wire.try_create_topic(topic).error_code == 0
        free = wire.create_topic()
        # In turns, so that a change in the machine's load hits both alike.
        rounds = [(seconds_for(wire, free, records), seconds_for(wire, topic, records)) for _ in range(ROUNDS)]

    without, checked = (
        RECORDS_PER_BATCH * BATCHES_PER_ROUND / statistics.median(times) for times in zip(*rounds, strict=True)
    )
    figures = f"{without:,.0f} records/s without a schema, {checked:,.0f} with: {1 - checked / without:.0%} less"
    print(f"\n{broker.shape}: {topic}, {len(record.value)} bytes: {figures}", end="")
