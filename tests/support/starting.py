"""For tests that start one of Wadi's programs themselves, with the `launch` fixture."""

from wadi_local.process import Process

ANY_PORT = ("--listener-url", "tcp://127.0.0.1:0")


def assert_stops(process: Process, *cause_and_cure: str) -> None:
    assert process.wait(60) in (1, 2)
    (sentence,) = process.output.splitlines()
    for words in cause_and_cure:
        assert words in sentence
