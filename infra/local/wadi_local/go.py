"""A Go toolchain with sarama and kafka-go, for the tests and the linters."""

import shutil
from pathlib import Path

from .install import cached, require, run

# Debian 12 has only a sarama from 2019, so these come from Debian 13. They are unpacked, not installed.
SOURCE = "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian trixie main"
PACKAGES = (
    "golang-1.24-go",
    "golang-github-ibm-sarama-dev=1.45.1-*",
    "golang-github-segmentio-kafka-go-dev=0.2.1-*",
)


def _unpack(folder: Path) -> None:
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
    apt = [require("apt-get", "the Go clients come from Debian's packages, so run this on Debian")]
    apt += [f"-o{name}={value}" for name, value in options.items()]
    run(*apt, "update")
    run(*apt, "install", "-y", "--download-only", "--no-install-recommends", *PACKAGES)
    for package in sorted(state.glob("archives/golang-*.deb")):
        run("dpkg-deb", "--extract", package, folder)
    shutil.rmtree(state)


def run_go(tool: str, *arguments: str | Path) -> str:
    """Runs `go` or `gofmt` without modules or a network, and returns its standard output."""
    folder = cached("go", SOURCE + " ".join(PACKAGES), _unpack)
    home = folder / "usr/lib/go-1.24"
    env = {
        "GOROOT": str(home),
        "GOPATH": str(folder / "usr/share/gocode"),
        "GOCACHE": str(folder / "build-cache"),
        "GO111MODULE": "off",
        "GOTOOLCHAIN": "local",
        "GOFLAGS": "-gcflags=all=-N",
        "CGO_ENABLED": "0",
    }
    return run(home / "bin" / tool, *arguments, env=env)
