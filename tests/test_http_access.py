"""Who may do what over HTTP: users, tokens, web pages and limits."""

import json
import time

import pytest
from confluent_kafka.admin import AclOperation, ResourceType

from support.acls import allowance
from support.admin import admin_client, answers
from support.browser import SITE, run_page
from support.tenants import new_tenant, new_user, try_wadi, wadi
from support.waiting import eventually, unique
from support.web import API, JSON, Web, new_token
from wadi_local.function_url import event_of, response_of
from wadi_local.http_server import Request

COMMIT = {"offsets": [{"partition": 0, "offset": 0}]}


def statuses(web: Web, topic: str, group: str = "g") -> dict[str, int]:
    """Of every operation that concerns a topic."""
    found = {}
    for template, operations in API["paths"].items():
        for method in operations.keys() - {"parameters"} if "{topic}" in template else ():
            name = operations[method]["operationId"]
            body = {"publish": [1], "commit": COMMIT, "putTopic": {"config": {"retention.ms": -1}}}.get(name)
            found[name] = web.call(method.upper(), template.format(topic=topic, group=group), body).status
    return found


def allowed(web: Web, topic: str, group: str = "g") -> set[str]:
    found = statuses(web, topic, group)
    assert set(found.values()) <= {200, 403}, found
    return {name for name, status in found.items() if status == 200}


def test_every_route_needs_a_credential_and_an_acl(secured, issuer):
    owner = new_user(secured)
    user, topic = new_user(secured, owner.tenant, admin=False), Web(secured, owner).create_topic()
    web, admin = Web(secured, user), admin_client(secured, owner)
    for stranger in (Web(secured), Web(secured, user._replace(password="wrong")), Web(secured, "wadi_a.b.c")):
        assert set(statuses(stranger, topic).values()) == {stranger.get("/topics").status} == {401}
    assert allowed(web, topic) == allowed(web, "absent") == set()
    assert web.get("/topics").json == Web(secured, new_user(secured)).get("/topics").json == {"topics": []}

    expected = set()
    for operation, resource, gained in [
        (AclOperation.WRITE, ResourceType.TOPIC, {"publish", "describeTopic"}),
        (AclOperation.READ, ResourceType.TOPIC, {"read"}),
        (AclOperation.READ, ResourceType.GROUP, {"readAsGroup", "getOffsets", "commit"}),
        (AclOperation.ALTER_CONFIGS, ResourceType.TOPIC, {"putTopic"}),
    ]:
        prefix = "g" if resource == ResourceType.GROUP else "t"
        answers(admin.create_acls([allowance(user, operation, resource, prefix)]))
        expected |= gained
        assert allowed(web, topic) == expected
    assert allowed(Web(secured, issuer.token(user)), topic) == expected
    assert web.post("t-new", [1]).status == 404
    assert Web(secured, owner).post("t-new", [1]).status == 200


def test_a_token_can_do_what_it_names_and_no_more(secured):
    owner = new_user(secured)
    admin, tenant = Web(secured, owner), ("--tenant", owner.tenant)
    topic, other = admin.create_topic(), admin.create_topic()
    token = new_token(secured, topic, "--write", *tenant, name="site")
    writer, reader = Web(secured, token), Web(secured, new_token(secured, "t-*", "--read", "--group", "g", *tenant))

    assert (allowed(writer, topic), allowed(writer, other)) == ({"publish"}, set())
    assert {writer.get(path).status for path in ("/topics", "/subjects", "/schemas", "/schemas/ids/1")} == {403}
    assert writer.get("/openapi.json").status == 200
    assert allowed(reader, other) == {"describeTopic", "read", "readAsGroup", "getOffsets", "commit"}
    assert allowed(reader, other, "another") == {"describeTopic", "read"}
    creator = Web(secured, new_token(secured, "*", "--write", *tenant))
    assert (creator.post("new", [1]).status, creator.call("PUT", "/topics/new").status) == (404, 403)
    assert Web(secured).post(topic, b"beacon", "text/plain", token=token).places == [(0, 1)]
    assert Web(secured).read(topic, token=token).status == 401

    listing = wadi(secured, "token", "list", "--json", *tenant)
    (site,) = (it for it in json.loads(listing) if it["name"] == "site")
    assert (site["topics"], site["read"], site["write"], site["requests_per_minute"]) == ([topic], False, True, 600)
    assert token.rpartition(".")[2] not in listing
    assert "already" in try_wadi(secured, "token", "create", "site", "--topic", topic, "--write", *tenant).stderr


@pytest.mark.shape("embedded", "aws")
def test_a_revoked_token_is_refused_and_no_log_or_item_ever_holds_a_secret(start_broker, log):
    broker = start_broker(authentication=True, log_level="trace")
    user = new_user(broker)
    topic, tenant = Web(broker, user).create_topic(), ("--tenant", user.tenant)
    token = new_token(broker, topic, "--write", *tenant, name="site")
    assert Web(broker).post(topic, [1], token=token).status == 200
    assert Web(broker).post("other", [1], token=token).status == 403
    if broker.shape == "aws":
        stored = repr(broker.client("dynamodb").scan(TableName=broker.name)["Items"])
    else:
        stored = repr(broker.engine.contents())
    assert "site" in stored

    wadi(broker, "token", "revoke", "site", *tenant)
    broker.restart()

    assert Web(broker).post(topic, [1], token=token).status == 401
    logged = eventually(lambda: "login_refused" in (text := "\n".join(log.__self__)) and text, "the audit event")
    assert "token:site" in logged and "denied" in logged
    assert not [secret for secret in (token.rpartition(".")[2], user.password) if secret in logged + stored]


def test_a_tokens_rate_and_a_tenants_quotas_hold_across_processes(secured):
    owner = new_user(secured)
    topic = Web(secured, owner).create_topic()
    web = Web(secured, new_token(secured, topic, "--write", "--requests-per-minute", "5", "--tenant", owner.tenant))
    started = time.monotonic()
    answers = [web.post(topic, [n]) for n in range(20)]
    admitted = sum(answer.status == 200 for answer in answers)

    assert 5 <= admitted <= 5 + (time.monotonic() - started) / 12
    assert Web(secured, owner).count(topic) == admitted
    assert all(1 <= int(it.headers["retry-after"]) <= 12 and it.status == 429 for it in answers if it.status != 200)

    slow = Web(secured, new_user(secured, new_tenant(secured, bytes_in_per_second=100, bytes_out_per_second=100)))
    assert [slow.post("t", b"x" * 100_000).status for _ in range(2)] == [200, 429]
    eventually(lambda: slow.read("t").status == 429, "reading to be throttled")


@pytest.mark.parametrize(
    ("count", "query"), [(50, {"key": "k" * 3000}), (50, {"header": "h:" + "v" * 3000}), (1000, {})]
)
def test_a_small_body_counts_for_all_that_it_stores(secured, count, query):
    owner = new_user(secured)
    topic = Web(secured, owner).create_topic()
    web = Web(secured, new_token(secured, topic, "--write", "--requests-per-minute", "5", "--tenant", owner.tenant))

    assert [web.post(topic, [1] * count, **query).status, web.post(topic, [1]).status] == [200, 429]


@pytest.mark.shape("aws")
def test_the_deployed_function_requires_a_credential_even_without_authentication(start_broker):
    broker = start_broker()
    topic = Web(broker).create_topic()
    token = new_token(broker, topic, "--write")

    def status(query: str = "", **where: str) -> int:
        event = event_of(Request("POST", f"/topics/{topic}?{query}", {}, b"x"), **where)
        return response_of(broker.deployment.http_function.invoke(json.dumps(event).encode())).status

    deployed = {"source_ip": "192.0.2.7", "domain": "id.lambda-url.us-east-1.on.aws"}
    assert [status(**deployed), status(source_ip="192.0.2.7"), status(domain=deployed["domain"])] == [401] * 3
    assert status(f'token={token}&key="<é>"', **deployed) == 200
    assert Web(broker).read(topic).json["records"][0]["key"] == '"<é>"'


def test_a_list_of_origins_shuts_other_pages_out(start_broker):
    web, topic = Web(start_broker(http_cors_origins="https://*.example.com")), unique()
    listed, other = {"origin": "https://www.example.com"}, {"origin": "http://localhost:3000"}
    preflight = {"access-control-request-method": "POST", "access-control-request-headers": "idempotency-key"}

    asked = web.call("OPTIONS", f"/topics/{topic}", None, listed | preflight).headers
    assert (asked["access-control-allow-origin"], asked["access-control-allow-headers"]) == (
        listed["origin"],
        "idempotency-key",
    )
    assert "access-control-allow-origin" not in web.call("OPTIONS", f"/topics/{topic}", None, other | preflight).headers
    assert web.post(topic, b"x", "text/plain", other).json["error"] == "ORIGIN_NOT_ALLOWED"
    assert web.post(topic, b"{", "application/json", listed).headers["access-control-allow-origin"] == listed["origin"]
    assert web.post(topic, b"x", "text/plain", listed).places == [(0, 0)]


def test_a_real_browser_posts_from_a_page_and_cannot_read(start_broker, log):
    broker = start_broker()
    web = Web(broker)
    topic = web.create_topic()
    token = new_token(broker, topic, "--write")
    script = f"""
        const topic = "{broker.http_url}/topics/{topic}", url = topic + "?token={token}";
        const headers = {{"Authorization": "Bearer {token}", "Content-Type": "{JSON}", "Idempotency-Key": "1"}};
        const post = async () => (await fetch(topic, {{method: "POST", headers, body: '{{"by":"fetch"}}'}})).json();
        const outcome = [await post(), await post(), (await fetch(topic + "/records", {{headers}})).status];
        await fetch(topic, {{method: "POST", mode: "no-cors", body: "without a token"}});
        navigator.sendBeacon(url, new Blob(['[{{"by":"blob"}}]'], {{type: "application/json"}}));
        navigator.sendBeacon(url + "&format=json", JSON.stringify([{{by: "array"}}]));
        addEventListener("pagehide", () => navigator.sendBeacon(url, JSON.stringify({{by: location.hostname}})));
        return outcome;
    """

    outcome = run_page(script, log, until=lambda: eventually(lambda: web.count(topic) >= 4, "the beacons"))

    receipt = {"count": 1, "offsets": [{"partition": 0, "offset": 0}]}
    assert outcome == [receipt, receipt, 403]
    assert sorted(value["by"] for value in web.read(topic).values) == ["array", "blob", "fetch", SITE]
