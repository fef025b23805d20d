"""A sweep's folder: a run folder for each point, and the job array that starts them."""

import functools
import logging
import os
from dataclasses import dataclass
from pathlib import Path

from hpcflow.findings import Finding, InputError, shell_path, warning
from hpcflow.planning.plan import FORMAT
from hpcflow.planning.points import MOST_POINTS
from hpcflow.runs.folder import RunFolder, read_json
from hpcflow.worker.format import records


@dataclass(frozen=True)
class SweepFolder:
    path: Path
    alike = True  # Its points all ask for the same resources.

    @property
    def job_script(self) -> Path:
        return self.path / "job.txt"

    @property
    def shell_path(self) -> str:
        return shell_path(self.path)

    @property
    def parallel(self) -> int:
        return self._count("parallel")

    @property
    def point_count(self) -> int:
        return self._count("points")

    def exists(self) -> bool:
        return os.path.isfile(self.path / "sweep.json") and (self.path / "point_0").is_dir()

    def point(self, index: int) -> RunFolder:
        return RunFolder(self.path / f"point_{index}")

    def members(self) -> list[RunFolder]:
        return [self.point(index) for index in range(self.point_count)]

    def runs(self) -> list[RunFolder]:
        """The points that can be read, with a warning for each other."""
        points = {point: _damage(point) for point in self.members()}
        readable = [point for point, damage in points.items() if not damage]
        for damage in filter(None, points.values() if readable else ()):
            _warn_once(damage)
        return readable or list(points)

    def as_run(self, fix: str, named_by: str = "") -> RunFolder:
        """For what takes one run only."""
        raise InputError("usage" if named_by else "run", f"{named_by} {self.shell_path} is a sweep".lstrip(), fix)

    def index_of(self, run: RunFolder) -> int | None:
        return int(run.path.name.removeprefix("point_"))

    def record(self, points: int, parallel: int) -> None:
        record = {"format": FORMAT, "points": points, "parallel": parallel, "scales": not self.alike}
        records.write_json(self.path / "sweep.json", record)

    def _count(self, key: str) -> int:
        count = (read_json(self.path / "sweep.json") or {}).get(key)
        if not (isinstance(count, int) and 0 < count <= MOST_POINTS):
            raise InputError("run", f"{self.path / 'sweep.json'} is damaged", "copy the sweep's folder again")
        return count


class StudyFolder(SweepFolder):
    """A scaling study: a sweep whose points differ in size."""

    alike = False

    def exists(self) -> bool:
        return super().exists() and (read_json(self.path / "sweep.json") or {}).get("scales") is True


@functools.cache
def _warn_once(damage: Finding) -> None:
    logging.getLogger("hpcflow").warning("%s", warning("run", f"{damage.message}, so it is left out", damage.fix))


def _damage(folder: RunFolder) -> Finding | None:
    try:
        _ = folder.plan
    except InputError as failure:
        return failure.finding
    return None
