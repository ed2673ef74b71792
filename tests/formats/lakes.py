"""A cluster on SQLite with its lake in a bucket. Tables name files by whole URLs, so the bucket has a fixed name."""

import json
from pathlib import Path

from formats import dumps
from support.engines import Sqlite
from support.lake import Lake
from support.schemas import ORDERS
from support.upkeep import read_all
from wadi_local.stand_ins import StandIns

FORMATS = ("iceberg", "delta", "parquet")
MODES = {"orders": "single-copy", "odd": "single-copy", "copied": "copy"}


class StoredLake:
    def __init__(self, version: str, kind: str, folder: Path, stand_ins: StandIns) -> None:
        self._bucket, self._stand_ins = f"fixture-{version.replace('.', '-')}-{kind}", stand_ins
        self.lake = Lake(kind, folder, stand_ins, self._bucket)
        (self.lake.schemas / "orders.avsc").write_text(ORDERS)
        self.engine = Sqlite(folder / "wadi.db")
        self.engine.stand_ins = stand_ins

    def dump(self, folder: Path, contents: dict) -> None:
        dumps.dump(self.engine, folder / f"{self.lake.kind}.db")
        objects = dumps.read_objects(self._stand_ins, self._bucket)
        dumps.write_json(folder / f"{self.lake.kind}.json", {"contents": contents, "objects": objects})

    def load(self, folder: Path) -> dict:
        """Returns what `observe` gave when it was written."""
        dumped = json.loads((folder / f"{self.lake.kind}.json").read_text())
        dumps.load(self.engine, folder / f"{self.lake.kind}.db")
        dumps.write_objects(self._stand_ins, self._bucket, dumped["objects"])
        return dumped["contents"]

    def observe(self) -> dict[str, dict[str, list[str]]]:
        """What consumers get at each isolation level, and the rows that a reader of the table gets."""

        def consumed(topic: str, level: str) -> list[str]:
            messages = read_all(self.lake.broker, topic, isolation_level=level, check_crcs=True)
            return [repr((it.offset(), it.timestamp()[1], it.key(), it.value(), it.headers())) for it in messages]

        return {
            topic: {level: consumed(topic, level) for level in ("read_committed", "read_uncommitted")}
            | {"rows": [json.dumps(row, default=str, sort_keys=True) for row in self.lake.rows(topic)]}
            for topic in MODES
        }
