"""Decodes all that a broker and its lake store, with no code of Wadi's, and looks for bytes in it."""

import io
import re
import sqlite3
from collections.abc import Iterator
from contextlib import closing

import crc32c
import fastavro

from support.brokers import AwsBroker, Broker
from support.engines import PostgresDatabase, Sqlite, aws_client, bucket_objects
from support.lake import Lake
from support.wire import records_in

Stored = Iterator[tuple[str, bytes]]
BATCH_HEADER_BYTES = 61


def _bucket(client, bucket: str, names) -> Stored:
    for name in names:
        try:
            yield name, client.get_object(Bucket=bucket, Key=name)["Body"].read()
        except client.exceptions.NoSuchKey:
            continue


def _engine(broker: Broker) -> Stored:
    if isinstance(broker, AwsBroker):
        yield from _bucket(broker.client("s3"), broker.name, broker.objects())
        for page in broker.client("dynamodb").get_paginator("scan").paginate(TableName=broker.name):
            for item in page["Items"]:
                values = [value for typed in item.values() for value in typed.values()]
                yield item["pk"]["S"], b"".join(it if isinstance(it, bytes) else str(it).encode() for it in values)
    elif isinstance(engine := broker.engine, Sqlite):
        with closing(sqlite3.connect(f"file:{engine.file}?mode=ro", uri=True)) as database:
            rows = database.execute("SELECT pk, value FROM items UNION ALL SELECT name, bytes FROM blobs").fetchall()
        yield from rows
        yield "the raw file", engine.contents()
    elif isinstance(engine, PostgresDatabase):
        for name, value in engine.sql("SELECT pk, value FROM wadi_items UNION ALL SELECT name, bytes FROM wadi_blobs"):
            yield name.decode(), value
        for table in ("wadi_outbox", "wadi_outbox_failed", "wadi_record_rows"):
            yield table, repr(engine.sql(f"SELECT * FROM {table}")).encode()
    else:
        names = bucket_objects(engine.stand_ins, engine.name)
        yield from _bucket(aws_client(engine.stand_ins, "s3"), engine.name, names)


def _lake(lake: Lake) -> Stored:
    for path in lake.files():
        try:
            yield f"lake/{path}", lake.content(path)
        except FileNotFoundError:
            continue


def _decoded(data: bytes) -> Iterator[bytes]:
    """The bytes themselves, the rows of a Parquet or Avro file, and the records of every batch anywhere in them."""
    yield data
    if data.startswith(b"PAR1"):
        from pyarrow import parquet

        file = parquet.ParquetFile(io.BytesIO(data))
        yield repr((file.read().to_pylist(), file.metadata.to_dict(), file.metadata.metadata)).encode()
    elif data.startswith(b"Obj\x01"):
        yield repr(list(fastavro.reader(io.BytesIO(data)))).encode()
    # A batch has its length at 8, its magic at 16, and a checksum of all that follows that.
    for found in re.finditer(rb"(?s)(?=.{8}\0.{7}\x02.{4}\0)", data):
        start = found.start()
        batch = data[start : start + 12 + int.from_bytes(data[start + 8 : start + 12])]
        if len(batch) >= BATCH_HEADER_BYTES and crc32c.crc32c(batch[21:]) == int.from_bytes(batch[17:21]):
            yield repr([(record.key, record.value, record.headers) for record in records_in(batch)]).encode()


def traces(sought: str, broker: Broker, lake: Lake | None = None) -> set[str]:
    """The names of the items, objects and files that have this text."""
    stored = [*_engine(broker), *(_lake(lake) if lake else ())]
    return {name for name, data in stored if any(sought.encode() in text for text in _decoded(data))}
