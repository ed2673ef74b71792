"""docs/guarantees.md names only tests that exist, and says which of them a default run leaves out."""

import re

import pytest

from wadi_local import ROOT

pytestmark = pytest.mark.shape("embedded")


def sources(suffix: str) -> list[str]:
    folders = (ROOT / name for name in ("functions", "infra", "shared", "tests"))
    return [file.read_text() for folder in folders for file in folder.rglob(f"*{suffix}") if "target" not in file.parts]


def is_long_by_name() -> dict[str, bool]:
    tests = {}
    for text in sources(".py"):
        all_are_long = bool(re.search(r"^pytestmark = .*mark\.long", text, re.M))
        for paragraph in text.split("\n\n\n"):
            if found := re.search(r"^def (test_\w+)", paragraph, re.M):
                tests[found[1]] = all_are_long or "@pytest.mark.long" in paragraph
    for text in sources(".rs"):
        tests |= dict.fromkeys(re.findall(r"#\[(?:tokio::)?test.*\]\s*(?:async )?fn (\w+)", text), False)
    return tests


def test_every_promise_names_tests_that_exist():
    page, tests = (ROOT / "docs/guarantees.md").read_text(), is_long_by_name()
    tables = re.findall(r"\| Tests \|\n\|---\|---\|\n((?:\|.*\n)+)", page)
    cells = [row.split(" | ")[-1].removesuffix(" |") for table in tables for row in table.splitlines()]

    assert len(tables) == page.count("| Tests |") > 0
    named = [name for cell in cells for name in cell.split(", ")]
    known = {f"`{name}`" + " †" * is_long for name, is_long in tests.items()}
    assert [name for name in named if name not in known] == []
