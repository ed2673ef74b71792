"""A Go toolchain with sarama and kafka-go, for the tests and the linters."""

from pathlib import Path

from . import debian
from .install import run

# Debian 12 has only a sarama from 2019, so these come from Debian 13.
PACKAGES = (
    "golang-1.24-go",
    "golang-github-ibm-sarama-dev=1.45.1-*",
    "golang-github-segmentio-kafka-go-dev=0.2.1-*",
)


def run_go(tool: str, *arguments: str | Path) -> str:
    """Runs `go` or `gofmt` without modules or a network, and returns its standard output."""
    folder = debian.unpacked("go", PACKAGES, dependencies="golang-")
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
