"""What each engine holds, as a file, and back. Nothing here goes through Wadi."""

import base64
import json
import shutil
import subprocess
from pathlib import Path

from support.engines import Bucket, DynamoDb, Engine, PostgresDatabase, Sqlite, aws_client, bucket_objects
from wadi_local import install, postgres
from wadi_local.process import clean_environment
from wadi_local.stand_ins import StandIns

FIXTURES = Path(__file__).with_name("fixtures")
FILES = {"embedded": "sqlite.db", "postgres": "postgres.sql", "s3": "s3.json", "aws": "dynamodb.json"}
S3_PREFIX = "some/prefix/"


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def write_json(file: Path, value: object) -> None:
    file.write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def read_objects(stand_ins: StandIns, bucket: str, prefix: str = "") -> dict[str, str]:
    s3, names = aws_client(stand_ins, "s3"), bucket_objects(stand_ins, bucket, prefix)
    return {name: _text(s3.get_object(Bucket=bucket, Key=prefix + name)["Body"].read()) for name in names}


def write_objects(stand_ins: StandIns, bucket: str, objects: dict[str, str], prefix: str = "") -> None:
    s3 = aws_client(stand_ins, "s3")
    for name, data in objects.items():
        s3.put_object(Bucket=bucket, Key=prefix + name, Body=base64.b64decode(data))


def _convert(item: dict, change) -> dict:
    """An item of DynamoDB, with its binary attributes changed."""
    return {name: {"B": change(value["B"])} if "B" in value else value for name, value in item.items()}


def dump(engine: Engine, file: Path) -> None:
    match engine:
        case Sqlite():
            shutil.copy(engine.file, file)
        case PostgresDatabase():
            program = install.conda_environment("postgresql", postgres.VERSION) / "bin/pg_dump"
            command = [program, "--inserts", "--no-owner", "--no-comments", engine.url]
            lines = subprocess.check_output(command, env=clean_environment(), text=True).splitlines(keepends=True)
            file.write_text("".join(line for line in lines if line.strip() and not line.startswith(("--", "\\"))))
        case Bucket():
            write_json(file, {"objects": read_objects(engine.stand_ins, engine.name, S3_PREFIX)})
        case DynamoDb():
            pages = aws_client(engine.stand_ins, "dynamodb").get_paginator("scan").paginate(TableName=engine.name)
            items = [_convert(item, _text) for page in pages for item in page["Items"]]
            items.sort(key=lambda item: (item["pk"]["S"], item["sk"]["S"]))
            write_json(file, {"items": items, "objects": read_objects(engine.stand_ins, engine.name)})


def load(engine: Engine, file: Path) -> None:
    """Into an empty engine."""
    match engine:
        case Sqlite():
            shutil.copy(file, engine.file)
        case PostgresDatabase():
            engine.sql(file.read_text())
        case Bucket():
            write_objects(engine.stand_ins, engine.name, json.loads(file.read_text())["objects"], S3_PREFIX)
        case DynamoDb():
            dumped, table = json.loads(file.read_text()), aws_client(engine.stand_ins, "dynamodb")
            for item in dumped["items"]:
                table.put_item(TableName=engine.name, Item=_convert(item, base64.b64decode))
            write_objects(engine.stand_ins, engine.name, dumped["objects"])
