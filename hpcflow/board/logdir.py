"""A folder for TensorBoard to read, which follows runs as they go on and leaves them untouched."""

import json
import os
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from hpcflow.logfiles.tail import Tail
from hpcflow.results import metrics, script_logs
from hpcflow.runs.folder import RunFolder, number
from hpcflow.worker.format import records


class Logdir:
    """Links to the workers' event files. Pointed at a run folder, TensorBoard would search its code and data too."""

    def __init__(self, path: Path, folders: list[RunFolder]) -> None:
        self._path, self._tail = path, Tail()
        common = os.path.commonpath([folder.path.parent for folder in folders])
        self._names = {folder: folder.path.relative_to(common) for folder in folders}
        self._written: dict[Path, int] = {}

    def refresh(self) -> None:
        for folder, name in self._names.items():
            for attempt in folder.attempts():
                for rank in range(attempt.workers or 0):
                    worker = attempt.worker(rank)
                    self._mirror(
                        worker, self._path / name / worker.relative_to(folder.path), folder.plan.task.users_code
                    )

    def _mirror(self, worker: Path, target: Path, users_code: bool) -> None:
        events = list(worker.rglob("*tfevents*"))
        for path in (path for path in events if not path.name.startswith(".")):
            link = target / path.relative_to(worker)
            if not link.is_symlink():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
        if users_code and (worker / records.METRICS).exists():
            while lines := self._tail.new_lines(worker / records.METRICS):
                self._write(target / "logged", [_parsed(line) for line in lines.splitlines()])
        elif users_code and not events:
            self._write(target / "printed", script_logs.records_of(worker)[self._written.get(target / "printed", 0) :])

    def _write(self, folder: Path, new: list[dict[str, Any]]) -> None:
        """Metrics that were not logged as events."""
        if not new:
            return
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "events.out.tfevents.0").open("ab") as file:
            for record in new:
                self._written[folder] = count = self._written.get(folder, 0) + 1
                values = metrics.numbers(record)
                scalars = [
                    Summary.Value(tag=tag, simple_value=values[tag]) for tag in values.keys() - {"epoch", "step"}
                ]
                step = int(number(record, "step") or number(record, "epoch") or count)
                event = Event(wall_time=number(record, "time"), step=step, summary=Summary(value=scalars))
                RecordWriter(file).write(event.SerializeToString())


def _parsed(line: str) -> dict[str, Any]:
    try:
        return dict(json.loads(line))
    except (ValueError, TypeError, RecursionError):
        return {}
