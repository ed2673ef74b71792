"""Waiting for what a broker does in its own time."""

import time
import uuid
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

PATIENCE_SECONDS = 60
"""Generous, because a busy machine must not fail a test. No test measures speed."""


def unique(prefix: str = "t") -> str:
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def eventually(check: Callable[[], T | None], what: str, seconds: float = PATIENCE_SECONDS, pause: float = 0.05) -> T:
    """The first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(pause)
    return result
