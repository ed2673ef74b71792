"""docs/pipeline.md: the sample page in a real browser, the sample function on AWS's runtime client, and no front."""

import json
import os
import re
import shlex
import signal
import subprocess
import urllib.request
from contextlib import closing

import pytest

from support.brokers import LocalUp
from support.browser import run_page
from support.waiting import eventually
from wadi_local import ROOT, install, user_functions
from wadi_local.http_server import HttpServer, Response
from wadi_local.process import clean_environment

EXAMPLE = ROOT / "examples/pipeline"
CLICKS_PER_PHASE = 10

UNRELIABLE = f"""
import sys, time
from pathlib import Path

sys.path.insert(0, {str(EXAMPLE)!r})
import clicks

def lambda_handler(event, context):
    while Path("hang").exists():
        Path("hanging").touch()
        time.sleep(0.02)
    if Path("down").exists():
        raise RuntimeError("the database is down")
    clicks.lambda_handler(event, context)
"""

VISIT = """
history.replaceState(null, "", %(query)s);
await new Promise(loaded => addEventListener("load", loaded));
document.open(); document.write(%(page)s); document.close();
for (let phase = 1; phase <= %(phases)d; phase++) {
    for (let click = 0; click < %(clicks)d; click++) document.querySelector("button").click();
    while (document.querySelector("p").textContent !== `Stored click ${phase * %(clicks)d}.`) {
        if (document.querySelector("p").textContent.startsWith("{")) throw document.querySelector("p").textContent;
        await new Promise(resume => setTimeout(resume, 20));
    }
    await fetch(%(control)s, {mode: "no-cors", cache: "no-store"});
}
"""


@pytest.mark.long
@pytest.mark.shape("aws")
@pytest.mark.timeout(600)
def test_every_click_reaches_the_function_in_order_through_a_killed_trigger_and_a_failing_target(tmp_path, log):
    lines = []
    (tmp_path / "unreliable.py").write_text(UNRELIABLE)

    def wadi(*arguments: str, stdin: str = "") -> str:
        command = f". ./wadi.env && {shlex.join([str(install.binary('wadi')), *arguments])}"
        return subprocess.check_output(
            ["sh", "-c", command], cwd=tmp_path, env=clean_environment(), input=stdin, text=True
        )

    def progress() -> dict:
        return json.loads(wadi("trigger", "describe", "log", "--json"))["partitions"][0]

    def received() -> list[tuple[int, int]]:
        found = (re.match(r"\[clicks\] clicks/0/(\d+) (.*)", line.removeprefix("[up] ")) for line in list(lines))
        return [(int(match[1]), json.loads(match[2])["click"]) for match in found if match]

    def hang_the_target():
        eventually(lambda: progress()["lag"] == 0, "the first clicks")
        (tmp_path / "hang").touch()

    def kill_the_trigger_in_a_delivery():
        eventually((tmp_path / "hanging").exists, "a delivery to be under way")
        running = up.children()["wadi-trigger-function"]
        assert running
        for pid in running:
            os.kill(pid, signal.SIGKILL)
        (tmp_path / "down").touch()
        (tmp_path / "hang").unlink()

    def let_the_target_recover():
        eventually(lambda: (at := progress())["attempts"] >= 3 and "is down" in at["problem"], "three failures")
        assert max(received())[1] == CLICKS_PER_PHASE
        (tmp_path / "down").unlink()

    def catch_up():
        eventually(lambda: progress()["lag"] == 0, "the last clicks")

    phases = [hang_the_target, kill_the_trigger_in_a_delivery, let_the_target_recover, catch_up]
    total = len(phases) * CLICKS_PER_PHASE
    settings = {"authentication": True, "upkeep_interval_ms": 1000}
    with (
        closing(LocalUp(tmp_path, lambda line: (lines.append(line), log(line)), settings)) as up,
        HttpServer(lambda _: phases.pop(0)() or Response(204)) as control,
    ):
        up.start("--no-front", "--function", "clicks=unreliable.py", "--env-file", "wadi.env")
        wadi("user", "create", "ann", "--admin", "--password-stdin", stdin="secret")
        login = {"Authorization": "Basic YW5uOnNlY3JldA=="}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        direct.open(urllib.request.Request(f"{up.http_url}/topics/clicks", b"{}", login, method="PUT")).close()
        token = wadi("token", "create", "page", "--topic", "clicks", "--write").strip()
        patient = ["--timeout-ms", "15000", "--backoff-ms", "200", "--attempts", "unlimited"]
        wadi("trigger", "create", "log", "--topic", "clicks", "--function", user_functions.arn("clicks"), *patient)

        texts = {"query": f"/?wadi={up.http_url}&token={token}", "control": control.url}
        texts["page"] = (EXAMPLE / "index.html").read_text()
        quoted = {name: json.dumps(text).replace("<", "\\u003c") for name, text in texts.items()}
        run_page(VISIT % (quoted | {"phases": len(phases), "clicks": CLICKS_PER_PHASE}), log)

        assert up.children()["wadi-lambda-front"] == []
        eventually(lambda: (total - 1, total) in received(), "the function's last line")
    assert list(dict.fromkeys(received())) == [(offset, offset + 1) for offset in range(total)]
    assert not (tmp_path / "wadi.env").exists()
