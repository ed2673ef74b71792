"""Reads from the suite's source what each test consists of, so that a part that never ran can be noticed."""

import re
from dataclasses import dataclass
from pathlib import Path

ENTRY = re.compile(r"_TEST\((\d{4}\w+),(.*?)(?=_TEST\(|\{NULL\})", re.DOTALL)
# The source is formatted by clang-format: only a function's first line and its last brace are in column 0.
FUNCTION = re.compile(r"^(?=\w)[^\n(;=]*?\b(\w+)\([^;{}]*\) \{$(.*?)^\}", re.DOTALL | re.MULTILINE)
COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
SUB_TEST = re.compile(r"\bSUB_TEST(_QUICK)?\(")


@dataclass(frozen=True)
class Main:
    """One entry of the runner's table. Several may share a number."""

    name: str
    auto_create_topics: bool
    sub_tests: frozenset[str]


def _sub_tests(functions: dict[str, str], main: str) -> frozenset[str]:
    reached, waiting = set(), [main]
    while waiting:
        reached.add(name := waiting.pop())
        waiting += (set(re.findall(r"\w+", functions[name])) & functions.keys()) - reached
    return frozenset(name for name in reached if SUB_TEST.search(functions[name]))


def mains(folder: Path, number: str) -> list[Main]:
    """Those that use a broker. The others test the client alone, or against its own mock."""
    (file,) = folder.glob(f"{number}-*.c*")
    text = COMMENT.sub("", file.read_text())
    functions = dict(FUNCTION.findall(text))
    assert len(SUB_TEST.findall(text)) == len(SUB_TEST.findall("".join(functions.values()))), f"misread {file}"
    return [
        Main(name, "noautocreate" not in options, _sub_tests(functions, f"main_{name}"))
        for name, options in ENTRY.findall((folder / "test.c").read_text())
        if name.startswith(number) and "TEST_F_LOCAL" not in options
    ]
