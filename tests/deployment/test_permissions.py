"""Each role is granted exactly the calls that its program makes. The mock account denies any other."""

import base64
import json
import re
import time

import pytest

from support.schemas import ORDER, ORDERS, avro
from support.waiting import eventually, unique
from wadi_local import ROOT
from wadi_local.http_server import Request
from wadi_local.lambda_host import FunctionSpec

from .cloud import iam
from .cloud.resolved import ACCOUNT_ID
from .owner import DOMAIN, REGION

pytestmark = pytest.mark.shape("aws")
TARGET = f"arn:aws:lambda:{REGION}:{ACCOUNT_ID}:function:target"
RECORD = '{"n":1}'
WITH_A_TABLE = '{"config": {"wadi.lake": "copy"}}'


def used_on_a_roles_behalf(role: str, granted: set[str]) -> set[str]:
    """The table in docs/aws.md."""
    section = (ROOT / "docs/aws.md").read_text().partition("## Permissions")[2].partition("\n## ")[0]
    applies = {
        "Every role but `FrontRole`": role != "FrontRole",
        "`FrontExecutionRole`": role == "FrontExecutionRole",
        "Those that read objects": "s3:GetObject" in granted,
    }
    rows = re.findall(r"^\| (.+?) \| (`\w+:.+?) \|", section, re.M)
    return {action for roles, actions in rows if applies[roles] for action in re.findall("`(.+?)`", actions)}


def unused(owner) -> dict[str, set[tuple[str, str]]]:
    found = {}
    for stack in (owner.main, owner.world):
        for role in (resource.logical_id for resource in stack.of_kind("IAM::Role")):
            grants = iam.grants(stack.statements(role))
            exempt = used_on_a_roles_behalf(role, {action for action, _ in grants})
            found[role] = {grant for grant in grants - owner.account.used[role] if grant[0] not in exempt}
    return {role: grants for role, grants in found.items() if grants}


def lose_a_race_to_create(owner, topic: str) -> None:
    """The loser deletes the id that it had stored."""

    def let_a_rival_win(role: str, request: Request) -> None:
        if role == "HttpRole" and iam.need(request).action == "dynamodb:PutItem" and topic.encode() in request.body:
            owner.account.before_call = lambda *_: None
            owner.call("PUT", f"/topics/{topic}", "{}")

    owner.account.before_call = let_a_rival_win
    owner.call("PUT", f"/topics/{topic}", "{}")


def leave_a_trigger_half_started(owner, name: str, topic: str) -> None:
    """As a command that died does: upkeep finds its task, and nudges for a look at every partition."""
    owner.wadi("trigger", "create", name, "--topic", topic, "--function", TARGET, "--paused")
    tasks = []

    def keep_the_task(role: str | None, request: Request) -> None:
        is_put = role is None and iam.need(request).action == "dynamodb:PutItem"
        if is_put and f"/{name}/all".encode() in request.body:
            tasks.append(json.loads(request.body))

    owner.account.before_call = keep_the_task
    owner.wadi("trigger", "resume", name)
    owner.account.before_call = lambda *_: None
    item = {key: {"B": base64.b64decode(v["B"])} if "B" in v else v for key, v in tasks[0]["Item"].items()}
    (value,) = (value for value in item.values() if name.encode() in value.get("B", b""))
    # In protobuf the last value wins: this sets not_before_ms to 0.
    value["B"] += b"\x30\x00"
    owner.account.client("dynamodb").put_item(TableName=tasks[0]["TableName"], Item=item)


def use_the_lake(owner) -> None:
    """A record that no column holds is a dead letter, which is too long for the table and has a trigger."""
    owner.call("PUT", "/topics/orders.dlq", "{}")
    owner.wadi("trigger", "create", "letters", "--topic", "orders.dlq", "--function", TARGET)
    owner.call("PUT", "/topics/orders", WITH_A_TABLE)
    owner.call("POST", "/topics/orders?format=raw", avro(ORDERS, ORDER))
    owner.call("POST", "/topics/orders?format=raw", avro(ORDERS, ORDER | {"placed": 2**62, "note": "x" * 9000}))
    owner.wadi("tenant", "create", "guest")
    owner.wadi("user", "create", "ann", "--tenant", "guest", "--admin", "--password-stdin", stdin="secret")
    owner.call("PUT", "/topics/own", WITH_A_TABLE, login="guest/ann:secret")

    def let_another_engine_commit_first(role: str, request: Request) -> None:
        """Which leaves files to delete."""
        if request.headers.get("x-amz-target", "").endswith("UpdateTable") and b"wadi_guest" in request.body:
            owner.account.before_call, asked = lambda *_: None, json.loads(request.body)
            table = owner.account.glue.databases[asked["DatabaseName"]]["tables"]["own"]
            table["VersionId"] = str(int(table["VersionId"]) + 1)

    owner.account.before_call = let_another_engine_commit_first
    # One of them must wait for the timer.
    for _ in range(4):
        owner.call("POST", "/topics/own", RECORD, login="guest/ann:secret")
        time.sleep(0.5)
    eventually(lambda: owner.account.before_call is not let_another_engine_commit_first, "a commit")

    # The schedule repeats a nudge that is lost.
    lake_function = owner.account.functions[owner.main.resources["LakeFunction"].name]
    lake_function.invoke = lambda _: None
    owner.call("PUT", "/topics/forgotten", WITH_A_TABLE)
    owner.call("POST", "/topics/forgotten", RECORD)
    owner.run_schedule("UpkeepFunction")
    del lake_function.invoke


def bring_due_work_forward(owner) -> None:
    """A job's sort key begins with its time."""
    dynamodb, table = owner.account.client("dynamodb"), owner.main.resources["Table"].name
    for item in dynamodb.scan(TableName=table)["Items"]:
        if item["pk"]["S"] in ("_global/due", "_global/due-partitions"):
            time, _, job = item["sk"]["S"].partition("/")
            dynamodb.delete_item(TableName=table, Key={"pk": item["pk"], "sk": item["sk"]})
            dynamodb.put_item(TableName=table, Item=item | {"sk": {"S": f"{'0' * len(time)}/{job}"}})


@pytest.mark.timeout(400)
def test_every_grant_is_used_and_every_call_is_granted(owner, acme):
    account, schemas = owner.account, unique("schemas")
    account.client("s3").create_bucket(Bucket=schemas)
    account.client("s3").put_object(Bucket=schemas, Key="files/events.json", Body=b'{"type": "object"}')
    account.client("s3").put_object(Bucket=schemas, Key="files/orders.avsc", Body=ORDERS.encode())
    account.variables |= {"WADI_UPKEEP_SETTLE_MS": "2000", "WADI_DEFAULT_PARTITIONS": "2"}
    options = (f"SchemaRegistry=s3://{schemas}/files", f"AllowedFunctions={TARGET}", "Lake=iceberg")
    options += ("LakeIntervalSeconds=2",)
    owner.deploy("--domain", DOMAIN, *acme, *(f"--set={option}" for option in options))

    account.host(FunctionSpec("target", ["false"], account.environment(), owner.folder, 10, 0, 4))
    owner.let_the_front_sleep()

    owner.write("events", RECORD)
    assert owner.read("events") == [RECORD]
    # So each writer nudges the lake function too.
    for topic in ("dead", "from-kafka", "from-http"):
        owner.call("PUT", f"/topics/{topic}", WITH_A_TABLE)
    owner.call("POST", "/topics/events", json.dumps({"too long for the table": "x" * 9000}))
    owner.call("GET", "/topics/events/records")
    lose_a_race_to_create(owner, "contested")
    over_kafka = ("--client-config", owner.files / "wadi.properties")
    owner.wadi("topic", "delete", "contested", *over_kafka)
    owner.wadi("group", "reset", "brief", "--topic", "events", "--to-latest", *over_kafka)
    owner.wadi("group", "delete", "brief", *over_kafka)

    # Each writer nudges the trigger function, which nudges itself for dead letters that have a trigger too.
    for topic, dead_letters in (("dead", "deader"), ("from-kafka", "dead"), ("from-http", "dead")):
        failing = ("--function", TARGET, "--attempts", "1", "--dead-letter-topic", dead_letters)
        owner.wadi("trigger", "create", topic, "--topic", topic, *failing)
    owner.write("from-kafka", RECORD)
    owner.call("POST", "/topics/from-http", RECORD)

    use_the_lake(owner)
    owner.wadi("tenant", "create", "leaver")
    owner.wadi("tenant", "delete", "leaver")
    # A group's offsets of more than 16 partitions are read as a batch.
    owner.call("PUT", "/topics/wide", '{"partitions": 17}')
    leave_a_trigger_half_started(owner, "late", "wide")

    deadline = time.monotonic() + 60
    while unused(owner) and time.monotonic() < deadline:
        time.sleep(2)
        bring_due_work_forward(owner)
        owner.run_schedule("UpkeepFunction")
    assert unused(owner) == {}
