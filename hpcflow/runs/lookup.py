"""Turns what a user types for RUN into a run folder or a sweep."""

import collections
import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpcflow.findings import HpcflowError, InputError, shell_path
from hpcflow.runs.folder import DEFAULT_PARENT, SHELL_PREFIX, RunFolder
from hpcflow.runs.sweep import StudyFolder, SweepFolder
from hpcflow.worker.format.folders import DATA_FOLDER

Found = RunFolder | SweepFolder
_DEEPEST, _CROWD, _MOST_ENTRIES = 4, 2000, 20_000  # of the search for runs below the current folder


def at(path: Path) -> Found | None:
    return next((folder for folder in (RunFolder(path), StudyFolder(path), SweepFolder(path)) if folder.exists()), None)


def _runs_if_known(found: Found) -> list[RunFolder]:
    """While looking among many, one that is damaged must not stand in the way."""
    try:
        return found.members()
    except InputError:
        return []


def check_still_there(path: Path) -> Found:
    """For whoever is following a job."""
    if found := at(path):
        return found
    message = f"{shell_path(path)} has been moved or deleted, so hpcflow can no longer follow its job"
    fix = "if you deleted the folder, the job stops by itself. If you moved it, use: hpcflow status NEW_PLACE"
    raise HpcflowError("run", message, fix)


@contextlib.contextmanager
def staying_there(path: Path) -> Iterator[None]:
    """A folder that goes while it is being read looks like a job that has ended, or like bad input."""
    try:
        yield
    except (InputError, OSError):
        check_still_there(path)
        raise
    check_still_there(path)


def find(run: str | os.PathLike[str] | None) -> Found:
    """A folder, a folder's name under hpcflow-runs, or a job id. None is the latest run."""
    if run is None:
        if latest := nearby():
            return latest[0]
        raise InputError(
            "run", f"there is no run in {Path.cwd()}", "name a run folder, or start one: hpcflow run mnist"
        )
    path = Path(os.path.expanduser(run))
    if found := at(path.absolute()) or at(DEFAULT_PARENT.absolute() / path):
        return found
    for found in nearby():
        for folder in _runs_if_known(found):
            ids = [str(folder.submission().get("job_id")), *(str(attempt.job_id) for attempt in folder.attempts())]
            if str(run) in ids:
                return folder
            if any(job_id.startswith(f"{run}_") for job_id in ids):  # The whole array.
                return found
    message = f"{os.fspath(run)} is neither a run folder nor the job id of a run in {Path.cwd()}"
    raise InputError("run", message, "name a folder that contains a plan.json")


def nearby() -> list[Found]:
    """The run that we are in, or else those below here, the latest first."""
    here = Path.cwd()
    if inside := at(here):
        return [inside]
    found = filter(None, map(at, dict.fromkeys(_with_a_job_script(here))))
    return sorted((one for one in found if not one.path.name.startswith(SHELL_PREFIX)), key=_touched, reverse=True)


def _with_a_job_script(here: Path) -> Iterator[Path]:
    """All in the usual two places, and as many deeper ones as can be found quickly."""
    yield from (path.parent for folder in (here, here / DEFAULT_PARENT) for path in folder.glob("*/job.txt"))
    pending, entries_left = collections.deque([(here, 0)]), _MOST_ENTRIES
    while pending and entries_left > 0:
        folder, depth = pending.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as listing:
            entries = list(itertools.islice(listing, _CROWD))
            entries_left -= len(entries)
            names = {entry.name for entry in entries}
            if depth and "job.txt" in names:
                yield folder
            elif depth < _DEEPEST and not names & {"pyvenv.cfg", "conda-meta", "__init__.py"}:
                plain = (
                    entry for entry in entries if not (entry.name.startswith(".") or DATA_FOLDER.match(entry.name))
                )
                pending += [(Path(entry.path), depth + 1) for entry in plain if entry.is_dir(follow_symlinks=False)]


def name_of(found: Found) -> str:
    """As `find` takes it."""
    here = Path.cwd()
    usual = found.path.parent == here / DEFAULT_PARENT or found.path == here or not found.path.is_relative_to(here)
    return found.path.name if usual else str(found.path.relative_to(here))


def _touched(found: Found) -> tuple[float, Path]:
    paths = [path for folder in _runs_if_known(found) for path in (folder.plan_file, folder.submission_file)]
    return max((path.stat().st_mtime for path in paths if os.path.exists(path)), default=0), found.path


def runs_named(names: Sequence[str | os.PathLike[str]]) -> list[RunFolder]:
    """With none, those of the latest."""
    return [run for found in (map(find, names) if names else [find(None)]) for run in found.runs()]
