"""What CloudFormation makes of a template and its parameters."""

import re
from dataclasses import dataclass

from wadi_deploy import templates

ACCOUNT_ID = "000000000000"
STACK_UUID = "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0"
NO_VALUE = object()


@dataclass(frozen=True)
class Resource:
    logical_id: str
    kind: str
    """The type, without `AWS::`."""
    name: str
    properties: dict


class Resolved:
    """Like CloudFormation, it refuses a reference to a resource whose condition is false."""

    def __init__(self, template: dict, parameters: dict, stack: str = "wadi", region: str = "eu-west-1") -> None:
        assert set(parameters) <= set(template.get("Parameters", {}))
        templates.check(template, parameters)
        self.parameters = templates.defaults(template) | parameters
        self.region, self._template, self._stack = region, template, stack
        self._declared = {name: each for name, each in template["Resources"].items() if self._applies(each)}
        self.resources = {
            name: Resource(name, each["Type"][5:], self._name(name), self._value(each.get("Properties", {})))
            for name, each in self._declared.items()
        }
        outputs = template.get("Outputs", {})
        self.outputs = {name: self._value(each["Value"]) for name, each in outputs.items() if self._applies(each)}

    def of_kind(self, kind: str) -> list[Resource]:
        return [resource for resource in self.resources.values() if resource.kind == kind]

    def statements(self, role_id: str) -> list[dict]:
        """All that a role's own and managed policies allow."""
        role = self.resources[role_id]
        policies = role.properties.get("Policies", []) + [
            policy.properties
            for policy in self.of_kind("IAM::ManagedPolicy")
            if policy.name in role.properties.get("ManagedPolicyArns", [])
            or role.name in policy.properties.get("Roles", [])
        ]
        return [statement for policy in policies for statement in policy["PolicyDocument"]["Statement"]]

    def variables(self, function: Resource) -> dict[str, str]:
        shared = self._value(self._template.get("Globals", {}).get("Function", {}).get("Environment", {}))
        return shared.get("Variables", {}) | function.properties.get("Environment", {}).get("Variables", {})

    def _applies(self, entry: dict) -> bool:
        return "Condition" not in entry or self._value({"Condition": entry["Condition"]})

    def _name(self, logical_id: str) -> str:
        declared = self._declared[logical_id]
        name = f"{self._stack}-{logical_id}"
        match declared["Type"][5:]:
            case "Route53::HostedZone":
                return "ZBROKER"
            case "S3::Bucket" | "ECR::Repository":
                return name.lower()
            case "Glue::Database":
                return self._value(declared["Properties"]["DatabaseInput"]["Name"])
            case "Serverless::Function":
                return self._value(declared["Properties"].get("FunctionName", name))
            case "ECS::Service":
                return self._value(declared["Properties"]).get("ServiceName", name)
        return name

    def _attribute(self, logical_id: str, attribute: str):
        if attribute == "FunctionUrl":
            assert "FunctionUrlConfig" in self._declared[logical_id.removesuffix("Url")]["Properties"]
            return "https://function-url.test/"
        name, place = self._name(logical_id), f"{self.region}:{ACCOUNT_ID}"
        return {
            ("S3::Bucket", "Arn"): f"arn:aws:s3:::{name}",
            ("IAM::Role", "Arn"): logical_id,
            ("Logs::LogGroup", "Arn"): f"arn:aws:logs:{place}:log-group:{name}:*",
            ("Serverless::Function", "Arn"): f"arn:aws:lambda:{place}:function:{name}",
            ("ECS::Cluster", "Arn"): f"arn:aws:ecs:{place}:cluster/{name}",
            ("ECS::Service", "Name"): name,
            ("ECR::Repository", "RepositoryUri"): f"registry.test/{name}",
            ("Route53::HostedZone", "NameServers"): ["ns1.test", "ns2.test"],
        }[self._declared[logical_id]["Type"][5:], attribute]

    def _reference(self, name: str):
        if name in self.parameters:
            is_list = self._template["Parameters"][name]["Type"] == "CommaDelimitedList"
            return self.parameters[name].split(",") if is_list else self.parameters[name]
        if name.startswith("AWS::"):
            known = {"Partition": "aws", "Region": self.region, "AccountId": ACCOUNT_ID, "StackName": self._stack}
            known["StackId"] = f"arn:aws:cloudformation:{self.region}:{ACCOUNT_ID}:stack/{self._stack}/{STACK_UUID}"
            return (known | {"NoValue": NO_VALUE})[name[5:]]
        return self._attribute(*name.split(".")) if "." in name else self._name(name)

    def _value(self, node):
        value = self._value
        match node:
            case {"Ref": name}:
                return self._reference(name)
            case {"Fn::GetAtt": names}:
                return self._attribute(*names)
            case {"Fn::Sub": str(text)}:
                return value({"Fn::Sub": [text, {}]})
            case {"Fn::Sub": [text, own]}:
                return re.sub(r"\$\{(.+?)}", lambda found: value(own.get(found[1], {"Ref": found[1]})), text)
            case {"Fn::If": [condition, then, otherwise]}:
                return value(then if value({"Condition": condition}) else otherwise)
            case {"Condition": str(name)}:
                return value(self._template["Conditions"][name])
            case {"Fn::Equals": [left, right]}:
                return str(value(left)) == str(value(right))
            case {"Fn::Not": [inner]}:
                return not value(inner)
            case {"Fn::And": parts}:
                return all(value(parts))
            case {"Fn::Or": parts}:
                return any(value(parts))
            case {"Fn::Join": [separator, parts]}:
                return separator.join(value(parts))
            case {"Fn::Split": [separator, text]}:
                return value(text).split(separator)
            case {"Fn::Select": [index, parts]}:
                return value(parts)[index]
            case {"Fn::GetAZs": _}:
                return [f"{self.region}a", f"{self.region}b"]
            case {"Fn::FindInMap": [table, row, column]}:
                return self._template["Mappings"][table][value(row)][column]
            case dict():
                assert not any(key.startswith("Fn::") for key in node), node
                return {key: found for key, inner in node.items() if (found := value(inner)) is not NO_VALUE}
            case list():
                return [found for inner in node if (found := value(inner)) is not NO_VALUE]
        return node
