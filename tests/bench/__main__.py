"""Measures Wadi, and a peer, against Wadi's targets. docs/performance.md has the method.

The exit status is 1 if a scenario could not be measured. A missed target is a result, and leaves it 0.
"""

import argparse
import datetime
import os
import platform
import re
import resource
import subprocess
import sys
import tempfile
import traceback
from contextlib import ExitStack
from pathlib import Path

from bench.driver import LIBRDKAFKA
from bench.lab import ENGINES, Lab, System
from bench.model import MODEL
from bench.results import Results
from bench.scenarios import ANY_BROKER, SCENARIOS
from wadi_local import ROOT, install
from wadi_local.command import run_script

LOG_LINES_SHOWN = 30


def setting(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def parse() -> argparse.Namespace:
    listed = "\n".join(f"  {name:18}{scenario.__doc__.splitlines()[0]}" for name, scenario in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        "tests/bench/run",
        description=__doc__,
        epilog=f"scenarios:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("scenarios", nargs="*", metavar="SCENARIO", help="all by default")
    add("--peer", type=Path, metavar="PROGRAM", help="a `nisshi` to run in turn, on the same engines")
    add("--engine", action="append", choices=ENGINES, help="only this one; may be repeated")
    add("--address", metavar="HOST:PORT", help=f"measure this running broker instead, in {' and '.join(ANY_BROKER)}")
    add("--pid", type=int, help="that broker's process, for its CPU and memory")
    add("-X", action="append", type=setting, default=[], metavar="NAME=VALUE", help="a librdkafka setting to reach it")
    add("--tiny", action="store_true", help="only show that the scenarios run")
    add("--output", type=Path, default=ROOT / "target/bench", metavar="FOLDER", help="default: target/bench")
    add("--no-plots", action="store_true", help="do without matplotlib")
    arguments = parser.parse_args()
    possible = ANY_BROKER if arguments.address else tuple(SCENARIOS)
    if unknown := [name for name in arguments.scenarios if name not in possible]:
        parser.error(f"{unknown[0]} is not one of {', '.join(possible)}")
    if arguments.address and (arguments.peer or arguments.engine):
        parser.error("--address measures one running broker: give no --peer or --engine")
    if not arguments.address and (arguments.pid or arguments.X):
        parser.error("--pid and -X describe the broker at --address: give that too")
    if arguments.peer and not (arguments.peer.is_file() and os.access(arguments.peer, os.X_OK)):
        parser.error(f"{arguments.peer} is not a program")
    arguments.scenarios = arguments.scenarios or possible
    return arguments


def build_wadi() -> str:
    """Says which programs are measured."""
    if "WADI_TEST_BIN_DIR" in os.environ:
        return "the programs in WADI_TEST_BIN_DIR"
    install.build("--release")
    os.environ["WADI_TEST_BIN_DIR"] = str(ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release")
    return f"a release build of {printed_by('git', 'describe', '--always', '--dirty') or 'this tree'}"


def printed_by(*command: str | Path) -> str:
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()


def describe(arguments: argparse.Namespace, lab: Lab) -> dict[str, object]:
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "size": lab.size("full", "tiny"),
        "measured": arguments.address or build_wadi(),
        "peer": lab.peer and printed_by(lab.peer, "--version"),
        "client": LIBRDKAFKA,
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "load_average_before": os.getloadavg()[0],
        "file_system": printed_by("stat", "--file-system", "--format=%T", lab.folder),
        "modelled_ms": MODEL,
    }


def main() -> int:
    arguments = parse()
    _, files_max = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (files_max, files_max))
    arguments.output.mkdir(parents=True, exist_ok=True)
    file = arguments.output.absolute() / "results.json"
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wadi-bench-")))
        lab = Lab(stack, folder, arguments.tiny, tuple(arguments.engine or ENGINES))
        lab.peer = arguments.peer and arguments.peer.absolute()
        if arguments.address:
            lab.given = System(arguments.address, arguments.address, arguments.pid, dict(arguments.X))
        described = describe(arguments, lab)
        print(*(f"{name}: {value}" for name, value in described.items()), sep="\n")
        if lab.tiny:
            print("At this size the figures and verdicts mean nothing.")
        results = Results(file, described)
        for name in arguments.scenarios:
            print(f"\n{name}: {SCENARIOS[name].__doc__.splitlines()[0]}", flush=True)
            lab.log.clear()
            try:
                for figure in SCENARIOS[name](lab):
                    results.add(name, figure)
            except Exception as error:
                print(*lab.log[-LOG_LINES_SHOWN:], traceback.format_exc(), sep="\n", file=sys.stderr)
                results.fail(name, f"{type(error).__name__}: {error}")
    if not arguments.no_plots:
        here = Path(__file__).parent
        install.run(
            install.python_environment("plots", here / "plot-requirements.txt") / "python", here / "plot.py", file
        )
    print(f"\nsaved in {file.parent}")
    return int(results.has_failures)


run_script(main)
