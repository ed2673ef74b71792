"""A broker's lake, as readers that are not Wadi's see it. The fixtures `start_lake` and `lake_of` make one."""

import hashlib
import re
import tempfile
import time
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from support.brokers import Broker
from support.engines import aws_client
from support.proxy import Proxy
from support.tenants import User
from support.upkeep import create_topic
from support.waiting import PATIENCE_SECONDS, eventually, unique
from wadi_local.glue import Glue
from wadi_local.http_server import HttpServer
from wadi_local.stand_ins import ACCESS_KEY, REGION, SECRET_KEY, StandIns

# The readers take seconds to import, so only the tests that use one pay for it.
if TYPE_CHECKING:
    import pyarrow

KINDS = ("iceberg", "rest", "glue", "delta", "parquet")
"""Iceberg in the engine's catalog, in an outside REST catalog and in Glue; and the other formats."""
NAMESPACE = "wadi"
REST_TOKEN = "catalog+secret"


def query(sql: str, **tables: "pyarrow.Table") -> "pyarrow.Table":
    """Runs DuckDB, which is kept from downloading extensions."""
    import duckdb

    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        database.execute("SET TimeZone = 'UTC'")
        for name, table in tables.items():
            database.register(name, table)
        return database.sql(sql).to_arrow_table()


def places(rows: list[dict]) -> list[tuple[int, int]]:
    return [(row["kafka_partition"], row["kafka_offset"]) for row in rows]


def values(rows: list[dict]) -> list[dict]:
    """Without Kafka's columns, or any of Wadi's."""
    return [{name: value for name, value in row.items() if not name.startswith(("kafka_", "_wadi"))} for row in rows]


def numbers(rows: list[dict]) -> list[int]:
    """Of records that `numbered` made."""
    return [int(row["kafka_value"]) for row in rows]


def numbered(*start_and_end: int) -> list[bytes]:
    return [str(number).encode() for number in range(*start_and_end)]


class Lake:
    """A new bucket if it is given `stand_ins`, and otherwise a folder that does not exist yet.

    Start `broker` with `settings`. It reads schema files from the folder `schemas`.
    For the kinds `rest` and `glue`, `catalog_proxy` sees the broker's calls to `server`.
    """

    broker: Broker

    def __init__(self, kind: str, folder: Path, stand_ins: StandIns | None, bucket: str = "") -> None:
        self.kind, self._stand_ins, self._running = kind, stand_ins, ExitStack()
        self.format = kind if kind in ("delta", "parquet") else "iceberg"
        self._root, self._io = f"{folder}/some/lake", {}
        if stand_ins:
            bucket = bucket or unique("lake")
            aws_client(stand_ins, "s3").create_bucket(Bucket=bucket)
            self._root = f"{bucket}/some/lake"
            self._io = {"s3.endpoint": stand_ins.s3_url}
        self._io |= {"client.region": REGION, "client.access-key-id": ACCESS_KEY}
        self._io |= {"client.secret-access-key": SECRET_KEY}
        self.url = f"{'s3' if stand_ins else 'file'}://{self._root}"
        self.settings = {"data_lake": self.url, "lake_format": self.format, "lake_interval": "300ms"}
        self.schemas = folder / "schemas"
        self.schemas.mkdir()
        self.settings["schema_registry"] = f"file://{self.schemas}"
        if kind in ("rest", "glue"):
            self._start_catalog()

    def _start_catalog(self) -> None:
        from support.rest_catalog import RestCatalog

        self.server = Glue() if self.kind == "glue" else RestCatalog(self.url, self._io, REST_TOKEN)
        self._server_url = self._running.enter_context(HttpServer(self.server.answer)).url
        operation = lambda request: request.headers.get("x-amz-target", request.method).rpartition(".")[2]  # noqa: E731
        self.catalog_proxy = self._running.enter_context(Proxy(self._server_url, operation))
        if self.kind == "rest":
            self.settings["iceberg_catalog"] = f"{self.catalog_proxy.url}?token={REST_TOKEN}"
        else:
            self.settings |= {"iceberg_catalog": "glue://", "aws_endpoint_url_glue": self.catalog_proxy.url}
            self.settings |= {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY}
            self.settings["aws_region"] = REGION

    def close(self) -> None:
        self._running.close()

    def create_topic(self, mode: str = "copy", partitions: int = 1, config: dict | None = None, name: str = "") -> str:
        return create_topic(self.broker, {"wadi.lake": mode} | (config or {}), partitions, name)

    def add_schema_file(self, name: str, text: str) -> None:
        """Returns once every process of the broker would see it."""
        (self.schemas / name).write_text(text)
        time.sleep(1.1)

    @cached_property
    def filesystem(self):
        """Rooted at the lake."""
        from pyarrow import fs

        if not self._stand_ins:
            return fs.SubTreeFileSystem(self._root, fs.LocalFileSystem())
        keys = {"access_key": ACCESS_KEY, "secret_key": SECRET_KEY, "region": REGION}
        return fs.SubTreeFileSystem(self._root, fs.S3FileSystem(endpoint_override=self._stand_ins.s3_url, **keys))

    def files(self, topic: str | None = None) -> dict[str, int]:
        """The size of each file in the lake, or in one table's folder, by its path in the lake."""
        from pyarrow.fs import FileSelector

        found = self.filesystem.get_file_info(FileSelector(f"{NAMESPACE}/{topic}" if topic else "", True, True))
        return {file.path: file.size for file in found if file.is_file}

    def content(self, path: str) -> bytes:
        with self.filesystem.open_input_file(path) as file:
            return file.read()

    def catalog(self, credential: User | str | None = None):
        """pyiceberg's. `credential` is a user or a token, for `/iceberg`."""
        from pyiceberg.catalog.glue import GlueCatalog
        from pyiceberg.catalog.rest import RestCatalog

        if self.kind == "glue":
            return GlueCatalog("glue", **self._io, **{"glue.endpoint": self._server_url})
        credential = REST_TOKEN if self.kind == "rest" else credential
        login = (
            {"token": credential, "oauth2-server-uri": "http://127.0.0.1:1"}
            if credential
            else {"auth": {"type": "noop"}}
        )
        if isinstance(credential, User):
            login = {
                "auth": {"type": "basic", "basic": {"username": credential.login, "password": credential.password}}
            }
        uri = self._server_url if self.kind == "rest" else f"{self.broker.http_url}/iceberg"
        return RestCatalog("rest", uri=uri, **self._io, **login)

    @cached_property
    def _catalog(self):
        return self.catalog()

    def table(self, topic: str):
        """pyiceberg's `Table` or deltalake's `DeltaTable`, or None if there is none yet."""
        if self.format == "iceberg":
            from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError

            try:
                return self._catalog.load_table((NAMESPACE, self.table_name(topic)))
            except (NoSuchTableError, NoSuchNamespaceError):
                return None
        from deltalake import DeltaTable

        if not any("/_delta_log/0" in path and path.endswith(".json") for path in self.files(topic)):
            return None
        return DeltaTable(f"{self.url}/{NAMESPACE}/{topic}", storage_options=self.delta_options)

    def table_name(self, topic: str) -> str:
        """As docs/catalogs.md gives it."""
        plain = re.sub("[^a-z0-9_-]", "_", topic.lower())
        is_kept = self.kind != "glue" or plain == topic
        return topic if is_kept else f"{plain}_{hashlib.sha256(topic.encode()).hexdigest()[:8]}"

    @property
    def delta_options(self) -> dict[str, str] | None:
        keys = {"aws_access_key_id": ACCESS_KEY, "aws_secret_access_key": SECRET_KEY, "aws_region": REGION}
        return self._stand_ins and keys | {"aws_endpoint_url": self._stand_ins.s3_url, "aws_allow_http": "true"}

    def data_files(self, topic: str) -> list[str]:
        """The paths of those that the table's readers would open now."""
        if self.format == "parquet":
            return [path for path in self.files(topic) if path.endswith(".parquet")]
        if (table := self.table(topic)) is None:
            return []
        urls = table.file_uris() if self.format == "delta" else [it.file.file_path for it in table.scan().plan_files()]
        return [url.partition(f"{self._root}/")[2] for url in urls]

    def read(self, topic: str) -> "pyarrow.Table | None":
        """In the order of partitions and offsets."""
        if self.format == "parquet":
            rows = self._read_glob(topic)
        elif (table := self.table(topic)) is None:
            return None
        else:
            rows = table.scan().to_arrow() if self.format == "iceberg" else table.to_pyarrow_dataset().to_table()
        return rows and rows.sort_by([("kafka_partition", "ascending"), ("kafka_offset", "ascending")])

    def _read_glob(self, topic: str) -> "pyarrow.Table | None":
        """DuckDB reads S3 only with an extension, so it gets a copy."""
        with tempfile.TemporaryDirectory() as folder:
            for path in (paths := self.data_files(topic)):
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(self.content(path))
            return query(f"FROM read_parquet('{folder}/**/*.parquet', union_by_name = true)") if paths else None

    def rows(self, topic: str) -> list[dict]:
        table = self.read(topic)
        return table.to_pylist(maps_as_pydicts="strict") if table else []

    def wait_for(self, topic: str, count: int, seconds: float = PATIENCE_SECONDS) -> list[dict]:
        """The table's rows, once it has `count` of them. It fails if there are more, or one is there twice."""

        def enough() -> list[dict] | None:
            try:
                rows = self.rows(topic)
            except FileNotFoundError:
                # Merged away under the reader.
                return None
            return rows if len(rows) >= count else None

        rows = eventually(enough, f"{count} rows of {topic}", seconds, pause=0.25)
        assert len(rows) == len(set(places(rows))) == count, places(rows)
        return rows
