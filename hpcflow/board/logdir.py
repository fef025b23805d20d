"""What TensorBoard is given to read. It follows runs as they go on, and leaves them untouched.

Each of TensorBoard's runs is a numbered folder of our own, so no name decides where anything is written. When a run's
figures change, a new folder takes the old one's place, so nothing is ever spliced.
"""

import contextlib
import itertools
import logging
import os
import shutil
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from hpcflow.board import events
from hpcflow.findings import HpcflowError
from hpcflow.lifecycle.outcome import outcome
from hpcflow.places.state import JobState
from hpcflow.results import script_logs, sources
from hpcflow.results.curves import AXES, Axis, Curves, Drawing, Point
from hpcflow.results.metrics import Metrics
from hpcflow.results.reading import Gaps
from hpcflow.runs.folder import Attempt, RunFolder
from hpcflow.worker.format import records

MOST_POINTS = 1000  # TensorBoard would keep a random choice of more.
_BOOKKEEPING = (records.STATUS, records.USAGE, records.PROGRESS, records.STEPPED)


@dataclass
class _Shown:
    """One of a user's runs, as it was when its files were last read."""

    state: Hashable = None
    curves: dict[str, Curves] = field(default_factory=dict)  # by the name of TensorBoard's run
    settings: dict[str, dict[str, str | float | bool]] = field(default_factory=dict)
    own_events: dict[str, tuple[Path, ...]] = field(default_factory=dict)
    made: int = 0  # when the run was


class Logdir:
    def __init__(self, path: Path, folders: list[RunFolder], multiplexer: Any) -> None:
        self._path, self._multiplexer = path, multiplexer
        paths = [Path(os.path.realpath(one.path.parent), one.path.name) for one in folders]
        paths = [Path(os.path.normpath(path)) for path in paths]
        common = os.path.commonpath([path.parent for path in paths])
        self._names = {path: events.text(str(path.relative_to(common))) for path in paths}
        self._shown = {path: _Shown() for path in paths}
        self._loaded: dict[str, tuple[Hashable, Path]] = {}
        self._numbers = itertools.count()

    def refresh(self) -> None:
        for path, name in self._names.items():
            state = _state_of(RunFolder(path))
            if state != self._shown[path].state:
                self._shown[path] = _Shown(state)
                try:
                    _read(RunFolder(path), name, self._shown[path])
                except HpcflowError as failure:
                    logging.getLogger("hpcflow").warning("warning: %s is left out: %s", name, failure)
        wanted = {name: self._load(name, version, fill) for name, version, fill in self._wanted()}
        for _, folder in set(self._loaded.values()) - set(wanted.values()):
            shutil.rmtree(folder)
        self._loaded = wanted
        self._multiplexer.Reload()  # It also forgets the runs whose folders have gone.

    def _wanted(self) -> Iterator[tuple[str, Hashable, Callable[[Path], None]]]:
        """TensorBoard's runs, each with what tells its versions apart and what fills its folder."""
        keys = {key for shown in self._shown.values() for curves in shown.curves.values() for key in curves}
        for shown in self._shown.values():
            for name, paths in shown.own_events.items():
                yield name, (shown.made, paths), partial(_link, paths)
            for name, curves in shown.curves.items():
                trainings: dict[int, dict[str, list[Point]]] = {}
                for key, curve in curves.items():
                    tag = _tag(*key, keys)
                    for point in curve.points:
                        trainings.setdefault(point.training, {}).setdefault(tag, []).append(point)
                for number, tagged in (trainings or {1: {}}).items():
                    own = name if number == 1 else f"{name}, training {number}"
                    fill = partial(events.write, run=own, curves=tagged, settings=shown.settings.get(name, {}))
                    yield own, (shown.state, tuple(tagged)), fill

    def _load(self, name: str, version: Hashable, fill: Callable[[Path], None]) -> tuple[Hashable, Path]:
        if name in self._loaded and self._loaded[name][0] == version:
            return self._loaded[name]
        folder = self._path / str(next(self._numbers))
        folder.mkdir()
        fill(folder)
        self._multiplexer.AddRun(str(folder), name)
        return version, folder


def _tag(name: str, axis: Axis, keys: set[tuple[str, Axis]]) -> str:
    """TensorBoard calls every axis `step`, and would draw a run by epoch and one by step in one chart."""
    return name if axis == next(one for one in AXES if (name, one) in keys) else f"{name} (by {axis})"


def _link(paths: tuple[Path, ...], folder: Path) -> None:
    for path in paths:
        (folder / path.name).symlink_to(path)


def _workers(folder: RunFolder) -> Iterator[tuple[Attempt, int]]:
    return ((attempt, rank) for attempt in folder.attempts() for rank in range(attempt.workers or 0))


def _state_of(folder: RunFolder) -> Hashable:
    """It changes when anything does that figures are read from."""
    stamps = []
    files = (path for attempt, rank in _workers(folder) for path in script_logs.files_in(attempt.worker(rank)))
    for path in (folder.plan_file, *(path for path in files if path.name not in _BOOKKEEPING)):
        with contextlib.suppress(OSError):
            facts = path.stat()
            stamps.append((path, facts.st_size, facts.st_mtime_ns))
    return hash(tuple(stamps))


def _read(folder: RunFolder, name: str, shown: _Shown) -> None:
    if not folder.exists():
        return
    shown.made = folder.plan_file.stat().st_mtime_ns
    metrics = Metrics(folder, outcome(folder, JobState("unknown")))  # The scheduler is not asked this often.
    curves, given = metrics.curves(MOST_POINTS), folder.plan.settings or {}
    marks = [*(f"{key}={value}" for key, value in given.items()), *["diverged"] * bool(metrics.divergence)]
    whole = events.text(f"{name} ({', '.join(marks)})") if marks else name
    shown.curves[whole] = curves
    if given:
        settings = {key: events.setting(value) for key, value in given.items() if value}
        shown.settings[whole] = {"diverged": bool(metrics.divergence)} | settings
    for attempt, rank in _workers(folder):
        worker = attempt.worker(rank)
        own = f"{name}/{worker.relative_to(folder.path)}"
        files = [path for path in script_logs.files_in(worker) if "tfevents" in path.name]
        for parent, paths in itertools.groupby(sorted(files, key=lambda path: path.parent), lambda path: path.parent):
            shown.own_events[events.text(os.path.normpath(f"{own}/{parent.relative_to(worker)}"))] = tuple(paths)
        if folder.plan.task.users_code:
            shown.curves |= {f"{own}/{kind}": one for kind, one in _without_events(attempt, rank).items()}


def _without_events(attempt: Attempt, rank: int) -> dict[str, Curves]:
    """One worker's figures, other than those that TensorBoard reads from its events."""
    drawings: dict[str, Drawing] = {}
    for reading in sources.readings([sources.Part(attempt)], rank, True, Gaps()):
        if reading.source != "events":
            kind = "logged" if reading.source in ("logged", "fit") else "printed"
            drawings.setdefault(kind, Drawing(MOST_POINTS)).add(reading)
    return {kind: drawing.curves() for kind, drawing in drawings.items()}
