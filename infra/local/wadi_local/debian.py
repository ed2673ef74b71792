"""Packages of Debian 13. They are unpacked, not installed, so this needs no root."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from .install import cached, require, run

SOURCE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main"


def _unpack(folder: Path, packages: Sequence[str], dependencies: str) -> None:
    state = folder / "apt"
    for part in ("lists/partial", "archives/partial"):
        (state / part).mkdir(parents=True)
    (state / "sources.list").write_text(SOURCE + "\n")
    (state / "status").touch()
    options = {
        "Dir::Etc::SourceList": state / "sources.list",
        "Dir::Etc::SourceParts": "/dev/null",
        "Dir::State::Lists": state / "lists",
        "Dir::State::status": state / "status",
        "Dir::Cache": state,
        "Debug::NoLocking": "true",
    }
    apt = [require("apt-get", "the Go clients and Jetty come from Debian's packages, so run this on Debian")]
    apt += [f"-o{name}={value}" for name, value in options.items()]
    run(*apt, "update")
    if dependencies:
        run(*apt, "install", "-y", "--download-only", "--no-install-recommends", *packages)
    else:
        run(*apt, "download", *packages, cwd=state / "archives")
    for package in sorted(state.glob(f"archives/{dependencies}*.deb")):
        run("dpkg-deb", "--extract", package, folder)
    shutil.rmtree(state)


def unpacked(name: str, packages: Sequence[str], dependencies: str = "") -> Path:
    """The files of these packages, and of their dependencies whose names begin with `dependencies`, if given."""
    return cached(name, SOURCE + " ".join(packages), lambda folder: _unpack(folder, packages, dependencies))
