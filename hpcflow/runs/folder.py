"""The one object that knows a run folder's paths, and reads what the launcher and job.txt wrote there."""

import hashlib
import os
import re
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hpcflow.bash import quoting
from hpcflow.findings import HpcflowError, InputError, shell_path
from hpcflow.planning.plan import FORMAT, Plan
from hpcflow.worker.format import folders, manifest, records

DEFAULT_PARENT = Path("hpcflow-runs")
PLANNED = ("job.txt", "bookkeeping.sh", "setup.sh", "plan.json")  # The first release wrote no bookkeeping.sh.
SHELL_PREFIX = ".shell-"  # of the folder that `hpcflow shell` has while it is open
_WORKERS_LIMIT = 10**6


def read_json(path: Path) -> dict[str, Any] | None:
    """None for a file that is missing, cut short, or not a JSON object."""
    try:
        value = records.read_json(path)
    except (OSError, ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def number(record: dict[str, Any], key: str) -> float:
    """0 where a record lacks it, or has been damaged."""
    value = record.get(key)
    return value if isinstance(value, int | float) and abs(value) < 1e18 else 0


def _numbered(folder: Path, prefix: str) -> dict[int, Path]:
    found = {path: re.fullmatch(rf"{prefix}_(\d+)", path.name) for path in folder.glob(f"{prefix}_*")}
    return dict(sorted((int(match[1]), path) for path, match in found.items() if match and path.is_dir()))


@dataclass(frozen=True)
class Attempt:
    """One start of job.txt."""

    path: Path
    number: int

    @cached_property
    def _record(self) -> dict[str, Any]:
        return read_json(self.path / "attempt.json") or {}

    @property
    def job_id(self) -> str | None:
        return str(self._record.get("job_id") or "") or None

    @property
    def workers(self) -> int | None:
        count = self._record.get("workers")
        return count if isinstance(count, int) and 0 < count <= _WORKERS_LIMIT else None

    @property
    def started(self) -> float:
        return number(self._record, "started")

    @property
    def script(self) -> str:
        """The start of job.txt's SHA-256."""
        return str(self._record.get("script") or "")

    @property
    def nodes(self) -> int:
        return round(number(self._record, "nodes"))

    @property
    def gpus_per_node(self) -> int:
        return round(number(self._record, "gpus_per_node"))

    @property
    def ended(self) -> bool:
        """False also for a job that was killed too hard to say so."""
        return (self.path / "exit_code").exists()

    @property
    def requeued(self) -> bool:
        return records.requeue_file(self.path).exists()

    @property
    def stalled(self) -> str | None:
        """Why --stall-limit ended it, if it did."""
        return records.last_lines(self.path / records.STALLED, 1) or None

    @property
    def first_to_end(self) -> int | None:
        text = records.last_lines(records.first_to_end_file(self.path), 1)
        return int(text) if text.isdecimal() else None

    @property
    def notes(self) -> list[str]:
        """What its user should know of it, though it may have succeeded."""
        told = (read_json(self.path / manifest.AT_START) or {}).get("notes")
        raised = (read_json(self.worker(0) / records.TRAINING) or {}).get("raised")
        went_on = raised and (read_json(self.worker(0) / records.STATUS) or {}).get("state") == "completed"
        unheeded = [f"{raised}, but the command continued and ended with status 0"] if went_on else []
        not_copied = (read_json(self.path / "node_disk.json") or {}).get("note")
        slower = [str(not_copied)] if not_copied else []
        return [*map(str, told if isinstance(told, list) else []), *unheeded, *slower]

    def worker(self, rank: int) -> Path:
        return records.worker_folder(self.path, rank)


@dataclass(frozen=True)
class RunFolder:
    """As one that is submitted by itself, it answers as a sweep of one point would."""

    path: Path
    parallel = 1
    alike = True
    point_count = None

    @property
    def job_script(self) -> Path:
        return self.path / "job.txt"

    @property
    def setup_script(self) -> Path:
        return self.path / "setup.sh"

    @property
    def plan_file(self) -> Path:
        return self.path / "plan.json"

    @property
    def runtime(self) -> Path:
        return self.path / "runtime"

    @property
    def code(self) -> Path:
        return self.path / "code"

    @property
    def submitit(self) -> Path:
        return self.path / "submitit"

    @property
    def submission_file(self) -> Path:
        return self.path / "submission.json"

    @property
    def shell_path(self) -> str:
        return shell_path(self.path)

    def exists(self) -> bool:
        return os.path.isfile(self.plan_file)

    def members(self) -> "list[RunFolder]":
        return [self]

    def runs(self) -> "list[RunFolder]":
        return [self]

    def as_run(self, fix: str, named_by: str = "") -> "RunFolder":
        return self

    def index_of(self, run: "RunFolder") -> int | None:
        return None

    @property
    def top(self) -> Path:
        """The folder that is locked and copied as a whole: its sweep's, if it is a point."""
        return self.path if self.plan.settings is None else self.path.parent

    @cached_property
    def plan(self) -> Plan:
        values = read_json(self.plan_file) or {}
        if isinstance(values.get("format"), int) and values["format"] > FORMAT:
            raise InputError("run", f"{self.path} was written by a newer hpcflow", "upgrade hpcflow")
        try:
            return Plan.model_validate(values)
        except ValidationError:
            raise InputError("run", f"{self.plan_file} is damaged", "copy the run folder again") from None

    def attempts(self) -> list[Attempt]:
        return [Attempt(path, number) for number, path in _numbered(self.path, "attempt").items()]

    def submission(self) -> dict[str, Any]:
        """hpcflow's latest submission of this folder. A hand-typed `sbatch job.txt` leaves none."""
        return read_json(self.submission_file) or {}

    def record_submission(self, job_id: str, attempts_before: int, **more: Any) -> None:
        record = {"job_id": job_id, "attempts_before": attempts_before, "time": time.time(), **more}
        try:
            records.write_json(self.submission_file, record)
        except OSError as failure:
            message = f"job {job_id} was started, but hpcflow could not record this in {self.path}: {failure.strerror}"
            raise HpcflowError("run", message, "free some disk space there before the job needs it") from None

    def record_working_directory(self, directory: Path, landmark: Path | None = None) -> None:
        """Where a script is to run. With a `landmark`, relative to this folder, and valid only where that is found."""
        folder = os.path.relpath(directory, self.path) if landmark else str(directory)
        records.write_json(self.path / folders.RECORD, {"folder": folder, "landmark": str(landmark or ".")})

    def record_binds(self, paths: Iterable[Path]) -> None:
        with records.replacing(self.path / folders.BINDS) as file:
            file.write(b"".join(os.fsencode(path) + b"\0" for path in paths))

    def record_cancellation(self, job_id: str | None) -> None:
        records.write_json(self.submission_file, self.submission() | {"cancelled": job_id})

    def is_edited_since(self, attempt: Attempt) -> bool:
        """Whether job.txt is another than that attempt ran."""
        text = self.job_script.read_bytes()
        if attempt.script:
            return not hashlib.sha256(text).hexdigest().startswith(attempt.script)
        # Nothing was recorded. Copying a folder changes its times, and an edit may be older than the attempt.
        as_planned = text.rstrip().endswith(quoting.words(self.plan.command).encode())
        return not as_planned and self.job_script.stat().st_mtime > attempt.started

    def latest(self) -> tuple[str | None, Attempt | None]:
        """The latest job's id and attempt. It has no attempt until it starts."""
        attempts, submission = self.attempts(), self.submission()
        if not attempts or submission.get("attempts_before") == len(attempts):
            return str(submission.get("job_id") or "") or None, None
        return attempts[-1].job_id, attempts[-1]
