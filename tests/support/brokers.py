"""A broker in each shape, behind one interface."""

import subprocess
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from support.engines import Engine, Sqlite, aws_client, bucket_objects
from support.proxy import Proxy, dynamodb_operation, invocation_kind, s3_operation
from support.waiting import unique
from wadi_local import ROOT, install
from wadi_local.deployment import PROCESSES_MAX, Deployment
from wadi_local.process import Log, Process, clean_environment, free_port
from wadi_local.stand_ins import StandIns

SHAPES = ("embedded", "aws")
ENGINE_SHAPES = ("postgres", "s3")
"""The embedded shape on another engine."""


def as_variables(settings: Mapping[str, object]) -> dict[str, str]:
    """{"auto_create_topics": False} as {"WADI_AUTO_CREATE_TOPICS": "false"}. Names of OTEL_ and AWS_ get no prefix."""
    texts = {name.upper(): str(v).lower() if isinstance(v, bool) else str(v) for name, v in settings.items()}
    return {name if name.startswith(("OTEL_", "AWS_")) else f"WADI_{name}": text for name, text in texts.items()}


class Broker(ABC):
    """`process` is the one that listens on `address`, which stays the same over restarts."""

    shape: str
    process: Process

    def __init__(self, folder: Path, log: Log, settings: Mapping[str, object]) -> None:
        self.folder, self.log, self.settings = folder, log, dict(settings)
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.http_port = free_port()
        self.http_url = f"http://127.0.0.1:{self.http_port}"

    @abstractmethod
    def start(self) -> None: ...

    def operator_environment(self) -> dict[str, str]:
        """For `wadi tenant` and `wadi user`. Only a private broker has one."""
        raise NotImplementedError

    def stop(self) -> int:
        """SIGTERM. Returns the exit status."""
        return self.process.stop()

    def kill(self) -> None:
        """`kill -9` of every Wadi process."""
        self.process.kill()

    def restart(self, **changed_settings: object) -> None:
        """Kills the broker, then starts it over the same storage."""
        self.kill()
        self.settings |= changed_settings
        self.start()

    def close(self) -> None:
        self.kill()


class EmbeddedBroker(Broker):
    """`wadi broker`, over `engine`: by default the SQLite file `database`."""

    launcher: Sequence[str] = ()
    """A command that ends by executing its further arguments."""

    def __init__(
        self,
        folder: Path,
        log: Log,
        settings: Mapping[str, object],
        engine: Engine | None = None,
        shape: str = "embedded",
    ) -> None:
        super().__init__(folder, log, settings)
        self.engine, self.shape = engine or Sqlite(self.database), shape

    @property
    def database(self) -> Path:
        return self.folder / "wadi.db"

    def operator_environment(self) -> dict[str, str]:
        return self.engine.environment()

    def objects(self) -> dict[str, int]:
        return self.engine.objects()

    def start(self) -> None:
        fixed = {"listener_url": f"tcp://{self.address}", "http_listener_url": f"tcp://127.0.0.1:{self.http_port}"}
        env = self.engine.environment() | as_variables(fixed | self.settings)
        self.process = Process("wadi", [*self.launcher, install.binary("wadi"), "broker"], env, self.folder, self.log)
        self.process.wait_for_port()


class LocalUp(Broker):
    """`infra/local/up` itself, with stand-ins of its own."""

    shape = "aws"

    def start(self, *arguments: str | Path) -> None:
        command = [sys.executable, ROOT / "infra/local/up", "--port", str(self.port), *arguments]
        command += ["--http-port", str(self.http_port)]
        env = clean_environment() | as_variables(self.settings)
        env |= {"WADI_TEST_NO_BUILD": "1", "WADI_TEST_BIN_DIR": str(install.binary("wadi").parent)}
        self.process = Process("up", command, env | {"TMPDIR": str(self.folder)}, self.folder, self.log)
        self.process.wait_for_line(f"^ready( {self.address}|, with no front)$", seconds=600)

    def children(self) -> dict[str, list[int]]:
        """Process ids by the name of their program."""
        listing = subprocess.check_output(["ps", "-ww", "-o", "pid=,args=", "--ppid", str(self.process.pid)], text=True)
        found = defaultdict(list)
        for line in listing.splitlines():
            pid, program = line.split()[:2]
            found[Path(program).name].append(int(pid))
        return found

    def close(self) -> None:
        self.stop()


class AwsBroker(Broker):
    """The parts of `infra/local/up`, over a table and a bucket (both called `name`) in shared stand-ins.

    If `proxied`, the proxies `s3`, `dynamodb` and `invoke` see every call that the functions and fronts make.
    `processes` fixes the number of function processes, or the least and the most.
    """

    shape = "aws"
    deployment: Deployment
    table: str | None = None
    own_functions: Mapping[str, Path] | None = None

    def __init__(
        self,
        folder: Path,
        log: Log,
        settings: Mapping[str, object],
        stand_ins: StandIns,
        proxied: bool = False,
        processes: int | tuple[int, int] | None = None,
    ) -> None:
        super().__init__(folder, log, settings)
        self.name = unique("wadi")
        self._stand_ins, self._proxied = stand_ins, proxied
        self._processes = (processes, processes) if isinstance(processes, int) else processes or (2, PROCESSES_MAX)
        self._running = ExitStack()

    def start(self) -> None:
        self._running.close()
        enter, stand_ins = self._running.enter_context, self._stand_ins
        if self._proxied:
            self.s3 = enter(Proxy(stand_ins.s3_url, s3_operation))
            self.dynamodb = enter(Proxy(stand_ins.dynamodb_url, dynamodb_operation))
            stand_ins = replace(stand_ins, s3_url=self.s3.url, dynamodb_url=self.dynamodb.url)
        settings = as_variables(self.settings)
        self.deployment = enter(
            Deployment(
                stand_ins, self.name, settings, self.folder, self.log, self._processes, self.table, self.own_functions
            )
        )
        if self._proxied:
            self.invoke = enter(Proxy(self.deployment.lambda_url, invocation_kind))
        self.deployment.start_http(self.http_port)
        self.process = self.start_front(self.port, sidecar=False)

    def operator_environment(self) -> dict[str, str]:
        return self._stand_ins.environment() | self.deployment.operator_variables

    def start_front(self, port: int, *flags: str, sidecar: bool = True) -> Process:
        """One more front over the same functions. A sidecar keeps its own clients, and takes no other's."""
        lambda_url = self.invoke.url if self._proxied else None
        front, _ = self.deployment.start_front(port, lambda_url, sidecar=sidecar, flags=flags)
        self._running.callback(front.kill)
        return front

    def kill(self) -> None:
        self._running.close()

    def client(self, service: str):
        """A boto3 client for "s3" or "dynamodb" that bypasses the proxies."""
        return aws_client(self._stand_ins, service)

    def objects(self) -> dict[str, int]:
        """The size of each object in the bucket."""
        return bucket_objects(self._stand_ins, self.name)
