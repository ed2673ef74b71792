"""A writable Iceberg REST catalog. Its requests, requirements and updates are pyiceberg's, not our reading of them."""

import json
import threading
import uuid
from urllib.parse import unquote, urlsplit

from pydantic import ValidationError
from pyiceberg.catalog.rest import CreateTableRequest, TableResponse
from pyiceberg.exceptions import CommitFailedException
from pyiceberg.io import load_file_io
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.serializers import FromInputFile, ToOutputFile
from pyiceberg.table import CommitTableRequest
from pyiceberg.table.metadata import TableMetadata, new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata

from wadi_local.http_server import Request, Response

PREFIX = "warehouse-1"


class _Refusal(Exception):
    """Its arguments are a status, a type and a message."""


class RestCatalog:
    """`answer` is a handler for an `HttpServer`. `io` has pyiceberg's properties for reaching the files.

    With a `token`, every request must bear it.
    """

    def __init__(self, warehouse: str, io: dict[str, str], token: str | None = None) -> None:
        self.namespaces: dict[str, dict[str, TableResponse]] = {}
        self._warehouse, self._io, self._token, self._lock = warehouse, io, token, threading.Lock()

    def answer(self, request: Request) -> Response:
        try:
            if self._token and request.headers.get("authorization") != f"Bearer {self._token}":
                raise _Refusal(401, "NotAuthorized", "The token is missing or wrong.")
            with self._lock:
                status, body = 204 if request.method == "HEAD" else 200, self._route(request)
        except CommitFailedException as lost:
            status, body = _error(409, "CommitFailed", str(lost))
        except (ValidationError, ValueError) as fault:
            status, body = _error(400, "BadRequest", str(fault))
        except _Refusal as refusal:
            status, body = _error(*refusal.args)
        text = body.model_dump_json() if isinstance(body, TableResponse) else json.dumps(body)
        return Response(status, text.encode() * (request.method != "HEAD"), {"content-type": "application/json"})

    def _route(self, request: Request) -> dict | TableResponse:
        path = [unquote(part) for part in urlsplit(request.path).path.strip("/").split("/")]
        body = json.loads(request.body or b"{}")
        if path == ["v1", "config"]:
            return {"defaults": {}, "overrides": {"prefix": PREFIX}}
        match request.method.replace("HEAD", "GET"), path[3:] if path[:3] == ["v1", PREFIX, "namespaces"] else None:
            case "GET", []:
                return {"namespaces": [[name] for name in self.namespaces]}
            case "POST", []:
                (name,) = body["namespace"]
                if name in self.namespaces:
                    raise _Refusal(409, "AlreadyExists", f"The namespace {name} exists.")
                self.namespaces[name] = {}
                return {"namespace": [name], "properties": {}}
            case "GET", [namespace]:
                self._tables(namespace)
                return {"namespace": [namespace], "properties": {}}
            case "GET", [namespace, "tables"]:
                return {"identifiers": [{"namespace": [namespace], "name": name} for name in self._tables(namespace)]}
            case "POST", [namespace, "tables"]:
                return self._create(namespace, body)
            case "POST", [namespace, "register"]:
                return self._register(namespace, body["name"], body["metadata-location"])
            case "GET", [namespace, "tables", name]:
                return self._table(namespace, name)
            case "POST", [namespace, "tables", name]:
                return self._commit(namespace, name, body)
        raise _Refusal(400, "BadRequest", f"There is no route {request.method} {request.path}.")

    def _tables(self, namespace: str) -> dict[str, TableResponse]:
        if namespace not in self.namespaces:
            raise _Refusal(404, "NoSuchNamespace", f"There is no namespace {namespace}.")
        return self.namespaces[namespace]

    def _table(self, namespace: str, name: str) -> TableResponse:
        if name not in self.namespaces.get(namespace, {}):
            raise _Refusal(404, "NoSuchTable", f"There is no table {name}.")
        return self.namespaces[namespace][name]

    def _create(self, namespace: str, body: dict) -> TableResponse:
        given = {name: value for name, value in body.items() if value is not None}
        asked = CreateTableRequest(**dict.fromkeys(("location", "partition-spec", "write-order")) | given)
        if asked.name in self._tables(namespace):
            raise _Refusal(409, "AlreadyExists", f"The table {asked.name} exists.")
        spec, order = asked.partition_spec or UNPARTITIONED_PARTITION_SPEC, asked.write_order or UNSORTED_SORT_ORDER
        location = asked.location or f"{self._warehouse}/{namespace}/{asked.name}"
        metadata = new_table_metadata(asked.table_schema, spec, order, location, asked.properties)
        return self._store(namespace, asked.name, metadata)

    def _register(self, namespace: str, name: str, location: str) -> TableResponse:
        if name in self._tables(namespace):
            raise _Refusal(409, "AlreadyExists", f"The table {name} exists.")
        metadata = FromInputFile.table_metadata(load_file_io(self._io, location).new_input(location))
        self.namespaces[namespace][name] = TableResponse(metadata_location=location, metadata=metadata)
        return self.namespaces[namespace][name]

    def _commit(self, namespace: str, name: str, body: dict) -> TableResponse:
        asked = CommitTableRequest(**body | {"identifier": {"namespace": [namespace], "name": name}})
        old = self._table(namespace, name)
        for requirement in asked.requirements:
            requirement.validate(old.metadata)
        metadata = update_table_metadata(old.metadata, asked.updates, True, old.metadata_location)
        return self._store(namespace, name, metadata)

    def _store(self, namespace: str, name: str, metadata: TableMetadata) -> TableResponse:
        location = f"{metadata.location}/metadata/{len(metadata.metadata_log):05}-{uuid.uuid4()}.metadata.json"
        ToOutputFile.table_metadata(metadata, load_file_io(self._io, location).new_output(location))
        self.namespaces[namespace][name] = TableResponse(metadata_location=location, metadata=metadata)
        return self.namespaces[namespace][name]


def _error(status: int, kind: str, message: str) -> tuple[int, dict]:
    return status, {"error": {"code": status, "type": f"{kind}Exception", "message": message}}
