"""`/iceberg`: the engine's catalog, as Iceberg's clients and its REST specification expect it."""

import pytest

from support.acls import allow_everything
from support.lake import NAMESPACE, numbered, numbers
from support.librdkafka import produce
from support.tenants import new_user
from support.waiting import eventually
from support.web import Web, new_token

V1 = "/iceberg/v1"
TABLES = f"{V1}/namespaces/{NAMESPACE}/tables"


def refusal(answer) -> tuple[int, str]:
    error = answer.json["error"]
    assert answer.json.keys() == {"error"} and error["code"] == answer.status and error["message"]
    return answer.status, error["type"]


def test_pyiceberg_finds_a_table_and_can_not_change_it(lake_of):
    from pyiceberg.exceptions import NoSuchNamespaceError, NoSuchTableError

    lake = lake_of("iceberg")
    topic, without, catalog = lake.create_topic(), lake.create_topic("off"), lake.catalog()
    for each in (without, topic):
        produce(lake.broker.address, each, numbered(2))
    lake.wait_for(topic, 2)

    assert catalog.list_namespaces() == [(NAMESPACE,)] and catalog.list_namespaces(NAMESPACE) == []
    assert catalog.namespace_exists(NAMESPACE) and not catalog.namespace_exists("other")
    assert catalog.load_namespace_properties(NAMESPACE) == {}
    assert {(NAMESPACE, topic), (NAMESPACE, without)} & set(catalog.list_tables(NAMESPACE)) == {(NAMESPACE, topic)}
    assert catalog.table_exists((NAMESPACE, topic)) and not catalog.table_exists((NAMESPACE, without))
    table = catalog.load_table((NAMESPACE, topic))
    assert table.format_version == 2 and table.metadata_location.startswith(f"{lake.url}/{NAMESPACE}/{topic}/")
    with pytest.raises(NoSuchNamespaceError):
        catalog.list_tables("other")
    with pytest.raises(NoSuchTableError, match=r"wadi\.lake"):
        catalog.load_table((NAMESPACE, without))
    with pytest.raises(NotImplementedError):
        catalog.drop_table((NAMESPACE, topic))


def test_every_error_has_the_specifications_body(lake_of):
    web = Web(lake_of("iceberg").broker)

    for method, path in [("POST", TABLES), ("POST", f"{TABLES}/t"), ("DELETE", f"{TABLES}/t"), ("PUT", "/iceberg")]:
        answer = web.call(method, path, {})
        assert refusal(answer) == (403, "ForbiddenException") and "read-only" in answer.json["error"]["message"]
    for name in ("missing", "..%2F..%2Fcluster", "%00%ff%0a", "x" * 3000):
        assert refusal(web.get(f"{TABLES}/{name}")) == (404, "NoSuchTableException")
        assert refusal(web.get(f"{V1}/namespaces/{name}")) == (404, "NoSuchNamespaceException")
    assert refusal(web.get(f"{V1}/namespaces", parent="other")) == (404, "NoSuchNamespaceException")
    assert refusal(web.get(f"{V1}/namespaces/{NAMESPACE}/views")) == (404, "NotFoundException")
    assert web.call("HEAD", f"{V1}/namespaces/{NAMESPACE}").status == 204
    from_a_page = {"authorization": "Bearer None", "origin": "https://page.example"}
    assert refusal(web.call("GET", TABLES, headers=from_a_page)) == (401, "NotAuthorizedException")
    assert web.get(f"{V1}/namespaces", pageToken="", pageSize=5).json == {"namespaces": [[NAMESPACE]]}


@pytest.mark.shape("embedded")
def test_a_broker_without_the_catalog_says_what_it_lacks(broker, lake_of):
    for each in (broker, lake_of("delta").broker, lake_of("rest").broker):
        answer = Web(each).get(f"{V1}/config")

        assert answer.status == 404 and "--data-lake" in answer.json["error"]["message"]


@pytest.mark.long("aws")
def test_each_tenant_has_its_own_namespace_behind_its_logins_and_acls(start_lake):
    lake = start_lake(authentication=True)
    broker, admins, namespaces = lake.broker, [], []
    for count in (1, 2):
        admins.append(admin := new_user(broker))
        for topic in ("sales", "wages"):
            assert Web(broker, admin).call("PUT", f"/topics/{topic}", {"config": {"wadi.lake": "copy"}}).status == 201
            produce(broker.address, topic, numbered(count), **admin.librdkafka())
        catalog = lake.catalog(admin)
        ((namespace,),) = catalog.list_namespaces()
        namespaces.append(namespace)
        eventually(lambda at=catalog, name=namespace: len(at.list_tables(name)) == 2, "both tables")
        scan = lambda at=catalog, name=namespace: at.load_table((name, "sales")).scan().to_arrow().to_pylist()  # noqa: E731
        assert numbers(eventually(scan, "the rows", pause=0.25)) == list(range(count))
    (admin, stranger), tables = admins, f"{V1}/namespaces/{namespaces[0]}/tables"

    assert len({NAMESPACE, *namespaces}) == 3
    assert refusal(Web(broker, stranger).get(tables)) == (404, "NoSuchNamespaceException")
    assert refusal(Web(broker, stranger).get(f"{tables}/sales")) == (404, "NoSuchTableException")
    for nobody in (None, "None", admin._replace(password="wrong")):
        assert refusal(Web(broker, nobody).get(f"{V1}/config")) == (401, "NotAuthorizedException")

    writer = new_token(broker, "sales", "--write", "--tenant", admin.tenant)
    assert refusal(Web(broker, writer).get(tables)) == (403, "ForbiddenException")
    reader = new_token(broker, "sales", "--read", "--tenant", admin.tenant)
    assert lake.catalog(reader).list_tables(namespaces[0]) == [(namespaces[0], "sales")]
    assert lake.catalog(reader).load_table((namespaces[0], "sales")).scan().count() == 1
    for name in ("wages", "missing"):
        assert refusal(Web(broker, reader).get(f"{tables}/{name}")) == (403, "ForbiddenException")

    user = new_user(broker, admin.tenant, admin=False)
    assert lake.catalog(user).list_tables(namespaces[0]) == []
    assert Web(broker, user).call("HEAD", f"{tables}/sales").status == 403
    allow_everything(broker, admin, user)
    assert Web(broker, user).call("HEAD", f"{tables}/sales").status == 204
