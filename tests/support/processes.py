"""What Linux says of a running process."""

import os
import re
from contextlib import suppress
from pathlib import Path


def _stat(pid: int | str) -> list[str]:
    """The fields of proc_pid_stat(5) from the third on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def children(pid: int) -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError):
            if int(_stat(name)[1]) == pid:
                found.append(int(name))
    return found


def cpu_seconds(pid: int) -> float:
    """Its own, and that of its children, living or not."""
    ticks = 0
    for each in (pid, *children(pid)):
        with suppress(FileNotFoundError, ProcessLookupError):
            ticks += sum(map(int, _stat(each)[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def resident_bytes(pid: int, *, peak: bool = False) -> int:
    (kib,) = re.findall(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024
