"""Turns what a user types for RUN into a run folder."""

import os
from pathlib import Path

from hpcflow.findings import InputError
from hpcflow.runs.folder import DEFAULT_PARENT, RunFolder


def find(run: str | os.PathLike[str] | None) -> RunFolder:
    """A folder, a folder's name under hpcflow-runs, or a job id. None is the latest run."""
    if run is None:
        if latest := nearby():
            return latest[0]
        raise InputError(
            "run", f"there is no run in {Path.cwd()}", "name a run folder, or start one: hpcflow run mnist"
        )
    path = Path(os.path.expanduser(run))
    for folder in map(RunFolder, (path.absolute(), DEFAULT_PARENT.absolute() / path)):
        if folder.exists():
            return folder
    for folder in nearby():
        if str(run) in [folder.submission().get("job_id"), *(attempt.job_id for attempt in folder.attempts())]:
            return folder
    raise InputError(
        "run",
        f"{run} is neither a run folder nor the job id of a run in {Path.cwd()}",
        "name a folder that holds a plan.json",
    )


def nearby() -> list[RunFolder]:
    """The run that we are in, or else those below here, the latest first."""
    here = RunFolder(Path.cwd())
    if here.exists():
        return [here]
    scripts = [*here.path.glob("*/job.txt"), *(here.path / DEFAULT_PARENT).glob("*/job.txt")]
    return sorted(filter(RunFolder.exists, (RunFolder(path.parent) for path in scripts)), key=_touched, reverse=True)


def _touched(folder: RunFolder) -> tuple[float, Path]:
    return max(
        path.stat().st_mtime for path in (folder.plan_file, folder.submission_file) if path.exists()
    ), folder.path
