"""MinIO and DynamoDB Local, which stand in for S3 and DynamoDB."""

import http.client
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from . import SetupError, install
from .process import START_SECONDS_MAX, Log, Process, clean_environment, free_port

ACCESS_KEY = "wadilocal"
SECRET_KEY = "wadilocal-not-a-secret"
KMS_KEY_NAME = "local-key"
REGION = "us-east-1"


@dataclass(frozen=True)
class StandIns:
    s3_url: str
    dynamodb_url: str
    processes: tuple[Process, ...] = ()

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
    commands = {
        "dynamodb": _dynamodb_command(folder / "dynamodb", dynamodb_port, durable),
        "minio": _minio_command(folder, s3_port),
    }
    env = clean_environment() | {
        "MINIO_ROOT_USER": ACCESS_KEY,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_KMS_SECRET_KEY": f"{KMS_KEY_NAME}:{'A' * 43}=",
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_SCANNER_SPEED": "slowest",
        "DDB_LOCAL_TELEMETRY": "0",
    }
    with ExitStack() as stack:
        dynamodb, minio = (
            stack.enter_context(Process(name, command, env, folder, log)) for name, command in commands.items()
        )
        _wait_for_status(minio, s3_port, "/minio/health/cluster", 200)
        _wait_for_status(dynamodb, dynamodb_port, "/", 400)
        yield StandIns(f"http://127.0.0.1:{s3_port}", f"http://127.0.0.1:{dynamodb_port}", (dynamodb, minio))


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


def _wait_for_status(server: Process, port: int, path: str, status: int) -> None:
    deadline = time.monotonic() + START_SECONDS_MAX
    while server.running and time.monotonic() < deadline:
        with suppress(OSError), closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
            connection.request("GET", path)
            if connection.getresponse().status == status:
                return
        time.sleep(0.1)
    server.kill()
    raise SetupError(f"{server.name} did not start:\n{server.output}")
