"""Ways to stop a process, and a disk that can be filled."""

import errno
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from support.processes import children
from wadi_local import SetupError, install
from wadi_local.process import Process


def signal_family(process: Process, number: signal.Signals) -> None:
    """The parent is stopped first, so that it starts no child meanwhile. PostgreSQL has one for each connection."""
    process.send(signal.SIGSTOP)
    for child in children(process.pid):
        with suppress(ProcessLookupError):
            os.kill(child, number)
    process.send(number)


@contextmanager
def paused(process: Process) -> Iterator[None]:
    """Its sockets stay open, and it finds their requests waiting when it wakes."""
    signal_family(process, signal.SIGSTOP)
    try:
        yield
    finally:
        signal_family(process, signal.SIGCONT)


def small_disk(folder: Path, mebibytes: int) -> list[str]:
    """A launcher whose program sees a small file system at `folder`. A user namespace lets anyone mount one."""
    folder.mkdir()
    script = f'mount -t tmpfs -o size={mebibytes}m tmpfs "$0" && exec "$@"'
    unshare = [install.require("unshare", "install util-linux"), "--user", "--map-root-user", "--mount"]
    launcher = [*unshare, "sh", "-c", script, str(folder)]
    if (tried := subprocess.run([*launcher, "true"], capture_output=True, text=True)).returncode != 0:
        raise SetupError(f"cannot mount a small disk ({tried.stderr.strip()}): allow unprivileged user namespaces")
    return launcher


@contextmanager
def filled(process: Process, folder: Path) -> Iterator[None]:
    """Another file takes all the room on the `small_disk` of this process."""
    filler = Path(f"/proc/{process.pid}/root{folder}/filler")
    with filler.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    try:
        yield
    finally:
        filler.unlink()
