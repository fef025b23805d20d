"""Finds the processes of a local job, wherever its folder has been moved and whichever of them have been killed."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

import psutil

from hpcflow.runs.folder import RunFolder


def _same(one: str | Path, other: Path) -> bool:
    try:
        return other.samefile(one)
    except OSError:
        return False


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def is_supervisor(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return process.cmdline()[1:3] == ["-m", "hpcflow.worker.supervisor"]
    return False


def _is_job_shell(process: psutil.Process) -> bool:
    words = process.cmdline()
    return len(words) > 1 and os.path.basename(words[0]) == "bash" and os.path.basename(words[-1]) == "job.txt"


def _runs_job_in(process: psutil.Process, folder: Path) -> bool:
    """By the shell's current folder, which follows a move."""
    with contextlib.suppress(psutil.Error):
        # For a moment after it has been started, a process has no command line yet.
        return (not process.cmdline() or _is_job_shell(process)) and _same(process.cwd(), folder)
    return False


def runs_sweep(process: psutil.Process, folder: RunFolder) -> bool:
    return folder.top != folder.path and _runs_job_in(process, folder.top)


def shell_of(folder: RunFolder, job_id: str) -> psutil.Process | None:
    """Process ids are used again, so this one counts only while it runs this folder's job.txt, or its sweep's."""
    try:
        process = psutil.Process(int(job_id.removeprefix("local-")))
    except (ValueError, OverflowError, psutil.Error):
        return None
    return (
        process if is_alive(process) and (_runs_job_in(process, folder.path) or runs_sweep(process, folder)) else None
    )


def members(folders: Iterable[RunFolder]) -> dict[RunFolder, list[psutil.Process]]:
    """All that job.txt has started there. A script has its run's path in a variable; all else works in the folder."""
    by_path = {os.path.realpath(folder.path): folder for folder in folders}
    found: dict[RunFolder, list[psutil.Process]] = {folder: [] for folder in by_path.values()}
    for process in psutil.process_iter() if by_path else ():
        with contextlib.suppress(psutil.Error):
            variables = process.environ()
            if ("HPCFLOW_ATTEMPT" in variables or _is_job_shell(process)) and process.pid != os.getpid():
                of_script = not (_is_job_shell(process) or is_supervisor(process)) and variables.get("HPCFLOW_RUN_DIR")
                place = of_script or process.cwd()
                if (folder := by_path.get(place)) and not _has_moved_away(process, place):
                    found[folder].append(process)
    return found


def _has_moved_away(process: psutil.Process, place: str) -> bool:
    """Then its variable is out of date, and another run may have taken that path."""
    supervisor = next(filter(is_supervisor, process.parents()), None)
    return supervisor is not None and supervisor.cwd() != place
