"""Wadi's AWS shape on one machine. `infra/local/up` and the tests are built from these parts."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


class SetupError(Exception):
    """Something could not be installed or started. The message names the cause and the cure."""
