"""A stack with a lake and no front: docs/analytics.md's half for AWS, as far as the mock account goes."""

import pytest

from support.lake import numbers
from support.waiting import eventually
from wadi_local.stand_ins import ACCESS_KEY, SECRET_KEY

from .owner import REGION

pytestmark = pytest.mark.shape("aws")


def post_to_a_table(owner) -> None:
    owner.call("PUT", "/topics/clicks", '{"config": {"wadi.lake": "copy"}}')
    owner.call("POST", "/topics/clicks", "[1, 2]")


def test_posted_events_are_a_table_in_glue_and_the_script_keeps_the_lake(owner, stand_ins):
    from pyiceberg.catalog.glue import GlueCatalog

    printed = owner.deploy("--set", "Lake=iceberg")
    keys = {"client.access-key-id": ACCESS_KEY, "client.secret-access-key": SECRET_KEY, "client.region": "us-east-1"}
    catalog = GlueCatalog("glue", owner.account.client("glue"), **keys, **{"s3.endpoint": stand_ins.s3_url})

    post_to_a_table(owner)

    def rows() -> list[dict]:
        return catalog.table_exists("wadi.clicks") and catalog.load_table("wadi.clicks").scan().to_arrow().to_pylist()

    assert numbers(eventually(rows, "the table", pause=0.25)) == [1, 2]
    lake = owner.main.outputs["DataLake"]
    assert owner.main.parameters["FrontMode"] == "none" and f"the workgroup {owner.stack}" in printed
    assert f"AWS_REGION={REGION}" in printed and f"WADI_DATA_LAKE={lake}" in printed
    for change in ("Lake=none", "Lake=delta", "IcebergCatalog=engine", "IcebergNamespace=other"):
        refused = owner.attempt(*owner.script("--set", change))
        assert refused.returncode == 1 and f"{change.partition('=')[0]} must stay" in refused.stderr
    assert lake in owner.deploy("--remove") and numbers(rows()) == [1, 2]


@pytest.mark.long
def test_a_stack_gains_a_lake_whose_catalog_its_http_function_serves(owner):
    owner.deploy()
    owner.deploy("--set", "Lake=iceberg", "--set", "IcebergCatalog=engine")
    tables = "/iceberg/v1/namespaces/wadi/tables"

    post_to_a_table(owner)

    eventually(lambda: owner.call("GET", tables)["identifiers"], "the table")
    eventually(lambda: owner.call("GET", f"{tables}/clicks")["metadata"].get("snapshots"), "its first commit")
    assert "LakeDatabase" not in owner.main.resources
