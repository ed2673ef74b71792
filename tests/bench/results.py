"""Figures, their targets and verdicts, as lines of text and as JSON."""

import json
import operator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

_HOLDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    relation: Literal["at least", "at most", "under"]
    bound: float | None
    """None when it is a peer's figure, and no peer ran."""
    basis: str = ""


@dataclass(frozen=True)
class Figure:
    measure: str
    system: str
    value: float
    unit: str
    target: Target | None = None
    modelled: bool = False

    @property
    def verdict(self) -> str | None:
        if self.target is None:
            return None
        if self.target.bound is None:
            return "NOT JUDGED"
        return "met" if _HOLDS[self.target.relation](self.value, self.target.bound) else "MISSED"

    def __str__(self) -> str:
        line = f"  {self.measure:44} {self.system:24} {_rounded(self.value):>9} {self.unit}"
        line += ", modelled" * self.modelled
        if self.target:
            bound = "" if self.target.bound is None else f" {_rounded(self.target.bound)}"
            basis = f" ({self.target.basis})" * bool(self.target.basis)
            line += f"; target {self.target.relation}{bound}{basis}: {self.verdict}"
        return line


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Results:
    """The file is written after every change, so that a run that is stopped keeps what it has."""

    def __init__(self, file: Path, setting: dict[str, object]) -> None:
        self._file, self._saved = file, {"format": 1, "setting": setting, "figures": [], "failures": {}}

    def add(self, scenario: str, figure: Figure) -> None:
        print(figure, flush=True)
        self._saved["figures"].append({"scenario": scenario, **asdict(figure), "verdict": figure.verdict})
        self._save()

    def fail(self, scenario: str, cause: str) -> None:
        print(f"  FAILED: {cause}", flush=True)
        self._saved["failures"][scenario] = cause
        self._save()

    @property
    def has_failures(self) -> bool:
        return bool(self._saved["failures"])

    def _save(self) -> None:
        self._file.write_text(json.dumps(self._saved, indent=1) + "\n")
