"""A run's metrics. The summary, the report, TensorBoard and `why` all take their figures from here."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from hpcflow.lifecycle.outcome import Outcome, outcomes
from hpcflow.places.returns import Need
from hpcflow.results import names, sources
from hpcflow.results.curves import Curves, Drawing, joined
from hpcflow.results.reading import Gaps, Reading
from hpcflow.runs.folder import RunFolder, read_json
from hpcflow.worker.format import records, replicas

Figures = dict[str, float | None]  # None: the workers' values are of different models
_COMBINED: dict[str, Callable[[list[float]], float]] = {
    "examples_per_second": sum,
    "examples": sum,
    "epoch_seconds": max,
    "epoch": min,
    "step": min,
}
_SIGNS_OF_JOINING = {"transport", "nccl_built"}


@dataclass(frozen=True)
class Divergence:
    name: str
    since: Reading  # the first of those that were not finite, up to the end

    def __str__(self) -> str:
        epoch, step = self.since.epoch, self.since.step
        when = f" from epoch {epoch}" if epoch is not None else f" from step {step}" if step is not None else ""
        what = "NaN" if math.isnan(self.since.values[self.name]) else "infinite"
        return f"{self.name} is {what}{when}"


@dataclass
class History:
    """One worker's."""

    last: dict[str, float] = field(default_factory=dict)
    gaps: Gaps = field(default_factory=Gaps)
    _not_finite: dict[str, Reading] = field(default_factory=dict)
    _once_finite: set[str] = field(default_factory=set)

    def add(self, reading: Reading) -> None:
        self.last.update(reading.values)
        for name, value in reading.values.items():
            if math.isfinite(value):
                self._once_finite.add(name)
                self._not_finite.pop(name, None)
            else:
                self._not_finite.setdefault(name, reading)

    @property
    def divergence(self) -> Divergence | None:
        """A held-out loss that was never finite, beside a training loss that is, shows only a fault in its data."""
        is_learning = any(names.is_loss(name) and name not in self._not_finite for name in self.last)
        for name in sorted(filter(names.is_loss, self._not_finite), key=names.is_held_out):
            if name in self._once_finite or not (is_learning and names.is_held_out(name)):
                return Divergence(name, self._not_finite[name])
        return None


@dataclass(frozen=True)
class Epoch:
    training: int
    number: int
    workers: int
    figures: Figures
    diverged: bool


class Metrics:
    """Each answer is read when it is first asked for. Only `epochs` needs memory in step with the training's length."""

    def __init__(self, folder: RunFolder, result: Outcome) -> None:
        self.folder, self.result = folder, result
        self._guess = folder.plan.task.users_code
        self._histories: dict[int, History] = {}

    @cached_property
    def parts(self) -> list[sources.Part]:
        return sources.chain(self.folder.attempts(), self._guess) if self.result.attempt else []

    @cached_property
    def trainings(self) -> list[dict[str, Any]]:
        """What each worker has recorded of its training."""
        attempt, workers = self.result.attempt, self.result.workers
        return [(attempt and read_json(attempt.worker(worker.rank) / records.TRAINING)) or {} for worker in workers]

    @cached_property
    def drift(self) -> replicas.Drift | None:
        return replicas.drift(self.trainings)

    @cached_property
    def _is_apart(self) -> bool:
        """Whether the ranks have drifted, or nothing joined them, neither by the script's source nor as it ran."""
        task = self.folder.plan.task
        return bool(self.drift) or (task.alone and task.averages and not self.trainings[0].keys() & _SIGNS_OF_JOINING)

    @property
    def _ranks(self) -> range:
        """With those that only an earlier, larger attempt had."""
        return range(max([len(self.result.workers), *(part.attempt.workers or 0 for part in self.parts)]))

    def _read(self, rank: int, *also: Callable[[Reading], None]) -> History:
        history = History()
        for reading in sources.readings(self.parts, rank, self._guess, history.gaps):
            if reading.source == "printed" and len(self.result.workers) > 1 and "examples_per_second" in reading.values:
                # It may be this worker's or that of them all, so it must not be added up.
                reading.values["printed_examples_per_second"] = reading.values.pop("examples_per_second")
            history.add(reading)
            for add in also:
                add(reading)
        self._histories[rank] = history
        return history

    @cached_property
    def workers(self) -> list[History]:
        return [self._history(worker.rank) for worker in self.result.workers]

    def _history(self, rank: int) -> History:
        if rank not in self._histories:
            last = sources.last_logged(self.parts[0].attempt.worker(rank)) if len(self.parts) == 1 else None
            self._histories[rank] = History(last) if last else self._read(rank)
        return self._histories[rank]

    @cached_property
    def last(self) -> Figures:
        return self._combined([history.last for history in self.workers])

    @cached_property
    def divergence(self) -> Divergence | None:
        ranks = (worker.rank for worker in self.result.workers)
        suspects = (rank for rank in ranks if rank in self._histories or sources.mentions_nan(self.parts, rank))
        return next(filter(None, (self._history(rank).divergence for rank in suspects)), None)

    def epochs(self) -> list[Epoch]:
        reports: dict[tuple[int, int], dict[int, dict[str, float]]] = {}

        def add(reading: Reading) -> None:
            if (epoch := reading.epoch) is not None:
                reports.setdefault((reading.training, epoch), {}).setdefault(reading.worker, {}).update(reading.values)

        for rank in self._ranks:
            self._read(rank, add)
        since = self.divergence and self.divergence.since
        start = (since.training, since.epoch) if since and since.epoch is not None else None
        return [
            Epoch(*at, len(each), self._combined(list(each.values())), bool(start and at >= start))
            for at, each in sorted(reports.items())
        ]

    def curves(self, most_points: int) -> Curves:
        """Of the workers together, as in the summary."""
        each = []
        for rank in self._ranks:
            drawing = Drawing(most_points)
            self._read(rank, drawing.add)
            each.append(drawing.curves())
        curves = {
            key: joined([one[key] for one in each if key in one], most_points, partial(self._as_one, key[0]))
            for key in dict.fromkeys(key for one in each for key in one)
        }
        return {key: curve for key, curve in curves.items() if curve.points}

    def _combined(self, reports: list[dict[str, float]]) -> Figures:
        figures = {
            name: self._as_one(name, [report[name] for report in reports if name in report])
            for name in dict.fromkeys(name for report in reports for name in report)
        }
        if "total_examples_per_second" in figures:
            figures.setdefault("examples_per_second", figures["total_examples_per_second"])
        return figures

    def _as_one(self, name: str, values: list[float]) -> float | None:
        """Totals for counts and rates, and otherwise the mean, if it is of one model."""
        combine = _COMBINED.get(name)
        if combine is sum and self.folder.plan.task.is_shared_out:  # Each worker counts the whole batch's examples.
            combine = None
        if combine:
            return math.nan if any(map(math.isnan, values)) else combine(values)
        if all(value == values[0] for value in values) or all(map(math.isnan, values)):
            return values[0]
        return None if self._is_apart else sum(value / len(values) for value in values)


def of_runs(folders: Sequence[RunFolder], need: Need = Need.PRODUCTS) -> list[Metrics]:
    return [Metrics(folder, result) for folder, result in zip(folders, outcomes(folders, need), strict=True)]
