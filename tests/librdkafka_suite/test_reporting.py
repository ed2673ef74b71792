"""Nothing that fails or is skipped in librdkafka's suite counts as a pass, in its output or in the docs."""

import pytest

from librdkafka_suite.expected import FAILING, NUMBERS, PROTOCOLS, SKIPPED
from librdkafka_suite.output import Outcome, judge
from support.brokers import SHAPES
from wadi_local import ROOT

SAID = "\x1b[36m[0001_main      /  0.100s] "
STARTED = SAID + "\x1b[35m[ part:10: with detail ]\n"
PASSED = SAID + "\x1b[32m================= Test 0001_main PASSED =================\x1b[0m\n"
FAILED_LATER = '\x1b[31m### Test "0001_main (part:10)" failed at a.c:1:f() at noon: ###\nwrong offset\n'


@pytest.mark.parametrize(
    ("output", "status", "outcome"),
    [
        (STARTED + PASSED, 0, Outcome()),
        (PASSED, 0, Outcome(skipped={"part"})),
        (STARTED + SAID + "[ part:10: with detail: SKIP: no ]\n" + PASSED, 0, Outcome(skipped={"part"})),
        (SAID + "WARN: SKIPPING TEST: no\n" + PASSED.replace("PASSED", "SKIPPED"), 0, Outcome(skipped={"0001_main"})),
        (STARTED + FAILED_LATER + PASSED, 0, Outcome("wrong offset")),
        (STARTED + PASSED, -9, Outcome("exit status -9")),
        (STARTED, 0, Outcome("did not finish: ['0001_main']")),
    ],
)
def test_only_a_whole_run_is_a_pass(output, status, outcome):
    assert judge(output, status, {"0001_main"}, {"part"}) == outcome


def rows(cells: int) -> list[list[str]]:
    text = (ROOT / "docs/compatibility.md").read_text()
    lines = text.split("## librdkafka")[1].split("\n## ")[0].splitlines()
    table = [line.strip("| ").split(" | ") for line in lines if line.startswith("| ")]
    return [row for row in table if len(row) == cells][1:]


def test_the_docs_give_every_gap_with_its_reason():
    def row(gap, result):
        protocols = "both" if gap.protocols == PROTOCOLS else f"`{gap.protocols[0]}`"
        return [gap.number, f"`{gap.part}`", protocols, result, gap.reason]

    assert rows(5) == [row(gap, "fails") for gap in FAILING] + [row(gap, "skipped") for gap in SKIPPED]


def test_the_docs_give_the_score():
    def score(protocol):
        failing = {gap.number for gap in FAILING if protocol in gap.protocols}
        skipped = [gap for gap in SKIPPED if protocol in gap.protocols and gap.number not in failing]
        wholly = {gap.number for gap in skipped if gap.part.startswith(gap.number)}
        partly = {gap.number for gap in skipped} - wholly
        return [
            str(len(numbers)) + (f" ({', '.join(sorted(numbers))})" if 0 < len(numbers) < 10 else "")
            for numbers in (set(NUMBERS) - failing - wholly - partly, partly, wholly, failing)
        ]

    assert rows(6) == [[f"`{shape}`", f"`{protocol}`", *score(protocol)] for shape in SHAPES for protocol in PROTOCOLS]
