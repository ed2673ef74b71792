"""What the templates declare, for each choice of parameters."""

import itertools
import json
import re
import subprocess

import pytest

from wadi_deploy import templates
from wadi_local import ROOT, SetupError, install
from wadi_local.process import clean_environment

from .cloud.resolved import Resolved

TEMPLATE = templates.load(templates.MAIN)
IMAGE = {"FrontImage": "000000000000.dkr.ecr.eu-west-1.amazonaws.com/wadi:1"}
NETWORK = {"VpcId": "vpc-0123abcd", "SubnetIds": "subnet-0123abcd,subnet-4567abcd", "AllowedCidr": "10.0.0.0/16"}
NAME = {"BrokerName": "b1.wadi.example.test", "HostedZoneId": "Z1", "CertificateBucket": "certificates"}
PUBLIC = IMAGE | NAME | {"PublicCidr": "0.0.0.0/0", "Authentication": "true", "Certificate": "acme"}
OPTIONS = {
    "Http": "true",
    "SchemaRegistry": "s3://schemas/a/b",
    "AllowedFunctions": "arn:aws:lambda:eu-west-1:000000000000:function:a*",
    "MaxConcurrency": "5",
    "TableName": "restored",
    "OtlpEndpoint": "https://traces.example.test",
    "MetricsCidr": "10.0.0.0/24",
    "UpkeepIntervalMinutes": "2",
    "Lake": "iceberg",
}
MODES = {
    "none": {"FrontMode": "none"},
    "none-with-a-lake": {"FrontMode": "none", "Http": "true", "Lake": "iceberg", "IcebergCatalog": "engine"},
    "always-on": IMAGE | NETWORK,
    "always-on-public": PUBLIC | {"Certificate": "own"},
    "on-demand": PUBLIC | {"FrontMode": "on-demand"},
    "on-demand-with-everything": PUBLIC | NETWORK | OPTIONS | {"FrontMode": "on-demand"},
}
BILLED_ONLY_BY_USE = {"DynamoDB::Table", "S3::Bucket", "Serverless::Function", "Logs::LogGroup"}
BILLED_ONLY_BY_USE |= {"Glue::Database", "Athena::WorkGroup"}
FREE = ("IAM::", "S3::BucketPolicy", "ECS::Cluster", "ECS::TaskDefinition", "EC2::VPCGatewayAttachment")
FREE_NETWORK = {
    "VPC",
    "InternetGateway",
    "RouteTable",
    "Route",
    "Subnet",
    "SubnetRouteTableAssociation",
    "SecurityGroup",
}


def groups_of_a_task(stack: Resolved) -> list[str]:
    return stack.resources["FrontService"].properties["NetworkConfiguration"]["AwsvpcConfiguration"]["SecurityGroups"]


def kafka_sources(stack: Resolved, started_in: Resolved | None = None) -> set[str]:
    """Who may reach a task of this stack, or one that is left from before its update."""
    groups = [
        each for each in stack.of_kind("EC2::SecurityGroup") if each.name in groups_of_a_task(started_in or stack)
    ]
    rules = [rule for group in groups for rule in group.properties["SecurityGroupIngress"]]
    return {rule["CidrIp"] for rule in rules if rule["IpProtocol"] == "tcp"}


def front_variables(stack: Resolved) -> dict[str, str]:
    (container,) = stack.resources["FrontTask"].properties["ContainerDefinitions"]
    return {variable["Name"]: variable["Value"] for variable in container["Environment"]}


@pytest.mark.long
@pytest.mark.timeout(600)
def test_cfn_lint_passes_in_every_mode_as_written_and_as_sam_expands_it(tmp_path):
    """cfn-lint reads a parameter's default, so each mode's values are made the defaults."""
    tools = install.python_environment("python-lint", ROOT / ".ci/requirements.txt")
    env, written = clean_environment() | {"AWS_DEFAULT_REGION": "us-east-1", "SAM_CLI_TELEMETRY": "0"}, []
    for mode, parameters in MODES.items():
        template = templates.load(templates.MAIN)
        for name, value in parameters.items():
            template["Parameters"][name]["Default"] = value
        written.append(tmp_path / f"{mode}.json")
        written[-1].write_text(json.dumps(template, indent=1))
    (expanded := tmp_path / "expanded").mkdir()

    subprocess.run([tools / "python", ".ci/expand_template.py", expanded, *written], cwd=ROOT, env=env, check=True)

    assert len(list(expanded.iterdir())) == len(MODES)
    subprocess.run([tools / "cfn-lint", *written, *expanded.iterdir()], env=env, check=True)


def test_the_first_releases_parameters_still_give_a_private_front_that_always_runs():
    stack = Resolved(TEMPLATE, IMAGE | NETWORK | {"Authentication": "false"})

    assert kafka_sources(stack) == {"10.0.0.0/16"}
    assert "WADI_SLEEP_AFTER_MINUTES" not in front_variables(stack)
    assert stack.outputs.keys() >= {"StorageEngine", "BrokerFunction", "FrontCluster", "FrontService"}
    assert not {"Vpc", "HttpFunction", "LakeFunction", "LakeBucket"} & stack.resources.keys()


def test_no_parameters_open_a_port_to_the_world_without_tls_and_logins():
    choices = {
        "FrontMode": ["on-demand", "always-on"],
        "AllowedCidr": ["", "10.0.0.0/8", "10.0.0.0/0", "0.0.0.0/0"],
        "MetricsCidr": ["", "0.0.0.0/0"],
        "PublicCidr": ["", "0.0.0.0/0", "198.51.100.7/32"],
        "Authentication": ["true", "false"],
        "Certificate": ["none", "acme", "own"],
        "BrokerName": ["", NAME["BrokerName"]],
    }
    public = 0
    for values in itertools.product(*choices.values()):
        try:
            stack = Resolved(TEMPLATE, IMAGE | NETWORK | NAME | dict(zip(choices, values, strict=True)))
        except SetupError:
            continue
        if kafka_sources(stack) != {"10.0.0.0/8"}:
            public += 1
            variables = front_variables(stack)
            assert variables["WADI_AUTHENTICATION"] == "true" and variables["WADI_CERTIFICATE_FUNCTION"], values
            assert "WADI_METRICS_LISTENER_URL" not in variables
    assert public == 16


def test_going_public_does_not_open_the_port_of_the_plaintext_front_that_still_runs():
    private, public = Resolved(TEMPLATE, IMAGE | NETWORK), Resolved(TEMPLATE, NETWORK | PUBLIC)

    assert kafka_sources(public) == {"10.0.0.0/16", "0.0.0.0/0"}
    assert kafka_sources(public, started_in=private) == {"10.0.0.0/16"}
    assert all(group.properties["SecurityGroupEgress"] for group in public.of_kind("EC2::SecurityGroup"))


def test_all_that_takes_the_name_off_a_front_is_deleted_after_it():
    def needs(name: str) -> set[str]:
        words = set(re.findall(r"\w+", json.dumps(TEMPLATE["Resources"][name])))
        direct = words & (TEMPLATE["Resources"].keys() - {name})
        return direct.union(*(needs(other) for other in direct if other not in ("Table", "Bucket")))

    assert needs("FrontService") >= {"GatewayAttachment", "InternetRoute", "SubnetARoutes", "SubnetBRoutes", "WakeRole"}
    # SAM makes it of the event, and it needs the event's rule.
    assert TEMPLATE["Resources"]["FrontService"]["DependsOn"] == "WakeFunctionTaskStoppingPermission"


@pytest.mark.parametrize("mode", MODES)
def test_only_the_front_can_be_billed_while_idle(mode):
    stack = Resolved(TEMPLATE, MODES[mode])
    kinds = {resource.kind for resource in stack.resources.values()} - BILLED_ONLY_BY_USE

    standing = {kind for kind in kinds if not kind.startswith(FREE) and kind.removeprefix("EC2::") not in FREE_NETWORK}

    assert standing == (set() if mode.startswith("none") else {"ECS::Service"})
    assert all(group.properties["RetentionInDays"] == "14" for group in stack.of_kind("Logs::LogGroup"))
    for function in stack.of_kind("Serverless::Function"):
        assert "LogGroup" in function.properties["LoggingConfig"]
        assert "ReservedConcurrentExecutions" not in function.properties or "MaxConcurrency" in MODES[mode]


@pytest.mark.parametrize(
    ("parameters", "minutes"),
    [
        ({}, 60),
        ({"Lake": "delta"}, 5),
        ({"AllowedUrls": "https://a.test/*"}, 5),
        ({"UpkeepIntervalMinutes": "2"}, 2),
        (MODES["on-demand"], 5),
    ],
)
def test_upkeep_is_slow_only_where_nothing_waits_for_it(parameters, minutes):
    upkeep = Resolved(TEMPLATE, {"FrontMode": "none"} | parameters).resources["UpkeepFunction"]

    assert upkeep.properties["Events"]["Schedule"]["Properties"]["Schedule"] == f"rate({minutes} minutes)"


@pytest.mark.parametrize("name", ["Bucket", "LakeBucket"])
@pytest.mark.parametrize("days", TEMPLATE["Parameters"]["RecoveryDays"]["AllowedValues"])
def test_data_is_private_outlives_the_stack_and_is_kept_for_a_restore(days, name):
    stack = Resolved(TEMPLATE, {"FrontMode": "none", "RecoveryDays": days, "Lake": "iceberg"})
    table, bucket = (stack.resources[each].properties for each in ("Table", name))
    (rule,) = bucket["LifecycleConfiguration"]["Rules"]

    assert table["PointInTimeRecoverySpecification"] == {
        "PointInTimeRecoveryEnabled": True,
        "RecoveryPeriodInDays": days,
    }
    assert bucket["VersioningConfiguration"] == {"Status": "Enabled"}
    assert rule["NoncurrentVersionExpiration"]["NoncurrentDays"] > int(days) and "ExpirationInDays" not in rule
    assert list(bucket["PublicAccessBlockConfiguration"].values()) == [True] * 4 and bucket["BucketEncryption"]
    for declared in (TEMPLATE["Resources"][each] for each in ("Table", name, "LakeDatabase")):
        assert declared["DeletionPolicy"].startswith("Retain") and declared["UpdateReplacePolicy"] == "Retain"


def test_a_restored_table_replaces_the_stacks_own_everywhere():
    stack = Resolved(TEMPLATE, MODES["on-demand-with-everything"])
    functions = [stack.variables(function) for function in stack.of_kind("Serverless::Function")]
    policies = [stack.statements(role.logical_id) for role in stack.of_kind("IAM::Role")]

    everything = json.dumps([functions, policies, stack.outputs])

    assert "table/restored" in everything and stack.resources["Table"].name not in everything


def test_only_the_lake_function_may_change_a_table_or_knows_the_catalogs_secret():
    catalog = {"IcebergCatalog": "https://catalog.example.test/api", "IcebergCatalogOptions": "token=hidden"}
    stack = Resolved(TEMPLATE, MODES["on-demand-with-everything"] | catalog)
    bucket = stack.resources["LakeBucket"].name

    roles = [role.logical_id for role in stack.of_kind("IAM::Role")]
    functions = {each.logical_id: stack.variables(each) for each in stack.of_kind("Serverless::Function")}

    assert [role for role in roles if bucket in json.dumps(stack.statements(role))] == ["LakeRole"]
    assert [name for name, variables in functions.items() if "hidden" in json.dumps(variables)] == ["LakeFunction"]
    assert functions["LakeFunction"]["WADI_ICEBERG_CATALOG"] == "https://catalog.example.test/api?token=hidden"
    assert functions["BrokerFunction"]["WADI_LAKE_FUNCTION"] == stack.resources["LakeFunction"].name


@pytest.mark.parametrize(
    "parameters",
    [
        {"LakeIntervalSeconds": "5"},
        {"IcebergNamespace": "sales"},
        {"Lake": "delta", "IcebergCatalog": "engine", "Http": "true"},
        {"Lake": "iceberg", "IcebergCatalog": "engine"},
        {"Lake": "iceberg", "IcebergCatalogOptions": "token=a"},
        {"Lake": "iceberg", "IcebergCatalog": "https://catalog.example.test?token=a"},
    ],
)
def test_a_lake_parameter_that_would_have_no_effect_or_show_a_secret_is_refused(parameters):
    with pytest.raises(SetupError, match=r"LakeInterval|Iceberg"):
        Resolved(TEMPLATE, {"FrontMode": "none"} | parameters)
