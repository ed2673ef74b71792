"""What template.yaml deploys: a table, a bucket, the functions, a schedule and fronts."""

import re
import secrets
import subprocess
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Self

from . import SetupError, install, user_functions
from .function_url import serve_function_url
from .lambda_host import Function, FunctionSpec, serve_invoke_api
from .process import Log, Process
from .stand_ins import StandIns

BROKER_FUNCTION = "wadi-broker"
HTTP_FUNCTION = "wadi-http"
UPKEEP_FUNCTION = "wadi-upkeep"
TRIGGER_FUNCTION = "wadi-trigger"
LAKE_FUNCTION = "wadi-lake"
LAKE_TIMER_FUNCTION = "wadi-lake-timer"
# The same as in template.yaml.
BROKER_TIMEOUT_SECONDS = 25
HTTP_TIMEOUT_SECONDS = 25
UPKEEP_TIMEOUT_SECONDS = 300
TRIGGER_TIMEOUT_SECONDS = 900
LAKE_TIMEOUT_SECONDS = 900

PROCESSES_MIN = 3
PROCESSES_MAX = 24
UPKEEP_INTERVAL_MS_DEFAULT = 300_000
FIXED_SETTINGS = (
    "WADI_STORAGE_ENGINE",
    "WADI_LISTENER_URL",
    "WADI_HTTP_LISTENER_URL",
    "WADI_FUNCTION",
    "WADI_NOTICE_LISTENER_URL",
    "WADI_TRIGGER_FUNCTION",
    "WADI_LAKE_FUNCTION",
    "WADI_LAKE_TIMER_FUNCTION",
)
# As in infra/front/Dockerfile.
FRONT_IMAGE_ENV = {"MALLOC_MMAP_THRESHOLD_": "131072"}
LAKE_SETTINGS = ("WADI_DATA_LAKE", "WADI_LAKE_", "WADI_ICEBERG_", "AWS_ENDPOINT_URL_GLUE")


@cache
def _front_settings() -> frozenset[str]:
    usage = subprocess.check_output([install.binary("wadi-lambda-front"), "--help"], env={}, cwd="/", text=True)
    return frozenset(re.findall(r"\[env: (WADI_\w+)", usage))


def _upkeep_interval_seconds(text: str) -> float:
    if not text.isdecimal() or int(text) == 0:
        raise SetupError(f"WADI_UPKEEP_INTERVAL_MS is {text!r}: give a positive number of milliseconds")
    return min(int(text) / 1000, threading.TIMEOUT_MAX)


class Deployment:
    """Runs the functions over a table and a bucket called `name`, creating both if they are missing.

    `table` gives the table another name, as a restored one has.

    `settings` are WADI_* variables. A front gets those that its `--help` lists; the functions, all but its address.
    `own_functions` are the user's, by name. They are allowed as targets; with no target there is no trigger function.
    The lake function and its timer come with WADI_DATA_LAKE.
    """

    def __init__(
        self,
        stand_ins: StandIns,
        name: str,
        settings: Mapping[str, str],
        folder: Path,
        log: Log,
        processes: tuple[int, int] = (PROCESSES_MIN, PROCESSES_MAX),
        table: str | None = None,
        own_functions: Mapping[str, Path] | None = None,
    ) -> None:
        for fixed in FIXED_SETTINGS:
            if fixed in settings:
                raise SetupError(f"{fixed} is chosen by the local deployment: unset it")
        rest = {"WADI_FRONT_SECRET": secrets.token_hex(16)} | dict(settings)
        interval = _upkeep_interval_seconds(rest.pop("WADI_UPKEEP_INTERVAL_MS", str(UPKEEP_INTERVAL_MS_DEFAULT)))
        self.storage_engine = f"dynamodb://{table or name}?bucket={name}"
        self._folder, self._log = folder, log
        fronts_own = {key: rest[key] for key in rest if key in _front_settings() or key.startswith("OTEL_")}
        self._front_env = stand_ins.environment() | fronts_own
        rest.pop("WADI_ADVERTISED_LISTENER_URL", None)
        rest.pop("WADI_METRICS_LISTENER_URL", None)
        env = stand_ins.environment() | rest | {"WADI_STORAGE_ENGINE": self.storage_engine}

        init = Process("init", [install.binary("wadi"), "storage", "init"], env, folder, log)
        if init.wait() != 0:
            raise SetupError(f"`wadi storage init` failed:\n{init.output}")

        self.functions: list[Function] = []
        with ExitStack() as stack:
            functions: list[Function] = []
            self.lambda_url = stack.enter_context(serve_invoke_api(functions)).url
            own = own_functions or {}
            allowed = ",".join(filter(None, [rest.get("WADI_ALLOWED_TARGETS"), *map(user_functions.arn, own)]))
            for_triggers = {"WADI_ALLOWED_TARGETS": allowed, "WADI_TRIGGER_FUNCTION": TRIGGER_FUNCTION}
            added = {"AWS_ENDPOINT_URL_LAMBDA": self.lambda_url} | (for_triggers if allowed else {})
            if has_lake := bool(rest.get("WADI_DATA_LAKE")):
                added |= {key: rest[key] for key in rest if key.startswith(LAKE_SETTINGS)}
                env["WADI_LAKE_FUNCTION"] = LAKE_FUNCTION
            env |= added
            self.operator_variables = added | {"WADI_STORAGE_ENGINE": self.storage_engine}
            """What `wadi tenant`, `wadi trigger` and the like need, besides the stand-ins' environment."""

            def deploy(function_name: str, timeout: float, counts: tuple[int, int], **variables: str) -> Function:
                command = [install.binary(f"{function_name.removesuffix('-timer')}-function")]
                function = Function(
                    FunctionSpec(function_name, command, env | variables, folder, timeout, *counts), log
                )
                stack.callback(function.close)
                self.functions.append(function)
                functions.append(function)
                return function

            self.broker_function = deploy(BROKER_FUNCTION, BROKER_TIMEOUT_SECONDS, processes)
            self.http_function = deploy(HTTP_FUNCTION, HTTP_TIMEOUT_SECONDS, (0, processes[1]))
            self.upkeep_function = deploy(UPKEEP_FUNCTION, UPKEEP_TIMEOUT_SECONDS, (0, 2))
            if allowed:
                self.trigger_function = deploy(TRIGGER_FUNCTION, TRIGGER_TIMEOUT_SECONDS, (1, PROCESSES_MAX))
            if has_lake:
                timer = {"WADI_LAKE_TIMER_FUNCTION": LAKE_TIMER_FUNCTION}
                self.lake_function = deploy(LAKE_FUNCTION, LAKE_TIMEOUT_SECONDS, (1, PROCESSES_MAX), **timer)
                self.lake_timer_function = deploy(LAKE_TIMER_FUNCTION, LAKE_TIMEOUT_SECONDS, (0, PROCESSES_MAX))
            for own_name, file in own.items():
                functions.append(Function(user_functions.spec(own_name, file), log))
                stack.callback(functions[-1].close)
            for function in functions:
                function.wait_until_initialised()
            closed = threading.Event()
            stack.callback(closed.set)
            threading.Thread(target=self._schedule_upkeep, args=(interval, closed), daemon=True).start()
            self._stack = stack.pop_all()

    def _schedule_upkeep(self, seconds: float, closed: threading.Event) -> None:
        while not closed.wait(seconds):
            outcome = self.upkeep_function.invoke(b'{"source":"aws.events","detail-type":"Scheduled Event"}')
            if "x-amz-function-error" in outcome.headers and not closed.is_set():
                self._log(f"[schedule] upkeep failed: {outcome.body.decode(errors='replace')}")

    def start_front(
        self, port: int, lambda_url: str | None = None, *, sidecar: bool = False, flags: Sequence[str] = ()
    ) -> tuple[Process, int]:
        """A front that is listening, and its port. It stops with the deployment.

        Unless it is a sidecar, it joins the others and receives notices on the same port number.
        """
        command: list[str | Path] = [install.binary("wadi-lambda-front")]
        command += ["--listener-url", f"tcp://127.0.0.1:{port}", "--function", BROKER_FUNCTION, *flags]
        command += [] if sidecar else ["--notice-listener-url", f"udp://127.0.0.1:{port}"]
        env = FRONT_IMAGE_ENV | self._front_env | {"AWS_ENDPOINT_URL_LAMBDA": lambda_url or self.lambda_url}
        front = self._stack.enter_context(Process("front", command, env, self._folder, self._log))
        return front, front.wait_for_port()

    def retire_functions(self) -> None:
        """Ends their idle processes, which save their usage first."""
        for function in self.functions:
            function.retire()

    def start_http(self, port: int = 0) -> str:
        """The http function's URL. It needs no front."""
        return self._stack.enter_context(serve_function_url(self.http_function, port)).url

    def close(self) -> None:
        """Lets the fronts drain, then stops the functions."""
        self._stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
