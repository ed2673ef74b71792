"""An HTTP proxy between Wadi and a stand-in, which counts calls and can tamper with them."""

import http.client
import json
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from urllib.parse import parse_qs, urlsplit

from wadi_local.http_server import HttpServer, Request, Response

Forward = Callable[[Request], Response | None]
Intercept = Callable[[Request, Forward], Response | None]

_HOP_BY_HOP = {"connection", "expect", "keep-alive", "transfer-encoding"}


def s3_operation(request: Request) -> str:
    """PUT, GET, HEAD, DELETE or LIST."""
    url = urlsplit(request.path)
    if request.method == "GET" and "/" not in url.path.strip("/"):
        return "LIST"
    return "DELETE" if "delete" in parse_qs(url.query, keep_blank_values=True) else request.method


def dynamodb_operation(request: Request) -> str:
    """PutItem, GetItem, Query and so on."""
    return request.headers["x-amz-target"].rpartition(".")[2]


def invocation_kind(request: Request) -> str:
    return json.loads(request.body)["kind"]


class Proxy(HttpServer):
    """`counts` tallies the operations received. While `intercept` is set, it answers in the proxy's place.

    An intercept may call `forward` any number of times, and returns None to drop the connection.
    """

    def __init__(self, upstream_url: str, operation: Callable[[Request], str]) -> None:
        self._upstream = urlsplit(upstream_url).netloc
        self._operation = operation
        self._seen: list[str] = []
        self.intercept: Intercept | None = None
        super().__init__(self._serve)

    @property
    def counts(self) -> Counter[str]:
        return Counter(self._seen.copy())

    def reset(self) -> None:
        self._seen.clear()

    def _serve(self, request: Request) -> Response | None:
        self._seen.append(self._operation(request))
        intercept = self.intercept
        return intercept(request, self._forward) if intercept else self._forward(request)

    def _forward(self, request: Request) -> Response | None:
        # The Host header goes on unchanged, because it is signed.
        headers = {name: value for name, value in request.headers.items() if name not in _HOP_BY_HOP}
        try:
            with closing(http.client.HTTPConnection(self._upstream)) as upstream:
                upstream.request(request.method, request.path, request.body or None, headers)
                reply = upstream.getresponse()
                kept = {name.lower(): value for name, value in reply.getheaders() if name.lower() not in _HOP_BY_HOP}
                return Response(reply.status, reply.read(), kept)
        except (OSError, http.client.HTTPException):
            return None
