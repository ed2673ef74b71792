"""The simulator has its own tests. Removing the guards takes a build, so here only their patches are tried."""

import re
import subprocess
import sys
import tomllib

from wadi_local import ROOT


def test_the_patches_that_remove_the_guards_still_apply():
    subprocess.run([sys.executable, ROOT / "tests/simulator/remove-guards", "--check"], check=True)


def test_every_race_has_a_patch_and_every_patch_a_result():
    def rows(page):
        return set(re.findall(r"^\| (\d\w*) \|", (ROOT / "docs" / page).read_text(), re.MULTILINE))

    guards = set(tomllib.loads((ROOT / "tests/simulator/guards.toml").read_text()))

    assert {int(name[:2]) for name in guards} >= {int(row) for row in rows("races.md")}
    assert guards == rows("simulation.md")
