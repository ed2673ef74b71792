"""Reads the output of one run of the test runner. Its exit status and its PASSED line prove too little."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

COLOUR = re.compile(r"\x1b\[\d+m")
MAIN_ENDED = re.compile(r"= Test (\w+) (?:PASSED|SKIPPED) =")
MAIN_SKIPPED = re.compile(r"\[(\w+) */ *[\d.]+s\] WARN: SKIPPING TEST: ")
SUB_TEST_STARTED = re.compile(r"s\] \[ (\w+):\d+")
SUB_TEST_SKIPPED = re.compile(r"s\] \[ (\w+):\d+.*: SKIP: ")
# A failure that is deferred, or of a test with a known issue, still ends in PASSED or in status 0.
FAILURE = re.compile(r"^.*### Test \".*\" failed at .*\n(.*)", re.MULTILINE)


@dataclass
class Outcome:
    """`skipped` names the mains and sub-tests that said that they skip, and the sub-tests that never began."""

    failure: str | None = None
    skipped: set[str] = field(default_factory=set)


def judge(output: str, status: int, mains: Collection[str], sub_tests: Collection[str]) -> Outcome:
    output = COLOUR.sub("", output)
    if failure := FAILURE.search(output):
        return Outcome(failure[1])
    if status != 0:
        return Outcome(f"exit status {status}")
    if unfinished := set(mains) - set(MAIN_ENDED.findall(output)):
        return Outcome(f"did not finish: {sorted(unfinished)}")
    skipped = set(MAIN_SKIPPED.findall(output)) & set(mains)
    if skipped != set(mains):
        skipped |= set(SUB_TEST_SKIPPED.findall(output))
        skipped |= set(sub_tests) - set(SUB_TEST_STARTED.findall(output))
    return Outcome(skipped=skipped)
