"""The permissions that a request needs, and whether a role has them."""

import json
import re
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from wadi_local.http_server import Request

from .resolved import ACCOUNT_ID


class Need(NamedTuple):
    action: str
    resource: str
    context: dict[str, list[str]]


def scope(request: Request) -> tuple[str, str]:
    """The region and the service for which a request was signed."""
    return re.search(r"Credential=[^/]+/\d+/([^/]+)/([^/]+)/", request.headers["authorization"]).groups()


def operation(request: Request) -> str:
    if target := request.headers.get("x-amz-target"):
        return target.rpartition(".")[2]
    return parse_qs(request.body.decode())["Action"][0]


def function_arn(request: Request) -> str:
    name = unquote(request.path.split("/")[3])
    return name if name.startswith("arn:") else f"arn:aws:lambda:{scope(request)[0]}:{ACCOUNT_ID}:function:{name}"


def need(request: Request) -> Need:
    region, service = scope(request)
    place, url = f"{region}:{ACCOUNT_ID}", urlsplit(request.path)
    match service:
        case "s3":
            path = unquote(url.path).strip("/")
            if "delete" in parse_qs(url.query, keep_blank_values=True):
                return Need("s3:DeleteObject", f"arn:aws:s3:::{path}/KEY", {})
            action = f"{request.method.title()}Object" if "/" in path else {"GET": "ListBucket"}[request.method]
            return Need(f"s3:{action.replace('Head', 'Get')}", f"arn:aws:s3:::{path}", {})
        case "dynamodb":
            body = json.loads(request.body)
            (table,) = body.get("RequestItems") or [body["TableName"]]
            return Need(f"dynamodb:{operation(request)}", f"arn:aws:dynamodb:{place}:table/{table}", {})
        case "lambda":
            return Need("lambda:InvokeFunction", function_arn(request), {})
        case "ecs":
            body = json.loads(request.body)
            cluster, name = body["cluster"], body.get("service") or body.get("services", [""])[0]
            resource = f"arn:aws:ecs:{place}:service/{cluster}/{name}" if name else "*"
            return Need(
                f"ecs:{operation(request)}", resource, {"ecs:cluster": [f"arn:aws:ecs:{place}:cluster/{cluster}"]}
            )
        case "route53":
            kind, name = url.path.split("/")[2:4]
            writes = "ChangeResourceRecordSets" if request.method == "POST" else "ListResourceRecordSets"
            context = {
                f"route53:ChangeResourceRecordSets{key}": [
                    value.rstrip(".") for value in re.findall(f"<{tag}>(.*?)<", request.body.decode())
                ]
                for key, tag in (("NormalizedRecordNames", "Name"), ("RecordTypes", "Type"))
            }
            action = "GetChange" if kind == "change" else writes
            return Need(f"route53:{action}", f"arn:aws:route53:::{kind}/{name}", context)
    return Need(f"{service}:{operation(request)}", "*", {})


def needs(request: Request) -> list[Need]:
    """Glue wants an action allowed on its resource, and on each that holds it. A copy in S3 also reads."""
    region, service = scope(request)
    if source := request.headers.get("x-amz-copy-source"):
        return [need(request), Need("s3:GetObject", f"arn:aws:s3:::{unquote(source).lstrip('/')}", {})]
    if service != "glue":
        return [need(request)]
    body = json.loads(request.body)
    name = (body.get("TableInput") or body.get("DatabaseInput") or body)["Name"]
    database = body.get("DatabaseName", name)
    resources = ["catalog", f"database/{database}", *[f"table/{database}/{name}"] * ("DatabaseName" in body)]
    return [Need(f"glue:{operation(request)}", f"arn:aws:glue:{region}:{ACCOUNT_ID}:{it}", {}) for it in resources]


def _listed(value) -> list[str]:
    return value if isinstance(value, list) else [value]


def grants(statements: list[dict]) -> set[tuple[str, str]]:
    """Each action, with each resource that it is allowed on."""
    assert {statement["Effect"] for statement in statements} == {"Allow"}
    return {
        (action, resource)
        for statement in statements
        for action in _listed(statement["Action"])
        for resource in _listed(statement["Resource"])
    }


def _holds(condition: dict, context: dict[str, list[str]]) -> bool:
    return all(
        (key in context or operator.startswith("ForAllValues:"))
        and all(any(fnmatchcase(value, pattern) for pattern in _listed(allowed)) for value in context.get(key, []))
        for operator, keys in condition.items()
        for key, allowed in keys.items()
    )


def grants_for(statements: list[dict], wanted: Need) -> set[tuple[str, str]]:
    """Those that allow it. An action must be named in full: a wildcard allows nothing here."""
    applicable = [statement for statement in statements if _holds(statement.get("Condition", {}), wanted.context)]
    return {
        (action, resource)
        for action, resource in grants(applicable)
        if action == wanted.action and fnmatchcase(wanted.resource, resource)
    }
