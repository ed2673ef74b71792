"""The most that any broker could do on this machine: the client's own speed, and the bare store's."""

import http.client
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from urllib.parse import urlsplit

from bench import driver
from bench.lab import Lab
from support.engines import PostgresDatabase, aws_client

BLOB_BYTES = 1_000_000
"""librdkafka's largest batch."""
SERVER_WRITERS = 4

Writer = Callable[[range, bytes], None]
"""Stores a blob under each number, and waits until that one is durable."""


def client_mb_per_second(work: driver.Work) -> float:
    """librdkafka against its own mock broker, which keeps too little for a consumer to be measured."""
    with driver.start(replace(work, reading="none"), "mock", {"test.mock.num.brokers": 1, "log_level": 4}) as client:
        return work.megabytes / client.produce().seconds


@contextmanager
def _writer(lab: Lab, engine: str) -> Iterator[Writer]:
    file = lab.new_folder() / "bare.db"

    def to_sqlite(numbers: range, blob: bytes) -> None:
        with closing(sqlite3.connect(file, isolation_level=None)) as database:
            database.execute("PRAGMA journal_mode = WAL")
            database.execute(f"PRAGMA synchronous = {'FULL' if engine == 'sqlite' else 'NORMAL'}")
            database.execute("CREATE TABLE blobs (id INTEGER PRIMARY KEY, bytes BLOB)")
            for number in numbers:
                database.execute("INSERT INTO blobs VALUES (?, ?)", (number, blob))

    def to_postgres(numbers: range, blob: bytes) -> None:
        with database.connect(autocommit=True) as connection:
            for number in numbers:
                connection.execute("INSERT INTO blobs VALUES (%s, %b)", (number, blob))

    def to_s3(numbers: range, blob: bytes) -> None:
        # A presigned request has no checksum for this process to work out.
        with closing(http.client.HTTPConnection(urlsplit(lab.stand_ins.s3_url).netloc)) as connection:
            for number in numbers:
                url = urlsplit(s3.generate_presigned_url("put_object", {"Bucket": bucket, "Key": str(number)}))
                connection.request("PUT", f"{url.path}?{url.query}", blob)
                reply = connection.getresponse()
                if (body := reply.read()) or reply.status != 200:
                    raise driver.WrongResult(f"S3 answered {reply.status}: {body}")

    if engine == "postgres":
        database = PostgresDatabase(lab.postgres)
        database.sql("CREATE TABLE blobs (id bigint PRIMARY KEY, bytes bytea STORAGE EXTERNAL)")
    elif engine == "s3":
        s3, bucket = aws_client(lab.stand_ins, "s3"), lab.new_bucket()
    yield {"postgres": to_postgres, "s3": to_s3}.get(engine, to_sqlite)
    file.unlink(missing_ok=True)


def store_mb_per_second(lab: Lab, engine: str, megabytes: float) -> float:
    writers = 1 if engine.startswith("sqlite") else SERVER_WRITERS
    count, blob = max(writers, round(megabytes * 1e6 / BLOB_BYTES)), os.urandom(BLOB_BYTES)
    with _writer(lab, engine) as write, ThreadPoolExecutor(writers) as pool:
        started = time.monotonic()
        list(pool.map(lambda first: write(range(first, count, writers), blob), range(writers)))
        return count * BLOB_BYTES / 1e6 / (time.monotonic() - started)
