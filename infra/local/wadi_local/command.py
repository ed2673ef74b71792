"""What the command-line scripts have in common."""

import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from . import SetupError

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def log_to_stderr(line: str) -> None:
    sys.stderr.write(line + "\n")


def call(command: Sequence[str | Path], env: Mapping[str, str] | None = None, cwd: Path | None = None) -> int:
    """Runs a command and returns its status. If we are stopped, it is interrupted and gets time to clean up."""
    try:
        child = subprocess.Popen(command, env=env, cwd=cwd)
    except OSError as error:
        raise SetupError(f"cannot run {command[0]}: {error.strerror}") from error
    with child:
        try:
            return child.wait()
        except KeyboardInterrupt:
            child.send_signal(signal.SIGINT)
            child.wait()
            raise


def _interrupt(*_: object) -> NoReturn:
    # A second signal must not cut the clean-up short.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def run_script(main: Callable[[], int], *, status_if_stopped: int = 130) -> NoReturn:
    """Runs `main`, unwinding it on SIGTERM or Ctrl-C, and reports a SetupError without a traceback."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _interrupt)
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(status_if_stopped)
