"""Builds Wadi, deploys it to AWS, creates its first user and prints a client configuration.

Run it again to upgrade: whatever is not given stays as it is. docs/deployment.md is the guide.
"""

import argparse
import os
import re
from pathlib import Path

import boto3
from botocore.exceptions import BotoCoreError, ClientError

from wadi_local import ROOT, SetupError
from wadi_local.command import run_script

from . import artifacts, clients
from .deployment import Deployment
from .plan import Wishes


def setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write {name}=VALUE")
    return name, value


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="infra/deploy/deploy", description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--stack", default="wadi", metavar="NAME", help="the stack's name (default: wadi)")
    add("--region", help="default: AWS_REGION, or the profile's")
    add("--domain", metavar="NAME", help="a new DNS zone for the broker, such as wadi.example.com")
    add(
        "--front-mode",
        choices=("on-demand", "always-on", "none"),
        help="default: on-demand with a domain, always-on with AllowedCidr, else none",
    )
    add("--certificate", type=Path, metavar="FILE", help="your own, for *.DOMAIN, with its key (default: by ACME)")
    add("--set", type=setting, action="append", default=[], metavar="NAME=VALUE", help="a parameter of the template")
    add("--user", default="admin", metavar="NAME", help="the first user (default: admin)")
    add("--output", type=Path, metavar="FOLDER", help="for the clients' files (default: .deploy/STACK-REGION)")
    add("--prebuilt", type=Path, metavar="FOLDER", help="take lambda/ and release/wadi from here, as from target/")
    add("--remove", action="store_true", help="delete the stacks, but keep the table and the buckets")
    return parser.parse_args()


def run(arguments: argparse.Namespace) -> str:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9-]{0,63}", arguments.stack):
        raise SetupError(f"--stack {arguments.stack!r} must be a letter and up to 63 more letters, digits or hyphens")
    clients.check_user_name(arguments.user)
    settings = dict(arguments.set) | ({"FrontMode": arguments.front_mode} if arguments.front_mode else {})
    certificate = arguments.certificate and artifacts.read_certificate(arguments.certificate)
    # boto3 itself reads only AWS_DEFAULT_REGION.
    session = boto3.Session(region_name=arguments.region or os.environ.get("AWS_REGION") or None)
    if not session.region_name:
        raise SetupError("no AWS region is set: give --region")
    deployment = Deployment(session, arguments.stack)
    if arguments.remove:
        if settings or certificate or arguments.domain:
            raise SetupError("--remove takes no settings: give only --stack and --region")
        return deployment.remove()
    wishes = Wishes(settings, arguments.domain, bool(certificate))
    chosen, wadi = deployment.deploy(wishes, certificate, arguments.prebuilt and arguments.prebuilt.resolve())
    folder = arguments.output or ROOT / ".deploy" / f"{arguments.stack}-{session.region_name}"
    return deployment.introduce(chosen, wadi, folder.resolve(), arguments.user)


def main() -> int:
    try:
        print(run(parse_arguments()), end="")
    except (BotoCoreError, ClientError, OSError) as error:
        raise SetupError(str(error)) from error
    return 0


if __name__ == "__main__":
    run_script(main)
