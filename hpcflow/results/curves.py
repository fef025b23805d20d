"""A metric along its epochs, its steps or its readings, in a bounded number of points."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from hpcflow.results.reading import POSITIONS, Reading

Axis = Literal["epoch", "step", "reading"]
AXES: tuple[Axis, ...] = ("epoch", "step", "reading")


class Point(NamedTuple):
    training: int
    x: int
    y: float
    time: float
    attempt: int


class Curve:
    """Of each stretch of `stride` positions it keeps the last, so every point is a value that was recorded."""

    def __init__(self, most_points: int) -> None:
        self.stride = 1
        self._most = most_points
        self._points: dict[tuple[int, int], Point] = {}

    @property
    def points(self) -> list[Point]:
        return sorted(self._points.values())

    def add(self, point: Point) -> None:
        self._keep(point)
        while len(self._points) > self._most and self.stride < 2**60:
            points, self._points, self.stride = self._points.values(), {}, 2 * self.stride
            for one in points:
                self._keep(one)
        if len(self._points) > self._most:  # There are more trainings than points.
            del self._points[next(iter(self._points))]

    def _keep(self, point: Point) -> None:
        key = point.training, (point.x - 1) // self.stride
        if key not in self._points or point.x >= self._points[key].x:
            self._points[key] = point


Curves = dict[tuple[str, Axis], Curve]


class _Metric:
    """One name's readings, along every axis that may turn out to suit it."""

    def __init__(self, most_points: int) -> None:
        self._curves = {axis: Curve(most_points) for axis in AXES}
        self._counts = dict.fromkeys(AXES, 0)
        self._latest: dict[Axis, tuple[int, int]] = {}
        self._steps_go_back = self._lacks_steps = False

    def add(self, value: float, reading: Reading, epoch: int | None, step: int | None) -> None:
        if epoch is not None:
            self._add("epoch", reading.training, epoch, value, reading)
        else:
            self._add("reading", 1, self._counts["reading"] + 1, value, reading)
            self._lacks_steps |= step is None
        if step is not None:
            training = 1 if epoch is None else reading.training
            self._steps_go_back |= (training, step) < self._latest.get("step", (0, step))
            self._add("step", training, step, value, reading)

    def _add(self, axis: Axis, training: int, x: int, value: float, reading: Reading) -> None:
        self._counts[axis] += self._latest.get(axis) != (training, x)
        self._latest[axis] = training, x
        self._curves[axis].add(Point(training, x, value, reading.time, reading.attempt))

    def curves(self) -> dict[Axis, Curve]:
        """Steps that start again in each epoch are no axis, and nor are those that say no more than the epochs."""
        by_step = not self._steps_go_back and self._counts["step"] > self._counts["epoch"]
        wanted = {"epoch": True, "step": by_step, "reading": self._lacks_steps or not by_step}
        return {axis: self._curves[axis] for axis in AXES if wanted[axis] and self._counts[axis]}


class Drawing:
    """Gathers the curves of one worker's readings."""

    def __init__(self, most_points: int) -> None:
        self._most = most_points
        self._metrics: dict[str, _Metric] = {}

    def add(self, reading: Reading) -> None:
        epoch, step = reading.epoch, reading.step
        for name, value in reading.values.items():
            if name not in POSITIONS:
                if name not in self._metrics:
                    self._metrics[name] = _Metric(self._most)
                self._metrics[name].add(value, reading, epoch, step)

    def curves(self) -> Curves:
        return {(name, axis): curve for name, one in self._metrics.items() for axis, curve in one.curves().items()}


def joined(curves: list[Curve], most_points: int, as_one: Callable[[list[float]], float | None]) -> Curve:
    """Several workers' curves as one. A worker that reported the last position of a stretch has kept it."""
    whole = Curve(most_points)
    whole.stride = max(curve.stride for curve in curves)
    reports: dict[tuple[int, int], list[Point]] = {}
    for point in (point for curve in curves for point in curve.points):
        reports.setdefault(point[:2], []).append(point)
        whole.add(point)
    result = Curve(most_points)
    result.stride = whole.stride
    for point in whole.points:
        if (value := as_one([one.y for one in reports[point[:2]]])) is not None:
            result.add(point._replace(y=value))
    return result
