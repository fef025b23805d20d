"""The report's charts, as data. report.js hands them to Plotly."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hpcflow.reports.content import RunContent, shown
from hpcflow.results import names
from hpcflow.results.curves import Axis, Curve, Curves, Drawing
from hpcflow.results.ranking import Ranking
from hpcflow.results.reading import Reading
from hpcflow.results.sources import numbers
from hpcflow.results.table import Row, as_number
from hpcflow.runs.folder import number
from hpcflow.worker.format import records

_RATES = ("examples_per_second", "epoch_seconds")
_SAMPLED_WORKERS = 8
_SAMPLED = {
    "cores": "cores busy",
    "memory_mib": "memory, MiB",
    "gpu_utilisation": "GPU busy",
    "gpu_memory_mib": "GPU memory, MiB",
}


@dataclass
class Series:
    label: str
    colour: int
    x: Sequence[float | str | None]
    y: Sequence[float | None]  # None leaves a gap
    run: int | None = None  # in a comparison, whose it is
    not_finite: list[tuple[float | str, str]] = field(default_factory=list)
    dashed: bool = False
    star: tuple[float | str, float] | None = None  # the best point


@dataclass
class Chart:
    title: str
    x_label: str
    series: list[Series]
    kind: str = "lines"  # or points, or bars
    percent: bool = False
    from_zero: bool = False
    restarts: list[tuple[float, str]] = field(default_factory=list)
    note: str = ""

    @property
    def legend(self) -> list[Series]:
        """A comparison has one legend for all its charts."""
        return self.series if len(self.series) > 1 and self.series[0].run is None else []

    def as_json(self) -> dict[str, Any]:
        values = [value for one in self.series for value in one.y if value is not None]
        # Or one wild run flattens the rest.
        wide = bool(values) and not self.from_zero and not self.percent and 0 < min(values) < max(values) / 1e3
        places = [x for one in self.series for x in one.x if isinstance(x, int | float)]
        wide_x = self.kind == "points" and bool(places) and 0 < min(places) <= max(places) / 30
        flat = values[0] if len(set(values)) == 1 else None
        return vars(self) | {"series": list(map(vars, self.series)), "log_y": wide, "log_x": wide_x, "flat": flat}


def _series(label: str, colour: int, curve: Curve, run: int | None = None) -> Series:
    x: list[float | None] = []
    y: list[float | None] = []
    for _, points in itertools.groupby(curve.points, key=lambda point: point.training):
        own = list(points)
        x += [*[None] * bool(x), *(point.x for point in own)]
        y += [*[None] * bool(y), *(point.y if math.isfinite(point.y) else None for point in own)]
    lost: list[tuple[float | str, str]] = [
        (one.x, shown("", one.y)) for one in curve.points if not math.isfinite(one.y)
    ]
    return Series(label, colour, x, y, run, lost)


def of_metrics(
    runs: list[RunContent], curves: list[Curves], ranking: Ranking | None
) -> tuple[list[Chart], list[Chart]]:
    """Learning curves, and those of speed. For one run, a metric shares its chart with its held-out twins."""
    groups: dict[tuple[str, Axis], list[tuple[str, RunContent, Curve]]] = {}
    for run, own in zip(runs, curves, strict=True):
        for (name, axis), curve in own.items():
            groups.setdefault((names.stem(name) if len(runs) == 1 else name, axis), []).append((name, run, curve))
    learning, speed = list[Chart](), list[Chart]()
    for (title, axis), group in sorted(groups.items(), key=lambda item: names.by_interest(item[0][0])):
        # A value that was recorded only once, or a count that never changes, is among the last values.
        is_once = axis == "reading" and all(len(curve.points) == 1 for *_, curve in group)
        is_constant = all(len({point.y for point in curve.points}) == 1 < len(curve.points) for *_, curve in group)
        if is_once or (is_constant and not names.is_quality(title)):
            continue
        chart = _of_group(group, axis, len(runs) == 1)
        if ranking and ranking.best and (title, axis) == (ranking.metric, "epoch"):
            best = ranking.best
            for one in (one for one in chart.series if runs[one.run or 0].metrics is best.run):
                one.star = (best.epoch, best.value) if best.epoch is not None and best.value is not None else None
        (speed if title in _RATES or "per_second" in title else learning).append(chart)
    return learning, speed


def _of_group(group: list[tuple[str, RunContent, Curve]], axis: Axis, alone: bool) -> Chart:
    if alone:
        group.sort(key=lambda one: names.is_held_out(one[0]))
        series = [_series(name, index, curve) for index, (name, _, curve) in enumerate(group)]
    else:
        series = [_series(run.name, run.index, curve, run.index) for _, run, curve in group]
    title, points = ", ".join(dict.fromkeys(name for name, *_ in group)), group[0][2].points
    values = [value for one in series for value in one.y if value is not None]
    chart = Chart(title, axis, series, percent=names.is_share(group[0][0]) and all(0 <= one <= 1 for one in values))
    if alone:
        pairs = itertools.pairwise(points)
        chart.restarts = [((a.x + b.x) / 2, f"attempt {b.attempt}") for a, b in pairs if a.attempt != b.attempt]
    stride = max(curve.stride for *_, curve in group)
    trainings = max(curve.points[-1].training for *_, curve in group)
    notes = {
        "A cross marks a value that is NaN or infinite.": any(one.not_finite for one in series),
        f"One {axis} in up to {stride:,} is drawn.": stride > 1,
        f"The script counted its epochs from the start {trainings} times, and each has a line.": trainings > 1,
    }
    chart.note = " ".join(text for text, holds in notes.items() if holds)
    return chart


def by_worker(run: RunContent) -> Iterator[Chart]:
    for name in _RATES:
        lines = [line for line in run.workers if math.isfinite(line.figures.get(name, math.nan))]
        if len(lines) > 1:
            series = Series(name, 0, [line.own["worker"] for line in lines], [line.figures[name] for line in lines])
            yield Chart(f"{name}, by worker", "worker", [series], "bars", from_zero=True)
            return


def against_settings(runs: list[RunContent], ranking: Ranking) -> Iterator[Chart]:
    places = {place.run: place for place in ranking.places}
    for name in dict.fromkeys(name for run in runs for name in run.folder.plan.settings or ()):
        typed = {run: (run.folder.plan.settings or {}).get(name) or "(not set)" for run in runs}
        numeric = None not in map(as_number, typed.values())
        series = []
        for run, text in typed.items():
            x, place = float(text) if numeric else text, places[run.metrics]
            if run.metrics.divergence:
                series.append(Series(run.name, run.index, [x], [None], run.index, [(x, "diverged")]))
            elif place.value is not None:
                star = (x, place.value) if place is ranking.best else None
                series.append(Series(run.name, run.index, [x], [place.value], run.index, star=star))
        if len(set(typed.values())) > 1 and series:
            percent = names.is_share(ranking.metric) and all(0 <= (one.y[0] or 0) <= 1 for one in series)
            note = "A cross marks a run that diverged." if any(one.not_finite for one in series) else ""
            yield Chart(f"{ranking} against {name}", name, series, "points", percent, note=note)


def resources(runs: list[RunContent], most_points: int) -> Iterator[Chart]:
    """In the last attempt, of one run's first workers, or of several runs' worker 0."""
    alone, sampled = len(runs) == 1, []
    for run, attempt in ((run, run.result.attempt) for run in runs if run.result.attempt):
        for worker in run.result.workers[: _SAMPLED_WORKERS if alone else 1]:
            drawing = Drawing(most_points)
            for sample in filter(None, records.json_lines(attempt.worker(worker.rank) / records.USAGE)):
                drawing.add(
                    Reading(numbers(sample), "logged", number(sample, "time") - number(worker.status, "started"))
                )
            who = (f"worker {worker.rank}", worker.rank, None) if alone else (run.name, run.index, run.index)
            sampled.append((who, drawing.curves()))
    longest = max((curve.points[-1].time for _, curves in sampled for curve in curves.values()), default=0)
    unit, size = ("hours", 3600) if longest > 3 * 3600 else ("minutes", 60) if longest > 300 else ("seconds", 1)
    for name, title in _SAMPLED.items():
        series = [
            Series(label, colour, [one.time / size for one in own], [one.y for one in own], index)
            for (label, colour, index), curves in sampled
            if (name, "reading") in curves
            for own in [[one for one in curves[name, "reading"].points if math.isfinite(one.y)]]
        ]
        if any(len(one.x) > 1 for one in series):
            many = alone and len(runs[0].result.workers) > _SAMPLED_WORKERS
            note = f"Of the first {_SAMPLED_WORKERS} workers." if many else "" if alone else "Of worker 0."
            yield Chart(title, unit, series, percent=name == "gpu_utilisation", from_zero=True, note=note)


def scaling(rows: list[Row]) -> Chart:
    """`rows` are the measured ones of the scaling table."""
    workers = [row["workers"] for row in rows]
    measured = Series("measured", 0, workers, [row["speedup"] for row in rows])
    ideal = Series("ideal", 1, workers, [count / workers[0] for count in workers], dashed=True)
    return Chart("speed-up", "workers", [measured, ideal], from_zero=True)
