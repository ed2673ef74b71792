"""The local half of docs/analytics.md, from the page's own text."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.waiting import eventually
from wadi_local import ROOT, install
from wadi_local.process import Process, clean_environment, free_port


@pytest.mark.shape("embedded")
def test_the_pages_commands_print_its_result(tmp_path, log):
    page = (ROOT / "docs/analytics.md").read_text().partition("## On AWS")[0].replace(":8080", f":{free_port()}")
    _, start, post, ask, result = re.findall(r"^```\w+\n(.*?)^```", page, re.M | re.S)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    install.system_program("curl", "curl")
    path = f"{install.binary('wadi').parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = clean_environment() | {"PATH": path, "WADI_LISTENER_URL": "tcp://127.0.0.1:0"}

    def run(commands: str) -> str:
        done = subprocess.run(["sh", "-ec", commands], cwd=tmp_path, env=env, capture_output=True, text=True)
        log(done.stdout + done.stderr)
        return done.stdout

    with Process("wadi", ["sh", "-c", f"exec {start}"], env, tmp_path, log) as broker:
        broker.wait_for_port()
        assert '"count":3' in run(post)

        assert eventually(lambda: run(ask), "the table") == result
