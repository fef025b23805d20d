"""A table with hpcflow's columns, a sweep's settings and a script's metrics, of which none hides another."""

import contextlib
import math
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas

Row = dict[str, Any]

# Present even when nothing was logged, so that programs can count on them.
_USUAL_METRICS = ("epoch", "loss", "accuracy", "test_accuracy", "examples_per_second")
_SAME_AS = {name: [f"{word}_{name}" for word in ("train", "training", "minibatch")] for name in ("loss", "accuracy")}
_WHOLE_NUMBERS = ["exit_code", "attempt", "failed_worker", "slowest_worker", "peak_memory_mib", "gpu_memory_mib"]
_WHOLE_NUMBERS += ["worker", "rank", "epoch", "training"]
_WHOLE_METRICS = ["epoch", "step", "examples", "test_examples"]
_FRACTIONS = ["seconds", "cpu_utilisation", "gpu_utilisation", "slowest_vs_median", "queue_seconds", "job_seconds"]
_FRACTIONS += ["core_hours", "gpu_hours", "cost"]
# A setting of these names is spelled as an option in every table.
_NO_SETTING = {"run", "worker", "workers", "host", "device", "state", "data", "note", "cluster", "advice"}
_NO_SETTING |= {*_FRACTIONS, *_USUAL_METRICS}
# Newer than the first release, in which a metric or a setting could have these names. There, it is ours that moves.
_LATER = {"transport", "diverged", "not_finite", "training", "rank", "ranked_by", "folder"}


@dataclass
class Line:
    """None is what is unknown. NaN is a figure."""

    lead: Row  # hpcflow's own, which stand first
    settings: Row
    before: Row  # hpcflow's own, before the figures
    figures: Row
    after: Row

    @property
    def own(self) -> Row:
        return self.lead | self.before | self.after


@dataclass
class Table:
    lines: list[Line]
    blank: Line | None = None  # gives the columns of a table without lines
    has_metrics: bool = True  # Otherwise its figures are a pool's results, which may be anything.
    own: dict[str, str] = field(init=False)  # Each of these three gives a name's column.
    settings: dict[str, str] = field(init=False)
    figures: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        lines = self._shaping
        own = dict.fromkeys(name for line in lines for name in line.own)
        settings = dict.fromkeys(name for line in lines for name in line.settings)
        usual = [name for name in _USUAL_METRICS if self.has_metrics and name not in own]
        figures = dict.fromkeys([*usual, *(name for line in lines for name in line.figures)])
        users = settings | figures
        self.own = {name: _free(name, "hpcflow_", users) if name in _LATER else name for name in own}
        taken = set(self.own.values())
        self.settings = {name: _free(name, "--", taken | _NO_SETTING) for name in settings}
        taken |= set(self.settings.values())
        prefix = "metric_" if self.has_metrics else "result_"
        self.figures = {
            name: _free(name, prefix, taken | figures.keys()) if name in taken else name for name in figures
        }

    @property
    def _shaping(self) -> list[Line]:
        return self.lines or ([self.blank] if self.blank else [])

    @cached_property
    def columns(self) -> list[str]:
        def own(part: str) -> list[str]:
            return list(dict.fromkeys(self.own[name] for line in self._shaping for name in getattr(line, part)))

        return [*own("lead"), *self.settings.values(), *own("before"), *self.figures.values(), *own("after")]

    @cached_property
    def rows(self) -> list[Row]:
        """By column, without what is unknown."""
        return [
            {
                columns[name]: value
                for columns, values in (
                    (self.own, line.own),
                    (self.settings, line.settings),
                    (self.figures, line.figures),
                )
                for name, value in values.items()
                if value is not None
            }
            for line in self.lines
        ]

    def frame(self) -> "pandas.DataFrame":
        import pandas as pd

        unknown = dict.fromkeys(self.columns)
        frame = pd.DataFrame([unknown | self._with_usual_names(row) for row in self.rows], columns=self.columns)
        numbers = [column for name, column in self.own.items() if name in (*_WHOLE_NUMBERS, *_FRACTIONS)]
        whole = [self.own.get(name) for name in _WHOLE_NUMBERS] + [self.figures.get(name) for name in _WHOLE_METRICS]
        for name in numbers + list(self.figures.values()) * self.has_metrics:
            column = frame[name] = pd.to_numeric(frame[name], errors="coerce")
            if name in whole and ((column % 1 == 0) & (column.abs() < 2**53) | column.isna()).all():
                frame[name] = column.astype("Int64")
        for name in self.settings.values():
            with contextlib.suppress(ValueError):
                converted = pd.to_numeric(frame[name])
                if converted.abs().lt(2**53).sum() == frame[name].count():  # `inf` and long seeds stay as typed.
                    frame[name] = converted
        return frame

    def _with_usual_names(self, row: Row) -> Row:
        """Programs look for the training's loss under `loss`, also where a script has called it `train loss`."""
        twins = {name: next((row[one] for one in own if one in row), None) for name, own in _SAME_AS.items()}
        return {name: value for name, value in twins.items() if value is not None and self.has_metrics} | row


def _free(name: str, prefix: str, taken: Container[str]) -> str:
    while name in taken:
        name = prefix + name
    return name


def as_number(setting: str | None) -> float | None:
    """None for one that is text."""
    try:
        return number if math.isfinite(number := float(setting or "")) else None
    except ValueError:
        return None


def not_finite(figures: Row) -> str | None:
    """JSON has only null for these, and pandas takes NaN for missing."""
    found = [f"{name}={value}" for name, value in figures.items() if value is not None and not math.isfinite(value)]
    return ", ".join(found) or None


def present(frame: "pandas.DataFrame") -> list[Row]:
    """Its rows, without what is missing."""
    rows = frame.astype(object).where(frame.notna(), None).to_dict("records")
    return [{str(name): value for name, value in row.items() if value is not None} for row in rows]
