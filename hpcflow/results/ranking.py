"""Runs in the order of one metric, each at its best epoch."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

from hpcflow.findings import InputError, choose_from
from hpcflow.results import bars, names
from hpcflow.results.metrics import Figures, Metrics
from hpcflow.results.names import Direction
from hpcflow.results.reading import POSITIONS
from hpcflow.results.summary import joined, line_of, notes_on
from hpcflow.results.table import Line, Table


@dataclass(frozen=True)
class Place:
    run: Metrics
    value: float | None  # None if it never had a finite one
    figures: Figures  # of its best epoch, or its last if the metric has no epochs
    training: int = 1
    epoch: int | None = None


@dataclass(frozen=True)
class Ranking:
    metric: str
    direction: Direction
    places: list[Place]  # the best first, then those without the metric, then those that diverged

    def __str__(self) -> str:
        return f"{'lowest' if self.direction == 'min' else 'highest'} {self.metric}"

    @property
    def best(self) -> Place | None:
        first = self.places[0]
        return None if first.value is None or first.run.divergence else first

    def table(self) -> Table:
        return Table([self._line(rank, place) for rank, place in enumerate(self.places, 1)])

    def _line(self, rank: int, place: Place) -> Line:
        run = place.run
        before = {"state": run.result.state} | ({"training": place.training} if place.training > 1 else {})
        lacking = place.value is None and not run.divergence and f"it has no finite {self.metric}"
        after = {
            "folder": os.path.relpath(run.folder.path),
            "ranked_by": str(self),
            "note": joined(lacking, *notes_on(run)),
        }
        line = line_of(run, before, place.figures, after, bool(run.divergence))
        line.lead = {"rank": rank} | line.lead
        return line


def rank(runs: Sequence[Metrics], metric: str, direction: Direction | None = None) -> Ranking:
    if direction not in (None, "min", "max"):
        raise InputError("summary", f"a direction cannot be {direction!r}", "choose min or max")
    metric = _as_logged(metric, runs)
    direction = direction or names.direction(metric)
    if direction is None:
        message = f"hpcflow cannot tell from the name {metric} whether lower or higher is better"
        raise InputError("summary", message, "add --direction min or --direction max")
    sign = 1 if direction == "min" else -1
    places = [_at_its_best(run, metric, sign) for run in runs]
    places.sort(key=lambda place: (bool(place.run.divergence), place.value is None, sign * (place.value or 0)))
    return Ranking(metric, direction, places)


def logged_names(runs: Sequence[Metrics]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.last if name not in POSITIONS))


def likeliest_metric(runs: Sequence[Metrics]) -> str | None:
    """What a model would be chosen by, of those that most runs have."""
    counts = {name: sum(run.last.get(name) is not None for run in runs) for name in logged_names(runs)}
    fitting = [name for name, count in counts.items() if names.is_quality(name) and 2 * count >= max(counts.values())]
    return min((name for name in fitting if not bars.is_untold(name)), key=names.by_interest, default=None)


def _as_logged(typed: str, runs: Sequence[Metrics]) -> str:
    """`Val Loss` finds val_loss, and so does the name of a column that had to give way."""
    logged = logged_names(runs)
    if typed in logged:
        return typed
    alike = [name for name in logged if names.words(name) == names.words(typed.removeprefix("metric_"))]
    if len(alike) == 1:
        return alike[0]
    fix = choose_from(typed, logged) if logged else "wait for the first epoch, or record it with worker.log"
    raise InputError("summary", f"no run has a metric named {typed}", fix)


def _at_its_best(run: Metrics, metric: str, sign: int) -> Place:
    each = [Place(run, one.figures.get(metric), one.figures, one.training, one.number) for one in run.epochs()]
    each = [place for place in each if metric in place.figures] or [Place(run, run.last.get(metric), run.last)]
    finite = [place for place in each if place.value is not None and math.isfinite(place.value)]
    return min(finite, key=lambda place: sign * (place.value or 0), default=Place(run, None, run.last))
