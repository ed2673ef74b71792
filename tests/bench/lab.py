"""The servers of one run: empty storage, and Wadi or a peer on it."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from bench.model import Cloud, delaying, s3_ms
from support.brokers import AwsBroker
from support.engines import PostgresDatabase, aws_client
from support.proxy import Proxy, s3_operation
from support.waiting import unique
from support.wire import Connection
from wadi_local import SetupError, install
from wadi_local.postgres import Postgres, run_postgres
from wadi_local.process import START_SECONDS_MAX, STOP_SECONDS_MAX, clean_environment, free_port
from wadi_local.stand_ins import StandIns, run_stand_ins

T = TypeVar("T")

ENGINES = ("sqlite", "sqlite-unsynced", "postgres", "s3")
WADI, PEER = "wadi", "peer"
SQLITE_URLS = {"sqlite": "sqlite://data.db", "sqlite-unsynced": "sqlite://data.db?sync=false"}


@dataclass
class System:
    """A broker to be measured."""

    name: str
    address: str
    pid: int | None = None
    settings: Mapping[str, object] = field(default_factory=dict)
    """What every client needs to reach it."""
    s3: Proxy | None = None


class Program(System):
    """A broker in one process. Wadi and Nisshi have these flags in common."""

    def __init__(self, name: str, program: Path, engine_url: str, env: Mapping[str, str], folder: Path) -> None:
        super().__init__(name, f"127.0.0.1:{free_port()}")
        listener = f"tcp://{self.address}"
        self._command = [program, "broker", "--listener-url", listener, "--advertised-listener-url", listener]
        self._command += ["--storage-engine", engine_url]
        self._env, self._folder = env, folder

    def start(self) -> float:
        """The milliseconds from exec to the first Metadata reply. No launcher comes between, as it would in Process."""
        log = self._folder / "log"
        with log.open("ab") as output:
            started = time.monotonic()
            self._child = subprocess.Popen(self._command, env=self._env, cwd=self._folder, stdout=output, stderr=output)
        self.pid = self._child.pid
        while self._child.poll() is None and time.monotonic() < started + START_SECONDS_MAX:
            with suppress(ConnectionError, socket.timeout), Connection(self.address) as wire:
                wire.metadata()
                return (time.monotonic() - started) * 1000
            time.sleep(0.0002)
        raise SetupError(f"{self.name} did not start:\n{log.read_text()[-4000:]}")

    def stop(self) -> None:
        self._child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(STOP_SECONDS_MAX)
        self._child.kill()
        self._child.wait()


@dataclass
class Lab:
    stack: ExitStack
    folder: Path
    tiny: bool
    engines: tuple[str, ...]
    peer: Path | None = None
    given: System | None = None
    """A broker that is running already, and is measured in place of all others."""
    log: list[str] = field(default_factory=list)

    def size(self, full: T, tiny: T) -> T:
        return tiny if self.tiny else full

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    @cached_property
    def stand_ins(self) -> StandIns:
        return self.stack.enter_context(run_stand_ins(self.new_folder(), self.log.append))

    @cached_property
    def postgres(self) -> Postgres:
        return self.stack.enter_context(run_postgres(self.log.append))

    def new_bucket(self) -> str:
        bucket = unique("bench")
        aws_client(self.stand_ins, "s3").create_bucket(Bucket=bucket)
        return bucket

    @property
    def contenders(self) -> list[str]:
        """The peer is first, since Wadi's targets follow from its figures."""
        return [PEER, WADI] if self.peer else [WADI]

    @contextmanager
    def run(self, who: str, engine: str, *, modelled: bool = False) -> Iterator[Program]:
        """On empty storage. If `modelled`, S3 is reached through the proxy `s3`, which counts and delays."""
        with ExitStack() as stack:
            env, proxy = clean_environment(), None
            if engine == "s3":
                url, stand_ins = f"s3://{self.new_bucket()}/", self.stand_ins
                if modelled:
                    proxy = stack.enter_context(Proxy(stand_ins.s3_url, s3_operation))
                    proxy.intercept, stand_ins = delaying(s3_ms), replace(stand_ins, s3_url=proxy.url)
                # The peer's library has other names for the endpoint.
                env = stand_ins.environment() | {"AWS_ENDPOINT_URL": stand_ins.s3_url, "AWS_ALLOW_HTTP": "true"}
            elif engine == "postgres":
                url = PostgresDatabase(self.postgres).url
            else:
                # Nisshi has one setting, which does not sync.
                url = SQLITE_URLS[engine if who == WADI else "sqlite"]
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=self.folder)))
            path = install.binary("wadi") if who == WADI else self.peer
            program = Program(f"{who}, {engine}", path, url, env, folder)
            program.s3 = proxy
            stack.callback(program.stop)
            program.start()
            yield program

    @contextmanager
    def deploy(
        self, *, modelled: bool = True, processes: tuple[int, int] | None = None, **settings: object
    ) -> Iterator[tuple[AwsBroker, Cloud]]:
        """The AWS shape. Upkeep runs only when it is invoked."""
        settings = {"upkeep_interval_ms": 86_400_000} | settings
        broker = AwsBroker(self.new_folder(), self.log.append, settings, self.stand_ins, True, processes)
        try:
            broker.start()
            yield broker, Cloud(broker, modelled)
        finally:
            broker.close()
