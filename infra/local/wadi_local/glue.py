"""A mock of Glue's Data Catalog: the calls that Iceberg's clients make, with Glue's names, versions and errors."""

import json
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .http_server import Request, Response

Json = dict[str, Any]

NAME_BYTES_MAX = 255
PAGE_ENTRIES_MAX = 100
COLUMN_TYPE_BYTES_MAX = 131_072
COMMENT_BYTES_MAX = 255
# Glue refuses what GetTable adds, if a caller sends it back.
_TABLE_INPUT = {"Name", "Description", "Owner", "Retention", "StorageDescriptor", "PartitionKeys", "TableType"}
_TABLE_INPUT |= {"Parameters", "LastAccessTime", "LastAnalyzedTime"}


class _Refusal(Exception):
    def __init__(self, kind: str, message: str) -> None:
        self.kind, self.message = f"{kind}Exception", message


def _name(text: object) -> str:
    """Glue folds names to lower case."""
    if not isinstance(text, str) or not 0 < len(text.encode()) <= NAME_BYTES_MAX or re.search("[\0-\x08\n-\x1f]", text):
        raise _Refusal("Validation", f"{text!r} must be one line of 1 to {NAME_BYTES_MAX} bytes")
    return text.lower()


def _table_input(call: Json) -> Json:
    table: Json = call["TableInput"]
    if unknown := table.keys() - _TABLE_INPUT:
        raise _Refusal("Validation", f"TableInput has no member {min(unknown)}")
    for column in table.get("StorageDescriptor", {}).get("Columns", []):
        column["Name"] = _name(column["Name"])
        if len(column.get("Type", "")) > COLUMN_TYPE_BYTES_MAX or len(column.get("Comment", "")) > COMMENT_BYTES_MAX:
            raise _Refusal("Validation", f"the type or the comment of {column['Name']} is too long")
    return table | {"Name": _name(table["Name"]), "DatabaseName": _name(call["DatabaseName"])}


def _page(call: Json, member: str, entries: list[Json]) -> Json:
    start = int(call.get("NextToken") or 0)
    end = start + call.get("MaxResults", PAGE_ENTRIES_MAX)
    return {member: entries[start:end]} | ({"NextToken": str(end)} if end < len(entries) else {})


class Glue:
    """`answer` is a handler for an `HttpServer`. It checks no credential. With a `file`, the catalog is kept there."""

    def __init__(self, file: Path | None = None) -> None:
        self._file, self._lock = file, threading.Lock()
        self.databases: dict[str, Json] = json.loads(file.read_text()) if file and file.exists() else {}
        self.archived_versions = 0
        """Glue keeps each replaced version of a table, up to a quota, unless the update says `SkipArchive`."""
        self._operations: dict[str, Callable[[Json], Json | None]] = {
            "CreateDatabase": self._create_database,
            "GetDatabase": lambda call: {"Database": self._database(call["Name"])["about"]},
            "GetDatabases": lambda call: _page(call, "DatabaseList", [it["about"] for it in self.databases.values()]),
            "CreateTable": self._create_table,
            "GetTable": lambda call: {"Table": self._table(call["DatabaseName"], call["Name"])},
            "GetTables": lambda call: _page(call, "TableList", list(self._tables(call["DatabaseName"]).values())),
            "UpdateTable": self._update_table,
            "DeleteTable": self._delete_table,
        }

    def answer(self, request: Request) -> Response:
        operation = request.headers.get("x-amz-target", "").removeprefix("AWSGlue.")
        try:
            if "/glue/aws4_request" not in request.headers.get("authorization", ""):
                raise _Refusal("MissingAuthenticationToken", "The request is not signed for Glue.")
            if operation not in self._operations or request.headers["content-type"] != "application/x-amz-json-1.1":
                raise _Refusal("UnknownOperation", f"{operation!r} is not served.")
            with self._lock:
                status, body = 200, json.dumps(self._operations[operation](json.loads(request.body)) or {})
                if self._file and not operation.startswith("Get"):
                    self._file.with_suffix(".new").write_text(json.dumps(self.databases))
                    self._file.with_suffix(".new").replace(self._file)
        except (KeyError, ValueError) as fault:
            status, body = 400, json.dumps({"__type": "InvalidInputException", "Message": repr(fault)})
        except _Refusal as refusal:
            status, body = 400, json.dumps({"__type": refusal.kind, "Message": refusal.message})
        return Response(status, body.encode(), {"content-type": "application/x-amz-json-1.1"})

    def _database(self, name: str) -> Json:
        if _name(name) not in self.databases:
            raise _Refusal("EntityNotFound", f"Database {name} not found.")
        return self.databases[_name(name)]

    def _tables(self, database: str) -> dict[str, Json]:
        tables: dict[str, Json] = self._database(database)["tables"]
        return tables

    def _table(self, database: str, name: str) -> Json:
        if _name(name) not in self._tables(database):
            raise _Refusal("EntityNotFound", "Entity Not Found")
        return self._tables(database)[_name(name)]

    def _create_database(self, call: Json) -> None:
        name = _name(call["DatabaseInput"]["Name"])
        if name in self.databases:
            raise _Refusal("AlreadyExists", "Database already exists.")
        self.databases[name] = {"about": call["DatabaseInput"] | {"Name": name}, "tables": {}}

    def _create_table(self, call: Json) -> None:
        table, tables = _table_input(call), self._tables(call["DatabaseName"])
        if table["Name"] in tables:
            raise _Refusal("AlreadyExists", "Table already exists.")
        tables[table["Name"]] = table | {"VersionId": "0"}

    def _update_table(self, call: Json) -> None:
        table = _table_input(call)
        version = self._table(call["DatabaseName"], table["Name"])["VersionId"]
        if call.get("VersionId", version) != version:
            raise _Refusal("ConcurrentModification", "Update table failed due to concurrent modifications.")
        self.archived_versions += not call.get("SkipArchive")
        self._tables(call["DatabaseName"])[table["Name"]] = table | {"VersionId": str(int(version) + 1)}

    def _delete_table(self, call: Json) -> None:
        del self._tables(call["DatabaseName"])[self._table(call["DatabaseName"], call["Name"])["Name"]]
