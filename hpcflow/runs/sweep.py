"""A sweep's folder: a run folder for each point, and the job array that starts them."""

import os
from dataclasses import dataclass
from pathlib import Path

from hpcflow.findings import InputError
from hpcflow.planning.plan import FORMAT
from hpcflow.planning.points import MOST_POINTS
from hpcflow.runs.folder import RunFolder, read_json, shell_path
from hpcflow.worker.format import records


@dataclass(frozen=True)
class SweepFolder:
    path: Path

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
    def scales(self) -> bool:
        """Whether its points differ in size."""
        return (read_json(self.path / "sweep.json") or {}).get("scales") is True

    def exists(self) -> bool:
        return os.path.isfile(self.path / "sweep.json") and (self.path / "point_0").is_dir()

    def point(self, index: int) -> RunFolder:
        return RunFolder(self.path / f"point_{index}")

    def points(self) -> list[RunFolder]:
        return [self.point(index) for index in range(self._count("points"))]

    def record(self, points: int, parallel: int, scales: bool) -> None:
        record = {"format": FORMAT, "points": points, "parallel": parallel, "scales": scales}
        records.write_json(self.path / "sweep.json", record)

    def _count(self, key: str) -> int:
        count = (read_json(self.path / "sweep.json") or {}).get(key)
        if not (isinstance(count, int) and 0 < count <= MOST_POINTS):
            raise InputError("run", f"{self.path / 'sweep.json'} is damaged", "copy the sweep's folder again")
        return count
