"""One endpoint for each role, behind which are the mocks, MinIO and DynamoDB Local."""

import base64
import gzip
import io
import json
import secrets
import threading
import traceback
import zipfile
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import boto3
from botocore.config import Config

from support.proxy import Proxy
from support.waiting import eventually, unique
from wadi_local import install
from wadi_local.glue import Glue
from wadi_local.http_server import HttpServer, Request, Response
from wadi_local.lambda_host import Function, FunctionSpec, service_error
from wadi_local.process import Log, Process
from wadi_local.stand_ins import ACCESS_KEY, REGION, SECRET_KEY, StandIns

from . import iam
from .cloudformation import CloudFormation, refusal
from .ecs import Ecs
from .resolved import Resolved, Resource
from .route53 import Route53


class Relay(Proxy):
    def __init__(self, url: str) -> None:
        super().__init__(url, lambda _: "")

    def answer(self, request: Request) -> Response | None:
        return self._forward(request)


class Account:
    """`used` has the grants that each role has drawn on. `faults` has what was denied, and what broke a mock.

    `variables` are added to every function's. Look-ups are logged only while `logs_queries`. `before_call` is told
    of each request, which waits for it, and of its role.
    """

    def __init__(self, folder: Path, log: Log, stand_ins: StandIns) -> None:
        self.used: dict[str, set[tuple[str, str]]] = defaultdict(set)
        self.faults: list[str] = []
        self.before_call: Callable[[str | None, Request], None] = lambda *_: None
        self.variables: dict[str, str] = {}
        self.functions: dict[str, Function] = {}
        """By name."""
        self.logs_queries, self.has_ecs_role = True, False
        self.registry = folder / "registry"
        """A file for each image that `docker push` was given, named by its tag."""
        self.registry.mkdir()
        self._folder, self._log, self._stand_ins = folder, log, stand_ins
        self._closing = ExitStack()
        self._gateways: dict[str | None, HttpServer] = {}
        self._statements: dict[str, list[dict]] = {}

        network = f"127.{1 + secrets.randbelow(254)}.{secrets.randbelow(256)}"
        self.route53 = Route53(f"{network}.250", self._log_query)
        self.ecs = Ecs(network, self._launch_front, self._announce_task)
        self.cloudformation = CloudFormation(self._apply)
        self.glue = Glue()
        self._services = {
            "glue": self.glue.answer,
            "s3": self._closing.enter_context(Relay(stand_ins.s3_url)).answer,
            "dynamodb": self._closing.enter_context(Relay(stand_ins.dynamodb_url)).answer,
            "cloudformation": self.cloudformation.answer,
            "route53": self.route53.answer,
            "ecs": self.ecs.answer,
            "ec2": self.ecs.answer_for_ec2,
            "lambda": self._invoke,
            "ecr": self._answer_for_ecr,
            "iam": self._create_ecs_role,
        }

    def close(self) -> None:
        self.ecs.close()
        for function in self.functions.values():
            function.close()
        self.route53.close()
        self._closing.close()

    def client(self, service: str):
        """A boto3 client that may do anything."""
        session = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name=REGION)
        return session.client(service, endpoint_url=self.environment()["AWS_ENDPOINT_URL"], config=Config(proxies={}))

    def environment(self, role: str | None = None) -> dict[str, str]:
        """For a process with this role's permissions, or the account owner's. It resolves only the zone's names."""
        if role not in self._gateways:
            self._gateways[role] = self._closing.enter_context(HttpServer(partial(self._serve, role)))
        env = {name: value for name, value in self._stand_ins.environment().items() if "ENDPOINT" not in name}
        resolver = {"LD_PRELOAD": str(_resolver()), "MOCK_DNS_PORT": str(self.route53.dns_port)}
        return env | resolver | {"AWS_ENDPOINT_URL": self._gateways[role].url}

    def _serve(self, role: str | None, request: Request) -> Response | None:
        try:
            if role:
                for need in iam.needs(request):
                    if not (grants := iam.grants_for(self._statements[role], need)):
                        self.faults.append(f"{role} was denied {need}")
                        return service_error(403, "AccessDeniedException", "denied")
                    self.used[role] |= grants
            self.before_call(role, request)
            return self._services[iam.scope(request)[1]](request)
        except Exception:
            self.faults.append(traceback.format_exc())
            return refusal("MockFailure", self.faults[-1])

    def _invoke(self, request: Request) -> Response:
        arn = iam.function_arn(request)
        assert arn.split(":")[3] == iam.scope(request)[0], "a function is invoked in its own region"
        if not (function := self.functions.get(arn.rpartition(":")[2])):
            return service_error(404, "ResourceNotFoundException", arn)
        if request.headers.get("x-amz-invocation-type") != "Event":
            return function.invoke(request.body)
        threading.Thread(target=function.invoke, args=(request.body,), daemon=True).start()
        return Response(202)

    def _answer_for_ecr(self, request: Request) -> Response:
        if iam.operation(request) == "BatchDeleteImage":
            for image in json.loads(request.body)["imageIds"]:
                (self.registry / image["imageTag"]).unlink()
        images = [{"imageTag": file.name, "imageDigest": f"sha256:{file.name}"} for file in self.registry.iterdir()]
        token = {"authorizationToken": base64.b64encode(b"AWS:registry-password").decode()}
        return Response(200, json.dumps({"imageIds": images, "authorizationData": [token]}).encode())

    def _create_ecs_role(self, _: Request) -> Response:
        had_it, self.has_ecs_role = self.has_ecs_role, True
        created = Response(200, b"<Response><CreateServiceLinkedRoleResult/></Response>")
        return refusal("InvalidInput", "The role's name has been taken.") if had_it else created

    def events(self, kind: str) -> list[tuple[Function, dict]]:
        """Each function that the templates subscribe to this kind of event, with the subscription."""
        return [
            (self.functions[function.name], event["Properties"])
            for stack in list(self.cloudformation.stacks.values())
            for function in stack.resolved.of_kind("Serverless::Function")
            for event in function.properties.get("Events", {}).values()
            if event["Type"] == kind and function.name in self.functions
        ]

    def _announce_task(self, detail: dict) -> None:
        for function, rule in self.events("EventBridgeRule"):
            if detail["desiredStatus"] in rule["Pattern"]["detail"]["desiredStatus"]:
                threading.Thread(target=function.invoke, args=(rule["Input"].encode(),), daemon=True).start()

    def _log_query(self, name: str, kind: str) -> None:
        line = f"1.0 2026-01-02T03:04:05.678Z ZBROKER {name.title()} {kind} NOERROR UDP FRA6 127.0.0.1 -"
        packed = base64.b64encode(gzip.compress(json.dumps({"logEvents": [{"message": line}]}).encode()))
        for function, subscription in self.events("CloudWatchLogs"):
            if self.logs_queries and subscription["FilterPattern"] in line:
                event = json.dumps({"awslogs": {"data": packed.decode()}}).encode()
                threading.Thread(target=function.invoke, args=(event,), daemon=True).start()

    def _launch_front(self, variables: dict[str, str]) -> Process:
        assert (self.registry / variables.pop("image").rpartition(":")[2]).exists()
        env = self.environment("FrontRole") | variables
        return Process("front", [install.binary("wadi-lambda-front")], env, self._folder, self._log)

    def _apply(self, old: Resolved | None, new: Resolved | None) -> None:
        before, after = (stack.resources if stack else {} for stack in (old, new))
        for role in new.of_kind("IAM::Role") if new else ():
            self._statements[role.logical_id] = new.statements(role.logical_id)
        for resource in after.values():
            if resource.logical_id not in before:
                self._create(resource)
            if resource.kind == "Serverless::Function":
                self._deploy_function(new, resource)
        if "FrontService" in before | after:
            self._deploy_service(new if "FrontService" in after else None)
        for resource in before.values():
            if resource.logical_id not in after:
                self._delete(resource)

    def _create(self, resource: Resource) -> None:
        properties = resource.properties
        match resource.kind:
            case "S3::Bucket":
                self.client("s3").create_bucket(Bucket=resource.name)
            case "DynamoDB::Table":
                shape = {key: properties[key] for key in ("AttributeDefinitions", "KeySchema", "BillingMode")}
                self.client("dynamodb").create_table(TableName=resource.name, **shape)
            case "Glue::Database":
                self.client("glue").create_database(DatabaseInput=properties["DatabaseInput"])
            case "Route53::RecordSet":
                record = int(properties["TTL"]), set(properties["ResourceRecords"])
                self.route53.records = self.route53.records | {(properties["Name"], properties["Type"]): record}

    def _delete(self, resource: Resource) -> None:
        properties = resource.properties
        match resource.kind:
            case "S3::Bucket" if "VersioningConfiguration" not in properties:
                self.client("s3").delete_bucket(Bucket=resource.name)
            case "Serverless::Function":
                self.functions.pop(resource.name).close()
            case "Route53::RecordSet":
                _, values = self.route53.records.pop((properties["Name"], properties["Type"]))
                assert values == set(properties["ResourceRecords"])

    def _deploy_function(self, stack: Resolved, function: Resource) -> None:
        code, folder = function.properties["CodeUri"], self._folder / unique("code")
        bucket, key = code.values() if isinstance(code, dict) else code.removeprefix("s3://").split("/", 1)
        archive = zipfile.ZipFile(io.BytesIO(self.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read()))
        Path(archive.extract("bootstrap", folder)).chmod(archive.getinfo("bootstrap").external_attr >> 16)
        env = self.environment(function.properties["Role"]) | {"AWS_REGION": stack.region}
        env |= stack.variables(function) | self.variables
        spec = FunctionSpec(function.name, [folder / "bootstrap"], env, folder, function.properties["Timeout"], 0, 8)
        self.host(spec)

    def host(self, spec: FunctionSpec) -> None:
        old, self.functions[spec.name] = self.functions.get(spec.name), Function(spec, self._log)
        if old:
            old.close()

    def _deploy_service(self, stack: Resolved | None) -> None:
        if stack is None:
            self.ecs.define("", {}, is_public=False)
            eventually(lambda: self.ecs.is_empty, "the front to stop")
            return
        assert self.has_ecs_role
        (container,) = stack.resources["FrontTask"].properties["ContainerDefinitions"]
        variables = {each["Name"]: each["Value"] for each in container["Environment"]} | {"image": container["Image"]}
        self.ecs.define(stack.resources["FrontService"].name, variables, bool(stack.parameters["PublicCidr"]))
        eventually(lambda: self.ecs.is_steady, "the front's service to be steady", seconds=50)


def _resolver() -> Path:
    source = Path(__file__).with_name("resolver.c")

    def build(folder: Path) -> None:
        install.run(install.require("cc", "install a C compiler"), "-shared", "-fPIC", "-o", folder / "lib.so", source)

    return install.cached("resolver", source.read_text(), build) / "lib.so"
