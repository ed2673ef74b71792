"""The owner of the mock account, who deploys Wadi into it and uses it."""

import base64
import json
import subprocess
import sys
from pathlib import Path

from support import tools
from support.waiting import eventually, unique
from wadi_deploy import templates
from wadi_local import ROOT, install
from wadi_local.function_url import event_of, response_of
from wadi_local.http_server import Request
from wadi_local.lambda_host import Function

from .cloud.account import Account
from .cloud.authorities import Authority
from .cloud.resolved import Resolved
from .cloud.route53 import PARKED

REGION = "eu-west-1"
DOMAIN = "wadi.example.test"
PRIVATE = ("--set", "AllowedCidr=10.0.0.0/16", "--set", "VpcId=vpc-0abc", "--set", "SubnetIds=subnet-0a,subnet-0b")
SOON = {"WADI_SLEEP_AFTER_MINUTES": "0.03"}


class Owner:
    """`image` is the id of what `docker build` makes, and `files` is where the script leaves the clients' files."""

    def __init__(self, account: Account, folder: Path) -> None:
        self.account, self.folder, self.stack, self.image = account, folder, unique("w"), "first"
        self.authority, self.files, self.built = Authority(folder), folder / "clients", folder / "built"
        account.variables["SSL_CERT_FILE"] = str(self.authority.trusted)
        (folder / "bin").mkdir()
        (folder / "bin/docker").symlink_to(Path(__file__).with_name("fake-docker"))
        self.build()

    def build(self, release: str = "1") -> None:
        """Each program is a script that runs the dev build, which would be slow to zip."""
        functions = templates.functions(templates.load(templates.MAIN))
        programs = {f"lambda/{name}/bootstrap": name for name in (Path(each["CodeUri"]).name for each in functions)}
        for path, name in (programs | {"release/wadi": "wadi"}).items():
            script = self.built / path
            script.parent.mkdir(parents=True, exist_ok=True)
            script.write_text(f'#!/bin/sh\n# {release}\nexec "{install.binary("wadi").with_name(name)}" "$@"\n')
            script.chmod(0o755)

    def environment(self) -> dict[str, str]:
        env = self.account.environment()
        return env | {
            "AWS_REGION": REGION,
            "PATH": f"{self.folder / 'bin'}:{env['PATH']}",
            "SSL_CERT_FILE": str(self.authority.trusted),
            "WADI_TEST_IMAGE": self.image,
            "WADI_TEST_REGISTRY": str(self.account.registry),
        }

    def attempt(self, *command: str | Path, stdin: str = "", **variables: str) -> subprocess.CompletedProcess:
        env = self.environment() | variables
        return subprocess.run(
            command, env=env, cwd=self.folder, input=stdin, capture_output=True, text=True, timeout=290
        )

    def run(self, *command: str | Path, stdin: str = "", **variables: str) -> str:
        done = self.attempt(*command, stdin=stdin, **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def script(self, *arguments: str | Path) -> list[str | Path]:
        # Installed here, since the script runs where no other name resolves.
        install.python_environment("python-deploy", ROOT / "infra/deploy/requirements.txt")
        places = ("--stack", self.stack, "--prebuilt", self.built, "--output", self.files)
        return [sys.executable, ROOT / "infra/deploy/deploy", *places, *arguments]

    def deploy(self, *arguments: str | Path) -> str:
        return self.run(*self.script(*arguments))

    def deploy_with_own_certificate(self, *arguments: str) -> str:
        return self.deploy("--domain", DOMAIN, "--certificate", self.authority.issue(f"DNS:*.{DOMAIN}"), *arguments)

    def wadi(self, *arguments: str | Path, stdin: str = "") -> str:
        outputs = self.main.outputs
        names = {"STORAGE_ENGINE": "StorageEngine", "TRIGGER_FUNCTION": "TriggerFunction"}
        names |= {"ALLOWED_TARGETS": "AllowedTargets"}
        variables = {f"WADI_{name}": outputs[output] for name, output in names.items() if output in outputs}
        return self.run(install.binary("wadi"), *arguments, stdin=stdin, **variables)

    def kcat(self, *arguments: str, stdin: str = "") -> str:
        """With the configuration that the script printed, and the flag that the guide adds."""
        return self.run(tools.kcat(), "-F", self.files / "librdkafka.properties", "-E", "-q", *arguments, stdin=stdin)

    def write(self, topic: str, *values: str) -> None:
        self.kcat("-P", "-t", topic, stdin="".join(f"{value}\n" for value in values))

    def read(self, topic: str) -> list[str]:
        return self.kcat("-C", "-t", topic, "-e", "-m", "120").split()

    @property
    def main(self) -> Resolved:
        return self.account.cloudformation.stacks[REGION, self.stack].resolved

    @property
    def world(self) -> Resolved:
        return self.account.cloudformation.stacks["us-east-1", f"{self.stack}-{REGION}-global"].resolved

    @property
    def addresses(self) -> set[str]:
        """What the broker's name gives."""
        return self.account.route53.records[self.main.parameters["BrokerName"], "A"][1]

    def _function(self, logical_id: str) -> Function:
        return self.account.functions[self.main.resources[logical_id].name]

    def invoke(self, logical_id: str, event: dict) -> dict:
        return json.loads(self._function(logical_id).invoke(json.dumps(event).encode()).body)

    def call(self, method: str, path: str, body: str | bytes = b"", login: str = "") -> dict:
        """Over HTTP, as the first user unless `login` is NAME:PASSWORD."""
        login = login or ":".join(json.loads((self.files / "login.json").read_text()))
        headers = {"authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        data = body.encode() if isinstance(body, str) else body
        request = Request(method, path, headers | {"content-type": "application/json"}, data)
        answer = response_of(self._function("HttpFunction").invoke(json.dumps(event_of(request)).encode()))
        assert answer.status < 300, answer
        return json.loads(answer.body)

    def run_schedule(self, logical_id: str) -> dict:
        events = self.main.resources[logical_id].properties["Events"].values()
        (schedule,) = (event["Properties"] for event in events if event["Type"] == "Schedule")
        return self.invoke(logical_id, json.loads(schedule.get("Input", "{}")))

    def restart_front(self, **variables: str) -> None:
        """Has ECS replace the task with one that has these variables. Later tasks do not."""
        ecs, usual = self.account.ecs, self.account.ecs.overrides
        ecs.overrides, old = usual | variables, ecs.tasks[-1]
        old.process.stop()
        eventually(lambda: ecs.tasks[-1] is not old and ecs.tasks[-1].process, "another task")
        ecs.overrides = usual
        ecs.tasks[-1].process.wait_for_port()

    def let_the_front_sleep(self) -> None:
        self.restart_front(**SOON)
        eventually(lambda: self.account.ecs.is_empty and self.addresses == {PARKED}, "the front to sleep")
