"""Usage: expand_template.py OUTPUT

Expands template.yaml into plain CloudFormation, offline, because cfn-lint does not look inside SAM's resources.
Also checks that each CodeUri is a folder that `cargo lambda build` makes.
"""

import json
import sys
import tomllib
from pathlib import Path

from samtranslator.translator.transform import transform
from samtranslator.yaml_helper import yaml_parse


class NoManagedPolicies:
    def load(self) -> dict[str, str]:
        return {}


def function_binaries() -> set[str]:
    manifests = [tomllib.loads(path.read_text()) for path in Path("functions").glob("*/Cargo.toml")]
    return {target["name"] for manifest in manifests for target in manifest.get("bin", [manifest["package"]])}


def main(output: str) -> None:
    template = yaml_parse(Path("template.yaml").read_text())
    functions = [r["Properties"] for r in template["Resources"].values() if r["Type"] == "AWS::Serverless::Function"]
    named = {function["CodeUri"] for function in functions}
    built = {f"target/lambda/{binary}" for binary in function_binaries()}
    if named != built:
        sys.exit(f"template.yaml names {sorted(named)}, but functions/ builds {sorted(built)}")
    for function in functions:
        function["CodeUri"] = "s3://bucket/code.zip"
    Path(output).write_text(json.dumps(transform(template, {}, NoManagedPolicies()), indent=1))


if __name__ == "__main__":
    main(sys.argv[1])
