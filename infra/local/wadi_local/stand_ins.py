"""MinIO and DynamoDB Local, which stand in for S3 and DynamoDB."""

import http.client
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import SetupError, install
from .process import START_SECONDS_MAX, Log, Process, clean_environment, free_port

ACCESS_KEY = "wadilocal"
SECRET_KEY = "wadilocal-not-a-secret"
KMS_KEY_NAME = "local-key"
REGION = "us-east-1"


class Server:
    """One stand-in. After its process has ended, it can start again on the same port and folder."""

    process: Process

    def __init__(self, spawn: Callable[[], Process], port: int, health_path: str, healthy_status: int) -> None:
        self._spawn, self._port, self._health_path, self._healthy_status = spawn, port, health_path, healthy_status
        self.url = f"http://127.0.0.1:{port}"

    def start(self) -> None:
        self.process = self._spawn()

    def stop(self) -> None:
        self.process.stop()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS_MAX
        while self.process.running and time.monotonic() < deadline:
            with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=10)) as asked:
                asked.request("GET", self._health_path)
                if asked.getresponse().status == self._healthy_status:
                    return
            time.sleep(0.1)
        self.process.kill()
        raise SetupError(f"{self.process.name} did not start:\n{self.process.output}")


@dataclass(frozen=True)
class StandIns:
    s3_url: str
    dynamodb_url: str
    servers: Mapping[str, Server] = field(default_factory=dict)
    """Under "s3" and "dynamodb", if this process runs them."""

    @property
    def processes(self) -> list[Process]:
        return [server.process for server in self.servers.values()]

    def environment(self) -> dict[str, str]:
        """A whole environment in which an AWS SDK reaches the stand-ins and nothing else."""
        return clean_environment() | {
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
            "AWS_ENDPOINT_URL_S3": self.s3_url,
            "AWS_ENDPOINT_URL_DYNAMODB": self.dynamodb_url,
        }


@contextmanager
def run_stand_ins(folder: Path, log: Log, *, durable: bool = False) -> Iterator[StandIns]:
    """Runs both servers over `folder`. Unless `durable`, the table is kept in memory, which is faster."""
    s3_port, dynamodb_port = free_port(), free_port()
    dynamodb_command = _dynamodb_command(folder / "dynamodb", dynamodb_port, durable)
    minio_command = _minio_command(folder, s3_port)
    env = clean_environment() | {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_KMS_SECRET_KEY": f"{KMS_KEY_NAME}:{'A' * 43}=",
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_SCANNER_SPEED": "slowest",
        "DDB_LOCAL_TELEMETRY": "0",
    }
    dynamodb = Server(lambda: Process("dynamodb", dynamodb_command, env, folder, log), dynamodb_port, "/", 400)
    s3 = Server(lambda: Process("minio", minio_command, env, folder, log), s3_port, "/minio/health/cluster", 200)
    with ExitStack() as stack:
        for server in (dynamodb, s3):
            server.start()
            stack.callback(server.stop)
        s3.wait_until_ready()
        dynamodb.wait_until_ready()
        yield StandIns(s3.url, dynamodb.url, {"dynamodb": dynamodb, "s3": s3})


def _minio_command(folder: Path, port: int) -> list[str | Path]:
    options: list[str | Path] = ["--quiet", "--certs-dir", folder / "certs", "--address", f"127.0.0.1:{port}"]
    return [install.minio(), "server", *options, folder / "s3"]


def _dynamodb_command(folder: Path, port: int, durable: bool) -> list[str | Path]:
    home, launcher = install.dynamodb_local(), Path(__file__).with_name("LoopbackDynamoDb.java")
    folder.mkdir(parents=True, exist_ok=True)
    return [
        *install.java_program(launcher, [home / "DynamoDBLocal.jar"], f"-Djava.library.path={home}/DynamoDBLocal_lib"),
        *("-disableTelemetry", "-sharedDb", "-port", str(port)),
        *(["-dbPath", str(folder)] if durable else ["-inMemory"]),
    ]
