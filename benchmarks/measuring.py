"""Interleaved repeats, and the ratio of each pair."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

HPCFLOW = [sys.executable, "-m", "hpcflow"]
Measure = Callable[[], float]


@dataclass(frozen=True)
class Row:
    what: str
    ours: Measure
    baseline: Measure
    target: str
    unit: str = "s"
    repeats: int = 5

    def measured(self) -> str:
        pairs = []
        for repeat in range(self.repeats):  # Each goes first in turn, as the machine's speed drifts.
            found = {side: side() for side in (self.ours, self.baseline)[:: -1 if repeat % 2 else 1]}
            pairs.append((found[self.ours], found[self.baseline]))
        ratios = [ours / baseline for ours, baseline in pairs]
        ours, baseline = (f"{_figure(statistics.median(side))} {self.unit}" for side in zip(*pairs, strict=True))
        spread = f"{_ratio(min(ratios))} to {_ratio(max(ratios))}, of {self.repeats}"
        ratio = _ratio(statistics.median(ratios))
        return f"| {self.what} | {ours} | {baseline} | **{ratio}** | {spread} | {self.target} |"


def _ratio(value: float) -> str:
    return f"{value:.3f}" if value < 0.1 else f"{value:.2f}"


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def output(*command: object, variables: dict[str, str] | None = None, cwd: Path | None = None) -> str:
    words = list(map(str, command))
    result = subprocess.run(words, env=os.environ | (variables or {}), cwd=cwd, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(words)} failed:\n{result.stdout}\n{result.stderr}")
    return result.stdout


def timed(*command: object, variables: dict[str, str] | None = None, cwd: Path | None = None) -> tuple[float, str]:
    started = time.monotonic()
    said = output(*command, variables=variables, cwd=cwd)
    return time.monotonic() - started, said


def fresh() -> Path:
    return Path(tempfile.mkdtemp(dir=Path.cwd()))
