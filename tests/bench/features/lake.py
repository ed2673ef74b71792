"""What a single-copy topic stores, and the lake writer's memory. docs/lake.md has the command. No figure is checked."""

import datetime
import decimal
import io
import json
import os
import random
import re
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import fastavro
import pyarrow
import pyarrow.parquet
import pytest

from support.lake import NAMESPACE
from support.librdkafka import produce
from support.schemas import ORDERS
from support.upkeep import QUICK, configure, stored_bytes
from support.waiting import eventually

RECORDS = int(os.environ.get("WADI_BENCHMARK_RECORDS", "200000"))
BACKLOG_MB = int(os.environ.get("WADI_BENCHMARK_BACKLOG_MB", "100"))
RECORDS_PER_CALL = 50_000

pytestmark = pytest.mark.timeout(3600)


def orders(count: int) -> Iterator[tuple[dict, bytes, int]]:
    """Each with its key and its time: a hundred a second, by 5,000 customers, of 2,000 products."""
    chance, time_ms = random.Random(1), int(time.time() // 86_400) * 86_400_000
    for number in range(count):
        time_ms += chance.randrange(20)
        items = [
            {"sku": f"sku-{chance.randrange(2000)}", "count": chance.randint(1, 6)} for _ in range(chance.randint(1, 4))
        ]
        order = {
            "id": 1_000_000 + number,
            "placed": datetime.datetime.fromtimestamp(0, datetime.UTC) + datetime.timedelta(milliseconds=time_ms),
            "status": chance.choice(["OPEN", "PAID", "SENT"]),
            "total": decimal.Decimal(chance.randrange(100, 50_000)).scaleb(-2),
            "note": chance.choice([None, None, None, "leave at the door", f"ring flat {chance.randrange(99)}"]),
            "items": items,
        }
        yield order, f"customer-{chance.randrange(5000)}".encode(), time_ms


def parquet_bytes(table: pyarrow.Table) -> int:
    pyarrow.parquet.write_table(table, file := io.BytesIO(), compression="zstd")
    return file.tell()


def rows_in_table(lake, topic: str) -> int:
    snapshot = (table := lake.table(topic)) and table.current_snapshot()
    return int(snapshot.summary["total-records"]) if snapshot else 0


@pytest.mark.shape("embedded")
def test_stored_bytes_of_a_single_copy_avro_topic(start_lake):
    lake, schema, messages = start_lake(lake_interval="60s", **QUICK), fastavro.parse_schema(json.loads(ORDERS)), []
    lake.add_schema_file("orders.avsc", ORDERS)
    lake.create_topic("off", name="orders")
    for order, key, time_ms in orders(RECORDS):
        fastavro.schemaless_writer(value := io.BytesIO(), schema, order)
        messages.append({"value": value.getvalue(), "key": key, "timestamp": time_ms})
    for start in range(0, RECORDS, RECORDS_PER_CALL):
        produce(lake.broker.address, "orders", messages[start : start + RECORDS_PER_CALL], linger_ms=100)
    time.sleep(3 * QUICK["upkeep_settle_ms"] / 1000)
    as_log = stored_bytes(lake.broker)

    configure(lake.broker, "orders", {"wadi.lake": "single-copy"})
    eventually(lambda: rows_in_table(lake, "orders") == RECORDS, "the table", 240, pause=2)
    eventually(lambda: stored_bytes(lake.broker) < as_log / 100, "the log's objects to go", 240, pause=2)

    with closing(sqlite3.connect(f"file:{lake.broker.database}?mode=ro", uri=True)) as database:
        ((items,),) = database.execute("SELECT sum(length(pk) + length(sk) + length(value)) FROM items")
    files, rows = lake.files(), lake.read("orders")
    data = sum(size for path, size in files.items() if path.endswith(".parquet"))
    parts = {
        "Parquet": data,
        "metadata": sum(files.values()) - data,
        "objects": stored_bytes(lake.broker),
        "items": items,
    }
    fields = [name for name in rows.column_names if not name.startswith("kafka_")]
    total = sum(parts.values())
    print(f"\n{RECORDS:,} orders: {as_log:,} bytes as a log; {total:,} as {NAMESPACE}.orders: {parts}")
    for what, table in (("the same rows", rows), ("the values alone", rows.select(fields))):
        print(f"pyarrow, {what}: {(size := parquet_bytes(table.combine_chunks())):,} bytes: {total / size:.2f} times")


def peak_mb(pid: int) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@pytest.mark.parametrize("megabytes", [BACKLOG_MB, 10 * BACKLOG_MB])
def test_peak_memory_of_the_lake_writer(shape, start_lake, megabytes):
    """Half of each value is random, so that files fill as they would."""
    lake = start_lake(lake_interval="60s", upkeep_interval_ms=3_600_000)
    topic, chance, count = lake.create_topic("off"), random.Random(1), megabytes * 250
    for _ in range(0, count, 5000):
        batch = [b'{"payload": "%s"}' % chance.randbytes(1992).hex().encode() for _ in range(5000)]
        produce(lake.broker.address, topic, batch, linger_ms=100)

    started = time.monotonic()
    configure(lake.broker, topic, {"wadi.lake": "copy"})
    if shape == "aws":
        lake.broker.deployment.upkeep_function.invoke(b"{}")
    else:
        # So that the peak is not the producer's.
        lake.broker.restart(upkeep_interval_ms=1000, upkeep_settle_ms=3_600_000)
    eventually(lambda: rows_in_table(lake, topic) >= count, "the table", 900, pause=2)

    writers = lake.broker.deployment.lake_function.processes if shape == "aws" else [lake.broker.process]
    peak, seconds = max(peak_mb(process.pid) for process in writers), time.monotonic() - started
    print(f"\n{shape}: a backlog of {megabytes:,} MB: {peak:.0f} MB at the peak, in {seconds:.0f} s", end="")
