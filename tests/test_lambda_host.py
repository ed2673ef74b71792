"""The local Lambda host behaves as Lambda does wherever the other tests rely on it."""

import http.client
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from support.waiting import eventually
from wadi_local.lambda_host import PAYLOAD_BYTES_MAX, Function, FunctionSpec, serve_invoke_api

RUNTIME = """
import http.client, json, os, time
api, base = http.client.HTTPConnection(os.environ["AWS_LAMBDA_RUNTIME_API"]), "/2018-06-01/runtime/invocation"
while True:
    api.request("GET", f"{base}/next")
    call = api.getresponse()
    event = json.load(call)
    time.sleep(event.get("sleep", 0))
    if event.get("exit"):
        os._exit(1)
    reply = json.dumps({"pid": os.getpid(), "errorType": "Asked", "padding": "x" * event.get("reply", 0)})
    request_id = call.getheader("lambda-runtime-aws-request-id")
    api.request("POST", f"{base}/{request_id}/{event.get('as', 'response')}", reply)
    api.getresponse().read()
"""


@pytest.fixture
def invoke(tmp_path, log):
    function = Function(FunctionSpec("f", [sys.executable, "-c", RUNTIME], {}, tmp_path, 5, 2, 4), log)

    def call(event, name="f"):
        with closing(http.client.HTTPConnection(api.address)) as connection:
            connection.request("POST", f"/2015-03-31/functions/{name}/invocations", json.dumps(event))
            reply = connection.getresponse()
            return reply.status, reply.getheader("x-amz-function-error"), json.load(reply)

    with closing(function), serve_invoke_api([function]) as api:
        function.wait_until_initialised()
        yield call


def test_calls_rotate_over_processes_which_are_frozen_in_between(invoke):
    pids = [invoke({})[2]["pid"] for _ in range(4)]
    assert pids[0] != pids[1]
    assert pids[:2] == pids[2:]
    eventually(lambda: "(stopped)" in Path(f"/proc/{pids[0]}/status").read_text(), "the freeze")


def test_the_pool_grows_to_its_limit(invoke):
    with ThreadPoolExecutor(6) as pool:
        assert len({body["pid"] for _, _, body in pool.map(invoke, [{"sleep": 1}] * 6)}) == 4


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        ({"as": "error"}, "Asked"),
        ({"exit": True}, "Runtime.ExitError"),
        ({"sleep": 60}, "Sandbox.Timedout"),
        ({"reply": PAYLOAD_BYTES_MAX}, "Function.ResponseSizeTooLarge"),
    ],
)
def test_a_failure_is_status_200_with_a_header_and_later_calls_work(invoke, event, kind):
    status, error, body = invoke(event)
    assert (status, error, body["errorType"]) == (200, "Unhandled", kind)
    assert [invoke({})[:2] for _ in range(3)] == [(200, None)] * 3


def test_payloads_up_to_the_limit_pass_and_larger_requests_are_refused(invoke):
    nearly = PAYLOAD_BYTES_MAX - 100
    assert len(invoke({"padding": "x" * nearly, "reply": nearly})[2]["padding"]) == nearly
    assert invoke({"padding": "x" * PAYLOAD_BYTES_MAX})[0] == 413
    assert invoke({}, name="missing")[0] == 404
